//! The routes under `/queue`.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::json::{self, without_bom};
use super::reply::{JSON, NOT_FOUND, OK, Reply, TEXT, header, number_header};
use super::request::{decoded_name, segments};
use super::{Outcome, Request, malformed};
use crate::queues::{self, Message, Moved, Page, Pop, Popped, Push, Verdict};
use crate::units::{hexadecimal_digit, unsigned};
use crate::{Code, Context, Name, Options, Result, Step};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
struct Batch {
    messages: Vec<Message>,
}

pub fn post(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let body = request.body()?;
    push(request, body, context)
}

pub fn push_by_get(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let body = request.options.bytes("body")?.ok_or_else(|| missing("body"))?;
    push(request, &body, context)
}

fn push<'a: 'b, 'b>(request: &mut Request<'a>, body: &'b [u8], context: &mut Context<'_>) -> Outcome {
    let message = message(request, body)?;
    let id = queues::push(context, &Name::new(&request.segment(1))?, &message)?;
    posted(request.reply, itoa::Buffer::new().format(id), context)
}

pub fn post_to_several(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let body = request.body()?;
    let message = message(request, body)?;
    let ids = queues::push_all(context, &targets(request)?, &message)?;
    posted(request.reply, &ids.iter().map(u64::to_string).collect::<Vec<_>>().join(","), context)
}

fn message<'a: 'b, 'b>(request: &mut Request<'a>, body: &'b [u8]) -> Result<Push<'b>> {
    let mut message = Push::with_options(body, &mut request.options)?;
    request.options.finish("priority, delay, ttl and dedup")?;
    message.content_type = request.head.content_type.unwrap_or_default().into();
    Ok(message)
}

fn posted(reply: Reply<'_>, ids: &str, context: &mut Context<'_>) -> Outcome {
    let output = context.output();
    reply.begin(output, OK);
    header(output, "X-Message-Id", ids.as_bytes());
    reply.finish(output, TEXT, b"Posted");
    Ok(None)
}

fn targets(request: &Request<'_>) -> Result<Vec<Name<'static>>> {
    let segments: Vec<_> = segments(request.head.path).collect();
    let name = |pair: &[&[u8]]| match pair {
        [b"queue", name] => decoded_name(name),
        _ => Err(malformed("several queues are written /queue/A/queue/B")),
    };
    segments.chunks(2).map(name).collect()
}

pub fn how_to_pop(options: &mut Options<'_>, default_wait: Duration) -> Result<Pop> {
    Ok(Pop {
        wait: options.duration("wait")?.unwrap_or(default_wait),
        lease: options.positive_duration("lease")?,
    })
}

pub fn pop(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let (name, reply) = (request.segment(1), request.reply);
    let (name, options) = (Name::new(&name)?, &mut request.options);
    let how = how_to_pop(options, DEFAULT_WAIT)?;
    let callback = options.parsed("jsonp", callback)?;
    let as_json = options
        .parsed("format", |text| if text == "json" { Ok(()) } else { Err("it can only be json".into()) })?;
    let max = options.count("max")?;
    options.finish("wait, lease, jsonp, format and max")?;
    if as_json.is_some() {
        let messages = match queues::pop_batch(context, &name, how, max.unwrap_or(1))? {
            Popped::Found(messages) => messages,
            Popped::Empty => Vec::new(),
            Popped::Pending(step) => return Ok(Some(step)),
        };
        let batch = serde_json::to_string(&Batch { messages }).expect("messages fit JSON");
        return match callback {
            Some(callback) => script(reply, &callback, &batch, context),
            None => reply.send_whole(context, JSON, batch.into()),
        };
    }
    if max.is_some() || (callback.is_some() && how.lease.is_some()) {
        return Err(Code::BAD_OPTION.because("max, and lease with jsonp, need format=json"));
    }
    match (queues::pop(context, &name, how)?, callback) {
        (Popped::Found(message), Some(callback)) => {
            let text = String::from_utf8_lossy(&message.body);
            let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            script(reply, &callback, &if is_json { text } else { json!(text).to_string().into() }, context)
        }
        (Popped::Empty, Some(callback)) => script(reply, &callback, "", context),
        (popped, _) => deliver(reply, popped, context),
    }
}

pub fn deliver(reply: Reply<'_>, popped: Popped<Message>, context: &mut Context<'_>) -> Outcome {
    let message = match popped {
        Popped::Found(message) => message,
        Popped::Empty => return reply.send(context, NOT_FOUND, TEXT, b""),
        Popped::Pending(step) => return Ok(Some(step)),
    };
    let output = context.output();
    reply.begin(output, OK);
    if let Some(receipt) = message.receipt {
        output.extend_from_slice(b"X-Receipt: ");
        receipt.write(output);
        output.extend_from_slice(b"\r\n");
        number_header(output, "X-Message-Id", message.id);
        number_header(output, "X-Attempts", message.attempts.into());
    }
    reply.finish(
        output,
        if message.content_type.is_empty() { TEXT } else { &message.content_type },
        &message.body,
    );
    Ok(None)
}

fn callback(text: &str) -> Result<String, String> {
    let is_identifier = |part: &str| {
        part.starts_with(|first: char| !first.is_ascii_digit())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte))
    };
    if text.split('.').all(is_identifier) {
        Ok(text.into())
    } else {
        Err("it must be a name such as app.receive".into())
    }
}

fn script(reply: Reply<'_>, callback: &str, argument: &str, context: &mut Context<'_>) -> Outcome {
    // Escapes keep the text whole in a page of any encoding.
    let mut script = format!("{callback}(").into_bytes();
    for unit in argument.encode_utf16() {
        let digit = |place| hexadecimal_digit(unit.into(), place);
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => script.push(byte),
            _ => script.extend_from_slice(&[b'\\', b'u', digit(3), digit(2), digit(1), digit(0)]),
        }
    }
    script.extend_from_slice(b");");
    reply.send_whole(context, b"application/javascript", script)
}

pub fn done(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    conclude(Verdict::Done, "no options", request, context)
}

pub fn release(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    conclude(Verdict::Release, "no options", request, context)
}

pub fn retry(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    conclude(Verdict::retry(&mut request.options)?, "delay and max_attempts", request, context)
}

pub fn touch(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    conclude(Verdict::touch(&mut request.options)?, "lease", request, context)
}

fn conclude(verdict: Verdict, known: &str, request: &Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish(known)?;
    queues::conclude(context, Some(&Name::new(&request.segment(1))?), &request.segment(3), verdict)?;
    request.reply.success(context)
}

pub fn peek(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let listed = queues::list(context, &Name::new(&request.segment(1))?, &mut request.options)?;
    request.options.finish("max, after and front")?;
    match listed {
        Popped::Found(page) => request.reply.json(context, &page),
        Popped::Empty => request.reply.json(context, &Page::default()),
        Popped::Pending(step) => Ok(Some(step)),
    }
}

pub fn stats(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    let stats = queues::stats(context, &Name::new(&request.segment(1))?)?;
    request.reply.json(context, &stats)
}

pub fn settings(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options; PUT changes settings")?;
    let settings = queues::settings(context, &Name::new(&request.segment(1))?)?;
    request.reply.json(context, &settings)
}

/// Settings come in the query, or as a JSON object in which `null` clears one.
pub fn configure(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    if !request.options.is_empty() && !request.body.is_empty() {
        return Err(Code::BAD_OPTION.because("give settings in the query or in the body, not both"));
    }
    if request.options.is_empty() {
        let (body, mut settings) = (without_bom(request.body()?), Vec::new());
        let bad = |fault| malformed(format!("the settings must be a JSON object: {fault}"));
        json::members(body, bad, |name, value| {
            if settings.len() == Options::MOST || value.get().starts_with(['[', '{']) {
                return Err(malformed("the settings are a few numbers, strings or nulls"));
            }
            let text = match serde_json::from_str(value.get()).map_err(bad)? {
                Value::Null => "none".into(),
                Value::String(text) => text,
                other => other.to_string(),
            };
            settings.push((name.as_bytes().to_vec().into(), text.into_bytes().into()));
            Ok(())
        })?;
        request.options = settings.into_iter().collect();
    }
    queues::configure(context, &Name::new(&request.segment(1))?, &mut request.options)?;
    settings(request, context)
}

pub fn cancel(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    let id = unsigned(&request.segment(3), 10).ok_or_else(|| malformed("a message id is a whole number"))?;
    queues::cancel(context, &Name::new(&request.segment(1))?, id)?;
    request.reply.success(context)
}

pub fn move_all(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let to = request.options.bytes("to")?.ok_or_else(|| missing("to"))?;
    request.options.finish("to")?;
    match queues::move_all(context, &Name::new(&request.segment(1))?, &Name::new(&to)?)? {
        Moved::All(count) => request.reply.json(context, &json!({ "moved": count })),
        Moved::Partly => Ok(Some(Step::Yield)),
    }
}

pub fn purge(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    queues::purge(context, &Name::new(&request.segment(1))?)?;
    request.reply.success(context)
}

pub fn delete(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    queues::delete(context, &targets(request)?)?;
    request.reply.send(context, OK, TEXT, b"deleted")
}

pub fn names(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    match queues::list_names(context)? {
        ControlFlow::Break(names) => request.reply.send_whole(context, JSON, names),
        ControlFlow::Continue(step) => Ok(Some(step)),
    }
}

fn missing(option: &str) -> crate::Refusal {
    Code::BAD_OPTION.because(format!("this needs ?{option}=..."))
}
