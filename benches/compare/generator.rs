//! The load generator: one thread, and the same for every server.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};

use crate::Result;
use crate::connection::{Connection, PATIENCE, Tally, excerpt};
use crate::protocols::{Script, Work, script};
use crate::servers::Server;

/// No load stores more than this, however fast the server is.
const MOST_STORED_BYTES: u64 = 5 << 30;

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// Operations in flight on each connection.
    pub depth: usize,
    pub body_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each answer makes room for another operation.
    Closed,
    /// As `Closed`, on a new connection each time.
    Reconnecting,
    /// Operations start on a schedule, answered or not, and latency counts from when each was due.
    PerSecond(u32),
}

/// Work to drive until the first of its limits is reached, and then to finish.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub work: Work,
    pub shape: Shape,
    pub pace: Pace,
    /// Connections that consume what the driven work produces.
    pub followers: Option<(Work, usize)>,
    /// The node that they connect to, if it is another.
    pub followers_at: Option<SocketAddr>,
    pub duration: Duration,
    pub count: u64,
    pub stop: Option<&'a AtomicBool>,
}

pub struct Outcome {
    pub driven: Tally,
    pub followed: Tally,
    pub elapsed: Duration,
}

impl Load<'_> {
    pub fn new(work: Work, shape: Shape) -> Self {
        let count = MOST_STORED_BYTES / shape.body_bytes as u64;
        Self {
            work,
            shape,
            pace: Pace::Closed,
            followers: None,
            followers_at: None,
            duration: Duration::MAX,
            count,
            stop: None,
        }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    pub fn at_most(self, count: u64) -> Self {
        Self { count: count.min(self.count), ..self }
    }

    pub fn paced(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    pub fn followed_by(self, work: Work, connections: usize) -> Self {
        Self { followers: Some((work, connections)), ..self }
    }

    pub fn run(self, server: &mut Server) -> Result<Outcome> {
        let script_for = |work| script(server.kind, work, self.shape.body_bytes);
        let driven = script_for(self.work);
        let followed = self.followers.map(|(work, connections)| (script_for(work), connections));
        let mut run = Run {
            load: self,
            server,
            driven: &driven,
            poll: Poll::new()?,
            connections: Vec::new(),
            begun: 0,
            started: Instant::now(),
            outcome: Outcome {
                driven: Tally::default(),
                followed: Tally::default(),
                elapsed: Duration::ZERO,
            },
        };
        run.add(&driven, self.shape.connections)?;
        if let Some((script, connections)) = &followed {
            run.add(script, *connections)?;
        }
        run.finish(followed.as_ref().is_some_and(|(script, _)| !script.steps.is_empty()))
    }
}

struct Run<'a> {
    load: Load<'a>,
    server: &'a mut Server,
    driven: &'a Script,
    poll: Poll,
    /// The driven connections, then the followers.
    connections: Vec<Connection<'a>>,
    begun: u64,
    started: Instant,
    outcome: Outcome,
}

impl<'a> Run<'a> {
    fn add(&mut self, script: &'a Script, count: usize) -> Result<()> {
        for _ in 0..count {
            self.connections.push(self.open(script, self.connections.len())?);
        }
        Ok(())
    }

    fn open(&self, script: &'a Script, index: usize) -> Result<Connection<'a>> {
        let elsewhere = self.load.followers_at.filter(|_| index >= self.load.shape.connections);
        let address = elsewhere.unwrap_or(self.server.address);
        let mut connection = Connection::open(address, self.server.tls.as_ref(), script, index)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut connection.socket, Token(index), interest)?;
        Ok(connection)
    }

    fn finish(mut self, followers_ask: bool) -> Result<Outcome> {
        let mut events = Events::with_capacity(self.connections.len());
        self.started = Instant::now();
        let (mut now, mut last_heard) = (self.started, self.started);
        // A new socket is writable, so the first turn starts every connection.
        while self.may_begin(now) || self.outcome.driven.operations < self.begun {
            let scheduled = self.begin_scheduled(now)?;
            self.poll.poll(&mut events, Some(if scheduled { Duration::ZERO } else { PATIENCE }))?;
            for event in &events {
                self.serve(event.token().0, event.is_readable(), followers_ask)?;
            }
            now = Instant::now();
            if !events.is_empty() {
                last_heard = now;
            } else if now - last_heard >= PATIENCE {
                let unmatched =
                    self.connections.iter().map(Connection::unmatched).max_by_key(|rest| rest.len());
                return Err(format!("silent after \"{}\"", excerpt(unmatched.unwrap_or_default())).into());
            }
        }
        Ok(Outcome { elapsed: now - self.started, ..self.outcome })
    }

    fn may_begin(&self, now: Instant) -> bool {
        let stopped = self.load.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        !stopped && self.begun < self.load.count && now - self.started < self.load.duration
    }

    /// Begins the operations that are due. Returns whether there is a schedule to keep.
    fn begin_scheduled(&mut self, now: Instant) -> Result<bool> {
        let Pace::PerSecond(rate) = self.load.pace else { return Ok(false) };
        loop {
            let due = self.started + Duration::from_secs(self.begun) / rate;
            if due > now || !self.may_begin(due) {
                return Ok(true);
            }
            let connection = &mut self.connections[self.begun as usize % self.load.shape.connections];
            connection.begin(self.begun, due, &mut self.server.ledger);
            connection.send()?;
            self.begun += 1;
        }
    }

    fn serve(&mut self, index: usize, readable: bool, followers_ask: bool) -> Result<()> {
        let is_driven = index < self.load.shape.connections;
        let tally = if is_driven { &mut self.outcome.driven } else { &mut self.outcome.followed };
        let connection = &mut self.connections[index];
        let reconnecting = matches!(self.load.pace, Pace::Reconnecting);
        if reconnecting && readable && connection.in_flight() == 0 {
            return Ok(()); // The server's close, after the last reply.
        }
        let now = if readable { connection.receive(&mut self.server.ledger, tally)? } else { Instant::now() };
        let in_flight = connection.in_flight();
        if !is_driven {
            if followers_ask && in_flight == 0 {
                connection.begin(0, now, &mut self.server.ledger);
            }
        } else if !matches!(self.load.pace, Pace::PerSecond(_)) && self.may_begin(now) {
            if reconnecting && readable && in_flight == 0 {
                self.connections[index] = self.open(self.driven, index)?;
            }
            let room = (self.load.shape.depth - in_flight) as u64;
            for number in self.begun..self.load.count.min(self.begun + room) {
                self.connections[index].begin(number, now, &mut self.server.ledger);
                self.begun += 1;
            }
        }
        self.connections[index].send()
    }
}
