//! Pushing, taking and settling messages.

use std::time::Duration;

use crate::client::Selection;
use crate::wire::{Reply, naming, option, read_ack, read_acked_number, seconds, word};
use crate::{Batch, Client, Connection, Result};

#[derive(Clone, Debug, Default)]
pub struct PushOptions {
    /// Higher goes first. The server's default is 10.
    pub priority: Option<f64>,
    /// Keeps the message hidden for this long.
    pub delay: Option<Duration>,
    /// Drops the message if it is still queued after this long.
    pub ttl: Option<Duration>,
    /// A key that the queue saw lately stores nothing, and gets the first message's id.
    pub dedup: Option<String>,
    pub content_type: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RetryOptions {
    /// Replaces the server's back-off.
    pub delay: Option<Duration>,
    /// Dead-letters the message if it has had this many attempts.
    pub max_attempts: Option<u32>,
}

/// A leased message.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: u64,
    pub body: Vec<u8>,
    /// Names this one delivery, on any connection.
    pub receipt: String,
    /// Deliveries so far, this one included.
    pub attempts: u32,
    pub priority: f64,
    pub content_type: Option<String>,
}

impl Client {
    /// Chooses the queue for later calls; it starts as `default`. If the name is refused, calls
    /// fail until another is accepted.
    pub fn use_queue(&mut self, name: &str) -> Result<()> {
        self.select(Selection::Queue, naming("USE", name))
    }

    /// Stores any bytes and returns the message's id, once it is on disk.
    pub fn push(&mut self, body: impl AsRef<[u8]>) -> Result<u64> {
        self.push_with(body, &PushOptions::default())
    }

    pub fn push_with(&mut self, body: impl AsRef<[u8]>, options: &PushOptions) -> Result<u64> {
        Ok(self.push_all([body], options).into_result()?[0])
    }

    /// Pushes any number of messages in one pipeline.
    pub fn push_all(
        &mut self,
        bodies: impl IntoIterator<Item = impl AsRef<[u8]>>,
        options: &PushOptions,
    ) -> Batch<u64> {
        let options = format!(
            "{}{}{}{}{}",
            option("priority", options.priority),
            option("delay", options.delay.map(seconds)),
            option("ttl", options.ttl.map(seconds)),
            option("dedup", options.dedup.as_deref().map(word)),
            option("type", options.content_type.as_deref().map(word)),
        );
        self.pipeline(
            Duration::ZERO,
            bodies,
            |connection, body| {
                let body = body.as_ref();
                connection.send_with_body(format_args!("SEND {}{options}", body.len()), body)
            },
            read_acked_number,
        )
    }

    /// Removes and returns the front message's body. Use [`take`](Self::take) if the message must
    /// survive a crash of this program.
    pub fn pop(&mut self, wait: Duration) -> Result<Option<Vec<u8>>> {
        const LEASE: Duration = Duration::from_secs(30);
        let Some(message) = self.take(wait, LEASE)? else { return Ok(None) };
        match self.done(&message.receipt) {
            // The message may be gone from the server, so this copy must not be dropped.
            Err(error) if error.is_outage() => {}
            outcome => outcome?,
        }
        Ok(Some(message.body))
    }

    /// Leases the front message, waiting up to `wait` for one. It is hidden from others until it
    /// is settled or `lease` has passed.
    pub fn take(&mut self, wait: Duration, lease: Duration) -> Result<Option<Message>> {
        Ok(self.take_up_to(1, wait, lease)?.pop())
    }

    /// Leases up to `count` messages in one pipeline, waiting only for the first. It fails only
    /// if it has no message to return.
    pub fn take_up_to(&mut self, count: usize, wait: Duration, lease: Duration) -> Result<Vec<Message>> {
        let without_wait = format!("TAKE lease={}", seconds(lease));
        let batch = self.pipeline(
            wait,
            0..count,
            |connection, index| {
                let wait = option("wait", (index == 0).then(|| seconds(wait)));
                connection.send(format_args!("{without_wait}{wait}"))
            },
            read_message,
        );
        if !batch.replies.iter().any(|reply| matches!(reply, Ok(Some(_)))) {
            return batch.into_result().map(|_| Vec::new());
        }
        Ok(batch.replies.into_iter().flatten().flatten().collect())
    }

    /// Removes a leased message for good.
    pub fn done(&mut self, receipt: &str) -> Result<()> {
        self.ask(format_args!("DONE {receipt}"), read_ack)
    }

    pub fn done_all<'a>(&mut self, receipts: impl IntoIterator<Item = &'a str>) -> Batch<()> {
        self.settle_all("DONE", receipts)
    }

    /// Counts the attempt as failed: the message comes back later, or is dead-lettered.
    pub fn retry(&mut self, receipt: &str, options: RetryOptions) -> Result<()> {
        let delay = option("delay", options.delay.map(seconds));
        let max_attempts = option("max_attempts", options.max_attempts);
        self.ask(format_args!("RETRY {receipt}{delay}{max_attempts}"), read_ack)
    }

    /// Makes the lease end `lease` from now.
    pub fn touch(&mut self, receipt: &str, lease: Duration) -> Result<()> {
        self.ask(format_args!("TOUCH {receipt} lease={}", seconds(lease)), read_ack)
    }

    /// Puts a leased message back in its place at once, without counting the attempt.
    pub fn release(&mut self, receipt: &str) -> Result<()> {
        self.ask(format_args!("RELEASE {receipt}"), read_ack)
    }

    pub fn release_all<'a>(&mut self, receipts: impl IntoIterator<Item = &'a str>) -> Batch<()> {
        self.settle_all("RELEASE", receipts)
    }

    fn settle_all<'a>(&mut self, verb: &str, receipts: impl IntoIterator<Item = &'a str>) -> Batch<()> {
        let send = |connection: &mut Connection, receipt| connection.send(format_args!("{verb} {receipt}"));
        self.pipeline(Duration::ZERO, receipts, send, read_ack)
    }
}

fn read_message(connection: &mut Connection) -> Result<Option<Message>> {
    let reply = Reply::read(connection)?;
    if reply.0 == "EMPTY" {
        return Ok(None);
    }
    let length = reply.starting("MSG")?.word(2)?;
    Ok(Some(Message {
        id: reply.word(1)?,
        receipt: reply.required("receipt")?,
        attempts: reply.required("attempts")?,
        priority: reply.required("priority")?,
        content_type: reply.optional("type").map(String::from),
        body: connection.read_body(length)?.to_vec(),
    }))
}
