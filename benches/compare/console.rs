//! A blocking connection for managing hopperq, Redis or Valkey.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use crate::Result;
use crate::servers::Kind::{self, Hopperq};
use crate::servers::wait_until;

pub struct Console {
    kind: Kind,
    socket: BufReader<TcpStream>,
}

impl Console {
    pub fn new(kind: Kind, socket: TcpStream) -> Self {
        Self { kind, socket: BufReader::new(socket) }
    }

    fn ask(&mut self, statement: &str) -> Result<String> {
        self.socket.get_mut().write_all(format!("{statement}\r\n").as_bytes())?;
        let mut reply = String::new();
        self.socket.read_line(&mut reply)?;
        if let Some(length) = reply.strip_prefix('$') {
            let end = reply.len() + length.trim().parse::<usize>()? + "\r\n".len();
            while reply.len() < end && self.socket.read_line(&mut reply)? > 0 {}
        }
        Ok(reply.trim_end().into())
    }

    pub fn demand(&mut self, statement: &str, expected: &str) -> Result<()> {
        match self.ask(statement)? {
            reply if reply.starts_with(expected) => Ok(()),
            reply => Err(format!("{statement} was answered with {reply:?}").into()),
        }
    }

    /// Sends any amount, ends the connection, and checks how the answer starts.
    pub fn converse(&mut self, request: &str, expected: &str) -> Result<()> {
        let (mut sender, mut start) = (self.socket.get_ref().try_clone()?, vec![0; expected.len()]);
        thread::scope(|scope| {
            scope.spawn(move || sender.write_all(request.as_bytes()).and(sender.shutdown(Shutdown::Write)));
            self.socket.read_exact(&mut start).and_then(|()| io::copy(&mut self.socket, &mut io::sink()))
        })?;
        match start == expected.as_bytes() {
            true => Ok(()),
            false => Err(format!("the answer began \"{}\"", start.escape_ascii()).into()),
        }
    }

    pub fn await_line(&mut self, start: &str) -> Result<()> {
        let mut lines = self.socket.by_ref().lines().map_while(io::Result::ok);
        if lines.any(|line| line.starts_with(start)) {
            Ok(())
        } else {
            Err(format!("no {start} came").into())
        }
    }

    /// How many messages are ready, or `None` while the server is still loading.
    pub fn length(&mut self) -> Result<Option<u64>> {
        match self.ask(if self.kind == Hopperq { "LEN" } else { "LLEN q" })? {
            reply if reply.starts_with("-LOADING") => Ok(None),
            reply => Ok(Some(reply.trim_start_matches(':').parse().map_err(|_| reply.clone())?)),
        }
    }

    pub fn expect_length(&mut self, expected: u64) -> Result<()> {
        match self.length()? {
            Some(length) if length == expected => Ok(()),
            length => Err(format!("{length:?} messages are queued in place of {expected}").into()),
        }
    }

    pub fn purge(&mut self) -> Result<()> {
        // UNLINK frees in the background, which is the kindest way for Redis.
        if self.kind == Hopperq { self.demand("PURGE", "ACK") } else { self.demand("UNLINK q", ":1") }
    }

    /// Takes a snapshot and waits until it is done.
    pub fn snapshot(&mut self) -> Result<()> {
        if self.kind == Hopperq {
            return self.demand("SAVE", "ACK");
        }
        self.await_rewrite()?;
        self.demand("BGREWRITEAOF", "+Background")?;
        self.await_rewrite()
    }

    /// Waits until Redis has no child process rewriting its log.
    pub fn await_rewrite(&mut self) -> Result<()> {
        wait_until("the log is rewritten", || {
            Ok(self.kind == Hopperq || self.ask("INFO persistence")?.contains("aof_rewrite_in_progress:0"))
        })
    }
}
