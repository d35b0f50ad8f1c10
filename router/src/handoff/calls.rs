//! The caller's side. A call's body stays in its connection's input, so only the caller can send it, or
//! send it again: it is run once more whenever there is news for it.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::exchange::{Answer, Exchange, Origin, with};
use crate::access::Right;
use crate::context::SMALL_BYTES;
use crate::{Code, ConnectionId, Context, Key, Name, Options, Result, Step, Time};

pub const FAILED: Code = Code("FAILED");
pub const NO_SUBSCRIBERS: Code = Code("NO_SUBSCRIBERS");

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Call<'a> {
    pub topic: Name<'a>,
    pub body: &'a [u8],
    pub timeout: Duration,
    pub no_wait: bool,
}

impl<'a> Call<'a> {
    pub fn new(topic: Name<'a>, body: &'a [u8]) -> Self {
        Call { topic, body, timeout: DEFAULT_TIMEOUT, no_wait: false }
    }

    /// Takes `timeout` and `no_wait`.
    pub fn with_options(self, options: &mut Options<'_>) -> Result<Self> {
        let timeout = options.positive_duration("timeout")?.unwrap_or(self.timeout);
        Ok(Call { timeout, no_wait: options.flag("no_wait")?, ..self })
    }
}

/// What is remembered of a call between its runs.
pub struct Pending {
    topic: usize,
    body_bytes: usize,
    deadline: Time,
    stage: Stage,
    was_sent: bool,
    /// The ids of the seats that answered `FAIL`, in order.
    failed: Vec<u64>,
}

enum Stage {
    Unsent,
    Sent { job: u64 },
    Replied(Vec<u8>),
}

/// Starts or continues this connection's call. Gives the step after which to run it again, or `None` once
/// `deliver` has been given the reply.
pub fn call(
    context: &mut Context<'_>,
    call: &Call<'_>,
    deliver: impl FnOnce(&mut Context<'_>, &[u8]) -> Result<()>,
) -> Result<Option<Step>> {
    match advance(context, call) {
        Ok(Some(step)) => Ok(Some(step)),
        outcome => {
            let caller = context.connection();
            let mut reply = context.memory::<Exchange>().end_call(caller).unwrap_or_default();
            outcome?;
            deliver(context, &reply)?;
            if reply.capacity() <= SMALL_BYTES {
                reply.clear();
                context.memory::<Exchange>().spare = reply;
            }
            Ok(None)
        }
    }
}

/// Forgets this connection's call, if it has one. A subscriber that has it keeps its slot taken until it answers.
pub fn hang_up(context: &mut Context<'_>) {
    let caller = context.connection();
    context.memory::<Exchange>().end_call(caller);
}

/// `None` when the reply is there.
fn advance(context: &mut Context<'_>, call: &Call<'_>) -> Result<Option<Step>> {
    context.require(Right::Push, &call.topic)?;
    let (caller, now, max_buffered) = (context.connection(), context.now(), context.max_buffered());
    let answered = Key::new("call", b"");
    let is_in_time = context.wait_past_input(answered, call.timeout).is_some();
    let is_stopping = context.stopping();
    // The request says whether it is new: what is remembered may be of one that was refused while it waited.
    let is_new = std::mem::replace(&mut context.progress()[0], 1) == 0;
    with(context, |exchange| {
        if is_new || !exchange.calls.contains_key(&caller) {
            exchange.begin_call(caller, call, now, max_buffered)?;
        }
        let key = match exchange.calls[&caller].stage {
            Stage::Replied(_) => return Ok(None),
            _ if is_stopping => return Err(Code::UNAVAILABLE.because("the server is stopping")),
            Stage::Sent { .. } if !is_in_time => {
                return Err(Code::TIMEOUT.because("a subscriber has the call, but did not reply in time"));
            }
            Stage::Unsent if !is_in_time && exchange.calls[&caller].was_sent => {
                let fault = "a subscriber took the call but left or failed it, and no other took it in time";
                return Err(Code::TIMEOUT.because(fault));
            }
            Stage::Unsent if !is_in_time => {
                return Err(Code::TIMEOUT.because("no subscriber was there to take the call in time"));
            }
            Stage::Sent { .. } => answered,
            Stage::Unsent => exchange.send(caller, call, now)?.unwrap_or(answered),
        };
        Ok(Some(Step::Wait(key)))
    })
}

impl Exchange {
    /// Calls get a quarter of the server's buffers, which leaves room for large requests of other kinds.
    pub fn can_hold(&self, body_bytes: usize, max_buffered: usize) -> bool {
        body_bytes <= SMALL_BYTES || self.held_bytes + body_bytes <= max_buffered / 4
    }

    fn begin_call(&mut self, caller: ConnectionId, call: &Call<'_>, now: Time, buffers: usize) -> Result<()> {
        self.end_call(caller);
        if !self.can_hold(call.body.len(), buffers) {
            return Err(
                Code::BUSY.because("too many large calls at once; try again, or raise --max-buffered")
            );
        }
        let (topic, body_bytes, deadline) = (self.topic(&call.topic), call.body.len(), now + call.timeout);
        self.topics[topic].calls += 1;
        self.held_bytes += body_bytes;
        let pending = Pending {
            topic,
            body_bytes,
            deadline,
            stage: Stage::Unsent,
            was_sent: false,
            failed: Vec::new(),
        };
        self.calls.insert(caller, pending);
        Ok(())
    }

    /// Gives the reply, if one came.
    fn end_call(&mut self, caller: ConnectionId) -> Option<Vec<u8>> {
        let Pending { topic, body_bytes, stage, .. } = self.calls.remove(&caller)?;
        self.held_bytes -= body_bytes;
        self.topics[topic].calls -= 1;
        self.topics[topic].impatient.remove(&caller);
        self.forget_if_unused(topic);
        let Stage::Replied(reply) = stage else { return None };
        self.held_bytes -= reply.len();
        Some(reply)
    }

    /// Sends the call to a seat, or gives the key on which to wait for one.
    fn send(&mut self, caller: ConnectionId, call: &Call<'_>, now: Time) -> Result<Option<Key>> {
        let Pending { topic: position, deadline, failed, .. } = &self.calls[&caller];
        let topic = &mut self.topics[*position];
        let chosen = if failed.is_empty() {
            topic.free.get(self.dice % topic.free.len().max(1))
        } else {
            let mut untried =
                topic.free.iter().filter(|&&it| failed.binary_search(&self.seats[it].id).is_err());
            untried.nth(self.dice % untried.clone().count().max(1))
        };
        if let Some(&seat) = chosen {
            let timeout_ms = deadline.since(now).as_millis() as u64;
            let job = self.assign(seat, Origin::Caller(caller), timeout_ms, call.body);
            self.calls.entry(caller).and_modify(|pending| pending.stage = Stage::Sent { job });
            return Ok(None);
        }
        if !topic.seats.is_empty()
            && failed.iter().filter(|id| topic.seats.contains(id)).count() == topic.seats.len()
        {
            return Err(FAILED.because("every subscriber answered FAIL"));
        } else if call.no_wait && topic.seats.is_empty() {
            return Err(NO_SUBSCRIBERS.because("nobody subscribes to this topic"));
        } else if call.no_wait {
            topic.impatient.insert(caller);
        }
        // A wake stops at the first waiter that finds no seat, so a line holds callers who want the same seats.
        let wish =
            failed.iter().fold(*position as u64, |wish, id| xxh3_64_with_seed(&id.to_le_bytes(), wish));
        let line = Key::new("seat", &wish.to_le_bytes());
        if !topic.lines.contains(&line) {
            // Those who have been sent before are the older calls.
            topic.lines.insert(if failed.is_empty() { topic.lines.len() } else { 0 }, line);
        }
        Ok(Some(line))
    }

    /// Tells a caller what became of its job, unless it has moved on.
    pub fn tell_caller(&mut self, caller: ConnectionId, job: u64, seat_id: u64, answer: Answer<'_>) {
        let awaits_it =
            |pending: &&mut Pending| matches!(pending.stage, Stage::Sent { job: it } if it == job);
        let Some(pending) = self.calls.get_mut(&caller).filter(awaits_it) else { return };
        (pending.stage, pending.was_sent) = (Stage::Unsent, true);
        match answer {
            Answer::Reply(body) => {
                self.held_bytes += body.len();
                self.spare.extend_from_slice(body);
                pending.stage = Stage::Replied(std::mem::take(&mut self.spare));
            }
            Answer::Failure => {
                pending.failed.insert(pending.failed.partition_point(|id| *id < seat_id), seat_id)
            }
            Answer::Nothing => {}
        }
        self.to_notify.push_back(caller);
    }
}
