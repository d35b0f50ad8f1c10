//! What the server says about itself in `/metrics` and `/stats`.

use std::collections::BTreeMap;
use std::time::Duration;

/// Set a figure whenever it changes, or, if it is costly or changes often, only when `wanted` is set.
#[derive(Debug, Default)]
pub struct Figures {
    /// A client has asked, and is answered in the next turn.
    pub wanted: bool,
    pub syncs: Histogram,
    pub(crate) by_name: BTreeMap<&'static str, Figure>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Figure {
    pub help: &'static str,
    pub value: u64,
}

impl Figures {
    /// Shows as `hopperq_NAME`: a counter if the name ends in `_total`, and otherwise a gauge.
    pub fn set(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.by_name.insert(name, Figure { help, value });
    }
}

#[derive(Debug, Default)]
pub struct Histogram {
    /// How many fell under each bound and no earlier one, and then how many under none.
    pub(crate) counts: [u64; Histogram::BOUNDS_MICROSECONDS.len() + 1],
    pub(crate) sum: Duration,
}

impl Histogram {
    pub(crate) const BOUNDS_MICROSECONDS: [u64; 13] =
        [100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000];

    pub fn observe(&mut self, time: Duration) {
        let bucket = Self::BOUNDS_MICROSECONDS.partition_point(|&bound| Duration::from_micros(bound) < time);
        self.counts[bucket] += 1;
        self.sum += time;
    }
}
