//! Both ends of a hand-off.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use crate::wire::{Reply, name_word, option, read_ack, read_number, seconds};
use crate::{Client, Connection, Error, Result};

/// An idle subscriber pings this often, or it would never learn that its server has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct CallOptions {
    /// Covers both the wait for a subscriber and its work.
    pub timeout: Duration,
    /// Fails with `NO_SUBSCRIBERS` instead of waiting for one.
    pub no_wait: bool,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), no_wait: false }
    }
}

/// A call, as its subscriber sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: u64,
    pub body: Vec<u8>,
    /// How much longer the caller would wait when the job was sent.
    pub timeout: Duration,
}

impl Client {
    /// Blocks until one subscriber has handled `body`, and returns its reply.
    pub fn call(&mut self, topic: &str, body: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.call_with(topic, body, CallOptions::default())
    }

    pub fn call_with(
        &mut self,
        topic: &str,
        body: impl AsRef<[u8]>,
        options: CallOptions,
    ) -> Result<Vec<u8>> {
        let (topic, body, timeout) =
            (name_word(topic).map_err(Error::Invalid)?, body.as_ref(), seconds(options.timeout));
        let no_wait = option("no_wait", options.no_wait.then_some(1));
        self.exchange(options.timeout, |connection| {
            connection.send_with_body(
                format_args!("CALL_BYTES {topic} {} timeout={timeout}{no_wait}", body.len()),
                body,
            )?;
            let length = Reply::read(connection)?.starting("RESULT")?.word(1)?;
            Ok(connection.read_body(length)?.to_vec())
        })
    }

    pub fn subscribers(&mut self, topic: &str) -> Result<u64> {
        self.ask(format_args!("SUBSCRIBERS {}", name_word(topic).map_err(Error::Invalid)?), read_number)
    }

    /// Answers calls with `handle` until an error, such as a lost connection. An `Err` from it passes that call
    /// on to another subscriber.
    pub fn serve<R: AsRef<[u8]>, E>(
        &mut self,
        topic: &str,
        mut handle: impl FnMut(&Job) -> Result<R, E>,
    ) -> Result<Infallible> {
        let mut subscription = self.subscribe(topic, 1)?;
        loop {
            let Some(job) = subscription.next_job(Duration::MAX)? else { continue };
            let answered = match handle(&job) {
                Ok(reply) => subscription.reply(&job, reply),
                Err(_) => subscription.fail(&job),
            };
            match answered {
                // That call is over, and its caller has been told.
                Err(Error::Refused(_)) => {}
                outcome => outcome?,
            }
        }
    }

    /// Subscribes for up to `window` unanswered calls at a time. The subscription takes this
    /// client's connection, and the client makes another when it next needs one.
    pub fn subscribe(&mut self, topic: &str, window: u32) -> Result<Subscription> {
        self.ask(
            format_args!("SUBSCRIBE {} window={window}", name_word(topic).map_err(Error::Invalid)?),
            read_ack,
        )?;
        Ok(Subscription {
            connection: self.take_connection()?,
            jobs: VecDeque::new(),
            last_heard: Instant::now(),
        })
    }
}

/// Dropping it unsubscribes, and its unanswered calls go to other subscribers.
pub struct Subscription {
    connection: Connection,
    /// Those that arrived ahead of a reply.
    jobs: VecDeque<Job>,
    last_heard: Instant,
}

impl Subscription {
    /// Waits up to `wait` for a call. Each must get a [`reply`](Self::reply) or a [`fail`](Self::fail).
    pub fn next_job(&mut self, wait: Duration) -> Result<Option<Job>> {
        let start = Instant::now();
        while self.jobs.is_empty() {
            if self.connection.wait_for_input(wait.saturating_sub(start.elapsed()).min(PING_INTERVAL))? {
                self.read_job_or(None)?;
            } else if self.last_heard.elapsed() >= PING_INTERVAL {
                self.connection.send("PING")?;
                self.read_until("PONG")?;
            } else if start.elapsed() >= wait {
                break;
            }
        }
        Ok(self.jobs.pop_front())
    }

    /// If the server refuses the reply, as too large for instance, the job is failed instead.
    pub fn reply(&mut self, job: &Job, body: impl AsRef<[u8]>) -> Result<()> {
        let body = body.as_ref();
        self.connection.send_with_body(format_args!("REPLY_BYTES {} {}", job.id, body.len()), body)?;
        let outcome = self.read_until("ACK");
        if let Err(Error::Refused(_)) = outcome {
            // Or its slot would stay taken. The first refusal is the one that explains.
            _ = self.fail(job);
        }
        outcome
    }

    /// Passes the call on to another subscriber.
    pub fn fail(&mut self, job: &Job) -> Result<()> {
        self.connection.send(format_args!("FAIL {}", job.id))?;
        self.read_until("ACK")
    }

    fn read_until(&mut self, expected: &str) -> Result<()> {
        while self.read_job_or(Some(expected))? {}
        Ok(())
    }

    /// True if it read a job, false if it read the `expected` reply.
    fn read_job_or(&mut self, expected: Option<&str>) -> Result<bool> {
        let reply = Reply::read(&mut self.connection)?;
        self.last_heard = Instant::now();
        if expected == Some(reply.0) {
            return Ok(false);
        }
        let (id, length) = (reply.starting("JOB")?.word(1)?, reply.word(2)?);
        let timeout =
            Duration::try_from_secs_f64(reply.required("timeout")?).map_err(|_| reply.unexpected())?;
        self.jobs.push_back(Job { id, timeout, body: self.connection.read_body(length)?.to_vec() });
        Ok(true)
    }
}
