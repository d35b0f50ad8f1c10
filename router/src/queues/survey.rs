//! A look at every queue, in steps that keep nobody waiting and in memory that does not grow with their number.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Queues, Stats};
use crate::access::Right;
use crate::{Context, Name, Result, Time};

/// About half a millisecond of work.
const QUEUES_PER_CALL: usize = 1000;

/// Messages that have come and gone, by any means, since the server started. It is not stored.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub added: u64,
    pub removed: u64,
}

impl Traffic {
    #[inline]
    pub(super) fn count(&mut self, held_before: usize, held_after: usize) {
        self.added += held_after.saturating_sub(held_before) as u64;
        self.removed += held_before.saturating_sub(held_after) as u64;
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    #[serde(flatten)]
    pub stats: Stats,
    #[serde(flatten)]
    pub traffic: Traffic,
}

impl Counts {
    fn include(&mut self, Counts { stats, traffic }: Counts) {
        self.stats.ready += stats.ready;
        self.stats.leased += stats.leased;
        self.stats.delayed += stats.delayed;
        self.stats.bytes += stats.bytes;
        self.stats.oldest_age_seconds = self.stats.oldest_age_seconds.max(stats.oldest_age_seconds);
        self.traffic.added += traffic.added;
        self.traffic.removed += traffic.removed;
    }
}

/// Covers the queues that the connection may read.
#[derive(Default)]
pub struct Survey {
    pub queues: usize,
    pub totals: Counts,
    /// By how much they hold, and then by when they were used.
    deepest: BTreeMap<(usize, Time, Name<'static>), Counts>,
    next: Option<Name<'static>>,
}

impl Survey {
    /// Looks at some more queues, keeping the `most` deepest whose names hold `text`. True once it has seen all.
    pub fn advance(&mut self, context: &mut Context<'_>, most: usize, text: &str) -> Result<bool> {
        let (now, sees_all) = (context.now(), context.require(Right::Read, "").is_ok());
        let (queues, allowed) = context.browse::<Queues>(Right::Read)?;
        let mut rest = queues.by_name.iter_from(&self.next.take().unwrap_or(Name::before_hash(0)));
        for (name, queue) in rest.by_ref().take(QUEUES_PER_CALL).filter(|(name, _)| allowed(name)) {
            let counts = Counts { stats: Stats::of(queue, now), traffic: queue.traffic };
            self.queues += 1;
            self.totals.include(counts);
            let (held, used_at) = (queue.held(), queue.used_at);
            let shallowest = self.deepest.keys().next().filter(|_| self.deepest.len() == most);
            if shallowest.is_none_or(|least| (least.0, least.1) < (held, used_at)) && name.contains(text) {
                self.deepest.insert((held, used_at, name.clone()), counts);
                if self.deepest.len() > most {
                    self.deepest.pop_first();
                }
            }
        }
        if sees_all {
            // Unlike the sum, this does not fall when a queue goes.
            self.totals.traffic = queues.traffic;
        }
        self.next = rest.next().map(|(name, _)| name.clone());
        Ok(self.next.is_none())
    }

    /// In alphabetical order.
    pub fn deepest(&self) -> BTreeMap<&str, Counts> {
        self.deepest.iter().map(|((.., name), counts)| (&**name, *counts)).collect()
    }
}
