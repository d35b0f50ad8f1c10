//! What clients have been promised, judged only by the bytes that they sent and were sent.

use std::collections::{BTreeMap, BTreeSet};

/// Numbers the messages that are followed from push to removal.
pub type Serial = usize;
/// Orders what happens to clients.
pub type Tick = u64;

#[derive(Default)]
pub struct Ledger {
    messages: Vec<Message>,
    /// The messages that a reply has confirmed or shown, and that no client can have consumed.
    owed: BTreeSet<Serial>,
    ids: BTreeMap<u64, Serial>,
    receipts: BTreeSet<String>,
    /// The last frame that a reply has depended on.
    pub promised_index: u64,
    pub deliveries: u64,
    now: Tick,
}

pub struct Message {
    pub queue: &'static str,
    pub priority: u8,
    pub body: String,
    /// When its connection began, which tells connections apart.
    connection: Tick,
    pushed_at: Tick,
    confirmed_at: Option<Tick>,
    /// When a reply said that it was refused, or that it had been removed.
    gone_at: Option<Tick>,
}

impl Ledger {
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    pub fn compose(&mut self, connection: Tick, queue: &'static str, priority: u8, bytes: usize) -> Serial {
        let (serial, pushed_at) = (self.messages.len(), self.tick());
        let body = format!("#{serial}.").repeat(bytes / 5 + 1);
        let (confirmed_at, gone_at) = (None, None);
        self.messages.push(Message { queue, priority, body, connection, pushed_at, confirmed_at, gone_at });
        serial
    }

    pub fn message(&self, serial: Serial) -> &Message {
        &self.messages[serial]
    }

    /// Which message a body is, unless it is of those that are not followed.
    pub fn identify(&self, body: &[u8]) -> Option<Serial> {
        let body = String::from_utf8_lossy(body);
        let serial = body.strip_prefix('#')?.split('.').next().and_then(|digits| digits.parse().ok());
        let is_known = |&serial: &Serial| self.messages.get(serial).is_some_and(|it| it.body == body);
        Some(serial.filter(is_known).unwrap_or_else(|| panic!("invented: {body}")))
    }

    pub fn confirm(&mut self, serial: Serial, id: Option<u64>) {
        if self.messages[serial].confirmed_at.is_none() {
            self.messages[serial].confirmed_at = Some(self.tick());
            self.owed.insert(serial);
        }
        if let Some(id) = id {
            assert_eq!(*self.ids.entry(id).or_insert(serial), serial, "reused: the id {id}");
        }
    }

    /// A reply to a request made at `asked_at` holds this message.
    pub fn show(&mut self, serial: Serial, id: Option<u64>, asked_at: Tick) {
        assert!(self.messages[serial].gone_at.is_none_or(|at| at > asked_at), "repeated: message {serial}");
        self.confirm(serial, id);
    }

    pub fn lease(&mut self, receipt: &str) {
        assert!(self.receipts.insert(receipt.into()), "reused: the receipt {receipt}");
    }

    /// A client has received it from a plain pop, or has said that it is done.
    pub fn release(&mut self, serial: Serial) {
        self.owed.remove(&serial);
    }

    pub fn remove(&mut self, serial: Serial) {
        let now = self.tick();
        self.messages[serial].gone_at.get_or_insert(now);
    }

    /// For a queue with one consumer, to whom the messages `in_flight` are on their way.
    pub fn check_order(&self, serial: Serial, asked_at: Tick, in_flight: impl Fn(Serial) -> bool) {
        let given = &self.messages[serial];
        for &other in self.owed.iter().filter(|&&other| other != serial && !in_flight(other)) {
            let waiting = &self.messages[other];
            let is_older = waiting.confirmed_at < Some(given.pushed_at)
                || (waiting.connection == given.connection && other < serial);
            let is_ahead = (is_older && waiting.priority >= given.priority)
                || (waiting.confirmed_at < Some(asked_at) && waiting.priority > given.priority);
            assert!(!(is_ahead && waiting.queue == given.queue), "out of order: {serial} before {other}");
        }
    }

    /// Checks the messages that a server holds.
    pub fn check_holdings(&self, held: impl Iterator<Item = Serial>) {
        let mut seen = BTreeSet::new();
        for serial in held {
            assert!(seen.insert(serial), "repeated: message {serial} is held twice");
            assert!(self.messages[serial].gone_at.is_none(), "repeated: message {serial} is back");
        }
        let lost: Vec<_> = self.owed.difference(&seen).collect();
        assert!(lost.is_empty(), "lost: messages {lost:?}");
    }
}
