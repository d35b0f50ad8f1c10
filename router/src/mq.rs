//! The queue verbs of the line protocol.

use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::lines::{Data, Outcome, Router, Statement, Verb, acknowledge, percent_encoded, reply, reply_json};
use crate::queues::{self, DEFAULT_LEASE, Message, Moved, Page, Pop, Popped, Push, Verdict};
use crate::units::parse_duration;
use crate::{Code, Context, Name, Result, Step};

#[derive(Clone, Debug)]
pub struct Mq {
    /// `None` after a refused `USE`, so that statements pipelined behind it do not hit the wrong queue.
    selected: Option<Name<'static>>,
}

impl Default for Mq {
    fn default() -> Self {
        Mq { selected: Some(Name::initial()) }
    }
}

impl Router for Mq {
    const VERBS: &'static [Verb<Self>] = &[
        Verb { usage: "PUSH body", data: Data::Inline, run: Mq::push },
        Verb { usage: "POP [seconds]", data: Data::None, run: Mq::pop },
        Verb {
            usage: "SEND LENGTH [priority= delay= ttl= dedup= type=]",
            data: Data::Counted { word: 0 },
            run: Mq::send,
        },
        Verb { usage: "TAKE [wait= lease=]", data: Data::None, run: Mq::take },
        Verb { usage: "DONE receipt", data: Data::None, run: Mq::done },
        Verb { usage: "RETRY receipt [delay= max_attempts=]", data: Data::Options, run: Mq::retry },
        Verb { usage: "TOUCH receipt [lease=]", data: Data::None, run: Mq::touch },
        Verb { usage: "RELEASE receipt", data: Data::None, run: Mq::release },
        Verb { usage: "USE name", data: Data::None, run: Mq::select },
        Verb { usage: "PEEK [seconds]", data: Data::None, run: Mq::peek },
        Verb { usage: "LIST [max= after= front=1]", data: Data::None, run: Mq::list },
        Verb { usage: "LEN", data: Data::None, run: Mq::len },
        Verb { usage: "STATS", data: Data::None, run: Mq::stats },
        Verb { usage: "QUEUES", data: Data::None, run: Mq::queues },
        Verb {
            usage: "SETTINGS [max_attempts= dead_letter= max_length= ttl=]",
            data: Data::Options,
            run: Mq::settings,
        },
        Verb { usage: "CANCEL id", data: Data::Inline, run: Mq::cancel },
        Verb { usage: "MOVE name", data: Data::Inline, run: Mq::move_all },
        Verb { usage: "PURGE", data: Data::None, run: Mq::purge },
        Verb { usage: "DROP", data: Data::None, run: Mq::delete },
    ];

    fn refused(&mut self, usage: &str) {
        if usage.starts_with("USE ") {
            self.selected = None;
        }
    }
}

impl Mq {
    fn queue(&self) -> Result<&Name<'static>> {
        self.selected
            .as_ref()
            .ok_or_else(|| Code::NOT_SELECTED.because("the last USE was refused; USE a valid name"))
    }

    fn select(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        self.selected = Some(Name::new(statement.rest().trim_ascii())?.owned());
        acknowledge(context)
    }

    fn push(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        queues::push(context, self.queue()?, &Push::plain(statement.text()?))?;
        acknowledge(context)
    }

    fn send(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let (_length, body) = (statement.word()?, statement.data());
        let message = statement.options(|options| {
            let mut message = Push::with_options(body, options)?;
            message.content_type = options.bytes("type")?.unwrap_or_default();
            Ok(message)
        })?;
        let id = queues::push(context, self.queue()?, &message)?;
        acknowledge_with(context, id)
    }

    fn pop(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let how = Pop { wait: seconds_to_wait(statement)?, lease: None };
        let popped = queues::pop_if(context, self.queue()?, how, check_line)?;
        reply_line(context, popped)
    }

    fn peek(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let front = queues::peek(context, self.queue()?, seconds_to_wait(statement)?)?;
        if let Popped::Found(message) = &front {
            check_line(message)?;
        }
        reply_line(context, front)
    }

    fn take(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let how = statement.options(|options| {
            let lease = options.positive_duration("lease")?.unwrap_or(DEFAULT_LEASE);
            Ok(Pop { wait: options.duration("wait")?.unwrap_or_default(), lease: Some(lease) })
        })?;
        match queues::pop(context, self.queue()?, how)? {
            Popped::Found(message) => {
                write_head(context.output(), &message);
                reply(context, &message.body)
            }
            Popped::Empty => reply(context, b"EMPTY"),
            Popped::Pending(step) => Ok(Outcome::Pending(step)),
        }
    }

    fn done(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        conclude(statement, context, |_| Ok(Verdict::Done))
    }

    fn retry(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        conclude(statement, context, Verdict::retry)
    }

    fn touch(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        conclude(statement, context, Verdict::touch)
    }

    fn release(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        conclude(statement, context, |_| Ok(Verdict::Release))
    }

    fn list(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        match statement.options(|options| queues::list(context, self.queue()?, options))? {
            Popped::Found(page) => reply_json(context, &page),
            Popped::Empty => reply_json(context, &Page::default()),
            Popped::Pending(step) => Ok(Outcome::Pending(step)),
        }
    }

    fn len(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        let stats = queues::stats(context, self.queue()?)?;
        reply_json(context, &stats.ready)
    }

    fn stats(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        let stats = queues::stats(context, self.queue()?)?;
        reply_json(context, &stats)
    }

    fn queues(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        match queues::list_names(context)? {
            ControlFlow::Break(names) => {
                context.output_whole(names);
                reply(context, b"")
            }
            ControlFlow::Continue(step) => Ok(Outcome::Pending(step)),
        }
    }

    fn settings(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let queue = self.queue()?;
        statement.options(|options| {
            if options.is_empty() { Ok(()) } else { queues::configure(context, queue, options) }
        })?;
        let settings = queues::settings(context, queue)?;
        reply_json(context, &settings)
    }

    fn cancel(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        let id = statement.number()?;
        statement.end()?;
        queues::cancel(context, self.queue()?, id)?;
        acknowledge(context)
    }

    fn move_all(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        match queues::move_all(context, self.queue()?, &Name::new(statement.rest().trim_ascii())?)? {
            Moved::All(count) => acknowledge_with(context, count),
            Moved::Partly => Ok(Outcome::Pending(Step::Yield)),
        }
    }

    fn purge(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        queues::purge(context, self.queue()?)?;
        acknowledge(context)
    }

    fn delete(&mut self, statement: &mut Statement<'_>, context: &mut Context<'_>) -> Result<Outcome> {
        statement.end()?;
        queues::delete(context, std::slice::from_ref(self.queue()?))?;
        acknowledge(context)
    }
}

fn conclude<'a>(
    statement: &mut Statement<'a>,
    context: &mut Context<'_>,
    verdict: impl FnOnce(&mut crate::Options<'a>) -> Result<Verdict>,
) -> Result<Outcome> {
    let receipt = statement.word()?;
    queues::conclude(context, None, receipt, statement.options(verdict)?)?;
    acknowledge(context)
}

#[inline(always)]
fn seconds_to_wait(statement: &mut Statement<'_>) -> Result<Duration> {
    let Some(word) = statement.next_word() else { return Ok(Duration::ZERO) };
    statement.end()?;
    let wait = parse_duration(&String::from_utf8_lossy(word.strip_prefix(b"wait=").unwrap_or(word)));
    wait.map_err(|fault| Code::BAD_OPTION.because(format!("bad wait: {fault}")))
}

fn line_of(message: &Message) -> &[u8] {
    message.body.strip_suffix(b"\n").unwrap_or(&message.body)
}

/// The body must be one line that cannot be taken for the empty reply.
fn check_line(message: &Message) -> Result<()> {
    let line = line_of(message);
    if matches!(line, b"" | b"\r") || memchr::memchr(b'\n', line).is_some() {
        let fault =
            format!("message {} is empty or has a line break, and stays queued; use TAKE", message.id);
        return Err(Code::NOT_A_LINE.because(fault));
    }
    Ok(())
}

#[inline(always)]
fn reply_line(context: &mut Context<'_>, popped: Popped<Message>) -> Result<Outcome> {
    match popped {
        Popped::Found(message) => reply(context, line_of(&message)),
        Popped::Empty => reply(context, b""),
        Popped::Pending(step) => Ok(Outcome::Pending(step)),
    }
}

/// Piece by piece, since `write!` would be a third of all that a `TAKE` costs.
fn write_head(output: &mut Vec<u8>, message: &Message) {
    let number = |output: &mut Vec<u8>, label: &str, number: u64| {
        output.extend_from_slice(label.as_bytes());
        output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    number(output, "MSG ", message.id);
    number(output, " ", message.body.len() as u64);
    output.extend_from_slice(b" receipt=");
    message.receipt.expect("TAKE always leases").write(output);
    number(output, " attempts=", message.attempts.into());
    output.extend_from_slice(b" priority=");
    message.priority.write(output);
    if !message.content_type.is_empty() {
        write!(output, " type={}", percent_encoded(&message.content_type)).expect("a Vec takes any write");
    }
    output.push(b'\n');
}

fn acknowledge_with(context: &mut Context<'_>, number: u64) -> Result<Outcome> {
    context.output().extend_from_slice(b"ACK ");
    reply(context, itoa::Buffer::new().format(number).as_bytes())
}
