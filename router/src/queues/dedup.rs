//! The dedup keys that a queue has seen lately.

use super::Id;
use super::change::Digest;
use crate::{SortedMap, Time};

#[derive(Clone, Debug, Default)]
pub struct Dedup {
    /// The message that first had each key, and when the key is forgotten.
    keys: SortedMap<Digest, (Id, Time)>,
    timers: SortedMap<(Time, Digest), ()>,
}

impl Dedup {
    pub fn remember(&mut self, key: Digest, id: Id, until: Time) {
        self.forget(key);
        self.keys.insert(key, (id, until));
        self.timers.insert((until, key), ());
    }

    pub fn forget(&mut self, key: Digest) {
        if let Some((_, until)) = self.keys.remove(&key) {
            self.timers.remove(&(until, key));
        }
    }

    /// The message that a push with this key would repeat.
    pub fn original(&self, key: Digest, now: Time) -> Option<Id> {
        self.keys.get(&key).filter(|(_, until)| now < *until).map(|(id, _)| *id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Digest, (Id, Time))> {
        self.keys.iter()
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn first_timer(&self) -> Option<(Time, Digest)> {
        self.timers.first().map(|entry| entry.0)
    }

    pub fn shed(&mut self) -> bool {
        self.keys.shed() | self.timers.shed()
    }
}
