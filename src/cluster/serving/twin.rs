//! The leader's end of a connection that a client has with another node.

use std::io::{self, ErrorKind, Read, Write};

use bytes::{Buf, Bytes, BytesMut};
use hopperq_router::host::Standing;
use hopperq_router::{Context, Handler, Input, Step};

use super::WINDOW_BYTES;
use crate::cluster::network::{FromTwin, Link, Message, ToTwin};
use crate::engine::{Readiness, Socket};

/// The way back to a client's connection.
#[derive(Clone)]
pub struct Sender {
    pub link: Link,
    pub connection: u64,
}

impl Sender {
    pub fn send(&self, message: FromTwin) {
        self.link.send(Message::FromTwin(self.connection, message));
    }
}

/// A socket whose acknowledgements are those of the client's own TCP, so a popped message that never
/// reaches the client goes back as it would on one node.
pub struct Twin {
    sender: Sender,
    input: BytesMut,
    has_ended: bool,
    written: u64,
    arrived: u64,
}

impl Twin {
    pub(super) fn new(sender: Sender) -> Twin {
        Twin { sender, input: BytesMut::new(), has_ended: false, written: 0, arrived: 0 }
    }

    pub(super) fn receive(&mut self, message: ToTwin) -> Readiness {
        let is_broken = matches!(message, ToTwin::Broken);
        match message {
            ToTwin::Open(bytes) | ToTwin::Answered(bytes) | ToTwin::Input(bytes) => {
                self.input.extend_from_slice(&bytes)
            }
            ToTwin::EndOfInput | ToTwin::Broken => self.has_ended = true,
            ToTwin::Left => {}
            ToTwin::Arrived(position) => self.arrived = position,
        }
        Readiness { readable: true, writable: true, hung_up: self.has_ended, broken: is_broken }
    }
}

impl Read for Twin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.input.len());
        self.input.copy_to_slice(&mut buffer[..count]);
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
        if count > 0 || self.has_ended { Ok(count) } else { Err(ErrorKind::WouldBlock.into()) }
    }
}

impl Write for Twin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(WINDOW_BYTES as usize - self.unacknowledged());
        if count == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.sender.send(FromTwin::Output(Bytes::copy_from_slice(&bytes[..count])));
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Twin {
    fn unacknowledged(&mut self) -> usize {
        (self.written - self.arrived) as usize
    }

    fn shut_down_writes(&mut self) {
        self.sender.send(FromTwin::Closed);
    }

    fn abort(&mut self) {}

    fn unread_bytes(&self) -> usize {
        self.input.len()
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        self.shut_down_writes();
    }
}

/// Runs a twin's handler, and tells the client's node whenever it has answered all that it was sent.
#[derive(Clone)]
pub struct Proxy {
    sender: Sender,
    /// The requests up to here were answered by the client's node, and only bring the handler up to date.
    answered_bytes: u64,
    consumed_bytes: u64,
    output_bytes: u64,
    reported_bytes: u64,
    pub has_left: bool,
}

impl Proxy {
    pub fn new(sender: Sender) -> Proxy {
        Proxy {
            sender,
            answered_bytes: 0,
            consumed_bytes: 0,
            output_bytes: 0,
            reported_bytes: 0,
            has_left: false,
        }
    }

    /// The next requests have been answered already. The twin is idle, so it has read all before them.
    pub fn silence(&mut self, bytes: usize) {
        self.answered_bytes = self.reported_bytes + bytes as u64;
    }

    pub fn handle(&mut self, handler: &mut impl Handler, input: &Input, context: &mut Context<'_>) -> Step {
        let start = context.output().len();
        let mut step = if self.consumed_bytes < self.answered_bytes {
            let standing = std::mem::replace(&mut context.host().0.standing, Standing::Rehearsing);
            let step = handler.handle(input, context);
            context.host().0.standing = standing;
            context.output().truncate(start);
            step
        } else {
            handler.handle(input, context)
        };
        if self.has_left && matches!(step, Step::Wait(_)) {
            // Only now: a request that has not all been read must not be taken for one cut short.
            let has_ended = std::mem::replace(&mut context.host().1.input_ended, true);
            step = handler.handle(input, context);
            context.host().1.input_ended = has_ended;
        }
        self.output_bytes += (context.output().len() - start) as u64;
        let input_bytes = self.consumed_bytes + input.len() as u64;
        match step {
            Step::Next(count) => self.consumed_bytes += count as u64,
            Step::Idle | Step::More if input_bytes > self.reported_bytes => {
                self.reported_bytes = input_bytes;
                self.sender.send(FromTwin::Idle { input_bytes, output_bytes: self.output_bytes });
            }
            _ => {}
        }
        step
    }
}
