//! Purged and deleted queues, freed a little each turn because freeing millions at once would stall the loop.

use super::queue::Queue;

/// About a fifth of a millisecond, if the memory goes back to the system.
const SHEDS_PER_TICK: usize = 16;

#[derive(Debug, Default)]
pub struct Scrap(Vec<Queue>);

/// A snapshot has no use for it.
impl Clone for Scrap {
    fn clone(&self) -> Scrap {
        Scrap::default()
    }
}

impl Scrap {
    pub fn add(&mut self, mut queue: Queue) {
        // Most queues are small enough to go at once.
        if queue.shed() && queue.shed() {
            self.0.push(queue);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn free_some(&mut self) {
        for _ in 0..SHEDS_PER_TICK {
            self.0.pop_if(|queue| !queue.shed());
        }
    }
}
