//! The hand-off verbs of the line protocol.

use super::exchange::{Answer, Exchange, with};
use super::subscribers::MAX_WINDOW;
use super::{Call, call, hang_up};
use crate::access::Right;
use crate::lines::{Data, Outcome, Router, Statement, Verb, acknowledge, refuse, reply, reply_json};
use crate::{Code, Context, Result};

/// So that a server whose memory is full of messages still takes its usual subscribers.
const FREE_SEATS: usize = 1024;
/// A seat, and a topic with the longest name.
const SEAT_BYTES: u64 = 1024;

#[derive(Clone, Debug, Default)]
pub struct Handoff {
    has_subscribed: bool,
}

impl Router for Handoff {
    const VERBS: &'static [Verb<Self>] = &[
        Verb { usage: "CALL topic body", data: Data::Inline, run: call_line },
        Verb {
            usage: "CALL_BYTES topic LENGTH [timeout= no_wait=1]",
            data: Data::Counted { word: 1 },
            run: call_bytes,
        },
        Verb { usage: "REPLY ID body", data: Data::Inline, run: reply_line },
        Verb { usage: "REPLY_BYTES ID LENGTH", data: Data::Counted { word: 1 }, run: reply_bytes },
        Verb { usage: "FAIL ID", data: Data::Inline, run: fail },
        Verb { usage: "SUBSCRIBE topic [window=]", data: Data::None, run: subscribe },
        Verb { usage: "SUBSCRIBERS topic", data: Data::None, run: count },
    ];

    fn notified(&mut self, context: &mut Context<'_>) {
        let connection = context.connection();
        let roused = self.has_subscribed.then(|| context.memory::<Exchange>().rouse(connection));
        let Some(subscriber) = roused.flatten() else { return };
        while let Some(topic) = context.memory::<Exchange>().topic_to_check(subscriber) {
            if let Err(refusal) = context.require(Right::Pop, &topic) {
                with(context, |exchange| exchange.unsubscribe(connection));
                let fault = format!("this connection's subscriptions have ended: {}", refusal.message);
                return refuse(context, &refusal.code.because(fault));
            }
        }
        let outbox = context.memory::<Exchange>().take_outbox(subscriber);
        context.output().extend_from_slice(&outbox);
        with(context, |exchange| exchange.restore_outbox(subscriber, outbox));
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        let connection = context.connection();
        hang_up(context);
        with(context, |exchange| exchange.unsubscribe(connection));
    }
}

fn subscribe(
    router: &mut Handoff,
    statement: &mut Statement<'_>,
    context: &mut Context<'_>,
) -> Result<Outcome> {
    let (topic, connection) = (statement.name()?, context.connection());
    let window = statement.options(|options| options.count("window"))?.unwrap_or(1);
    if window > MAX_WINDOW {
        return Err(Code::BAD_OPTION.because(format!("bad window: it can be at most {MAX_WINDOW}")));
    }
    context.require(Right::Pop, &topic)?;
    // Seats are not stored, so they share what the structures leave of --max-memory.
    let seats = context.memory::<Exchange>().seats.len().saturating_sub(FREE_SEATS);
    context.store.ledger.room.check(0, seats as u64 * SEAT_BYTES)?;
    with(context, |exchange| exchange.subscribe(connection, &topic, window as usize))?;
    router.has_subscribed = true;
    acknowledge(context)
}

fn reply_line(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (job, body) = (statement.number()?, statement.rest());
    context.admit_request(body.len() as u64)?;
    answer(job, Answer::Reply(body), context)
}

fn reply_bytes(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (job, _length) = (statement.number()?, statement.word()?);
    statement.end()?;
    answer(job, Answer::Reply(statement.data()), context)
}

fn fail(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let job = statement.number()?;
    statement.end()?;
    answer(job, Answer::Failure, context)
}

fn answer(job: u64, answer: Answer<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let connection = context.connection();
    with(context, |exchange| exchange.answer(connection, job, answer))
        .ok_or_else(|| Code::NOT_FOUND.because(format!("this connection has no unanswered job {job}")))?;
    acknowledge(context)
}

fn call_line(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (topic, body) = (statement.name()?, statement.text()?);
    context.admit_request(body.len() as u64)?;
    let step = call(context, &Call::new(topic, body), |context, body| {
        let line = body.strip_suffix(b"\n").unwrap_or(body);
        if line.contains(&b'\n') {
            let fault = "the call was handled, but its reply has a line break; use CALL_BYTES";
            return Err(Code::NOT_A_LINE.because(fault));
        }
        reply(context, line).map(drop)
    })?;
    Ok(step.map_or(Outcome::Done, Outcome::Pending))
}

fn call_bytes(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let (plain, _length) = (Call::new(statement.name()?, statement.data()), statement.word()?);
    let step = call(context, &statement.options(|options| plain.with_options(options))?, |context, body| {
        context.output().extend_from_slice(b"RESULT ");
        reply_json(context, &body.len())?;
        reply(context, body).map(drop)
    })?;
    Ok(step.map_or(Outcome::Done, Outcome::Pending))
}

fn count(_: &mut Handoff, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
    let topic = statement.name()?;
    statement.end()?;
    context.require(Right::Read, &topic)?;
    let count = context.memory::<Exchange>().count_seats(&topic);
    reply_json(context, &count)
}
