//! The hand-off: a caller waits until one subscriber has handled its message. Nothing is stored.

mod verbs;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::time::Duration;

pub use verbs::Handoff;

use crate::access::Right;
use crate::{Code, ConnectionId, Context, Key, Name, Result, Step};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A subscriber with this much not yet taken has no room, whatever its window.
const OUTBOX_BYTES: usize = 64 * 1024;

pub enum Called {
    Replied(Vec<u8>),
    Pending(Step),
}

/// Its body stays in the caller's input.
#[derive(Default)]
struct Call {
    topic: String,
    job: Option<u64>,
    failed_at: Vec<ConnectionId>,
    reply: Option<Vec<u8>>,
    ticket: u64,
}

#[derive(Default)]
struct Subscriber {
    windows: HashMap<String, Window>,
    jobs: HashMap<u64, (ConnectionId, String)>,
    outbox: Vec<u8>,
}

#[derive(Default)]
struct Window {
    size: u64,
    taken: u64,
}

#[derive(Default)]
struct Exchange {
    last_id: u64,
    calls: HashMap<ConnectionId, Call>,
    subscribers: HashMap<ConnectionId, Subscriber>,
    /// Subscribers by topic.
    topics: HashMap<String, BTreeSet<ConnectionId>>,
    /// Callers without a job, by topic and then age.
    waiting: BTreeMap<(String, u64), ConnectionId>,
}

/// Starts or continues this connection's call.
pub fn call(
    context: &mut Context<'_>,
    topic: &Name<'_>,
    body: &[u8],
    timeout: Duration,
    no_wait: bool,
) -> Result<Called> {
    let outcome = advance(context, topic, body, timeout, no_wait);
    if !matches!(outcome, Ok(Called::Pending(_))) {
        hang_up(context);
    }
    outcome
}

fn advance(
    context: &mut Context<'_>,
    topic: &str,
    body: &[u8],
    timeout: Duration,
    no_wait: bool,
) -> Result<Called> {
    context.require(Right::Push, topic)?;
    let (caller, random) = (context.connection(), context.random_below(usize::MAX));
    let step = context.wait_past_input(Key::new("call", b""), timeout);
    let Exchange { last_id, calls, subscribers, topics, waiting } = context.memory();
    *last_id += 1;
    let call = calls.entry(caller).or_insert_with(|| Call {
        topic: topic.into(),
        ticket: *last_id,
        ..Call::default()
    });
    if let Some(reply) = call.reply.take() {
        return Ok(Called::Replied(reply));
    }
    let step = step.ok_or_else(|| Code::TIMEOUT.because("no subscriber replied in time"))?;
    if call.job.is_some() {
        return Ok(Called::Pending(step));
    }
    let untried = topics.get(topic).into_iter().flatten().filter(|id| !call.failed_at.contains(id));
    match untried.clone().next() {
        None if !call.failed_at.is_empty() => return Err(Code("FAILED").because("every subscriber failed")),
        None if no_wait => return Err(Code("NO_SUBSCRIBERS").because("nobody subscribes to this topic")),
        _ => {}
    }
    let mut free = untried.filter(|id| {
        let Subscriber { windows, outbox, .. } = &subscribers[id];
        windows[topic].taken < windows[topic].size && outbox.len() < OUTBOX_BYTES
    });
    let place = (topic.to_owned(), call.ticket);
    let Some(&chosen) = free.nth(random % free.clone().count().max(1)) else {
        waiting.insert(place, caller);
        return Ok(Called::Pending(step));
    };
    waiting.remove(&place);
    call.job = Some(*last_id);
    let subscriber = subscribers.entry(chosen).or_default();
    subscriber.windows.entry(topic.into()).or_default().taken += 1;
    subscriber.jobs.insert(*last_id, (caller, place.0));
    writeln!(subscriber.outbox, "JOB {last_id} {} timeout={}", body.len(), timeout.as_secs_f64())
        .expect("a Vec takes any write");
    subscriber.outbox.extend_from_slice(body);
    subscriber.outbox.push(b'\n');
    context.notify(chosen);
    Ok(Called::Pending(step))
}

/// Forgets this connection's call. A subscriber that has it keeps its slot taken until it answers.
pub fn hang_up(context: &mut Context<'_>) {
    let caller = context.connection();
    let exchange = context.memory::<Exchange>();
    if let Some(call) = exchange.calls.remove(&caller) {
        exchange.waiting.remove(&(call.topic, call.ticket));
    }
}

fn notify_waiting(context: &mut Context<'_>, topic: &str) {
    let waiting = context.memory::<Exchange>().waiting.range((topic.into(), 0)..(topic.into(), u64::MAX));
    for caller in waiting.map(|(_, &caller)| caller).collect::<Vec<_>>() {
        context.notify(caller);
    }
}
