//! A non-blocking socket, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConnection};

use crate::config::{Config, Host, Tls};

pub(crate) struct Transport {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Transport {
    pub fn open(host: &Host, config: &Config) -> io::Result<Self> {
        let mut socket = Err(io::Error::other("the name has no address"));
        for address in (host.name, host.port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, config.connect_timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut transport = Self { socket, tls: None };
        if let Some(tls) = &config.tls {
            transport
                .shake_hands(host, tls, config.connect_timeout)
                .map_err(|cause| io::Error::new(cause.kind(), format!("TLS failed: {}", explain(&cause))))?;
        }
        Ok(transport)
    }

    fn shake_hands(&mut self, host: &Host, trust: &Tls, timeout: Duration) -> io::Result<()> {
        let name = ServerName::try_from(host.name.to_owned()).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(trust.0.clone(), name).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            if !self.wait(tls.wants_write(), timeout)? {
                return Err(silence(timeout));
            }
            unless_blocked(tls.complete_io(&mut self.socket))?;
        }
        self.tls = Some(tls.into());
        Ok(())
    }

    /// Takes as much of `bytes` as it can now, which may be none.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return Ok(unless_blocked(self.socket.write(bytes))?.unwrap_or(0));
        };
        let taken = tls.writer().write(bytes)?;
        while tls.wants_write() && unless_blocked(tls.write_tls(&mut self.socket))?.is_some() {}
        Ok(taken)
    }

    /// Whether bytes that `write` took have yet to reach the socket.
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Reads what has arrived, which may be nothing. The end of input is an error.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match &mut self.tls {
            None => self.socket.read(buffer),
            Some(tls) => {
                if tls.wants_read() && unless_blocked(tls.read_tls(&mut self.socket))?.is_some() {
                    tls.process_new_packets().map_err(io::Error::other)?;
                }
                tls.reader().read(buffer)
            }
        };
        match unless_blocked(outcome) {
            Ok(Some(0)) => Err(closed()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(closed()),
            outcome => Ok(outcome?.unwrap_or(0)),
        }
    }

    /// Waits for something to read, or for room to write too. False if the time ran out.
    pub fn wait(&self, or_room: bool, timeout: Duration) -> io::Result<bool> {
        let holds_plaintext = self.tls.as_ref().is_some_and(|tls| !tls.wants_read());
        if holds_plaintext {
            return Ok(true);
        }
        let events = if or_room { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let start = Instant::now();
        loop {
            // A time too long to represent means no limit.
            let left = Timespec::try_from(timeout.saturating_sub(start.elapsed())).ok();
            match poll(&mut [PollFd::new(&self.socket, events)], left.as_ref()) {
                Err(rustix::io::Errno::INTR) => {}
                ready => return Ok(ready? > 0),
            }
        }
    }
}

fn explain(cause: &io::Error) -> String {
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => "the port answered in plain text".into(),
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "the certificate is not signed by a trusted authority".into()
        }
        _ => cause.to_string(),
    }
}

pub(crate) fn silence(timeout: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer in {timeout:?}"))
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server closed it")
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
