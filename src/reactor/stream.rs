//! A client's socket: plain, with TLS, or on another node.

use std::io::{self, Read, Write};

use super::socket::Tcp;
use super::tls::Tls;
use crate::cluster::Twin;
use crate::engine::Socket;

pub enum Stream {
    Plain(Tcp),
    /// Boxed, so that plain connections stay small.
    Tls(Box<Tls>),
    Twin(Box<Twin>),
}

macro_rules! either {
    ($stream:ident.$($call:tt)+) => {
        match $stream {
            Stream::Plain(tcp) => tcp.$($call)+,
            Stream::Tls(tls) => tls.$($call)+,
            Stream::Twin(twin) => twin.$($call)+,
        }
    };
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        either!(self.read(buffer))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        either!(self.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        either!(self.flush())
    }
}

impl Socket for Stream {
    fn unacknowledged(&mut self) -> usize {
        either!(self.unacknowledged())
    }

    fn shut_down_writes(&mut self) {
        either!(self.shut_down_writes())
    }

    fn abort(&mut self) {
        either!(self.abort())
    }

    fn unread_bytes(&self) -> usize {
        either!(self.unread_bytes())
    }

    fn is_opening(&self) -> bool {
        either!(self.is_opening())
    }

    fn wants_another_read(&self) -> bool {
        either!(self.wants_another_read())
    }
}
