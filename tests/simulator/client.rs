//! One connection's far end. It moves bytes as it is told, and enters what they mean in the ledger.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use hopperq::engine::Readiness;

use crate::ledger::{Ledger, Serial, Tick};
use crate::reply::Reply;
use crate::socket::{Event, Pipe};
use crate::workload::{Intent, ORDERED};

pub struct Client {
    pub slot: usize,
    pub pipe: Rc<RefCell<Pipe>>,
    pub connected_at: Tick,
    pub speaks_http: bool,
    /// It sends and receives nothing more, and the server has not been told.
    pub has_vanished: bool,
    unsent: VecDeque<u8>,
    requested_bytes: usize,
    pub unanswered: VecDeque<Request>,
    /// Output that is not yet a whole reply, and how much came before it.
    unparsed: Vec<u8>,
    parsed_bytes: usize,
    received_bytes: usize,
    in_flight: VecDeque<Delivery>,
    /// Plain pops that have arrived, with when, and whose removal no reply has yet implied.
    popped: Vec<(Serial, Tick)>,
    pub leases: Vec<(Serial, String)>,
}

pub struct Request {
    intent: Intent,
    asked_at: Tick,
    end: usize,
    /// The frame of the turn in which the server had read all of it. It cannot have run any sooner.
    index: Option<u64>,
}

struct Delivery {
    end: usize,
    serial: Serial,
    receipt: Option<String>,
}

impl Client {
    pub fn new(slot: usize, pipe: Rc<RefCell<Pipe>>, connected_at: Tick, speaks_http: bool) -> Client {
        Client {
            slot,
            pipe,
            connected_at,
            speaks_http,
            has_vanished: false,
            unsent: VecDeque::new(),
            requested_bytes: 0,
            unanswered: VecDeque::new(),
            unparsed: Vec::new(),
            parsed_bytes: 0,
            received_bytes: 0,
            in_flight: VecDeque::new(),
            popped: Vec::new(),
            leases: Vec::new(),
        }
    }

    pub fn request(&mut self, ledger: &mut Ledger, intent: Intent, text: &str) {
        log::debug!("{} asks {text:.70?}", self.connected_at);
        self.unsent.extend(text.as_bytes());
        self.requested_bytes += text.len();
        let (asked_at, end) = (ledger.tick(), self.requested_bytes);
        self.unanswered.push_back(Request { intent, asked_at, end, index: None });
        if let Intent::Complete(serial) = intent {
            ledger.release(serial);
        }
    }

    pub fn is_reachable(&self) -> bool {
        !self.has_vanished && !self.pipe.borrow().is_broken
    }

    /// Sends a share of what is unsent. As in TCP, that also acknowledges all that has arrived.
    pub fn send(&mut self, share: impl FnOnce(usize) -> usize) -> Option<Readiness> {
        let count = share(self.unsent.len());
        if count == 0 || !self.is_reachable() || self.pipe.borrow().input_ended {
            return None;
        }
        self.pipe.borrow_mut().input.extend(self.unsent.drain(..count));
        Some(Readiness { readable: true, ..self.acknowledge().unwrap_or_default() })
    }

    /// Lets a share of what the server has written arrive.
    pub fn receive(&mut self, ledger: &mut Ledger, share: impl FnOnce(usize) -> usize) {
        if self.is_reachable() {
            self.received_bytes += share(self.pipe.borrow().written - self.received_bytes);
        }
        let arrived = self.in_flight.partition_point(|delivery| delivery.end <= self.received_bytes);
        for Delivery { serial, receipt, .. } in self.in_flight.drain(..arrived) {
            if let Some(receipt) = receipt {
                self.leases.push((serial, receipt));
            } else {
                ledger.release(serial);
                self.popped.push((serial, ledger.tick()));
            }
        }
    }

    /// An acknowledgement is an event only to a writer that had filled the window.
    pub fn acknowledge(&mut self) -> Option<Readiness> {
        if !self.is_reachable() {
            return None;
        }
        let pipe = &mut *self.pipe.borrow_mut();
        let was_full = pipe.written - pipe.acknowledged == pipe.window;
        pipe.acknowledged = self.received_bytes;
        was_full.then_some(Readiness { writable: true, ..Readiness::default() })
    }

    pub fn half_close(&mut self) -> Option<Readiness> {
        self.is_reachable().then(|| {
            self.pipe.borrow_mut().input_ended = true;
            Readiness { hung_up: true, ..self.acknowledge().unwrap_or_default() }
        })
    }

    /// A reset, or the kernel's giving up on a peer that vanished.
    pub fn break_off(&mut self) -> Option<Readiness> {
        self.pipe.borrow_mut().is_broken = true;
        Some(Readiness { broken: true, ..Readiness::default() })
    }

    pub fn note_turn(&mut self, index: u64) {
        let read = self.pipe.borrow().read;
        for request in self.unanswered.iter_mut().take_while(|request| request.end <= read) {
            request.index.get_or_insert(index);
        }
    }

    /// Judges what the server had written by the time that its disk had taken this many steps.
    pub fn observe(&mut self, ledger: &mut Ledger, steps: u64) {
        let count = self.pipe.borrow().events.partition_point(|(at, _)| *at <= steps);
        let events: Vec<_> = self.pipe.borrow_mut().events.drain(..count).collect();
        for (_, event) in events {
            match event {
                Event::Wrote(bytes) => self.unparsed.extend(bytes),
                Event::Closed => self.popped.drain(..).for_each(|(serial, _)| ledger.remove(serial)),
            }
            while let Some(reply) = Reply::parse(&self.unparsed) {
                self.unparsed.drain(..reply.bytes);
                self.parsed_bytes += reply.bytes;
                let request = self.unanswered.pop_front().expect("a reply has its request");
                self.judge(ledger, &request, reply);
            }
        }
    }

    fn judge(&mut self, ledger: &mut Ledger, request: &Request, reply: Reply) {
        log::debug!("{} is told {:.70?}", self.connected_at, reply.body);
        assert!(!reply.body.contains("hopperq repair"), "unreadable: {}", reply.body);
        for (serial, _) in self.popped.extract_if(.., |(_, arrived_at)| *arrived_at < request.asked_at) {
            ledger.remove(serial);
        }
        if reply.is_success && request.intent != Intent::Stateless {
            ledger.promised_index = ledger.promised_index.max(request.index.unwrap_or(0));
        }
        match (request.intent, reply.is_success) {
            (Intent::Push(serial), true) => ledger.confirm(serial, reply.id),
            (Intent::Push(serial), false) | (Intent::Complete(serial), true) => ledger.remove(serial),
            (Intent::Pop | Intent::Peek, true) => {
                let Some(serial) = ledger.identify(reply.body.as_bytes()) else { return };
                ledger.show(serial, reply.id, request.asked_at);
                if request.intent == Intent::Peek {
                    return;
                }
                if ledger.message(serial).queue == ORDERED {
                    let in_flight = |other| self.in_flight.iter().any(|delivery| delivery.serial == other);
                    ledger.check_order(serial, request.asked_at, in_flight);
                }
                ledger.deliveries += 1;
                reply.receipt.iter().for_each(|receipt| ledger.lease(receipt));
                self.in_flight.push_back(Delivery { end: self.parsed_bytes, serial, receipt: reply.receipt });
            }
            _ => {}
        }
    }
}
