//! The line protocol and HTTP: however the input is split, the replies and the changes are the same, and
//! replaying those changes gives the live state.

use std::io;

use bytes::Bytes;
use hopperq::Structures;
use hopperq::router::bloom::Bloom;
use hopperq::router::door::Door;
use hopperq::router::handoff::Handoff;
use hopperq::router::host::{Bodies, Peer, Request, Signal, SnapshotWriter, Store};
use hopperq::router::http::{self, Http};
use hopperq::router::lines::Lines;
use hopperq::router::mq::Mq;
use hopperq::router::{Body, Handler, Input, Step, Time};

/// Small, so that short inputs pass it.
const MAX_MESSAGE_BYTES: usize = 200;
/// A request that outlasts this many of its own deadlines, as a stream does, is cut off.
const LONGEST_WAIT: usize = 3;

pub fn lines(input: &[u8]) {
    compare(&Door::new(verbs(), None), input);
}

pub fn http(input: &[u8]) {
    compare(&Door::new(verbs(), Some(Http::new(http::Config::default()))), input);
}

fn verbs() -> Lines {
    Lines::default().with(Mq::default()).with(Handoff::default()).with(Bloom::default())
}

fn compare(door: &Door, input: &[u8]) {
    let whole = converse(door.clone(), [input].into_iter());
    for piece_bytes in [1, 2 + input.len() % 61] {
        let split = converse(door.clone(), input.chunks(piece_bytes));
        if let Some(start) = closing_refusal(&split.0).filter(|_| whole.0 != split.0) {
            // An upload that is refused before its body has come ends the connection, whatever else is wrong.
            let rest = whole.0.strip_prefix(&split.0[..start]).unwrap_or_default();
            assert!(is_refusal(rest), "{:?}, but in pieces of {piece_bytes}, {:?}", whole.0, split.0);
            assert!(whole.1.starts_with(&split.1), "the changes differ in pieces of {piece_bytes}");
        } else {
            assert_eq!(whole.0, split.0, "the replies, in pieces of {piece_bytes}");
            assert!(whole.1 == split.1, "the changes differ in pieces of {piece_bytes}");
        }
    }
}

/// Where the last HTTP reply starts, if it refuses a request and closes the connection.
fn closing_refusal(replies: &str) -> Option<usize> {
    let close = replies.rfind("\r\nConnection: close\r\n")?;
    replies[..close].rfind("HTTP/1.1 ").filter(|&start| is_refusal(&replies[start..]))
}

fn is_refusal(reply: &str) -> bool {
    reply.starts_with("HTTP/1.1 4")
}

/// Gives the replies and the logged changes. Time moves only while a request waits.
fn converse<'a>(mut door: Door, mut pieces: impl Iterator<Item = &'a [u8]>) -> (String, Vec<u8>) {
    let mut store = Store::new(crate::structures(), 0);
    (store.max_message, store.ledger.now) = (MAX_MESSAGE_BYTES, Time(1_800_000_000_000));
    store.ledger.room.memory_bytes = 1 << 20;
    let (mut peer, mut input, mut waits) = (Peer::default(), Input::default(), 0);
    while waits <= LONGEST_WAIT {
        let step = door.handle(&input, &mut store.context(&mut NothingSealed, &mut peer));
        let deliveries = std::mem::take(&mut store.ledger.deliveries);
        store.settle(&mut NothingSealed, deliveries, true);
        peer.notified = store.ledger.signals.drain(..).any(|signal| matches!(signal, Signal::Notify(_)));
        match step {
            Step::Next(count) => {
                input.consume(count);
                peer.request = Request::default();
                waits = if count == 0 { waits } else { 0 };
            }
            Step::Idle | Step::More if peer.notified => {}
            Step::Idle | Step::More if peer.input_ended => break,
            Step::Idle | Step::More => match pieces.next() {
                Some(piece) => input.append(piece),
                None => peer.input_ended = true,
            },
            Step::Wait(_) => {
                store.ledger.now.0 += 1000;
                store.saves.started += 1;
                store.saves.finished = store.saves.started;
                store.tick(&mut NothingSealed);
                (peer.request.deadline, waits) = (Some(store.ledger.now), waits + 1);
            }
            Step::Yield => {}
            Step::Close => break,
        }
    }
    door.closed(&mut store.context(&mut NothingSealed, &mut peer));

    let (records, mut replayed) = (store.ledger.batch.records(), crate::structures());
    replayed.replay(records, 0).expect("the log can be read");
    assert!(saved(&replayed) == saved(&store.structures), "replaying the log gives another state");
    // A client is told to continue only if its body has not come yet.
    let replies = String::from_utf8_lossy(&peer.output).replace("HTTP/1.1 100 Continue\r\n\r\n", "");
    (replies, records.to_vec())
}

fn saved(structures: &Structures) -> Vec<(Vec<u8>, Option<Body>)> {
    struct Changes(Vec<(Vec<u8>, Option<Body>)>);
    impl SnapshotWriter for Changes {
        fn add(&mut self, _structure: &'static str, change: &[u8], body: Option<Body>) {
            self.0.push((change.to_vec(), body));
        }
    }
    let mut changes = Changes(Vec::new());
    structures.save(&mut changes);
    changes.0
}

/// A whole conversation stays in one open batch.
pub struct NothingSealed;

impl Bodies for NothingSealed {
    fn fetch(&mut self, address: u64, _length: usize) -> io::Result<Bytes> {
        panic!("a body was read at {address}, outside the batch")
    }

    fn locate(&self, address: u64) -> String {
        address.to_string()
    }
}
