//! The requests that clients make.

use crate::client::Client;
use crate::ledger::{Ledger, Serial};
use crate::random::Random;

/// It has one consumer at a time, which takes no leases, so the order of its deliveries is known.
pub const ORDERED: &str = "ordered";
/// Anyone may pop or lease from these.
pub const SHARED: [&str; 2] = ["shared", "shared.dead"];
/// Their messages may be dropped on request, so the ledger does not follow them.
const SCRATCH: [&str; 3] = ["a", "b", "items"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Push(Serial),
    Pop,
    Peek,
    Complete(Serial),
    /// It reads or changes stored state in some other way.
    Other,
    Stateless,
}

/// Writes requests for one client.
pub struct Author<'a> {
    pub client: &'a mut Client,
    pub ledger: &'a mut Ledger,
    pub random: &'a Random,
}

impl Author<'_> {
    /// `pushes` is the share of pushes, in tenths.
    pub fn ask_anything(&mut self, pushes: usize, consumes_ordered: bool) {
        let random = self.random;
        if random.one_in(4) {
            return if self.client.speaks_http { self.other_over_http() } else { self.other_over_lines() };
        }
        if random.within(0..10) < pushes {
            return self.push(random.pick(&[ORDERED, SHARED[0]]));
        }
        match self.client.leases.pop() {
            Some((serial, receipt)) => self.conclude(serial, &receipt),
            None if consumes_ordered => self.pop(ORDERED, random.pick(&[0, 0, 0, 1])),
            None if random.one_in(2) => self.lease(random.pick(&[SHARED[0], SHARED[0], SHARED[1]])),
            None => self.pop(random.pick(&[SHARED[0], SHARED[0], SHARED[1]]), random.pick(&[0, 0, 0, 1])),
        }
    }

    pub fn push(&mut self, queue: &'static str) {
        let priority = self.random.pick(&[10, 10, 10, 10, 5, 20]);
        let delay = if queue != ORDERED && self.random.one_in(8) { "300ms" } else { "0" };
        let serial = self.ledger.compose(self.client.connected_at, queue, priority, self.body_bytes());
        let (intent, body) = (Intent::Push(serial), self.ledger.message(serial).body.clone());
        if self.client.speaks_http {
            self.http(intent, &format!("POST /queue/{queue}?priority={priority}&delay={delay}"), &body);
        } else if priority == 10 && self.random.one_in(2) {
            self.on_queue(queue, intent, &format!("PUSH {body}"));
        } else {
            let statement = format!("SEND {} priority={priority} delay={delay}\n{body}", body.len());
            self.on_queue(queue, intent, &statement);
        }
    }

    pub fn pop(&mut self, queue: &str, wait: u8) {
        self.either(queue, Intent::Pop, &format!("POP {wait}"), &format!("?wait={wait}"));
    }

    /// Removes what the ledger does not follow.
    pub fn clear_the_rest(&mut self) {
        SCRATCH.iter().for_each(|queue| self.on_queue(queue, Intent::Other, "DROP"));
        self.line(Intent::Stateless, "BLOOM_USE small");
        self.line(Intent::Other, "BLOOM_DROP");
    }

    fn lease(&mut self, queue: &str) {
        let (wait, lease) = (self.random.pick(&["0", "0", "200ms"]), self.random.pick(&["100ms", "2", "30"]));
        let statement = format!("TAKE wait={wait} lease={lease}");
        self.either(queue, Intent::Pop, &statement, &format!("?wait={wait}&lease={lease}"));
    }

    fn conclude(&mut self, serial: Serial, receipt: &str) {
        let verb = self.random.pick(&["done", "done", "done", "retry", "touch", "release"]);
        let intent = if verb == "done" { Intent::Complete(serial) } else { Intent::Other };
        self.either(SHARED[0], intent, &format!("{verb} {receipt}"), &format!("/{verb}/{receipt}"));
    }

    fn other_over_lines(&mut self) {
        let (random, item) = (self.random, self.random.within(0..60));
        let (scratch, body) = (random.pick(&SCRATCH), "x".repeat(self.body_bytes()));
        match random.within(0..16) {
            0 => self.line(Intent::Stateless, random.pick(&["PING", "PING", "NONSENSE", "SAVE"])),
            1 => self.on_queue(random.pick(&[ORDERED, SHARED[0]]), Intent::Peek, "PEEK"),
            2 => self.on_queue(SHARED[0], Intent::Other, &format!("SETTINGS max_attempts={}", item % 3 + 1)),
            3 => self.on_queue(scratch, Intent::Other, random.pick(&["PURGE", "DROP", "MOVE b", "STATS"])),
            4 => self.on_queue(scratch, Intent::Other, random.pick(&["SETTINGS ttl=2", "SETTINGS ttl=none"])),
            5..8 => self.on_queue(scratch, Intent::Other, random.pick(&["POP", "TAKE lease=200ms"])),
            8..10 => {
                let statement = format!("SEND {} dedup={} ttl=5 type=a/b\n{body}", body.len(), item % 8);
                self.on_queue(scratch, Intent::Other, &statement);
            }
            _ => self.use_filter(item),
        }
    }

    fn use_filter(&mut self, item: usize) {
        // A refused choice of filter makes the statement after it fail, and not reach the large default one.
        self.line(Intent::Other, "BLOOM_USE small capacity=8 error=0.1");
        match self.random.within(0..20) {
            0 => self.line(Intent::Other, "BLOOM_DROP"),
            1..5 => self.line(Intent::Other, &format!("BLOOM_DELETE {item}")),
            _ => self.line(Intent::Other, &format!("BLOOM_ADD {item}")),
        }
    }

    fn other_over_http(&mut self) {
        let (random, text) = (self.random, "x".repeat(self.body_bytes()));
        let key = random.within(0..6);
        let (request, body) = match random.within(0..14) {
            0 => ("POST /queue/a/queue/b?ttl=3", text),
            1 => (random.pick(&["DELETE /queue/a/queue/b", "DELETE /items", "GET /queues"]), String::new()),
            2 => ("GET /queue/a?wait=0&format=json&max=3", String::new()),
            3..5 => (random.pick(&["GET /items?wait=0", "GET /items?wait=0&lease=200ms"]), String::new()),
            5..7 => ("POST /items", format!(r#"[{{"key":{key},"priority":1.5}},{{"key":"k"}}]"#)),
            7..10 => (random.pick(&["POST /stream/s", "POST /stream/t"]), format!("text={text}")),
            10 => ("GET /stream/s?latest=2", String::new()),
            _ => ("POST /items", format!(r#"{{"key":{key},"value":"{text}"}}"#)),
        };
        self.http(Intent::Other, request, &body);
    }

    fn body_bytes(&self) -> usize {
        self.random.within(1..self.random.pick(&[20, 20, 200, 200, 200, 1500]))
    }

    /// A statement, or the GET that does the same.
    fn either(&mut self, queue: &str, intent: Intent, statement: &str, path_end: &str) {
        if self.client.speaks_http {
            self.http(intent, &format!("GET /queue/{queue}{path_end}"), "");
        } else {
            self.on_queue(queue, intent, statement);
        }
    }

    fn on_queue(&mut self, queue: &str, intent: Intent, statement: &str) {
        self.line(Intent::Stateless, &format!("USE {queue}"));
        self.line(intent, statement);
    }

    pub fn line(&mut self, intent: Intent, statement: &str) {
        self.client.request(self.ledger, intent, &format!("{statement}\n"));
    }

    fn http(&mut self, intent: Intent, request: &str, body: &str) {
        let text = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.client.request(self.ledger, intent, &text);
    }
}
