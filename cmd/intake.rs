//! Leasing messages for as long as a run lasts.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use hopperq_client::{Client, Error, Message};

use crate::arguments::Arguments;
use crate::failure::Result;
use crate::server::{self, despite_outages};
use crate::{stop, terminal};

pub struct Intake {
    pub client: Client,
    pub lease: Duration,
    idle_limit: Option<Duration>,
    stops_when_drained: bool,
}

impl Intake {
    pub fn open(arguments: &Arguments) -> Result<Self> {
        let lease = arguments.duration("lease")?.unwrap_or(Duration::from_secs(30));
        if lease < Duration::from_secs(1) {
            return Err("--lease must be at least 1 second, to leave time to renew it".into());
        }
        let idle_limit = arguments.duration("wait")?;
        Ok(Self {
            lease,
            idle_limit,
            stops_when_drained: arguments.has("drain"),
            client: server::queue(arguments)?,
        })
    }

    /// Waits for up to `count` messages. Returns none when the run is over, or when `is_wanted`,
    /// which is asked between waits, says no.
    pub fn next(&mut self, count: usize, mut is_wanted: impl FnMut() -> bool) -> Result<Vec<Message>> {
        let start = Instant::now();
        // The first look does not wait, so that a drain ends without delay.
        let mut wait = Duration::ZERO;
        while !stop::is_requested() && is_wanted() {
            let count = if wait.is_zero() { count } else { 1 };
            let found = despite_outages(|| {
                let messages = self.client.take_up_to(count, wait, self.lease)?;
                if messages.is_empty() && self.stops_when_drained && self.client.stats()?.total() == 0 {
                    stop::request();
                }
                Ok(messages)
            });
            match found {
                Ok(messages) if messages.is_empty() => {}
                Err(error) if error.is_outage() => break,
                found => return Ok(found?),
            }
            match self.idle_limit.unwrap_or(Duration::MAX).checked_sub(start.elapsed()) {
                Some(left) => wait = left.min(stop::TICK),
                None => break,
            }
        }
        Ok(Vec::new())
    }

    /// Keeps the leases for as long as `work` takes.
    pub fn holding<T>(&mut self, messages: &[Message], work: impl FnOnce() -> T) -> T {
        let (working, finished) = mpsc::channel::<()>();
        let renew = move || {
            let mut pause = self.lease / 4;
            while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                // A refusal is reported when the message is settled.
                let mut touched = messages.iter().map(|it| self.client.touch(&it.receipt, self.lease));
                let is_out = touched.any(|it| it.is_err_and(|error| error.is_outage()));
                pause = if is_out { stop::TICK } else { self.lease / 4 };
            }
        };
        thread::scope(|scope| {
            // Without a thread to be had, the leases at worst run out.
            let _renewing = (thread::Builder::new().spawn_scoped(scope, renew), working);
            work()
        })
    }

    /// Gets a request that ends leases through to the server, whatever outages there are.
    pub fn settle(&mut self, mut request: impl FnMut(&mut Client) -> Result<(), Error>) -> Result<()> {
        let mut tries = 0;
        let outcome = despite_outages(|| {
            tries += 1;
            request(&mut self.client)
        });
        match outcome {
            Err(error) if error.code() == Some("STALE_RECEIPT") => {
                // After an outage, it most likely means that the first try got through.
                if tries == 1 {
                    terminal::note(
                        "a lease ended early: its message was removed, or will be delivered again",
                    );
                }
                Ok(())
            }
            outcome => {
                outcome.map_err(|error| format!("{error}; what cmd held may be delivered again").into())
            }
        }
    }
}
