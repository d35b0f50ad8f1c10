//! One connection's socket and buffers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::RangeInclusive;

use hopperq_router::host::{Delivery, Peer};
use hopperq_router::{Input, Key, Time};

/// A non-blocking byte stream. A read that does not fill the buffer must mean that nothing more has arrived.
///
/// A write that would block is repeated later with the same bytes, and perhaps more after them.
pub trait Socket: Read + Write {
    /// How many of the bytes written the peer's TCP has not acknowledged.
    fn unacknowledged(&mut self) -> usize;

    fn shut_down_writes(&mut self);

    /// Makes the coming close a reset, so that bytes not yet sent never are.
    fn abort(&mut self);

    /// Input that it holds in the server's own memory.
    fn unread_bytes(&self) -> usize {
        0
    }

    /// A handshake is unfinished, which times out as a request left half sent does.
    fn is_opening(&self) -> bool {
        false
    }

    /// A read has work that the poller cannot see: an end of input to report, or a handshake to send.
    fn wants_another_read(&self) -> bool {
        false
    }
}

/// What the poller has seen on a socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readiness {
    pub readable: bool,
    pub writable: bool,
    /// The end of input is on its way, behind whatever is unread.
    pub hung_up: bool,
    /// Nothing written will arrive any more.
    pub broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The handler has more to do.
    Runnable,
    /// Between requests.
    Idle,
    /// A request is partly received.
    Partial,
    /// The number is its place in the line of waiters.
    Waiting(Key, u64),
    /// The handler is finished. What it wrote is still to be synced, sent and acknowledged.
    Closing,
    /// Our side is shut. Input is discarded until the peer closes, since unread input would reset it.
    Draining,
}

/// Output buffers to be used again. A connection holds none while idle, and growing one anew for each burst
/// of replies would cost more than writing them.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    const COUNT: usize = 64;
    const SIZES: RangeInclusive<usize> = 512..=128 << 10;

    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < Self::COUNT && Self::SIZES.contains(&buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

pub struct Connection<H, S> {
    pub socket: S,
    pub handler: H,
    pub input: Input,
    pub peer: Peer,
    pub phase: Phase,
    pub readiness: Readiness,
    /// Positions in all the output there has been: where `peer.output` starts, how far it is written, how
    /// far it may be, and how far it has been released or put on hold.
    output_start: u64,
    sent: u64,
    pub released: u64,
    pub sorted: u64,
    /// The index that the log must reach before anything more is sent, or the connection is closed.
    pub awaited_index: u64,
    /// Replies whose fate is wanted, each with the position of its end.
    pub deliveries: VecDeque<(u64, Delivery)>,
    /// When a byte last moved or the phase last changed, from which timeouts count.
    pub read_at: Time,
    pub wrote_at: Time,
    pub timer: Time,
    /// The sizes of the buffers when they were last added to the engine's totals.
    pub counted_input: usize,
    pub counted_output: usize,
    pub has_consumed: bool,
    pub is_scheduled: bool,
    pub is_touched: bool,
}

impl<H, S: Socket> Connection<H, S> {
    pub fn new(socket: S, handler: H, peer: Peer, now: Time) -> Self {
        Connection {
            socket,
            handler,
            input: Input::default(),
            peer,
            phase: Phase::Runnable,
            readiness: Readiness { readable: true, writable: true, ..Readiness::default() },
            output_start: 0,
            sent: 0,
            released: 0,
            sorted: 0,
            awaited_index: 0,
            deliveries: VecDeque::new(),
            read_at: now,
            wrote_at: now,
            timer: Time::NEVER,
            counted_input: 0,
            counted_output: 0,
            has_consumed: false,
            is_scheduled: false,
            is_touched: false,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Closing | Phase::Draining)
    }

    pub fn output_end(&self) -> u64 {
        self.output_start + self.peer.output.len() as u64
    }

    pub fn unsent(&self) -> usize {
        (self.output_end() - self.sent) as usize
    }

    /// Some of its output waits for the log.
    pub fn is_held(&self) -> bool {
        self.released < self.sorted
    }

    /// Output is ready, and the socket will not take it.
    pub fn is_blocked(&self) -> bool {
        self.sent < self.released
    }

    pub fn can_read(&self) -> bool {
        self.readiness.readable && !self.peer.input_ended
    }

    /// Reads once, through `scratch`, and gives the number of bytes.
    pub fn read(&mut self, scratch: &mut [u8], now: Time) -> usize {
        match self.socket.read(scratch) {
            Ok(0) => self.peer.input_ended = true,
            Ok(count) => {
                self.readiness.readable =
                    count == scratch.len() || self.readiness.hung_up || self.socket.wants_another_read();
                if self.is_open() {
                    self.input.append(&scratch[..count]);
                    self.read_at = now;
                }
                return count;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readiness.readable = false,
            Err(_) => (self.peer.input_ended, self.readiness.broken) = (true, true),
        }
        0
    }

    /// Writes as much of the released output as the socket takes. An emptied buffer goes to `spares`.
    pub fn flush(&mut self, now: Time, spares: &mut Spares) {
        while self.is_blocked() && self.readiness.writable && !self.readiness.broken {
            let ready =
                (self.sent - self.output_start) as usize..(self.released - self.output_start) as usize;
            match self.socket.write(&self.peer.output[ready]) {
                Ok(count) => (self.sent, self.wrote_at) = (self.sent + count as u64, now),
                Err(error) => self.note_write_error(&error),
            }
        }
        let done = (self.sent - self.output_start) as usize;
        if done == self.peer.output.len() {
            spares.give(std::mem::take(&mut self.peer.output));
            self.output_start = self.sent;
        } else if done >= self.unsent() {
            self.peer.output.drain(..done);
            self.peer.output.shrink_to_fit();
            self.output_start = self.sent;
        }
    }

    fn note_write_error(&mut self, error: &io::Error) {
        match error.kind() {
            ErrorKind::Interrupted => {}
            ErrorKind::WouldBlock => self.readiness.writable = false,
            _ => self.readiness = Readiness { readable: true, writable: false, hung_up: true, broken: true },
        }
    }

    /// Whether a reply with a delivery has been written in full, and so may have arrived.
    pub fn awaits_acknowledgement(&self) -> bool {
        self.deliveries.front().is_some_and(|(end, _)| *end <= self.sent)
    }

    pub fn take_deliveries(&mut self, count: usize) -> impl Iterator<Item = Delivery> {
        self.deliveries.drain(..count).map(|(_, delivery)| delivery)
    }

    /// The position up to which output has reached the peer.
    pub fn arrived(&mut self) -> u64 {
        self.sent.saturating_sub(self.socket.unacknowledged() as u64)
    }

    /// Forgets output that can no longer be sent. Settle the deliveries first.
    pub fn discard_output(&mut self) {
        let end = self.output_end();
        (self.output_start, self.released, self.sorted, self.peer.output) = (end, end, end, Vec::new());
        self.sent = end;
    }
}
