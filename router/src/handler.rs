//! The trait that a protocol implements, and its input.

use std::ops::Deref;

use bytes::{Buf, BytesMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::Context;

/// One connection's side of a protocol. The server clones a prototype for each new connection.
pub trait Handler: Clone {
    /// Handles at most one request from the front of `input`, writing its reply to [`Context::output`].
    ///
    /// A call is only a hint that something may have changed: `input` can be empty or the same as last
    /// time. A request that waits is left in `input` and simply run again.
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step;

    /// The connection is gone, and `handle` will not be called again.
    fn closed(&mut self, _context: &mut Context<'_>) {}
}

/// What a handler wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// This many bytes of input are dealt with; call again for what follows.
    Next(usize),
    /// No request has begun. At the end of input the connection closes.
    Idle,
    /// A request has begun and needs more input. One that stalls or is cut off closes the connection.
    More,
    /// Call again when the key is woken or the wait is over. Made by [`Context::wait`].
    Wait(Key),
    /// Call again in a later turn, so that a long job does not hold up other connections.
    Yield,
    /// Send what has been written, then close.
    Close,
}

/// Something to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key([u64; 2]);

impl Key {
    /// `kind` keeps the keys of different structures apart.
    pub fn new(kind: &str, name: &[u8]) -> Key {
        let hash = xxh3_128_with_seed(name, xxh3_64(kind.as_bytes()));
        Key([hash as u64, (hash >> 64) as u64])
    }
}

/// The bytes received and not yet consumed. A NUL always follows the last one, and since the length is
/// known too, the bytes themselves may hold NULs.
#[derive(Debug, Default)]
pub struct Input {
    /// Either unallocated, or the input and its NUL.
    terminated: BytesMut,
}

impl Input {
    pub fn with_nul(&self) -> &[u8] {
        if self.terminated.is_empty() { b"\0" } else { &self.terminated }
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.terminated.truncate(self.len());
        self.terminated.reserve(bytes.len() + 1);
        self.terminated.extend_from_slice(bytes);
        self.terminated.extend_from_slice(b"\0");
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        assert!(count <= self.len(), "a handler consumed more than it was given");
        self.terminated.advance(count);
    }

    /// Gives back the memory of consumed bytes.
    pub fn shrink(&mut self) {
        self.terminated = if self.is_empty() { BytesMut::new() } else { BytesMut::from(self.with_nul()) };
    }
}

impl Deref for Input {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.terminated[..self.terminated.len().saturating_sub(1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nul_follows_the_last_byte() {
        let mut input = Input::default();
        assert_eq!(input.with_nul(), b"\0");
        input.append(b"a\0");
        input.append(b"bc");
        assert_eq!((&*input, input.with_nul()), (&b"a\0bc"[..], &b"a\0bc\0"[..]));
        input.consume(3);
        input.shrink();
        assert_eq!(input.with_nul(), b"c\0");
        input.consume(1);
        assert_eq!((input.len(), input.with_nul()), (0, &b"\0"[..]));
    }
}
