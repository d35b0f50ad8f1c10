//! New messages, encoded once and held in memory until every live reader has taken them.
//!
//! This is what lets a reader outlast a burst that is longer than the stream itself.

use std::collections::{BTreeMap, VecDeque};

use super::Id;
use super::state::Digest;

/// For all streams together. Past it the longest feeds lose their older half, and with it their slowest readers.
const MAX_BYTES: usize = 32 << 20;

/// Counts the messages that a feed has been offered.
pub type Position = u64;

/// A feed for each stream that has live readers.
#[derive(Default)]
pub struct Feeds {
    by_digest: BTreeMap<Digest, Feed>,
    bytes: usize,
}

#[derive(Default)]
struct Feed {
    readers: usize,
    /// The position of the first entry.
    start: Position,
    entries: VecDeque<Entry>,
    bytes: usize,
}

struct Entry {
    id: Id,
    message: Box<[u8]>,
    /// How many readers have yet to take it.
    awaited_by: usize,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Entry>() + self.message.len()
    }
}

impl Feed {
    fn end(&self) -> Position {
        self.start + self.entries.len() as u64
    }

    /// Drops entries from the front for as long as `goes` says, and gives their size.
    fn trim(&mut self, goes: impl Fn(&Entry, usize) -> bool) -> usize {
        let before = self.bytes;
        while let Some(entry) = self.entries.front().filter(|entry| goes(entry, self.bytes)) {
            self.bytes -= entry.bytes();
            self.start += 1;
            self.entries.pop_front();
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(4);
        }
        before - self.bytes
    }
}

impl Feeds {
    /// Adds a reader, and gives the position of the next message.
    pub fn join(&mut self, stream: Digest) -> Position {
        let feed = self.by_digest.entry(stream).or_default();
        feed.readers += 1;
        feed.end()
    }

    pub fn leave(&mut self, stream: Digest, position: Position) {
        let Some(feed) = self.by_digest.get_mut(&stream) else { return };
        let taken = position.saturating_sub(feed.start) as usize;
        feed.entries.range_mut(taken..).for_each(|entry| entry.awaited_by -= 1);
        self.bytes -= feed.trim(|entry, _| entry.awaited_by == 0);
        feed.readers -= 1;
        if feed.readers == 0 {
            self.by_digest.remove(&stream);
        }
    }

    /// Whether anybody reads this stream.
    pub fn offer(&mut self, stream: Digest, id: Id, message: &[u8]) -> bool {
        // Room is made first, so that a message of any size reaches the readers who keep up.
        while self.bytes > MAX_BYTES {
            self.halve_longest();
        }
        let Some(feed) = self.by_digest.get_mut(&stream) else { return false };
        let entry = Entry { id, message: message.into(), awaited_by: feed.readers };
        feed.bytes += entry.bytes();
        self.bytes += entry.bytes();
        feed.entries.push_back(entry);
        true
    }

    fn halve_longest(&mut self) {
        let half = self.by_digest.values().map(|feed| feed.bytes).max().unwrap_or(0) / 2;
        for feed in self.by_digest.values_mut() {
            self.bytes -= feed.trim(|_, feed_bytes| feed_bytes > half);
        }
    }

    pub fn has_more(&self, stream: Digest, position: Position) -> bool {
        self.by_digest.get(&stream).is_some_and(|feed| position < feed.end())
    }

    /// Gives `take` the messages from `position` on, for as long as it asks for more. False if they are gone.
    pub fn read(
        &mut self,
        stream: Digest,
        position: &mut Position,
        mut take: impl FnMut(Id, &[u8]) -> bool,
    ) -> bool {
        let Some(feed) = self.by_digest.get_mut(&stream).filter(|feed| feed.start <= *position) else {
            return false;
        };
        for entry in feed.entries.range_mut((*position - feed.start) as usize..) {
            entry.awaited_by -= 1;
            *position += 1;
            if !take(entry.id, &entry.message) {
                break;
            }
        }
        self.bytes -= feed.trim(|entry, _| entry.awaited_by == 0);
        true
    }
}
