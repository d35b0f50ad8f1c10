//! The trait that durable state implements, and the handle through which it changes.

use std::marker::PhantomData;
use std::ops::{AddAssign, Deref, SubAssign};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::host::{Bodies, Delivery, Ledger, Signal, SnapshotWriter};
use crate::{Key, Result, Time};

/// Durable state that knows no protocol. The server logs its changes, snapshots it and recovers it.
///
/// A snapshot starts with a clone, on the server's only thread, so keep large collections in a
/// [`crate::SortedMap`] or behind `Arc`s.
pub trait Structure: Clone + Send + 'static {
    /// Identifies the structure in stored data, and so can never change.
    const NAME: &'static str;

    /// A decided change ("removed 7"), never a request ("pop"). It is stored with postcard, which goes by
    /// position: to stay compatible, add variants at the end and leave the old ones as they are.
    type Change<'a>: Serialize + Deserialize<'a>;

    /// Carries out a change, live or during recovery. What [`Structure::save`] then gives must depend on
    /// the changes alone: no clock, randomness or configuration. A change that does not fit the state, as
    /// can follow a repair, is ignored.
    fn apply(&mut self, change: Self::Change<'_>, body: Option<Body>);

    /// Says why a change from a dump that someone has edited would be ignored or do harm, so that `restore`
    /// refuses it. `body` is its label and data, if it has one.
    fn fault_in(
        &mut self,
        _change: &Self::Change<'_>,
        _body: Option<(&[u8], &[u8])>,
    ) -> Option<&'static str> {
        None
    }

    /// Describes the state as the changes that rebuild it from nothing. A body left out is reclaimed.
    fn save(&self, snapshot: &mut Snapshot<'_, Self>);

    /// Estimates, in constant time, by which the server enforces limits and decides when to reclaim space.
    fn footprint(&self) -> Footprint {
        Footprint::default()
    }

    /// Called at the start of each turn to do a bounded share of whatever has come due.
    fn tick(_state: &mut Durable<'_, Self>) {}

    /// When `tick` will next have work.
    fn next_due(&self) -> Time {
        Time::NEVER
    }

    /// The outcome of some calls of [`Durable::deliver`] on one connection, in their order.
    fn settle(_state: &mut Durable<'_, Self>, _tickets: &[Ticket], _arrived: bool) {}

    /// Called by a repair that lost changes, which gave out fewer than `count` numbers. Move past them any
    /// counter whose numbers must never be given twice.
    fn skip_numbers(&mut self, _count: u64) {}
}

/// For an id or a counter in an edited dump, which must have room to rise.
pub(crate) fn fault_in_number(number: u64) -> Option<&'static str> {
    (number >= 1 << 62).then_some("an id or a counter is too large; they must be under 2^62")
}

/// A structure's own way to recognise a delivery.
pub type Ticket = [u64; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bodies that are referred to.
    pub body_bytes: u64,
    /// What a snapshot would take.
    pub snapshot_bytes: u64,
    pub memory_bytes: u64,
}

impl AddAssign for Footprint {
    fn add_assign(&mut self, other: Footprint) {
        self.body_bytes += other.body_bytes;
        self.snapshot_bytes += other.snapshot_bytes;
        self.memory_bytes += other.memory_bytes;
    }
}

impl SubAssign for Footprint {
    fn sub_assign(&mut self, other: Footprint) {
        self.body_bytes -= other.body_bytes;
        self.snapshot_bytes -= other.snapshot_bytes;
        self.memory_bytes -= other.memory_bytes;
    }
}

/// A reference to bytes that stay on disk, with a short label such as a content type.
///
/// Its address is a position in the endless log, and stays the same when compaction moves the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(4))] // Every queued message has one, so padding would cost a sixth of the index.
pub struct Body {
    address_and_label_bytes: u64,
    data_bytes: u32,
}

impl Body {
    pub const MAX_LABEL_BYTES: usize = 255;
    pub(crate) const CHECKSUM_BYTES: usize = 4;

    pub(crate) fn new(address: u64, label_bytes: u8, data_bytes: u32) -> Body {
        Body { address_and_label_bytes: address << 8 | u64::from(label_bytes), data_bytes }
    }

    pub fn address(self) -> u64 {
        self.address_and_label_bytes >> 8
    }

    pub fn data_bytes(self) -> usize {
        self.data_bytes as usize
    }

    pub(crate) fn label_bytes(self) -> u8 {
        self.address_and_label_bytes as u8
    }

    /// Its size on disk: checksum, label and data.
    pub fn stored_bytes(self) -> usize {
        Self::CHECKSUM_BYTES + usize::from(self.label_bytes()) + self.data_bytes()
    }
}

/// A body that has been read back and checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub label: Bytes,
    pub data: Bytes,
}

/// A structure opened for use: read it freely, and change it by committing.
///
/// All that one call of a handler commits is stored together or not at all.
pub struct Durable<'a, S> {
    pub(crate) state: &'a mut S,
    pub(crate) position: usize,
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) bodies: &'a mut dyn Bodies,
}

impl<S: Structure> Durable<'_, S> {
    /// Claims disk and memory for changes that make the state larger. Ask before committing any of them;
    /// changes that free space need not ask, and so still work on a full disk.
    pub fn admit(&mut self, disk_bytes: u64, memory_bytes: u64) -> Result<()> {
        self.ledger.room.claim(disk_bytes, memory_bytes)
    }

    /// Keeps what was admitted in an earlier turn from being admitted again in this one.
    pub(crate) fn withhold(&mut self, disk_bytes: u64, memory_bytes: u64) {
        let room = &mut self.ledger.room;
        room.disk_bytes = room.disk_bytes.saturating_sub(disk_bytes);
        room.memory_bytes = room.memory_bytes.saturating_sub(memory_bytes);
    }

    /// Asks to make the state a little larger on the way to freeing space, which a full disk allows while its
    /// reserve lasts.
    pub fn admit_from_reserve(&self) -> Result<()> {
        self.ledger.room.check(self.ledger.room.is_exhausted.into(), 0)
    }

    /// Logs a change and applies it.
    pub fn commit(&mut self, change: S::Change<'_>) {
        self.ledger.batch.change(S::NAME, self.position, &change);
        self.state.apply(change, None);
    }

    /// As [`Durable::commit`], storing a body with the change.
    ///
    /// # Panics
    /// If `label` is longer than [`Body::MAX_LABEL_BYTES`].
    #[inline(always)]
    pub fn commit_with(&mut self, change: S::Change<'_>, label: &[u8], data: &[u8]) {
        self.commit_sharing(change, &mut None, label, data);
    }

    /// As [`Durable::commit_with`], for several changes with one body. Only the first stores it, in `shared`.
    #[inline(always)]
    pub(crate) fn commit_sharing(
        &mut self,
        change: S::Change<'_>,
        shared: &mut Option<Body>,
        label: &[u8],
        data: &[u8],
    ) {
        let batch = &mut self.ledger.batch;
        match *shared {
            None => *shared = Some(batch.change_with_body(S::NAME, self.position, &change, label, data)),
            Some(body) => batch.change_with_address(S::NAME, self.position, &change, body),
        }
        self.state.apply(change, *shared);
    }

    #[inline(always)]
    pub fn read(&mut self, body: Body) -> Result<Contents> {
        self.ledger.batch.read(body, self.bodies)
    }

    /// The state, to alter only in ways that [`Structure::save`] does not show, such as caches.
    pub fn volatile(&mut self) -> &mut S {
        self.state
    }

    /// Asks for [`Structure::settle`] once the reply being written has reached the client's TCP, or never will.
    pub fn deliver(&mut self, ticket: Ticket) {
        self.ledger.deliveries.push(Delivery { structure: self.position, ticket });
    }

    /// See [`crate::Context::wake`].
    pub fn wake(&mut self, key: Key) {
        self.ledger.signals.push(Signal::Wake(key));
    }

    /// Ends every wait on `key`, as if its time had run out.
    pub fn end_waits(&mut self, key: Key) {
        self.ledger.signals.push(Signal::EndWaits(key));
    }

    pub fn now(&self) -> Time {
        self.ledger.now
    }
}

impl<S> Deref for Durable<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.state
    }
}

/// Takes the changes that rebuild a structure.
pub struct Snapshot<'a, S> {
    pub(crate) writer: &'a mut dyn SnapshotWriter,
    pub(crate) encoded: Vec<u8>,
    pub(crate) structure: PhantomData<S>,
}

impl<S: Structure> Snapshot<'_, S> {
    pub fn add(&mut self, change: S::Change<'_>, body: Option<Body>) {
        self.encoded.clear();
        crate::host::encode(&mut self.encoded, &change);
        self.writer.add(S::NAME, &self.encoded, body);
    }
}
