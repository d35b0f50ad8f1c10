//! One connection of the generator: it follows a script and checks every byte that comes back.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection, Stream};

use crate::Result;
use crate::bodies::Ledger;
use crate::latency::Histogram;
use crate::protocols::Script;
use crate::template::{Claim, Found, Miss, Values};

/// How long a server may stay silent before the measurement fails.
pub const PATIENCE: Duration = Duration::from_secs(8);
const FIRST_BUFFER_BYTES: usize = 16 << 10;

struct Pending {
    step: usize,
    key: u64,
    serial: u32,
    started: Instant,
}

#[derive(Default)]
pub struct Tally {
    pub operations: u64,
    pub unasked_bodies: u64,
    pub latency: Histogram,
}

pub struct Connection<'a> {
    pub socket: mio::net::TcpStream,
    tls: Option<Box<ClientConnection>>,
    script: &'a Script,
    client: u64,
    pending: VecDeque<Pending>,
    next_serial: u32,
    input: Vec<u8>,
    received_bytes: usize,
    output: Vec<u8>,
    sent_bytes: usize,
}

impl<'a> Connection<'a> {
    pub fn open(
        address: SocketAddr,
        tls: Option<&Arc<ClientConfig>>,
        script: &'a Script,
        client: usize,
    ) -> Result<Self> {
        let client = client as u64;
        let mut socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let tls = tls.map(|config| ClientConnection::new(config.clone(), address.ip().into()));
        let mut tls = tls.transpose()?.map(Box::new);
        tls.as_mut().map(|tls| tls.complete_io(&mut socket)).transpose()?;
        let mut input = vec![0; FIRST_BUFFER_BYTES];
        let mut received_bytes = 0;
        if let Some(greeting) = &script.greeting {
            let mut request = Vec::new();
            greeting.request.write(
                &Values { client, ..Values::default() },
                &mut Ledger::default(),
                &mut request,
            );
            socket.write_all(&request)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            let found = loop {
                let count = socket.read(&mut input[received_bytes..])?;
                received_bytes += count;
                match greeting.reply.find(&input[..received_bytes]) {
                    Ok(found) => break found,
                    Err(Miss::Incomplete) if count > 0 => {}
                    Err(_) => return Err(unexpected(&input[..received_bytes]).into()),
                }
            };
            input.copy_within(found.bytes..received_bytes, 0);
            received_bytes -= found.bytes;
        }
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: mio::net::TcpStream::from_std(socket),
            tls,
            script,
            client,
            pending: VecDeque::new(),
            next_serial: 0,
            input,
            received_bytes,
            output: Vec::new(),
            sent_bytes: 0,
        })
    }

    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    pub fn unmatched(&self) -> &[u8] {
        &self.input[..self.received_bytes]
    }

    /// Queues the first request of the operation with this number.
    pub fn begin(&mut self, number: u64, started: Instant, ledger: &mut Ledger) {
        let key = if number < self.script.keys { number } else { number % self.script.keys };
        let values = Values { client: self.client, key, ..Values::default() };
        let serial = self.script.steps[0].request.write(&values, ledger, &mut self.output);
        self.pending.push_back(Pending { step: 0, key, serial, started });
    }

    pub fn send(&mut self) -> Result<()> {
        while self.sent_bytes < self.output.len() {
            let rest = &self.output[self.sent_bytes..];
            let written = match &mut self.tls {
                Some(tls) => Stream::new(&mut **tls, &mut self.socket).write(rest),
                None => self.socket.write(rest),
            };
            match written {
                Ok(count) => self.sent_bytes += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
        self.output.clear();
        self.sent_bytes = 0;
        Ok(())
    }

    /// Reads and checks what has arrived. Returns when it arrived.
    pub fn receive(&mut self, ledger: &mut Ledger, tally: &mut Tally) -> Result<Instant> {
        self.read()?;
        let now = Instant::now();
        let mut checked_bytes = 0;
        while checked_bytes < self.received_bytes {
            match self.check_reply(checked_bytes, now, ledger, tally)? {
                Some(bytes) => checked_bytes += bytes,
                None => break,
            }
        }
        if checked_bytes > 0 {
            self.input.copy_within(checked_bytes..self.received_bytes, 0);
            self.received_bytes -= checked_bytes;
        }
        Ok(now)
    }

    fn read(&mut self) -> Result<()> {
        loop {
            let room = &mut self.input[self.received_bytes..];
            let read = match &mut self.tls {
                Some(tls) => Stream::new(&mut **tls, &mut self.socket).read(room),
                None => self.socket.read(room),
            };
            match read {
                Ok(0) => return Err(format!("closed after \"{}\"", excerpt(self.unmatched())).into()),
                Ok(count) => self.received_bytes += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if self.received_bytes == self.input.len() {
                self.input.resize(self.input.len() * 2, 0);
            } else if self.tls.is_none() {
                // A short read has emptied the socket, which saves the call that would block.
                return Ok(());
            }
        }
    }

    /// Checks the reply at `start` and queues what follows from it. Returns its length, if it is whole.
    fn check_reply(
        &mut self,
        start: usize,
        now: Instant,
        ledger: &mut Ledger,
        tally: &mut Tally,
    ) -> Result<Option<usize>> {
        let script = self.script;
        let input = &self.input[start..self.received_bytes];
        let awaited = self.pending.front().map(|pending| script.steps[pending.step].reply.find(input));
        match awaited {
            Some(Ok(found)) => {
                let pending = self.pending.pop_front().expect("it was just looked at");
                let serial = check_body(&found, pending.serial, &mut self.next_serial, ledger)?;
                if let Some(next) = script.steps.get(pending.step + 1) {
                    let values =
                        Values { client: self.client, key: pending.key, serial, token: &input[found.token] };
                    let serial = next.request.write(&values, ledger, &mut self.output);
                    self.pending.push_back(Pending { step: pending.step + 1, serial, ..pending });
                } else {
                    tally.operations += 1;
                    tally.latency.record(pending.started, now);
                }
                return Ok(Some(found.bytes));
            }
            Some(Err(Miss::Incomplete)) => return Ok(None),
            Some(Err(Miss::Different)) | None => {}
        }
        for exchange in &script.unasked {
            match exchange.reply.find(input) {
                Ok(found) => {
                    let serial = check_body(&found, 0, &mut self.next_serial, ledger)?;
                    tally.unasked_bodies += u64::from(found.body.is_some());
                    let values = Values { client: self.client, key: 0, serial, token: &input[found.token] };
                    exchange.request.write(&values, ledger, &mut self.output);
                    return Ok(Some(found.bytes));
                }
                Err(Miss::Incomplete) => return Ok(None),
                Err(Miss::Different) => {}
            }
        }
        Err(unexpected(input).into())
    }
}

/// Returns the serial number of the body received, or else of the one sent.
fn check_body(found: &Found, sent: u32, next: &mut u32, ledger: &mut Ledger) -> Result<u32> {
    let Some((serial, claim)) = found.body else { return Ok(sent) };
    let expected = match claim {
        Claim::Nothing => serial,
        Claim::Taken => ledger.take(serial).map(|()| serial)?,
        Claim::Echo => sent,
        Claim::Next => std::mem::replace(next, serial + 1),
    };
    if serial != expected {
        return Err(format!("message {serial} came in place of {expected}").into());
    }
    Ok(serial)
}

fn unexpected(input: &[u8]) -> String {
    format!("unexpected reply \"{}\"", excerpt(input))
}

pub fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(500)].escape_ascii().to_string()
}
