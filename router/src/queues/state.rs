//! The queue structure: applying changes and describing itself.

use std::sync::Weak;
use std::time::Duration;

use triomphe::Arc;

use super::change::{Change, Details, State};
use super::entry::{Entry, Stored};
use super::posting::Claim;
use super::queue::Queue;
use super::scrap::Scrap;
use super::{Id, Open, Traffic, agenda, edited, pop};
use crate::sorted_map::unshared;
use crate::{Body, Footprint, Name, Snapshot, SortedMap, Structure, Ticket, Time};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub max_queues: usize,
    /// How long a queue may go unused before its messages are dropped.
    pub expire_idle: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Config { max_queues: 1_000_000, expire_idle: None }
    }
}

impl Config {
    /// How long a queue that holds nothing and has no settings is kept.
    pub(super) fn forget_after(&self) -> Duration {
        self.expire_idle.unwrap_or(Duration::MAX).min(Duration::from_secs(300))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Queues {
    pub(super) config: Config,
    pub(super) by_name: SortedMap<Name<'static>, Arc<Queue>>,
    /// The same names in the order that people expect.
    pub(super) alphabetical: SortedMap<Box<str>, ()>,
    /// Each queue, at its `booked_at`.
    pub(super) agenda: SortedMap<(Time, Name<'static>), ()>,
    pub(super) last_id: Id,
    pub(super) last_lease: u64,
    /// The time of this turn. It marks queues as used, which is not stored.
    pub(super) turn_time: Time,
    pub(super) traffic: Traffic,
    /// What is kept for the long post that is under way, if one is.
    pub(super) long_post: Weak<Claim>,
    /// The ids that an edited dump has given so far.
    pub(super) edited_ids: SortedMap<Id, ()>,
    footprint: Footprint,
    scrap: Scrap,
}

impl Queues {
    pub fn new(config: Config) -> Queues {
        Queues { config, ..Queues::default() }
    }

    /// Recovery comes before the first turn.
    #[inline]
    fn is_live(&self) -> bool {
        self.turn_time != Time::default()
    }

    #[inline(always)]
    pub(super) fn get(&self, name: &Name<'_>) -> Option<&Queue> {
        self.by_name.get(name).map(|queue| &**queue)
    }

    /// The queues whose names have a hash from `lowest` to `highest`.
    pub(super) fn with_hash(
        &self,
        lowest: u64,
        highest: u64,
    ) -> impl Iterator<Item = &(Name<'static>, Arc<Queue>)> {
        self.by_name.iter_from(&Name::before_hash(lowest)).take_while(move |(name, _)| name.hash() <= highest)
    }

    /// Alters a queue, if it exists, keeping the totals and the agenda right.
    #[inline(always)]
    pub(super) fn edit<T>(&mut self, name: &Name<'_>, edit: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.edit_else(name, |_| (), edit)
    }

    #[inline(always)]
    fn edit_or_create(&mut self, name: &Name<'_>, edit: impl FnOnce(&mut Queue)) {
        self.edit_else(name, |queues| queues.create(name), edit);
    }

    #[inline(always)]
    fn edit_else<T>(
        &mut self,
        name: &Name<'_>,
        if_missing: impl FnOnce(&mut Queues),
        edit: impl FnOnce(&mut Queue) -> T,
    ) -> Option<T> {
        let is_live = self.is_live();
        let queue = unshared(match self.by_name.get_mut(name) {
            Some(queue) => queue,
            None => {
                if_missing(self);
                self.by_name.get_mut(name)?
            }
        });
        let (footprint, held) = (queue.footprint(name.len()), queue.held());
        let value = edit(queue);
        // Recovery is not traffic.
        if is_live {
            queue.traffic.count(held, queue.held());
            self.traffic.count(held, queue.held());
        }
        self.footprint += queue.footprint(name.len());
        self.footprint -= footprint;
        queue.used_at = self.turn_time;
        let due = queue.next_due();
        if due < queue.booked_at {
            self.book(name, due);
        }
        Some(value)
    }

    pub(super) fn mark_used(&mut self, name: &Name<'_>) {
        self.edit(name, |_| ());
    }

    /// Stored data does not tell reserved from ready, so this needs no record and changes no total.
    #[inline(always)]
    pub(super) fn reserve(&mut self, name: &Name<'_>, id: Id, entry: &Entry) {
        let Some(queue) = self.by_name.get_mut(name).map(unshared) else { return };
        queue.reserve(id, entry);
        queue.used_at = self.turn_time;
    }

    #[cold]
    fn create(&mut self, name: &Name<'_>) {
        let mut queue = Queue::default();
        // One that is recovered stays due at once, to start its idle time.
        if self.is_live() {
            queue.booked_at = self.turn_time + self.config.forget_after();
        }
        self.footprint += queue.footprint(name.len());
        self.agenda.insert((queue.booked_at, name.owned()), ());
        self.by_name.insert(name.owned(), Arc::new(queue));
        self.alphabetical.insert((**name).into(), ());
    }

    /// Sets when the agenda next looks at a queue.
    pub(super) fn book(&mut self, name: &Name<'_>, time: Time) {
        let Some(queue) = self.by_name.get_mut(name) else { return };
        let mut booking = (std::mem::replace(&mut unshared(queue).booked_at, time), name.owned());
        self.agenda.remove(&booking);
        booking.0 = time;
        self.agenda.insert(booking, ());
    }

    #[inline(always)]
    fn put(&mut self, name: &Name<'_>, id: Id, entry: Entry) {
        self.last_id = self.last_id.max(id);
        self.note_lease(&entry.details);
        self.edit_or_create(
            name,
            #[inline(always)]
            |queue| queue.add(id, entry),
        );
    }

    fn discard(&mut self, queue: Option<Queue>) {
        // During recovery there are no turns to spread the work over, and nobody to keep waiting.
        if let Some(queue) = queue.filter(|_| self.is_live()) {
            self.scrap.add(queue);
        }
    }

    #[inline]
    fn note_lease(&mut self, details: &Details) {
        if let State::Leased { lease, .. } = details.state {
            self.last_lease = self.last_lease.max(lease);
        }
    }
}

impl Structure for Queues {
    const NAME: &'static str = "queues";
    type Change<'a> = Change<'a>;

    #[inline(always)]
    fn apply(&mut self, change: Change<'_>, body: Option<Body>) {
        match change {
            Change::Push { queue, id, pushed_at_seconds } => {
                let Some(body) = body else { return };
                self.put(&queue, id, Entry::plain(Stored { body, pushed_at_seconds }));
            }
            Change::Put { queue, id, pushed_at_seconds, details } => {
                let Some(body) = body else { return };
                self.put(&queue, id, Entry { stored: Stored { body, pushed_at_seconds }, details });
            }
            Change::Update { queue, id, details } => {
                self.note_lease(&details);
                self.edit(&queue, |queue| queue.update(id, details, body));
            }
            Change::Remove { queue, id } => {
                self.edit(&queue, |queue| _ = queue.take(id));
            }
            Change::RemoveMany { queue, ids } => {
                self.edit(&queue, |queue| ids.into_iter().for_each(|id| _ = queue.take(id)));
            }
            Change::Move { queue, id, to, details } => {
                if let Some(entry) = self.edit(&queue, |queue| queue.take(id)).flatten() {
                    self.put(&to, id, Entry { details, ..entry });
                }
            }
            Change::Merge { queue, id, into, details } => {
                self.edit(&queue, |queue| {
                    let newer = queue.get(into).filter(|_| id != into).and_then(|_| queue.take(id));
                    let valued = newer.filter(|newer| newer.details.item.is_some_and(|item| item.has_value));
                    queue.update(into, details, valued.map(|newer| newer.stored.body));
                });
            }
            Change::Purge { queue } => {
                let purged = self.edit(&queue, Queue::purge);
                self.discard(purged);
            }
            Change::Delete { queue: name } => {
                let Some(queue) = self.by_name.remove(&name) else { return };
                self.footprint -= queue.footprint(name.len());
                if self.is_live() {
                    self.traffic.count(queue.held(), 0);
                }
                self.agenda.remove(&(queue.booked_at, name.owned()));
                self.alphabetical.remove(&Box::from(&*name));
                self.discard(Arc::try_unwrap(queue).ok());
            }
            Change::Configure { queue, settings } => {
                self.edit_or_create(&queue, |queue| {
                    // A snapshot has this change for every queue.
                    if *queue.settings() != settings {
                        queue.extras_mut().settings = settings.clone();
                    }
                });
            }
            Change::Remember { queue, key, id, until } => {
                self.edit_or_create(&queue, |queue| queue.extras_mut().dedup.remember(key, id, until));
            }
            Change::Forget { queue, key } => {
                self.edit(&queue, |queue| queue.extras_mut().dedup.forget(key));
            }
            Change::Counters { last_id, last_lease } => {
                self.last_id = self.last_id.max(last_id);
                self.last_lease = self.last_lease.max(last_lease);
            }
        }
    }

    fn fault_in(&mut self, change: &Change<'_>, body: Option<(&[u8], &[u8])>) -> Option<&'static str> {
        edited::fault_in(self, change, body)
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        for (name, queue) in self.by_name.iter() {
            snapshot
                .add(Change::Configure { queue: name.borrowed(), settings: queue.settings().clone() }, None);
            for (id, Entry { stored, details }) in queue.stored_entries() {
                snapshot.add(Change::arrival(name, id, stored.pushed_at_seconds, details), Some(stored.body));
            }
            for &(key, (id, until)) in queue.extras().dedup.iter() {
                snapshot.add(Change::Remember { queue: name.borrowed(), key, id, until }, None);
            }
        }
        if self.last_id > 0 {
            snapshot.add(Change::Counters { last_id: self.last_id, last_lease: self.last_lease }, None);
        }
    }

    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn tick(queues: &mut Open<'_>) {
        queues.volatile().scrap.free_some();
        if let Some(claim) = queues.long_post.upgrade() {
            queues.withhold(claim.disk_bytes, claim.memory_bytes);
        }
        agenda::tick(queues);
    }

    fn next_due(&self) -> Time {
        let booked = self.agenda.first().map_or(Time::NEVER, |((time, _), ())| *time);
        if self.scrap.is_empty() { booked } else { self.turn_time }
    }

    fn settle(queues: &mut Open<'_>, tickets: &[Ticket], arrived: bool) {
        pop::settle(queues, tickets, arrived);
    }

    fn skip_numbers(&mut self, count: u64) {
        self.last_id = self.last_id.saturating_add(count);
        self.last_lease = self.last_lease.saturating_add(count);
    }
}

impl<'a> Change<'a> {
    /// The shortest change that adds this message.
    #[inline]
    pub(super) fn arrival(queue: &'a Name<'_>, id: Id, pushed_at_seconds: u32, details: Details) -> Self {
        match queue.borrowed() {
            queue if details == Details::PLAIN => Change::Push { queue, id, pushed_at_seconds },
            queue => Change::Put { queue, id, pushed_at_seconds, details },
        }
    }
}
