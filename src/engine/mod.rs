//! Runs handlers over connections, and holds each reply until the log is safe up to what it saw.
//!
//! The engine has no poller and no clock. Its driver reports readiness and calls [`Engine::turn`]:
//!
//! 1. Learn what has been synced, and send the replies that waited for it.
//! 2. Do what has come due.
//! 3. Run each ready connection's handler, within a budget (`run`).
//! 4. Make the turn's changes into one frame, and sync it or start to.
//! 5. Send or hold the turn's replies, and close what is finished (`reply`).

mod connection;
mod figures;
mod reply;
mod run;
mod standing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use hopperq_router::access::Tokens;
use hopperq_router::host::{Peer, Store};
use hopperq_router::{ConnectionId, Handler, Key, Time};
use slab::Slab;

use crate::journal::Journal;
use connection::{Connection, Phase, Spares};
pub use connection::{Readiness, Socket};

/// For this long after a hand-off, which must not wait for the disk, no sync is done on the engine's thread.
const HAND_OFF_SPELL: Duration = Duration::from_secs(10);
/// How long a shutdown waits for requests to finish, and then for their replies to arrive.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_bytes: usize,
    pub max_connections: usize,
    /// For all connections together: half for input, half for output.
    pub max_buffered_bytes: usize,
    /// For the structures' indexes.
    pub max_memory_bytes: u64,
    /// How long a request may be left half sent.
    pub request_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            max_message_bytes: 1 << 20,
            max_connections: 100_000,
            max_buffered_bytes: 256 << 20,
            max_memory_bytes: 4 << 30,
            request_timeout: Duration::from_secs(60),
        }
    }
}

/// A reading of the driver's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Time since the engine was made. It never goes back.
    pub elapsed: Duration,
    pub wall: Time,
}

pub struct Engine<H, S> {
    pub store: Store,
    pub journal: Journal,
    limits: Limits,
    prototype: H,
    connections: Slab<Connection<H, S>>,
    generation: u32,
    /// The engine's time when `elapsed` was zero.
    epoch: Time,
    /// Connections to run in the next turn, and those that first need the log or the buffers to drain.
    scheduled: Vec<usize>,
    stalled: Vec<usize>,
    /// Those with a long job. They take their turns a few at a time, after the others.
    yielded: VecDeque<usize>,
    /// Connections for which something happened in this turn.
    touched: Vec<usize>,
    /// Output that waits for the log: the index, the connection and the position that it releases.
    held: VecDeque<(u64, ConnectionId, u64)>,
    waiters: BTreeMap<(Key, u64), usize>,
    last_waiter: u64,
    timers: BTreeSet<(Time, usize)>,
    input_bytes: usize,
    output_bytes: usize,
    transactions: u64,
    hands_off_until: Time,
    stopping_since: Option<Time>,
    is_paused: bool,
    scratch: Vec<u8>,
    spares: Spares,
}

impl<H: Handler, S: Socket> Engine<H, S> {
    /// `journal` must have been opened on `store`.
    pub fn new(mut store: Store, journal: Journal, prototype: H, limits: Limits, wall: Time) -> Self {
        let epoch = wall.max(journal.time());
        (store.max_message, store.ledger.now) = (limits.max_message_bytes, epoch);
        store.max_buffered = limits.max_buffered_bytes;
        Engine {
            store,
            journal,
            limits,
            prototype,
            connections: Slab::new(),
            generation: 0,
            epoch,
            scheduled: Vec::new(),
            stalled: Vec::new(),
            yielded: VecDeque::new(),
            touched: Vec::new(),
            held: VecDeque::new(),
            waiters: BTreeMap::new(),
            last_waiter: 0,
            timers: BTreeSet::new(),
            input_bytes: 0,
            output_bytes: 0,
            transactions: 0,
            hands_off_until: Time::default(),
            stopping_since: None,
            is_paused: false,
            spares: Spares::default(),
            scratch: vec![0; run::READ_BYTES],
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// The slot that the next connection will get.
    pub fn next_slot(&self) -> usize {
        self.connections.vacant_key()
    }

    pub fn accept(&mut self, socket: S) -> usize {
        self.accept_with(socket, H::clone).slot as usize
    }

    /// As [`Engine::accept`], with a handler that `make` derives from the prototype.
    pub fn accept_with(&mut self, socket: S, make: impl FnOnce(&H) -> H) -> ConnectionId {
        self.generation = self.generation.wrapping_add(1);
        let id = ConnectionId { slot: self.next_slot() as u32, generation: self.generation };
        let peer =
            Peer { id, surplus: self.connections.len() >= self.limits.max_connections, ..Peer::default() };
        let slot = self.connections.insert(Connection::new(socket, make(&self.prototype), peer, self.now()));
        self.schedule(slot);
        id
    }

    /// Adds to what is known about a socket.
    pub fn ready(&mut self, slot: usize, seen: Readiness) {
        let Some(connection) = self.connections.get_mut(slot) else { return };
        let was_blocked = connection.is_blocked();
        let known = &mut connection.readiness;
        known.broken |= seen.broken;
        known.hung_up |= seen.hung_up || seen.broken;
        known.readable |= seen.readable || known.hung_up || connection.socket.wants_another_read();
        known.writable |= seen.writable;
        if known.readable || was_blocked {
            self.schedule(slot);
        }
    }

    /// Replaces the tokens, for the connections that are open too.
    pub fn set_tokens(&mut self, tokens: Tokens) {
        for (_, Connection { peer, .. }) in &mut self.connections {
            peer.identity = peer.identity.take().and_then(|identity| tokens.renew(&identity));
        }
        self.store.tokens = tokens;
        self.rouse_all();
    }

    /// Begins a shutdown. Keep turning until there are no connections, then call [`Engine::close`].
    pub fn stop(&mut self) {
        self.store.stopping = true;
        self.rouse_all();
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.journal.close(&mut self.store)
    }

    /// How long the driver may sleep if nothing happens. `None` is for ever.
    pub fn patience(&self) -> Option<Duration> {
        if self.held.front().is_some_and(|(index, ..)| *index <= self.journal.safe()) {
            return Some(Duration::ZERO);
        } else if self.is_paused {
            return None;
        }
        let has_work = !self.scheduled.is_empty()
            || !self.yielded.is_empty()
            || !self.store.ledger.signals.is_empty()
            || !self.store.ledger.batch.records().is_empty();
        let timer = self.timers.first().map_or(Time::NEVER, |timer| timer.0);
        let tick = if self.may_tick() { self.store.structures.next_due() } else { Time::NEVER };
        let due = timer.min(tick).min(self.journal.next_due());
        if has_work { Some(Duration::ZERO) } else { (due != Time::NEVER).then(|| due.since(self.now())) }
    }

    pub fn set_clock(&mut self, clock: Clock) {
        self.store.ledger.now = Time(self.epoch.0 + clock.elapsed.as_millis() as u64);
        self.store.wall_clock = clock.wall;
    }

    /// An error is a failure of the disk, after which the server must exit.
    pub fn turn(&mut self, clock: Clock) -> io::Result<()> {
        self.set_clock(clock);
        if self.store.stopping {
            self.stopping_since.get_or_insert(self.store.ledger.now);
        }
        self.release_synced()?;
        if self.is_paused {
            self.journal.write_in_background();
            return Ok(());
        }

        self.journal.admit(&mut self.store)?;
        let used_bytes = self.store.structures.footprint().memory_bytes;
        self.store.ledger.room.memory_bytes = self.limits.max_memory_bytes.saturating_sub(used_bytes);
        if self.may_tick() {
            self.store.tick(&mut self.journal.bodies);
        }
        self.follow_signals();
        self.fire_timers();

        self.run_scheduled();

        let before = self.journal.index();
        self.journal.wants_frame = self.needs_confirmation();
        self.journal.seal(&mut self.store, std::mem::take(&mut self.transactions));
        if self.should_sync_here(before) {
            self.journal.write_here();
            self.release_synced()?;
        } else {
            self.journal.write_in_background();
        }

        self.reply_to_touched();
        Ok(())
    }

    /// Handing a sync to another thread costs a wake-up each way, which is more than a small, quick one takes.
    fn should_sync_here(&self, previous_index: u64) -> bool {
        self.journal.index() > previous_index
            && self.journal.synced() == previous_index
            && self.journal.expects_quick_sync()
            && self.journal.replication.is_none()
            && self.scheduled.is_empty()
            && self.now() >= self.hands_off_until
    }

    fn may_tick(&self) -> bool {
        self.is_leading() && self.journal.allowance() > 0
    }

    fn now(&self) -> Time {
        self.store.ledger.now
    }

    fn slot_of(&self, id: ConnectionId) -> Option<usize> {
        self.connections
            .get(id.slot as usize)
            .filter(|connection| connection.peer.id == id)
            .map(|_| id.slot as usize)
    }

    fn schedule(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_scheduled, true) {
            self.scheduled.push(slot);
        }
    }

    fn schedule_yielded(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_scheduled, true) {
            self.yielded.push_back(slot);
        }
    }

    fn touch(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.connections[slot].is_touched, true) {
            self.touched.push(slot);
        }
    }

    /// Has every handler look again.
    pub fn rouse_all(&mut self) {
        for slot in self.connections.iter().map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.connections[slot].peer.notified = true;
            self.schedule(slot);
        }
    }

    /// Keeps the line of waiters in step with the phase.
    #[inline]
    fn set_phase(&mut self, slot: usize, phase: Phase) {
        if let Phase::Waiting(key, place) = std::mem::replace(&mut self.connections[slot].phase, phase) {
            self.waiters.remove(&(key, place));
        }
        if let Phase::Waiting(key, place) = phase {
            self.waiters.insert((key, place), slot);
        }
    }
}
