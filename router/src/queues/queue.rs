//! The index of one queue. Messages enter and leave only by `place` and `take`, which keep the rest in step.

use std::mem::{replace, take};

use super::change::{Details, Digest, Settings, State};
use super::dedup::Dedup;
use super::{DEFAULT_PRIORITY, Id, Traffic};
use crate::{Body, Footprint, SortedMap, Time};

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
    descending_priority: u64,
    pub id: Id,
}

impl Rank {
    pub fn new(priority: f64, id: Id) -> Rank {
        // Adding zero turns -0 into 0. A float's bits sort as it does once the sign is dealt with.
        let bits = (priority + 0.0).to_bits();
        Rank { descending_priority: if bits >> 63 == 0 { !bits & u64::MAX >> 1 } else { bits }, id }
    }
}

type Set<K> = SortedMap<K, ()>;

#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Ready messages that use no option, and so pay for none.
    plain: SortedMap<Id, Stored>,
    detailed: SortedMap<Id, Entry>,
    /// Popped, and on their way to a client. They are in no other index and in no statistic.
    reserved: SortedMap<Id, Entry>,
    /// The detailed messages that are ready.
    ready: Set<Rank>,
    /// Those that are leased or delayed.
    hidden: Set<Rank>,
    timers: Set<(Time, Id)>,
    /// The items that are ready, by key.
    items: Set<(Digest, Id)>,
    /// Keys that more than one ready item has, until they are merged.
    twins: Set<Digest>,
    pub dedup: Dedup,
    highest_id: Id,
    leased: usize,
    data_bytes: u64,
    stored_bytes: u64,
    pub has_had_priorities: bool,
    pub settings: Settings,
    pub used_at: Time,
    pub traffic: Traffic,
    /// When the agenda will next look at this queue.
    pub booked_at: Time,
}

impl Queue {
    /// Places a message that arrives, instead of any that has its id.
    #[inline]
    pub fn add(&mut self, id: Id, entry: Entry) {
        if id <= self.highest_id {
            self.take(id);
        }
        self.highest_id = self.highest_id.max(id);
        self.place(id, entry);
    }

    /// Puts back a message that was taken.
    #[inline]
    pub fn place(&mut self, id: Id, entry: Entry) {
        self.count(&entry, u64::wrapping_add);
        if entry.details == Details::PLAIN {
            self.plain.insert(id, entry.stored);
        } else if entry.details.state == State::Reserved {
            self.reserved.insert(id, entry);
        } else {
            self.detailed.insert(id, entry);
            self.index(id, &entry.details);
        }
    }

    #[inline]
    pub fn take(&mut self, id: Id) -> Option<Entry> {
        // Most takes are of the oldest plain message or of one just reserved, and neither needs a search.
        let is_plain = self.plain.first().is_some_and(|(first, _)| *first <= id);
        let entry = if is_plain && let Some(stored) = self.plain.remove(&id) {
            Entry::plain(stored)
        } else if let Some(entry) = self.reserved.remove(&id) {
            entry
        } else {
            self.detailed.remove(&id).inspect(|entry| self.unindex(id, &entry.details))?
        };
        self.count(&entry, u64::wrapping_sub);
        Some(entry)
    }

    fn index(&mut self, id: Id, details: &Details) {
        self.has_had_priorities |= details.priority != DEFAULT_PRIORITY;
        self.ranks_of(details.state).insert(Rank::new(details.priority, id), ());
        self.leased += usize::from(matches!(details.state, State::Leased { .. }));
        if let Some(time) = timer(details) {
            self.timers.insert((time, id), ());
        }
        if let (Some(item), State::Ready) = (details.item, details.state) {
            if self.items_with(item.key).next().is_some() {
                self.twins.insert(item.key, ());
            }
            self.items.insert((item.key, id), ());
        }
    }

    fn unindex(&mut self, id: Id, details: &Details) {
        self.ranks_of(details.state).remove(&Rank::new(details.priority, id));
        self.leased -= usize::from(matches!(details.state, State::Leased { .. }));
        if let Some(time) = timer(details) {
            self.timers.remove(&(time, id));
        }
        if let (Some(item), State::Ready) = (details.item, details.state) {
            self.items.remove(&(item.key, id));
            if !self.twins.is_empty() && self.items_with(item.key).nth(1).is_none() {
                self.twins.remove(&item.key);
            }
        }
    }

    fn ranks_of(&mut self, state: State) -> &mut Set<Rank> {
        if state == State::Ready { &mut self.ready } else { &mut self.hidden }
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
        let (dedup, settings) = (take(&mut self.dedup), take(&mut self.settings));
        replace(
            self,
            Queue { dedup, settings, booked_at: self.booked_at, traffic: self.traffic, ..Queue::default() },
        )
    }

    /// Frees a little of a queue that is no longer used. False once nothing is left.
    pub fn shed(&mut self) -> bool {
        let Queue { plain, detailed, reserved, ready, hidden, timers, items, twins, dedup, .. } = self;
        let entries = plain.shed() | detailed.shed() | reserved.shed() | dedup.shed();
        entries | ready.shed() | hidden.shed() | timers.shed() | items.shed() | twins.shed()
    }

    pub fn get(&self, id: Id) -> Option<Entry> {
        let detailed = self.detailed.get(&id).or_else(|| self.reserved.get(&id));
        detailed.copied().or_else(|| self.plain.get(&id).copied().map(Entry::plain))
    }

    #[inline]
    pub fn is_reserved(&self, id: Id) -> bool {
        self.reserved.get(&id).is_some()
    }

    /// The next message to deliver.
    #[inline]
    pub fn front(&self) -> Option<(Id, Entry)> {
        match (self.plain.first(), self.ready.first()) {
            (Some(&(id, stored)), ranked)
                if ranked.is_none_or(|(rank, ())| Rank::new(DEFAULT_PRIORITY, id) < *rank) =>
            {
                Some((id, Entry::plain(stored)))
            }
            (_, ranked) => ranked.and_then(|(rank, ())| Some((rank.id, *self.detailed.get(&rank.id)?))),
        }
    }

    /// The ready, leased and delayed messages in order of delivery, starting at `start`.
    pub fn ranks_from(&self, start: Rank) -> impl Iterator<Item = Rank> {
        let first_plain =
            match start.descending_priority.cmp(&Rank::new(DEFAULT_PRIORITY, 0).descending_priority) {
                std::cmp::Ordering::Less => 0,
                std::cmp::Ordering::Equal => start.id,
                std::cmp::Ordering::Greater => Id::MAX,
            };
        let plain = self.plain.iter_from(&first_plain).map(|(id, _)| Rank::new(DEFAULT_PRIORITY, *id));
        let [ready, hidden] =
            [&self.ready, &self.hidden].map(|set| set.iter_from(&start).map(|(rank, ())| *rank));
        merged(plain, merged(ready, hidden, Rank::lt), Rank::lt)
    }

    /// The ready, leased and delayed messages in order of id, starting at `start`.
    pub fn entries_from(&self, start: Id) -> impl Iterator<Item = (Id, Entry)> {
        let plain = self.plain.iter_from(&start).map(|&(id, stored)| (id, Entry::plain(stored)));
        merged(plain, self.detailed.iter_from(&start).copied(), |left, right| left.0 < right.0)
    }

    /// Every message in order of id, as it would be after a crash.
    pub fn stored_entries(&self) -> impl Iterator<Item = (Id, Entry)> {
        let reserved = self.reserved.iter().map(|&(id, Entry { stored, details })| {
            (id, Entry { stored, details: Details { state: State::Ready, ..details } })
        });
        merged(self.entries_from(0), reserved, |left, right| left.0 < right.0)
    }

    /// The ready items with this key, oldest first.
    pub fn items_with(&self, key: Digest) -> impl Iterator<Item = Id> {
        self.items.iter_from(&(key, 0)).map_while(move |((held, id), ())| (*held == key).then_some(*id))
    }

    pub fn first_twins(&self) -> Option<(Id, Id)> {
        let mut ids = self.items_with(self.twins.first()?.0);
        ids.next().zip(ids.next())
    }

    pub fn first_timer(&self) -> Option<(Time, Id)> {
        self.timers.first().map(|entry| entry.0)
    }

    /// When a timer next needs attention.
    #[inline]
    pub fn next_due(&self) -> Time {
        if !self.twins.is_empty() {
            return Time::default();
        }
        let message = self.first_timer().map_or(Time::NEVER, |timer| timer.0);
        message.min(self.dedup.first_timer().map_or(Time::NEVER, |timer| timer.0))
    }

    pub fn ready(&self) -> usize {
        self.plain.len() + self.ready.len()
    }

    pub fn leased(&self) -> usize {
        self.leased
    }

    pub fn delayed(&self) -> usize {
        self.hidden.len() - self.leased
    }

    /// How many are ready, leased or delayed.
    pub fn length(&self) -> usize {
        self.ready() + self.hidden.len()
    }

    /// The length, and those on their way to a client too.
    pub fn held(&self) -> usize {
        self.length() + self.reserved.len()
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    #[inline]
    pub fn footprint(&self, name_bytes: usize) -> Footprint {
        let (plain, other) = (self.plain.len(), self.detailed.len() + self.reserved.len() + self.dedup.len());
        // The name is in three indexes.
        let own_bytes = QUEUE_MEMORY_BYTES + 3 * name_bytes;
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
pub const QUEUE_MEMORY_BYTES: usize = size_of::<Queue>() + 768;

fn timer(details: &Details) -> Option<Time> {
    match details.state {
        State::Ready => details.expires,
        State::Delayed { until } => Some(until.min(details.expires.unwrap_or(Time::NEVER))),
        // A worker may finish a message that expires in its hands.
        State::Leased { until, .. } => Some(until),
        State::Reserved => None,
    }
}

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
