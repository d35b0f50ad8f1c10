//! The messages of a queue that are not plain, and their indexes.

use super::change::{Details, Digest, State};
use super::entry::{Entry, Rank};
use super::{DEFAULT_PRIORITY, Id};
use crate::{SortedMap, Time};

type Set<K> = SortedMap<K, ()>;

#[derive(Clone, Debug, Default)]
pub struct Detailed {
    pub entries: SortedMap<Id, Entry>,
    pub ready: Set<Rank>,
    /// Those that are leased or delayed. One that is reserved is in no index.
    pub hidden: Set<Rank>,
    timers: Set<(Time, Id)>,
    /// The items that are ready, by key.
    items: Set<(Digest, Id)>,
    /// Keys that more than one ready item has, until they are merged.
    twins: Set<Digest>,
    pub leased: usize,
    pub has_had_priorities: bool,
}

/// Where a message stands in each index.
#[derive(Default)]
struct Places {
    ready: Option<Rank>,
    hidden: Option<Rank>,
    timer: Option<(Time, Id)>,
    item: Option<(Digest, Id)>,
    is_leased: bool,
}

impl Places {
    fn of(id: Id, details: &Details) -> Places {
        let rank = Some(Rank::new(details.priority, id));
        let hidden_until = |time| Places { hidden: rank, timer: Some((time, id)), ..Places::default() };
        match details.state {
            State::Ready => Places {
                ready: rank,
                timer: details.expires.map(|time| (time, id)),
                item: details.item.map(|item| (item.key, id)),
                ..Places::default()
            },
            State::Delayed { until } => hidden_until(until.min(details.expires.unwrap_or(Time::NEVER))),
            // A worker may finish a message that expires in its hands.
            State::Leased { until, .. } => Places { is_leased: true, ..hidden_until(until) },
            State::Reserved => Places::default(),
        }
    }
}

impl Detailed {
    /// Adds a message, or replaces the one that has its id.
    pub fn insert(&mut self, id: Id, entry: Entry) {
        self.has_had_priorities |= entry.details.priority != DEFAULT_PRIORITY;
        let old = self.entries.insert(id, entry).map(|old| Places::of(id, &old.details));
        self.reindex(old.unwrap_or_default(), Places::of(id, &entry.details));
    }

    pub fn remove(&mut self, id: Id) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        self.reindex(Places::of(id, &entry.details), Places::default());
        Some(entry)
    }

    fn reindex(&mut self, old: Places, new: Places) {
        exchange(&mut self.ready, old.ready, new.ready);
        exchange(&mut self.hidden, old.hidden, new.hidden);
        exchange(&mut self.timers, old.timer, new.timer);
        self.leased = self.leased + usize::from(new.is_leased) - usize::from(old.is_leased);
        if old.item == new.item {
            return;
        }
        exchange(&mut self.items, old.item, new.item);
        if let Some((key, _)) = old.item
            && !self.twins.is_empty()
            && !self.has_twins(key)
        {
            self.twins.remove(&key);
        }
        if let Some((key, _)) = new.item
            && self.has_twins(key)
        {
            self.twins.insert(key, ());
        }
    }

    fn has_twins(&self, key: Digest) -> bool {
        self.items_with(key).nth(1).is_some()
    }

    /// The ready items with this key, oldest first.
    pub fn items_with(&self, key: Digest) -> impl Iterator<Item = Id> {
        self.items.iter_from(&(key, 0)).map_while(move |((held, id), ())| (*held == key).then_some(*id))
    }

    #[inline]
    pub fn first_twins(&self) -> Option<(Id, Id)> {
        let mut ids = self.items_with(self.twins.first()?.0);
        ids.next().zip(ids.next())
    }

    pub fn first_timer(&self) -> Option<(Time, Id)> {
        self.timers.first().map(|entry| entry.0)
    }

    /// When a message next needs attention.
    pub fn next_due(&self) -> Time {
        if self.twins.is_empty() {
            self.first_timer().map_or(Time::NEVER, |it| it.0)
        } else {
            Time::default()
        }
    }

    pub fn shed(&mut self) -> bool {
        let Detailed { entries, ready, hidden, timers, items, twins, .. } = self;
        entries.shed() | ready.shed() | hidden.shed() | timers.shed() | items.shed() | twins.shed()
    }
}

#[inline]
fn exchange<K: Ord + Copy>(set: &mut Set<K>, old: Option<K>, new: Option<K>) {
    if old != new {
        old.and_then(|key| set.remove(&key));
        new.and_then(|key| set.insert(key, ()));
    }
}
