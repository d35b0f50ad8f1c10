//! The index of one queue. Messages enter and leave only by `place` and `take`, which keep the rest in step.

use std::cmp::Ordering;
use std::mem::{replace, take};
use std::sync::LazyLock;

use super::change::{Details, Settings, State};
use super::dedup::Dedup;
use super::detailed::Detailed;
use super::entry::{Entry, Rank, Stored};
use super::{DEFAULT_PRIORITY, Id, Traffic};
use crate::{Body, Footprint, SortedMap, Time};

#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Messages that use no option, and so pay for none.
    plain: SortedMap<Id, Stored>,
    /// The plain messages up to this one are reserved, and the rest are ready. So a pop moves nothing.
    last_reserved: Option<Id>,
    reserved: usize,
    extras: Option<Box<Extras>>,
    highest_id: Id,
    /// Of the messages that are not reserved.
    data_bytes: u64,
    stored_bytes: u64,
    pub used_at: Time,
    pub traffic: Traffic,
    /// When the agenda will next look at this queue.
    pub booked_at: Time,
}

/// What most queues never use. Without it, a queue takes three cache lines.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub detailed: Detailed,
    pub dedup: Dedup,
    pub settings: Settings,
}

impl Queue {
    #[inline]
    pub fn extras(&self) -> &Extras {
        static UNUSED: LazyLock<Extras> = LazyLock::new(Extras::default);
        self.extras.as_deref().unwrap_or_else(|| &UNUSED)
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn detailed(&self) -> &Detailed {
        &self.extras().detailed
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.extras().settings
    }

    /// Places a message that arrives, instead of any that has its id.
    #[inline(always)]
    pub fn add(&mut self, id: Id, entry: Entry) {
        if id <= self.highest_id {
            self.take(id);
        }
        self.highest_id = self.highest_id.max(id);
        self.place(id, entry);
    }

    /// Gives a message new details, and perhaps a new body.
    pub fn update(&mut self, id: Id, details: Details, body: Option<Body>) {
        // Taking an entry out only to put it back would shift its neighbours twice.
        let staying = self.detailed().entries.get(&id).copied().filter(|_| !self.is_plain(id, &details));
        staying.inspect(|old| self.count(old, u64::wrapping_sub));
        let Some(Entry { stored, .. }) = staying.or_else(|| self.take(id)) else { return };
        self.place(id, Entry { stored: Stored { body: body.unwrap_or(stored.body), ..stored }, details });
    }

    /// Reserves the message that [`Queue::front`] gave.
    #[inline(always)]
    pub fn reserve(&mut self, id: Id, entry: &Entry) {
        if self.extras.as_ref().is_some_and(|it| it.detailed.ready.first().is_some_and(|it| it.0.id == id)) {
            return self.update(id, Details { state: State::Reserved, ..entry.details }, None);
        }
        (self.last_reserved, self.reserved) = (Some(id), self.reserved + 1);
        self.data_bytes -= entry.stored.body.data_bytes() as u64;
    }

    #[inline(always)]
    fn place(&mut self, id: Id, entry: Entry) {
        self.count(&entry, u64::wrapping_add);
        if self.is_plain(id, &entry.details) {
            self.plain.insert(id, entry.stored);
        } else {
            self.extras_mut().detailed.insert(id, entry);
        }
    }

    /// One that comes back from among the reserved has no place there, and is kept with the detailed.
    #[inline]
    fn is_plain(&self, id: Id, details: &Details) -> bool {
        *details == Details::PLAIN && Some(id) > self.last_reserved
    }

    #[inline(always)]
    pub fn take(&mut self, id: Id) -> Option<Entry> {
        let may_be_plain = self.plain.first().is_some_and(|(first, _)| *first <= id);
        let entry = if may_be_plain && let Some(stored) = self.plain.remove(&id) {
            let entry = self.plain_entry(id, stored);
            self.reserved -= usize::from(entry.details.state == State::Reserved);
            self.last_reserved.take_if(|_| self.reserved == 0);
            entry
        } else {
            self.extras.as_mut()?.detailed.remove(id)?
        };
        self.count(&entry, u64::wrapping_sub);
        Some(entry)
    }

    #[inline]
    fn plain_entry(&self, id: Id, stored: Stored) -> Entry {
        let state = if Some(id) > self.last_reserved { State::Ready } else { State::Reserved };
        Entry { stored, details: Details { state, ..Details::PLAIN } }
    }

    #[inline]
    fn count(&mut self, Entry { stored, details }: &Entry, by: impl Fn(u64, u64) -> u64) {
        self.stored_bytes = by(self.stored_bytes, stored.body.stored_bytes() as u64);
        if details.state != State::Reserved {
            self.data_bytes = by(self.data_bytes, stored.body.data_bytes() as u64);
        }
    }

    /// Takes out every message. Settings and dedup keys stay.
    pub fn purge(&mut self) -> Queue {
        let extras = self.extras.as_deref_mut().map(|Extras { dedup, settings, .. }| {
            Box::new(Extras { dedup: take(dedup), settings: take(settings), ..Extras::default() })
        });
        replace(self, Queue { extras, booked_at: self.booked_at, traffic: self.traffic, ..Queue::default() })
    }

    /// Frees a little of a queue that is no longer used. False once nothing is left.
    pub fn shed(&mut self) -> bool {
        self.plain.shed() | self.extras.as_mut().is_some_and(|it| it.detailed.shed() | it.dedup.shed())
    }

    pub fn get(&self, id: Id) -> Option<Entry> {
        let plain = || self.plain.get(&id).map(|stored| self.plain_entry(id, *stored));
        self.detailed().entries.get(&id).copied().or_else(plain)
    }

    /// The next message to deliver.
    #[inline(always)]
    pub fn front(&self) -> Option<(Id, &Stored, &Details)> {
        let Detailed { ready, entries, .. } = self.detailed();
        let plain =
            if let Some(id) = self.last_reserved { self.plain.after(&id) } else { self.plain.first() };
        match (plain, ready.first()) {
            (Some((id, stored)), ranked)
                if ranked.is_none_or(|(rank, ())| Rank::new(DEFAULT_PRIORITY, *id) < *rank) =>
            {
                Some((*id, stored, &Details::PLAIN))
            }
            (_, ranked) => {
                let id = ranked?.0.id;
                entries.get(&id).map(|Entry { stored, details }| (id, stored, details))
            }
        }
    }

    /// The ready, leased and delayed messages in order of delivery, starting at `start`.
    pub fn ranks_from(&self, start: Rank) -> impl Iterator<Item = Rank> {
        let first_plain =
            match start.descending_priority.cmp(&Rank::new(DEFAULT_PRIORITY, 0).descending_priority) {
                Ordering::Less => 0,
                Ordering::Equal => start.id,
                Ordering::Greater => Id::MAX,
            };
        let plain = self.ready_plain_from(first_plain).map(|(id, _)| Rank::new(DEFAULT_PRIORITY, id));
        let Detailed { ready, hidden, .. } = self.detailed();
        let [ready, hidden] = [ready, hidden].map(|set| set.iter_from(&start).map(|(rank, ())| *rank));
        merged(plain, merged(ready, hidden, Rank::lt), Rank::lt)
    }

    /// The ready, leased and delayed messages in order of id, starting at `start`.
    pub fn entries_from(&self, start: Id) -> impl Iterator<Item = (Id, Entry)> {
        let detailed = self.detailed().entries.iter_from(&start).copied();
        let detailed = detailed.filter(|(_, entry)| entry.details.state != State::Reserved);
        merged(self.ready_plain_from(start), detailed, |left, right| left.0 < right.0)
    }

    fn ready_plain_from(&self, start: Id) -> impl Iterator<Item = (Id, Entry)> {
        let plain = self.plain.iter_from(&start.max(self.last_reserved.unwrap_or(0)));
        plain.filter(|(id, _)| Some(*id) > self.last_reserved).map(|&(id, stored)| (id, Entry::plain(stored)))
    }

    /// Every message in order of id, as it would be after a crash.
    pub fn stored_entries(&self) -> impl Iterator<Item = (Id, Entry)> {
        let plain = self.plain.iter().map(|&(id, stored)| (id, Entry::plain(stored)));
        let detailed = self.detailed().entries.iter().map(|&(id, mut entry)| {
            if entry.details.state == State::Reserved {
                entry.details.state = State::Ready;
            }
            (id, entry)
        });
        merged(plain, detailed, |left, right| left.0 < right.0)
    }

    /// When a timer next needs attention.
    #[inline]
    pub fn next_due(&self) -> Time {
        self.extras.as_deref().map_or(Time::NEVER, |Extras { detailed, dedup, .. }| {
            detailed.next_due().min(dedup.first_timer().map_or(Time::NEVER, |timer| timer.0))
        })
    }

    #[inline]
    pub fn ready(&self) -> usize {
        self.plain.len() - self.reserved + self.detailed().ready.len()
    }

    pub fn leased(&self) -> usize {
        self.detailed().leased
    }

    pub fn delayed(&self) -> usize {
        self.detailed().hidden.len() - self.leased()
    }

    /// How many are ready, leased or delayed.
    pub fn length(&self) -> usize {
        self.ready() + self.detailed().hidden.len()
    }

    /// The length, and those on their way to a client too.
    #[inline]
    pub fn held(&self) -> usize {
        self.plain.len() + self.extras.as_ref().map_or(0, |extras| extras.detailed.entries.len())
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    #[inline]
    pub fn footprint(&self, name_bytes: usize) -> Footprint {
        let (other, extras_bytes) = self.extras.as_ref().map_or((0, 0), |extras| {
            (extras.detailed.entries.len() + extras.dedup.len(), EXTRAS_MEMORY_BYTES)
        });
        // The name is in three indexes.
        let (plain, own_bytes) = (self.plain.len(), QUEUE_MEMORY_BYTES + extras_bytes + 3 * name_bytes);
        Footprint {
            body_bytes: self.stored_bytes,
            snapshot_bytes: (plain * (name_bytes + 24) + (other + 1) * (name_bytes + 72)) as u64,
            memory_bytes: (plain * PLAIN_MEMORY_BYTES + other * DETAILED_MEMORY_BYTES + own_bytes) as u64,
        }
    }
}

pub const PLAIN_MEMORY_BYTES: usize = size_of::<(Id, Stored)>();
/// An entry and its places in the other indexes.
pub const DETAILED_MEMORY_BYTES: usize = size_of::<(Id, Entry)>() + 64;
/// A queue, its places in the indexes, and its first small chunks.
pub const QUEUE_MEMORY_BYTES: usize = size_of::<Queue>() + 384;
const EXTRAS_MEMORY_BYTES: usize = size_of::<Extras>() + 384;

fn merged<T>(
    left: impl Iterator<Item = T>,
    right: impl Iterator<Item = T>,
    precedes: impl Fn(&T, &T) -> bool,
) -> impl Iterator<Item = T> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    std::iter::from_fn(move || {
        left.next_if(|left| right.peek().is_none_or(|right| precedes(left, right))).or_else(|| right.next())
    })
}
