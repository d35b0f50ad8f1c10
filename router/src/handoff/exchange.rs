//! Topics, seats and jobs: who has room, and who holds what.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

use slab::Slab;

use super::calls::Pending;
use super::relay::{Links, Relay};
use super::subscribers::Subscriber;
use crate::{ConnectionId, Context, Key};

#[derive(Default)]
pub struct Exchange {
    pub topics: Slab<Topic>,
    pub topic_by_name: BTreeMap<Rc<str>, usize>,
    pub seats: Slab<Seat>,
    pub subscribers: Slab<Subscriber>,
    pub subscriber_by_connection: HashMap<ConnectionId, usize>,
    pub calls: HashMap<ConnectionId, Pending>,
    pub links: Links,
    /// The bodies of pending calls, the replies that wait for their callers, and the outboxes.
    pub held_bytes: usize,
    /// The last reply's buffer, kept to be filled again.
    pub spare: Vec<u8>,
    /// Drawn afresh for each use of the exchange.
    pub dice: usize,
    /// What the server is to do when this use of the exchange is over.
    pub to_notify: VecDeque<ConnectionId>,
    pub to_wake: VecDeque<Key>,
    last_id: u64,
}

/// It lasts while it has a seat or a call.
#[derive(Default)]
pub struct Topic {
    pub name: Rc<str>,
    pub calls: usize,
    /// The ids of its seats.
    pub seats: BTreeSet<u64>,
    /// The seats that have room.
    pub free: Vec<usize>,
    /// The keys on which callers wait for room. Waking forgets them, and whoever waits on puts its key back.
    pub lines: Vec<Key>,
    /// The `no_wait` callers in those lines.
    pub impatient: BTreeSet<ConnectionId>,
}

/// One subscriber's place on one topic.
pub struct Seat {
    /// Never reused, unlike the seat's position.
    pub id: u64,
    pub topic: usize,
    pub window: usize,
    pub home: Home,
    /// Unanswered jobs, in order of id.
    pub jobs: VecDeque<(u64, Origin)>,
    /// Where it is in its topic's `free`.
    free_at: Option<usize>,
}

pub enum Home {
    Here {
        subscriber: usize,
        /// The nodes that were turned away, and are owed a [`Relay::Room`].
        askers: Vec<u64>,
        /// The nodes for each of which a slot is kept.
        invited: Vec<u64>,
    },
    /// Only the jobs that this node sent are known, so the seat may have less room than it seems to.
    There { node: u64, id: u64, is_full: bool },
}

/// Where a job's answer goes.
#[derive(Clone, Copy)]
pub enum Origin {
    Caller(ConnectionId),
    Node { node: u64, job: u64 },
    Abandoned,
}

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Reply(&'a [u8]),
    Failure,
    /// The seat has gone or has no room. The call goes on as if it had never been sent.
    Nothing,
}

/// Uses the exchange on behalf of a connection.
#[inline]
pub fn with<T>(context: &mut Context<'_>, work: impl FnOnce(&mut Exchange) -> T) -> T {
    let dice = context.random_below(usize::MAX);
    let exchange = context.memory::<Exchange>();
    exchange.dice = dice;
    let outcome = work(exchange);
    while let Some(connection) = context.memory::<Exchange>().to_notify.pop_front() {
        context.notify(connection);
    }
    while let Some(key) = context.memory::<Exchange>().to_wake.pop_front() {
        context.wake(key);
    }
    outcome
}

impl Exchange {
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Finds or makes a topic, which must then be given a seat or a call.
    pub fn topic(&mut self, name: &str) -> usize {
        self.topic_by_name.get(name).copied().unwrap_or_else(|| {
            let name = Rc::<str>::from(name);
            let topic = self.topics.insert(Topic { name: Rc::clone(&name), ..Topic::default() });
            self.topic_by_name.insert(name, topic);
            topic
        })
    }

    pub fn forget_if_unused(&mut self, topic: usize) {
        if self.topics[topic].calls == 0 && self.topics[topic].seats.is_empty() {
            self.topic_by_name.remove(&self.topics.remove(topic).name);
        }
        if self.topics.is_empty() {
            self.topics.shrink_to_fit();
            self.seats.shrink_to_fit();
            self.calls.shrink_to_fit();
        }
    }

    pub fn count_seats(&self, topic: &str) -> usize {
        self.topic_by_name.get(topic).map_or(0, |&topic| self.topics[topic].seats.len())
    }

    /// The seat has no room until it is given a window.
    pub fn add_seat(&mut self, topic: &str, home: Home) -> usize {
        let (id, topic) = (self.new_id(), self.topic(topic));
        self.topics[topic].seats.insert(id);
        self.seats.insert(Seat { id, topic, window: 0, home, jobs: VecDeque::new(), free_at: None })
    }

    pub fn set_window(&mut self, seat: usize, window: usize) {
        self.seats[seat].window = window;
        self.review(seat);
    }

    /// Its calls look for another seat. Other nodes do the same for theirs when they hear that it has left.
    pub fn remove_seat(&mut self, seat: usize) {
        self.set_window(seat, 0);
        let Seat { id, topic: position, jobs, .. } = self.seats.remove(seat);
        for (job, origin) in jobs {
            if let Origin::Caller(caller) = origin {
                self.tell_caller(caller, job, id, Answer::Nothing);
            }
        }
        let topic = &mut self.topics[position];
        topic.seats.remove(&id);
        // Some may have been waiting for this seat alone, all the others having failed them.
        self.to_wake.extend(topic.lines.drain(..));
        if topic.seats.is_empty() {
            self.to_notify.extend(std::mem::take(&mut topic.impatient));
        }
        self.forget_if_unused(position);
    }

    pub fn has_room(&self, seat: usize) -> bool {
        let Seat { jobs, window, home, .. } = &self.seats[seat];
        match home {
            Home::Here { subscriber, invited, .. } => {
                jobs.len() + invited.len() < *window && !self.subscribers[*subscriber].is_behind()
            }
            Home::There { is_full, .. } => jobs.len() < *window && !is_full,
        }
    }

    /// Follows any change in a seat's room.
    pub fn review(&mut self, position: usize) {
        self.invite_askers(position);
        let has_room = self.has_room(position);
        let seat = &mut self.seats[position];
        let Topic { free, lines, .. } = &mut self.topics[seat.topic];
        if has_room {
            seat.free_at.get_or_insert_with(|| {
                free.push(position);
                free.len() - 1
            });
            self.to_wake.extend(lines.drain(..));
        } else if let Some(gap) = seat.free_at.take() {
            free.swap_remove(gap);
            if let Some(&moved) = free.get(gap) {
                self.seats[moved].free_at = Some(gap);
            }
        }
    }

    /// Gives a message to a seat that has room, and returns the job's id.
    pub fn assign(&mut self, seat: usize, origin: Origin, timeout_ms: u64, body: &[u8]) -> u64 {
        let job = self.new_id();
        self.seats[seat].jobs.push_back((job, origin));
        match self.seats[seat].home {
            Home::Here { subscriber, .. } => self.post(subscriber, seat, job, timeout_ms, body),
            Home::There { node, id, .. } => {
                self.links.send(node, Relay::Job { seat: id, job, timeout_ms, body: body.to_vec().into() });
            }
        }
        self.review(seat);
        job
    }

    /// Frees a job's slot, and passes its answer on.
    pub fn conclude(&mut self, seat: usize, job: u64, answer: Answer<'_>) {
        let Seat { id, ref mut jobs, .. } = self.seats[seat];
        let found = jobs.binary_search_by_key(&job, |(job, _)| *job).ok();
        match found.and_then(|position| jobs.remove(position)) {
            Some((_, Origin::Caller(caller))) => self.tell_caller(caller, job, id, answer),
            Some((_, Origin::Node { node, job })) => self.links.send(node, Relay::answer(id, job, answer)),
            Some((_, Origin::Abandoned)) | None => {}
        }
        self.review(seat);
    }
}
