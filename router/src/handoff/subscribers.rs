//! The subscribers that are connected to this node.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::exchange::{Answer, Exchange, Home};
use crate::context::SMALL_BYTES;
use crate::{Code, ConnectionId, Result};

pub const MAX_WINDOW: u64 = 1024;
const MAX_TOPICS: usize = 1024;
/// A subscriber whose connection has not taken this much has no room, whatever its windows.
const OUTBOX_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Subscriber {
    connection: ConnectionId,
    /// By topic.
    seats: BTreeMap<Rc<str>, usize>,
    /// The seat of each unanswered job.
    jobs: HashMap<u64, usize>,
    /// Jobs that wait for a gap between two of the connection's replies, and their seats.
    outbox: Vec<u8>,
    posted: Vec<usize>,
}

impl Subscriber {
    pub fn is_behind(&self) -> bool {
        self.outbox.len() >= OUTBOX_BYTES
    }
}

impl Exchange {
    /// Subscribing again changes the window.
    pub fn subscribe(&mut self, connection: ConnectionId, topic: &str, window: usize) -> Result<()> {
        let add = || self.subscribers.insert(Subscriber { connection, ..Subscriber::default() });
        let subscriber = *self.subscriber_by_connection.entry(connection).or_insert_with(add);
        let seats = &self.subscribers[subscriber].seats;
        let seat = match seats.get(topic) {
            Some(&seat) => seat,
            None if seats.len() == MAX_TOPICS => {
                let fault = format!("a connection can subscribe to {MAX_TOPICS} topics; open another");
                return Err(Code::LIMIT.because(fault));
            }
            None => self.add_seat(topic, Home::Here { subscriber, askers: Vec::new(), invited: Vec::new() }),
        };
        let name = self.topic_of(seat);
        self.subscribers[subscriber].seats.insert(name, seat);
        self.set_window(seat, window);
        self.announce(seat);
        Ok(())
    }

    pub fn unsubscribe(&mut self, connection: ConnectionId) {
        let Some(subscriber) = self.subscriber_by_connection.remove(&connection) else { return };
        for seat in std::mem::take(&mut self.subscribers[subscriber].seats).into_values() {
            self.announce_departure(seat);
            self.remove_seat(seat);
        }
        self.held_bytes -= self.subscribers.remove(subscriber).outbox.len();
        if self.subscribers.is_empty() {
            self.subscribers.shrink_to_fit();
            self.subscriber_by_connection.shrink_to_fit();
        }
    }

    /// `None` if the connection has no such job.
    pub fn answer(&mut self, connection: ConnectionId, job: u64, answer: Answer<'_>) -> Option<()> {
        let seat = self.subscribers[*self.subscriber_by_connection.get(&connection)?].jobs.remove(&job)?;
        self.conclude(seat, job, answer);
        Some(())
    }

    pub fn post(&mut self, subscriber: usize, seat: usize, job: u64, timeout_ms: u64, body: &[u8]) {
        let Subscriber { connection, jobs, outbox, posted, .. } = &mut self.subscribers[subscriber];
        let before = outbox.len();
        write_job(outbox, job, timeout_ms, body);
        self.held_bytes += outbox.len() - before;
        jobs.insert(job, seat);
        posted.push(seat);
        self.to_notify.push_back(*connection);
        if self.subscribers[subscriber].is_behind() {
            self.review_all(subscriber);
        }
    }

    /// Finds a subscriber that has been notified. If that was for no job, as when the tokens change, all its
    /// topics are to be checked.
    pub fn rouse(&mut self, connection: ConnectionId) -> Option<usize> {
        let subscriber = *self.subscriber_by_connection.get(&connection)?;
        let Subscriber { seats, posted, .. } = &mut self.subscribers[subscriber];
        if posted.is_empty() {
            posted.extend(seats.values());
        }
        Some(subscriber)
    }

    /// The next topic on which the subscriber must still have its right before it gets its outbox.
    pub fn topic_to_check(&mut self, subscriber: usize) -> Option<Rc<str>> {
        self.subscribers[subscriber].posted.pop().map(|seat| self.topic_of(seat))
    }

    /// Give it back to [`Exchange::restore_outbox`].
    pub fn take_outbox(&mut self, subscriber: usize) -> Vec<u8> {
        std::mem::take(&mut self.subscribers[subscriber].outbox)
    }

    /// The connection has taken all that was in `outbox`.
    pub fn restore_outbox(&mut self, subscriber: usize, mut outbox: Vec<u8>) {
        self.held_bytes -= outbox.len();
        if outbox.len() >= OUTBOX_BYTES {
            self.review_all(subscriber);
        } else if outbox.capacity() <= SMALL_BYTES {
            outbox.clear();
            self.subscribers[subscriber].outbox = outbox;
        }
    }

    pub fn topic_of(&self, seat: usize) -> Rc<str> {
        Rc::clone(&self.topics[self.seats[seat].topic].name)
    }

    fn review_all(&mut self, subscriber: usize) {
        let seats = std::mem::take(&mut self.subscribers[subscriber].seats);
        seats.values().for_each(|&seat| self.review(seat));
        self.subscribers[subscriber].seats = seats;
    }
}

fn write_job(outbox: &mut Vec<u8>, job: u64, timeout_ms: u64, body: &[u8]) {
    for (label, number) in [("JOB ", job), (" ", body.len() as u64), (" timeout=", timeout_ms / 1000)] {
        outbox.extend_from_slice(label.as_bytes());
        outbox.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    if !timeout_ms.is_multiple_of(1000) {
        outbox.push(b'.');
        outbox.extend([100, 10, 1].map(|place| b'0' + (timeout_ms / place % 10) as u8));
    }
    outbox.push(b'\n');
    outbox.extend_from_slice(body);
    outbox.push(b'\n');
}
