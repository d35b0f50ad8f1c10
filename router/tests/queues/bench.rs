//! The least that a server does for the queue verbs, with no socket, file or clock.

use std::ops::Range;

use bytes::Bytes;
use hopperq_router::host::{
    Bodies, Delivery, Peer, SnapshotRecords, SnapshotWriter, Store, Structures, read_body,
};
use hopperq_router::lines::Lines;
use hopperq_router::mq::Mq;
use hopperq_router::queues::{Config, Queues};
use hopperq_router::{Body, Contents, Handler, Input, Step, Time};

use crate::support::{commit, saved};

/// Every record there has been. An address is a position in it.
#[derive(Default)]
struct Log(Vec<u8>);

impl Bodies for Log {
    fn fetch(&mut self, address: u64, length: usize) -> std::io::Result<Bytes> {
        Ok(Bytes::copy_from_slice(&self.0[address as usize..][..length]))
    }

    fn locate(&self, address: u64) -> String {
        address.to_string()
    }
}

#[derive(Default)]
struct Saved {
    records: SnapshotRecords,
    address: usize,
}

impl SnapshotWriter for Saved {
    fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
        self.records.add(structure, change, body);
    }
}

pub struct Bench {
    config: Config,
    store: Store,
    log: Log,
    saved: Saved,
    /// Pops whose fate is not yet known, oldest first.
    deliveries: Vec<Delivery>,
}

impl Bench {
    pub const START: Time = Time(1_800_000_000_000);

    pub fn new(config: Config) -> Bench {
        Bench::at(config, Bench::START)
    }

    fn at(config: Config, now: Time) -> Bench {
        let mut store = Store::new(Structures::default().with(Queues::new(config)), 0);
        store.ledger.now = now;
        let mut bench =
            Bench { config, store, log: Log::default(), saved: Saved::default(), deliveries: Vec::new() };
        bench.turn();
        bench
    }

    fn seal(&mut self) {
        let ledger = &mut self.store.ledger;
        self.log.0.extend_from_slice(ledger.batch.records());
        ledger.batch.restart(self.log.0.len() as u64, Vec::new());
        ledger.signals.clear();
        self.deliveries.append(&mut ledger.deliveries);
    }

    fn turn(&mut self) {
        self.store.tick(&mut self.log);
        self.seal();
    }

    /// Lets time pass, with a turn whenever the structure asks for one. Gives the number of turns.
    pub fn pass(&mut self, millis: u64) -> usize {
        let (end, mut turns) = (Time(self.store.ledger.now.0 + millis), 1);
        while let due = self.store.structures.next_due()
            && due <= end
        {
            self.store.ledger.now = self.store.ledger.now.max(due);
            self.turn();
            turns += 1;
        }
        self.store.ledger.now = end;
        self.turn();
        turns
    }

    /// Runs statements on a queue, and gives their replies without the last newline.
    pub fn ask(&mut self, queue: &str, statements: &str) -> String {
        let (mut lines, mut input, mut peer) =
            (Lines::default().with(Mq::default()), Input::default(), Peer::default());
        input.append(format!("USE {queue}\n{statements}\n").as_bytes());
        while !input.is_empty() {
            match lines.handle(&input, &mut self.store.context(&mut self.log, &mut peer)) {
                Step::Next(count) => {
                    input.consume(count);
                    peer.request = Default::default();
                }
                step => assert_eq!(step, Step::Yield),
            }
            self.seal();
        }
        String::from_utf8(peer.output["ACK\n".len()..peer.output.len() - 1].to_vec()).unwrap()
    }

    pub fn settle(&mut self, run: Range<usize>, arrived: bool) {
        self.store.settle(&mut self.log, self.deliveries.drain(run), arrived);
        self.seal();
    }

    pub fn snapshot(&mut self) {
        self.saved = Saved { address: self.log.0.len(), ..Saved::default() };
        self.store.structures.clone().save(&mut self.saved);
    }

    /// Rebuilds the state from the last snapshot and the log since.
    pub fn restart(&mut self) {
        let (before, start) = (self.dump(), self.saved.address);
        self.store.structures = Structures::default().with(Queues::new(self.config));
        self.store.structures.replay(self.saved.records.records(), 0).unwrap();
        self.store.structures.replay(&self.log.0[start..], start as u64).unwrap();
        self.deliveries.clear();
        assert_eq!(self.dump(), before);
    }

    /// Carries the state over to a new server as JSON.
    pub fn dump_and_restore(&mut self) {
        let (dump, mut restored) = (self.dump(), Bench::at(self.config, self.store.ledger.now));
        for (json, contents) in &dump {
            let body = contents.as_ref().map(|contents| (&*contents.label, &*contents.data));
            commit(&mut restored.store, &mut restored.log, "queues", json, body);
        }
        restored.seal();
        assert_eq!(restored.dump(), dump);
        *self = restored;
    }

    fn dump(&mut self) -> Vec<(String, Option<Contents>)> {
        let mut read = |body| read_body(body, &mut self.log).unwrap();
        saved(&self.store.structures).into_iter().map(|(json, body)| (json, body.map(&mut read))).collect()
    }

    pub fn commit(&mut self, json: &str, body: Option<&[u8]>) {
        commit(&mut self.store, &mut self.log, "queues", json, body.map(|body| (&b""[..], body)));
        self.seal();
    }

    pub fn is_empty(&self) -> bool {
        self.store.structures.footprint() == Default::default()
    }
}
