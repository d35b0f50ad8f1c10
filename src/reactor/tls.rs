//! TLS as the engine needs it, on rustls.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use hopperq_router::lines::{is_request_target, split_verb};
use rustls::{ServerConfig, ServerConnection};

use super::socket::Tcp;
use crate::engine::Socket;

/// The most that one record holds. A write makes one record, so no more than that waits outside the kernel.
const RECORD_BYTES: usize = 16 << 10;
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;
const TRACKED_RECORDS: usize = 64;

pub struct Tls {
    tcp: Tcp,
    session: ServerConnection,
    stage: Stage,
    /// Plaintext that is encrypted but not yet reported as written, since the kernel lacks part of its record.
    staged: usize,
    written: Position,
    /// The ends of the records that may still be on their way, and of the last one that is not.
    in_flight: VecDeque<Position>,
    arrived: Position,
    has_input_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// No byte has come.
    Silent,
    Open,
    /// The peer does not speak TLS, and has been told so.
    Refused,
    /// The closing alert is queued, and TCP's own end follows it.
    Closing,
    Closed,
}

/// A place in the output, counted before and after encryption.
#[derive(Clone, Copy, Default)]
struct Position {
    plain: u64,
    cipher: u64,
}

impl Tls {
    pub fn new(tcp: Tcp, config: Arc<ServerConfig>) -> io::Result<Tls> {
        Ok(Tls {
            tcp,
            session: ServerConnection::new(config).map_err(io::Error::other)?,
            stage: Stage::Silent,
            staged: 0,
            written: Position::default(),
            in_flight: VecDeque::new(),
            arrived: Position::default(),
            has_input_ended: false,
        })
    }

    /// Answers plain text in plain text, which is all that its sender can read.
    fn check_opening(&mut self, scratch: &mut [u8]) -> io::Result<()> {
        const FAULT: &str = "this port speaks TLS; use https:// or cmd --tls";
        let count = self.tcp.0.peek(scratch)?;
        if count == 0 || scratch[0] == HANDSHAKE_RECORD {
            self.stage = Stage::Open;
            return Ok(());
        }
        let reply = if is_request_target(split_verb(&scratch[..count]).1) {
            let body = format!(r#"{{"message":"{FAULT}"}}"#);
            let head = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json";
            format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        } else {
            format!("ERR TLS_REQUIRED {FAULT}\n")
        };
        self.stage = Stage::Refused;
        self.tcp.write_all(reply.as_bytes())?;
        self.tcp.shut_down_writes();
        Ok(())
    }

    /// Decrypts until `buffer` is full or the input ends. `filled` counts even if there is an error.
    fn fill(&mut self, buffer: &mut [u8], filled: &mut usize) -> io::Result<()> {
        while *filled < buffer.len() && !self.has_input_ended {
            match self.session.reader().read(&mut buffer[*filled..]) {
                Ok(count @ 1..) => *filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.session.read_tls(&mut self.tcp)?;
                    self.session.process_new_packets().map_err(|fault| {
                        log::debug!("closing a TLS connection: {fault}");
                        io::Error::from(ErrorKind::InvalidData)
                    })?;
                }
                // Many clients close with no alert, and the handlers know a request that is cut short.
                Ok(0) | Err(_) => self.has_input_ended = true,
            }
        }
        Ok(())
    }

    /// The peer can use none of a record until it has all of it.
    fn note_arrivals(&mut self) {
        let acknowledged = self.written.cipher.saturating_sub(self.tcp.unacknowledged() as u64);
        let count = self.in_flight.partition_point(|end| end.cipher <= acknowledged);
        self.arrived = self.in_flight.drain(..count).next_back().unwrap_or(self.arrived);
    }
}

impl Read for Tls {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stage == Stage::Silent {
            self.check_opening(buffer)?;
        }
        if self.stage == Stage::Refused {
            // Closing with input unread would reset the connection, and could take the refusal with it.
            // So one piece is discarded, and the second read tells whether to wait for the peer's close.
            return self.tcp.read(buffer).and_then(|_| self.tcp.read(buffer)).map(|_| 0);
        }
        let mut filled = 0;
        let outcome = self.fill(buffer, &mut filled);
        // The handshake's next flight, or an alert. A failure shows again at the next read or write.
        _ = self.flush();
        match outcome {
            Err(error) if filled == 0 => return Err(error),
            Err(error) => self.has_input_ended = error.kind() != ErrorKind::WouldBlock,
            Ok(()) => {}
        }
        Ok(filled)
    }
}

impl Write for Tls {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.staged == 0 {
            self.flush()?;
            self.staged = self.session.writer().write(&bytes[..bytes.len().min(RECORD_BYTES)])?;
        }
        self.flush()?;
        self.written.plain += self.staged as u64;
        if self.in_flight.len() == TRACKED_RECORDS {
            self.note_arrivals();
            // Taking two records for one only delays the news that the first has arrived.
            self.in_flight.truncate(TRACKED_RECORDS - 1);
        }
        self.in_flight.push_back(self.written);
        Ok(std::mem::take(&mut self.staged))
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.written.cipher += self.session.write_tls(&mut self.tcp)? as u64;
        }
        if self.stage == Stage::Closing {
            self.stage = Stage::Closed;
            self.tcp.shut_down_writes();
        }
        Ok(())
    }
}

impl Socket for Tls {
    fn unacknowledged(&mut self) -> usize {
        self.note_arrivals();
        (self.written.plain - self.arrived.plain) as usize
    }

    fn shut_down_writes(&mut self) {
        if self.stage == Stage::Open && !self.session.is_handshaking() {
            self.session.send_close_notify();
            self.stage = Stage::Closing;
            _ = self.flush();
        } else {
            self.tcp.shut_down_writes();
        }
    }

    fn abort(&mut self) {
        self.stage = Stage::Closed;
        self.tcp.abort();
    }

    fn is_opening(&self) -> bool {
        self.session.is_handshaking()
    }

    fn wants_another_read(&self) -> bool {
        self.has_input_ended || self.session.wants_write()
    }
}

impl Drop for Tls {
    /// Without the closing alert, a client that has half-closed would take its replies for cut short.
    fn drop(&mut self) {
        if self.stage == Stage::Open && self.staged == 0 {
            self.shut_down_writes();
        }
    }
}
