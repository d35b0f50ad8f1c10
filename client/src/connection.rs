//! Statements out, lines and bodies in.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::config::{Config, Host};
use crate::transport::{Transport, silence};
use crate::{Error, Result};

/// Statements gather until there is this much, and reads ask for at least this much.
const CHUNK_BYTES: usize = 64 * 1024;

/// A connection that sends any statement and reads any reply, whatever the router.
///
/// Statements are buffered until a reply is read, so several `send`s in a row are a pipeline. It
/// cannot deadlock at any length, because replies are collected while statements are written.
/// After [`Error::Interrupted`] every read fails, so a late reply is never taken for another's.
pub struct Connection {
    transport: Transport,
    timeout: Duration,
    output: Vec<u8>,
    /// Only `unread` holds input; the rest is room, kept so that it is zeroed just once.
    input: Vec<u8>,
    unread: Range<usize>,
    /// Why no more input will come. What came before is still handed out.
    failure: Option<io::Error>,
}

impl Connection {
    /// Connects to the first host that accepts, and sends nothing, not even the token.
    pub fn open(config: &Config) -> Result<Self> {
        config.fail_over(0, |host, _| Self::open_host(host, config))
    }

    pub(crate) fn open_host(host: &Host, config: &Config) -> Result<Self> {
        Ok(Self {
            transport: Transport::open(host, config).map_err(Error::Interrupted)?,
            timeout: config.timeout,
            output: Vec::new(),
            input: Vec::new(),
            unread: 0..0,
            failure: None,
        })
    }

    /// Sets how long the server may be silent before a read fails.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Sends one statement. One that is blank or holds a line break is refused, unsent.
    pub fn send(&mut self, statement: impl Display) -> Result<()> {
        self.send_with_tail(statement, b"")
    }

    /// Sends one statement whose end need not be UTF-8. Nothing is put between the two parts.
    pub(crate) fn send_with_tail(&mut self, start: impl Display, tail: &[u8]) -> Result<()> {
        if self.output.len() >= CHUNK_BYTES {
            self.flush();
        }
        let before = self.output.len();
        write!(self.output, "{start}").expect("a Vec takes any write");
        self.output.extend_from_slice(tail);
        let line = &self.output[before..];
        let fault = if memchr::memchr2(b'\n', b'\r', line).is_some() {
            "a name, item, token or statement cannot hold a line break"
        } else if line.trim_ascii().is_empty() {
            "a statement cannot be blank"
        } else {
            self.output.push(b'\n');
            return Ok(());
        };
        self.output.truncate(before);
        Err(Error::Invalid(fault.into()))
    }

    /// Sends a statement that announces `body`'s length, then `body` and a newline.
    pub fn send_with_body(&mut self, statement: impl Display, body: &[u8]) -> Result<()> {
        self.send(statement)?;
        self.output.extend_from_slice(body);
        self.output.push(b'\n');
        Ok(())
    }

    /// The next line from the server, without its newline.
    pub fn read_line(&mut self) -> Result<&[u8]> {
        let mut searched = 0;
        loop {
            let unread = &self.input[self.unread.clone()];
            if let Some(offset) = memchr::memchr(b'\n', &unread[searched..]) {
                return self.read_body(searched + offset);
            }
            searched = unread.len();
            self.receive()?;
        }
    }

    /// The next `length` bytes from the server, which a newline must follow.
    pub fn read_body(&mut self, length: usize) -> Result<&[u8]> {
        while self.unread.len() <= length {
            self.receive()?;
        }
        let start = self.unread.start;
        self.unread.start += length + 1;
        let framed = &self.input[start..self.unread.start];
        framed.strip_suffix(b"\n").ok_or_else(|| Error::unexpected(framed))
    }

    /// Waits for the server to say something, or to go. Unlike with a read, silence does no harm.
    pub(crate) fn wait_for_input(&mut self, wait: Duration) -> Result<bool> {
        self.flush();
        let start = Instant::now();
        while self.unread.is_empty() && self.failure.is_none() {
            let left = wait.saturating_sub(start.elapsed());
            if !self.transport.wait(false, left).map_err(Error::Interrupted)? {
                return Ok(false);
            }
            self.failure = self.read_available().err();
        }
        Ok(true)
    }

    /// Writes all buffered statements now. A failure shows when their replies are read.
    pub fn flush(&mut self) {
        if self.failure.is_none()
            && let Err(failure) = self.write_output()
        {
            // The server may have answered, or said why, before it went.
            while self.read_available().is_ok_and(|count| count > 0) {}
            self.failure = Some(failure);
        }
        self.output.clear();
    }

    fn write_output(&mut self) -> io::Result<()> {
        let mut written = 0;
        while written < self.output.len() {
            let count = self.transport.write(&self.output[written..])?;
            written += count;
            if count == 0 {
                self.wait_and_read(true)?;
            }
        }
        while self.transport.has_unsent() {
            self.wait_and_read(true)?;
            self.transport.write(b"")?;
        }
        Ok(())
    }

    /// Makes some progress towards more input.
    fn receive(&mut self) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(Error::Interrupted(io::Error::new(failure.kind(), failure.to_string())));
        }
        if self.output.is_empty() {
            self.failure = self.wait_and_read(false).err();
        } else {
            self.flush();
        }
        Ok(())
    }

    fn wait_and_read(&mut self, or_room: bool) -> io::Result<usize> {
        if !self.transport.wait(or_room, self.timeout)? {
            return Err(silence(self.timeout));
        }
        self.read_available()
    }

    fn read_available(&mut self) -> io::Result<usize> {
        // Moving no more than was consumed keeps the copying linear.
        if self.unread.start >= self.unread.len() {
            self.input.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.input.len() < self.unread.end + CHUNK_BYTES {
            self.input.resize(self.unread.end + CHUNK_BYTES, 0);
        }
        let count = self.transport.read(&mut self.input[self.unread.end..])?;
        self.unread.end += count;
        Ok(count)
    }
}
