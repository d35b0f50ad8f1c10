//! The hand-off verbs of the line protocol.

use super::{Called, DEFAULT_TIMEOUT, Exchange, call, hang_up, notify_waiting};
use crate::access::Right;
use crate::lines::{Data, Outcome, Router, Statement, Verb, acknowledge, reply, reply_json};
use crate::{Code, ConnectionId, Context, Result};

const MAX_WINDOW: u64 = 1024;
const MAX_SUBSCRIPTIONS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Handoff;

impl Router for Handoff {
    const VERBS: &'static [Verb<Self>] = &[
        Verb { usage: "CALL topic body", data: Data::Inline, run: call_line },
        Verb {
            usage: "CALL_BYTES topic LENGTH [timeout= no_wait=1]",
            data: Data::Counted { word: 1 },
            run: call_bytes,
        },
        Verb {
            usage: "REPLY ID body",
            data: Data::Inline,
            run: |_, it, context| answer(context, it.number()?, Some(it.rest())),
        },
        Verb {
            usage: "REPLY_BYTES ID LENGTH",
            data: Data::Counted { word: 1 },
            run: |_, it, context| answer(context, it.number()?, Some(it.data())),
        },
        Verb {
            usage: "FAIL ID",
            data: Data::Inline,
            run: |_, it, context| answer(context, it.number()?, None),
        },
        Verb { usage: "SUBSCRIBE topic [window=]", data: Data::None, run: subscribe },
        Verb { usage: "SUBSCRIBERS topic", data: Data::None, run: count },
    ];

    fn notified(&mut self, context: &mut Context<'_>) {
        let id = context.connection();
        let Some(subscriber) = context.memory::<Exchange>().subscribers.get_mut(&id) else { return };
        let jobs = std::mem::take(&mut subscriber.outbox);
        let blocked: Vec<_> =
            subscriber.windows.keys().take_while(|_| jobs.len() >= super::OUTBOX_BYTES).cloned().collect();
        context.output().extend_from_slice(&jobs);
        blocked.iter().for_each(|topic| notify_waiting(context, topic));
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        hang_up(context);
        let id = context.connection();
        let Some(subscriber) = context.memory::<Exchange>().subscribers.remove(&id) else { return };
        for (job, (caller, _)) in subscriber.jobs {
            conclude(context, caller, job, |call| call.job = None);
        }
        for topic in subscriber.windows.keys() {
            let topics = &mut context.memory::<Exchange>().topics;
            if topics.get_mut(topic).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                topics.remove(topic);
            }
            notify_waiting(context, topic);
        }
    }
}

fn call_line(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    match call(context, &statement.name()?, statement.text()?, DEFAULT_TIMEOUT, false)? {
        Called::Pending(step) => Ok(Outcome::Pending(step)),
        Called::Replied(body) => match body.strip_suffix(b"\n").unwrap_or(&body) {
            line if line.contains(&b'\n') => Err(Code::NOT_A_LINE
                .because("the call was handled, but its reply has a line break; use CALL_BYTES")),
            line => reply(context, line),
        },
    }
}

fn call_bytes(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (topic, _length) = (statement.name()?, statement.word()?);
    let (timeout, no_wait) =
        statement.options(|it| Ok((it.positive_duration("timeout")?, it.flag("no_wait")?)))?;
    match call(context, &topic, statement.data(), timeout.unwrap_or(DEFAULT_TIMEOUT), no_wait)? {
        Called::Pending(step) => Ok(Outcome::Pending(step)),
        Called::Replied(body) => {
            context.output().extend_from_slice(b"RESULT ");
            reply_json(context, &body.len())?;
            reply(context, &body)
        }
    }
}

fn subscribe(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (topic, id) = (statement.name()?, context.connection());
    let size = statement.options(|options| options.count("window"))?.unwrap_or(1);
    context.require(Right::Pop, &topic)?;
    let exchange = context.memory::<Exchange>();
    let windows = &mut exchange.subscribers.entry(id).or_default().windows;
    if size > MAX_WINDOW || (windows.len() >= MAX_SUBSCRIPTIONS && !windows.contains_key(&*topic)) {
        return Err(Code::LIMIT.because(format!(
            "a connection takes {MAX_SUBSCRIPTIONS} topics, with windows up to {MAX_WINDOW}"
        )));
    }
    windows.entry(topic.to_string()).or_default().size = size;
    exchange.topics.entry(topic.to_string()).or_default().insert(id);
    notify_waiting(context, &topic);
    acknowledge(context)
}

fn count(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let topic = statement.name()?;
    statement.end()?;
    context.require(Right::Read, &topic)?;
    let count = context.memory::<Exchange>().topics.get(&*topic).map_or(0, |ids| ids.len());
    reply_json(context, &count)
}

/// Takes a reply, or with `None` a failure.
fn answer(context: &mut Context<'_>, job: u64, body: Option<&[u8]>) -> Result<Outcome> {
    let id = context.connection();
    let held = context.memory::<Exchange>().subscribers.get_mut(&id).and_then(|subscriber| {
        let (caller, topic) = subscriber.jobs.remove(&job)?;
        subscriber.windows.get_mut(&topic)?.taken -= 1;
        Some((caller, topic))
    });
    let (caller, topic) =
        held.ok_or_else(|| Code::NOT_FOUND.because(format!("this connection has no open job {job}")))?;
    conclude(context, caller, job, |call| match body {
        Some(body) => call.reply = Some(body.into()),
        None => {
            call.job = None;
            call.failed_at.push(id);
        }
    });
    notify_waiting(context, &topic);
    acknowledge(context)
}

/// Tells a caller what became of its job, unless it has moved on.
fn conclude(
    context: &mut Context<'_>,
    caller: ConnectionId,
    job: u64,
    update: impl FnOnce(&mut super::Call),
) {
    if let Some(call) =
        context.memory::<Exchange>().calls.get_mut(&caller).filter(|call| call.job == Some(job))
    {
        update(call);
        context.notify(caller);
    }
}
