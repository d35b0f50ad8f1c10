//! A histogram of latencies, exact to within 2%.

use std::time::Instant;

/// A bucket is the exponent and the top six mantissa bits of the latency as an `f32`.
const DROPPED_BITS: u32 = 17;

pub struct Histogram {
    counts: Vec<u64>,
    /// Pipelined requests share both instants, so they share one calculation.
    last: Option<(Instant, Instant, usize)>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; 1 << (31 - DROPPED_BITS)], last: None }
    }
}

impl Histogram {
    pub fn record(&mut self, started: Instant, ended: Instant) {
        let bucket = match self.last {
            Some((last_started, last_ended, bucket)) if (last_started, last_ended) == (started, ended) => {
                bucket
            }
            _ => ((ended - started).as_secs_f32().to_bits() >> DROPPED_BITS) as usize,
        };
        self.last = Some((started, ended, bucket));
        self.counts[bucket] += 1;
    }

    /// The latency, in seconds, that this share of the operations did not exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (self.counts.iter().sum::<u64>() as f64 * share).ceil() as u64;
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        f32::from_bits((bucket.expect("the rank is within the total") as u32) << DROPPED_BITS).into()
    }
}
