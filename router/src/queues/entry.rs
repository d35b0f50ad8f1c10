//! A message as the index holds it.

use super::Id;
use super::change::Details;
use crate::Body;

/// All that memory holds of a plain message, beside its id.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub body: Body,
    pub pushed_at_seconds: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub stored: Stored,
    pub details: Details,
}

impl Entry {
    #[inline]
    pub fn plain(stored: Stored) -> Entry {
        Entry { stored, details: Details::PLAIN }
    }
}

/// A place in the order of delivery: highest priority, then first pushed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub descending_priority: u64,
    pub id: Id,
}

impl Rank {
    pub fn new(priority: f64, id: Id) -> Rank {
        // Adding zero turns -0 into 0. A float's bits sort as it does once the sign is dealt with.
        let bits = (priority + 0.0).to_bits();
        Rank { descending_priority: if bits >> 63 == 0 { !bits & u64::MAX >> 1 } else { bits }, id }
    }
}
