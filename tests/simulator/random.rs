//! The only source of chance, so that a seed decides a whole run.

use std::cell::Cell;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Random {
    seed: u64,
    draws: Cell<u64>,
}

impl Random {
    pub fn new(seed: u64) -> Random {
        Random { seed, draws: Cell::new(0) }
    }

    pub fn number(&self) -> u64 {
        xxh3_64_with_seed(&self.draws.replace(self.draws.get() + 1).to_le_bytes(), self.seed)
    }

    pub fn within(&self, range: Range<usize>) -> usize {
        range.start + self.number() as usize % range.len()
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.within(0..count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    /// All of `count`, or as often a part of it.
    pub fn share_of(&self, count: usize) -> usize {
        if self.one_in(2) { count } else { self.within(0..count + 1) }
    }
}
