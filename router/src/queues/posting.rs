//! A post of items: all are read, then all are checked, and only then is any stored.
//!
//! A long post does each of these in steps, so as to hold up nobody. Only one is under way at a time, which
//! bounds their memory, and the room that it was given is kept for it until it ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::Digest;
use super::items::{self, Items};
use super::push::{Growth, check_fan_out, open_all};
use super::{Open, key};
use crate::units::quoted;
use crate::{Code, Context, Name, Result, Step};

/// The most that an item logs beside its body, new or not. It also bounds the work of a post to several queues.
const ITEM_RECORD_BYTES: usize = Name::MAX_BYTES + 128;
/// Items times queues. About a millisecond of work.
const PAIRS_PER_CALL: usize = 1000;

#[derive(Default)]
struct Posting {
    items: Items,
    /// Where the reader has got to.
    cursor: usize,
    is_read: bool,
    is_long: bool,
    /// Held by the long post whose turn it is, with the bytes of disk and memory that it was given.
    turn: Option<Arc<(u64, u64)>>,
    /// How many pairs of a queue and an item have been checked, queue by queue.
    checked: usize,
    /// In the queue being checked: each key's priority so far, and how many keys are new.
    sums: BTreeMap<Digest, f64>,
    new: usize,
    growth: Growth,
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
        if self.is_long && self.turn.is_none() {
            if queues.long_post.strong_count() > 0 {
                return Ok(false);
            }
            self.hold_turn(queues, (0, 0));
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
            self.growth.admit(queues)?;
            if self.is_long {
                self.hold_turn(queues, self.growth.room());
            }
        }
        self.store_some(queues, names);
        Ok(self.stored == self.items.count())
    }

    fn hold_turn(&mut self, queues: &mut Open<'_>, room: (u64, u64)) {
        queues.volatile().long_post = Arc::downgrade(self.turn.insert(Arc::new(room)));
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
            let fault = format!("the priority of {} would not be a finite number", quoted(item.key_text()));
            return Err(Code::BAD_OPTION.because(fault));
        }
        self.checked += 1;
        if self.checked.is_multiple_of(count) {
            self.sums.clear();
            self.growth.add(queue, name, std::mem::take(&mut self.new), self.bytes_each())?;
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
        names.iter().for_each(|name| queues.wake(key(name)));
    }
}
