//! A post of items: all are read, then all are checked, and only then is any stored.
//!
//! A long post does each of these in steps, so as to hold up nobody. Only one is under way at a time, which
//! bounds their memory, and the room that it was given is kept for it until it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::change::Digest;
use super::items::{self, Items};
use super::push::{Growth, check_fan_out, check_length, open_all};
use super::{Open, key};
use crate::{Code, Context, Name, Result, Step};

/// About what an item logs beside its body and its queue's name, new or not.
const ITEM_RECORD_BYTES: usize = 64;
/// Items times queues. About a millisecond of work.
const PAIRS_PER_CALL: usize = 1000;

/// What is kept for a long post, between its admission and its last step.
#[derive(Debug, Default)]
pub(super) struct Claim {
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    /// How many of the items are new, in each queue that has a `max_length`.
    places: BTreeMap<Name<'static>, usize>,
    unstored: AtomicUsize,
}

impl Claim {
    /// At most how many messages the post has yet to add to a queue with a `max_length`.
    pub fn places_in(&self, name: &Name<'_>) -> usize {
        self.places.get(&name.owned()).map_or(0, |&new| new.min(self.unstored.load(Relaxed)))
    }
}

#[derive(Default)]
struct Posting {
    items: Items,
    /// Where the reader has got to.
    cursor: usize,
    is_read: bool,
    is_long: bool,
    /// Held by the long post whose turn it is.
    claim: Option<Arc<Claim>>,
    /// How many pairs of a queue and an item have been checked, queue by queue.
    checked: usize,
    /// In the queue being checked: each key's priority so far, and how many keys are new.
    sums: BTreeMap<Digest, f64>,
    new: usize,
    growth: Growth,
    places: BTreeMap<Name<'static>, usize>,
    stored: usize,
}

/// Posts items to every queue, or refuses having stored none. Until it is done, gives the step to return.
///
/// `read` adds a millisecond's worth of items, keeps its place in the cursor, and says whether that was all.
pub fn post_items(
    context: &mut Context<'_>,
    names: &[Name<'_>],
    read: impl FnOnce(&mut Items, &mut usize) -> Result<bool>,
) -> Result<Option<Step>> {
    let mut posting: Posting = context.take_notes();
    let (queues, names) = &mut open_all(context, names)?;
    if posting.advance(queues, names, read)? {
        return Ok(None);
    }
    context.keep_notes(posting);
    Ok(Some(Step::Yield))
}

impl Posting {
    /// True once all is stored.
    fn advance(
        &mut self,
        queues: &mut Open<'_>,
        names: &[&Name<'_>],
        read: impl FnOnce(&mut Items, &mut usize) -> Result<bool>,
    ) -> Result<bool> {
        if self.is_long && self.claim.is_none() {
            if queues.long_post.strong_count() > 0 {
                return Ok(false);
            }
            self.hold(queues, Claim::default());
        }
        if !self.is_read {
            self.is_read = read(&mut self.items, &mut self.cursor)?;
            check_fan_out(names.len(), self.bytes_each())?;
            self.is_long |= !self.is_read || self.items.count() * names.len() > PAIRS_PER_CALL;
            if self.is_long {
                return Ok(false);
            }
        }
        let pairs = self.items.count() * names.len();
        if self.checked < pairs {
            (self.checked..pairs).take(PAIRS_PER_CALL).try_for_each(|_| self.check_next(queues, names))?;
            if self.checked < pairs {
                return Ok(false);
            }
            self.admit(queues)?;
        }
        self.store_some(queues, names);
        Ok(self.stored == self.items.count())
    }

    fn hold(&mut self, queues: &mut Open<'_>, claim: Claim) {
        queues.volatile().long_post = Arc::downgrade(self.claim.insert(Arc::new(claim)));
    }

    fn admit(&mut self, queues: &mut Open<'_>) -> Result<()> {
        // A queue that was checked in an earlier step may have grown since.
        self.places.iter().try_for_each(|(name, &new)| check_length(queues, name, new))?;
        self.growth.admit(queues)?;
        if self.is_long {
            let ((disk_bytes, memory_bytes), places) = (self.growth.room(), std::mem::take(&mut self.places));
            self.hold(
                queues,
                Claim { disk_bytes, memory_bytes, places, unstored: self.items.count().into() },
            );
        }
        Ok(())
    }

    fn bytes_each(&self) -> usize {
        self.items.body_bytes() + self.items.count() * ITEM_RECORD_BYTES
    }

    fn check_next(&mut self, queues: &Open<'_>, names: &[&Name<'_>]) -> Result<()> {
        let count = self.items.count();
        let (name, item) = (names[self.checked / count], self.items.get(self.checked % count));
        let queue = queues.get(name);
        let sum = self.sums.entry(item.key.key).or_insert_with(|| {
            let queued = queue.and_then(|queue| items::find(queue, item.key.key));
            self.new += usize::from(queued.is_none());
            queued.map_or(0.0, |(_, details)| details.priority)
        });
        *sum += item.priority;
        if !sum.is_finite() {
            let key = String::from_utf8_lossy(item.key_text());
            return Err(
                Code::BAD_OPTION.because(format!("the priority of {key:.60} would not be a finite number"))
            );
        }
        self.checked += 1;
        if self.checked.is_multiple_of(count) {
            self.sums.clear();
            let new = std::mem::take(&mut self.new);
            self.growth.add(queues, queue, name, new, self.bytes_each() + count * name.len())?;
            if self.is_long && queue.is_some_and(|queue| queue.settings().max_length.is_some()) {
                self.places.insert(name.owned(), new);
            }
        }
        Ok(())
    }

    /// Each item goes to all the queues at once.
    fn store_some(&mut self, queues: &mut Open<'_>, names: &[&Name<'_>]) {
        for position in (self.stored..self.items.count()).take((PAIRS_PER_CALL / names.len()).max(1)) {
            let (item, shared) = (self.items.get(position), &mut None);
            names.iter().for_each(|name| item.post(queues, name, shared));
            self.stored += 1;
        }
        self.claim.iter().for_each(|claim| claim.unstored.store(self.items.count() - self.stored, Relaxed));
        names.iter().for_each(|name| queues.wake(key(name)));
    }
}
