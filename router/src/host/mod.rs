//! The side of handlers and structures that a server drives.

mod cluster;
mod erased;
mod figures;
mod portable;
mod record;
mod store;

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

pub use cluster::{Cluster, Member, Reach, Standing};
pub use erased::{Frozen, Structures};
pub use figures::{Figures, Histogram};
pub use portable::{Record, Records};
pub(crate) use record::encode;
pub use record::{Batch, ReplayError, SnapshotRecords, read_body};
pub use store::{Ledger, Room, Saves, Store};

use crate::access::Identity;
use crate::{Body, ConnectionId, Key, Ticket, Time};

/// Where the bodies of sealed batches are kept.
pub trait Bodies {
    /// The `length` bytes at `address`, unchecked.
    fn fetch(&mut self, address: u64, length: usize) -> std::io::Result<Bytes>;

    /// The file and offset of an address, for a report of damage.
    fn locate(&self, address: u64) -> String;
}

/// For tests that read no body from an earlier batch.
#[cfg(test)]
pub(crate) struct NoBodies;

#[cfg(test)]
impl Bodies for NoBodies {
    fn fetch(&mut self, _: u64, _: usize) -> std::io::Result<Bytes> {
        unreachable!()
    }

    fn locate(&self, _: u64) -> String {
        unreachable!()
    }
}

/// Takes the changes of a [`Frozen`] state, already encoded.
pub trait SnapshotWriter {
    fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>);
}

/// What the server and a handler both know about a connection.
#[derive(Debug, Default)]
pub struct Peer {
    pub id: ConnectionId,
    pub output: Vec<u8>,
    pub identity: Option<Arc<Identity>>,
    pub request: Request,
    pub input_ended: bool,
    pub input_stalled: bool,
    pub notified: bool,
    /// Accepted only to be told that there are too many connections.
    pub surplus: bool,
    /// The handler looked at durable state, so its reply must wait for the log.
    pub saw_state: bool,
    pub reach: Reach,
}

/// What lasts while one request waits or yields.
#[derive(Debug, Default)]
pub struct Request {
    pub deadline: Option<Time>,
    pub progress: [u64; 3],
    pub notes: Option<Box<dyn Any>>,
}

/// Something for the server to do once the current call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Wake(Key),
    EndWaits(Key),
    Notify(ConnectionId),
}

/// A reply whose fate a structure wants to know.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub(crate) structure: usize,
    pub(crate) ticket: Ticket,
}
