//! Priority items: the routes at `/NAME`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use serde_json::value::RawValue;

use super::json::{self, compact, without_bom};
use super::queue::{deliver, how_to_pop};
use super::reply::JSON;
use super::{Outcome, Request, malformed};
use crate::queues::{self, DEFAULT_PRIORITY, Items};
use crate::units::quoted;
use crate::{Code, Context, Name, Refusal, Result};

const WRONG_JSON: Code = Code("WRONG_JSON");
/// Giving a key its one spelling takes up to 3 ms at this size.
const MAX_KEY_BYTES: usize = 64 << 10;
/// Up to about a millisecond of work.
const ARRAY_BYTES_PER_CALL: usize = 32 << 10;
const RESERVED: &[&str] = &[
    "",
    "queue",
    "queues",
    "stream",
    "push",
    "bloom",
    "call",
    "health",
    "metrics",
    "stats",
    "cluster",
    "index.html",
    "crossdomain.xml",
    "favicon.ico",
    "robots.txt",
];

pub fn is_reserved(name: &[u8]) -> bool {
    RESERVED.iter().any(|word| word.as_bytes() == name) || name.starts_with(b"apple-touch-icon")
}

pub fn post(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    let body = without_bom(request.body()?);
    match queues::post_items(context, &targets(request)?, |items, cursor| read(body, items, cursor)) {
        Ok(None) => request.reply.success(context),
        // nmpriq's clients know this message, so the cause goes beside it.
        Err(Refusal { code: WRONG_JSON, message: cause }) => {
            let detail =
                format!(r#"{cause:.200}; an item is {{"key":...}}, and any other body goes to /queue/NAME"#);
            let reply = json!({"message": "Wrong JSON", "detail": detail}).to_string();
            request.reply.send(context, "400 Bad Request", JSON, reply.as_bytes())
        }
        unfinished => unfinished,
    }
}

pub fn pop(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let how = how_to_pop(&mut request.options, Duration::MAX)?;
    request.options.finish("wait and lease")?;
    let popped = queues::pop(context, &Name::new(&request.segment(0))?, how)?;
    deliver(request.reply, popped, context)
}

pub fn delete(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.options.finish("no options")?;
    queues::delete(context, &targets(request)?)?;
    request.reply.no_content(context)
}

fn targets(request: &Request<'_>) -> Result<Vec<Name<'static>>> {
    request.segment(0).split(|&byte| byte == b',').map(|name| Ok(Name::new(name)?.owned())).collect()
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(wrong_json)
}

/// Adds the items from `cursor` on, and says whether it has reached the end of the body.
fn read(body: &[u8], items: &mut Items, cursor: &mut usize) -> Result<bool> {
    let Some(array) = body.trim_ascii_start().strip_prefix(b"[") else {
        return add(body, 1, items).map(|()| true);
    };
    if array.trim_ascii() == b"]" {
        return Ok(true);
    }
    let pause_at = *cursor + ARRAY_BYTES_PER_CALL;
    while *cursor < pause_at {
        let (item, rest) = first_value(&array[*cursor..]).map_err(|_| first_fault(body))?;
        if !item.starts_with('{') {
            return Err(wrong_json(format!("item {} is not an object", items.count() + 1)));
        }
        add(item.as_bytes(), 2, items)?;
        match rest.trim_ascii_start() {
            [b',', rest @ ..] => *cursor = array.len() - rest.len(),
            [b']', rest @ ..] if rest.trim_ascii().is_empty() => return Ok(true),
            _ => return Err(first_fault(body)),
        }
    }
    Ok(false)
}

/// Reads a faulty body from its start, which gives the true line and column.
fn first_fault(body: &[u8]) -> Refusal {
    serde_json::from_slice::<&RawValue>(body)
        .map_or_else(wrong_json, |_| wrong_json("it is no array of items"))
}

/// `depth` is how many arrays and objects lie around the item's fields.
fn add(object: &[u8], depth: usize, items: &mut Items) -> Result<()> {
    let position = items.count() + 1;
    let (mut key, mut priority, mut misspelt, mut value, mut unknown) = (None, None, None, None, None);
    json::members(object, wrong_json, |name, field| {
        let earlier = match &*name {
            "key" => key.replace(field),
            "priority" => priority.replace(field),
            "prority" => misspelt.replace(field),
            "value" => value.replace(field),
            _ => {
                unknown.get_or_insert(name);
                return Ok(());
            }
        };
        earlier.map_or(Ok(()), |_| Err(malformed(format!("item {position} has two of {name}; give one"))))
    })?;
    let key = compact(key.ok_or_else(|| malformed(format!("item {position} has no key")))?, depth)?;
    if let Some(unknown) = unknown {
        let fault = format!("item {position} has the unknown field {}", quoted(&*unknown));
        return Err(malformed(fault + "; it takes key, priority and value, and your own data goes in value"));
    }
    let priority = match priority.or(misspelt) {
        None => DEFAULT_PRIORITY,
        Some(number) => parse(number.get())
            .map_err(|_| malformed(format!("the priority of item {position} is not a finite number")))?,
    };
    let value = value.map(|value| compact(value, depth)).transpose()?;
    items.add(&canonical(&mut &*key, &mut { MAX_KEY_BYTES })?, priority, value.as_deref());
    Ok(())
}

/// The text of the first value in `json`, and what follows it.
fn first_value(json: &[u8]) -> Result<(&str, &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<&RawValue>();
    let first = values.next().ok_or_else(|| wrong_json("a value is missing"))?.map_err(wrong_json)?;
    Ok((first.get(), &json[values.byte_offset()..]))
}

/// One spelling for equal keys: sorted members, plain escapes, `1` for `1.0`. Integers keep every digit.
/// A digest of it is stored, so it can never change.
///
/// Takes a value off the front of `json`, which is valid and compact, reading each byte once however deep it lies.
/// `room` is how many bytes the key may still take.
fn canonical(json: &mut &str, room: &mut usize) -> Result<String> {
    let is_array = json.starts_with('[');
    if !is_array && !json.starts_with('{') {
        return canonical_scalar(json).and_then(|text| spend(room, text.len()).map(|()| text));
    }
    spend(room, 1)?;
    let (mut elements, mut members) = (Vec::new(), BTreeMap::new());
    *json = &json[1..];
    while !json.starts_with([']', '}']) {
        *json = json.trim_start_matches(',');
        spend(room, if is_array { 1 } else { 2 })?;
        let first = canonical(json, room)?;
        if is_array {
            elements.push(first);
        } else {
            *json = &json[1..];
            members.insert(first, canonical(json, room)?);
        }
    }
    *json = &json[1..];
    elements.extend(members.into_iter().map(|(name, value)| name + ":" + &value));
    Ok(if is_array { format!("[{}]", elements.join(",")) } else { format!("{{{}}}", elements.join(",")) })
}

fn spend(room: &mut usize, bytes: usize) -> Result<()> {
    let too_long = || Code::TOO_LARGE.because("an item's key is over 64 KiB; your own data goes in value");
    room.checked_sub(bytes).map(|left| *room = left).ok_or_else(too_long)
}

fn canonical_scalar(json: &mut &str) -> Result<String> {
    let (text, _) = first_value(json.as_bytes())?;
    *json = &json[text.len()..];
    Ok(match text.as_bytes()[0] {
        b'"' if text.contains('\\') => serde_json::Value::String(parse(text)?).to_string(),
        b'-' | b'0'..=b'9' if text == "-0" || text.contains(['.', 'e', 'E']) => {
            // Adding zero turns -0 into 0.
            (parse::<f64>(text)? + 0.0).to_string()
        }
        _ => text.into(),
    })
}

fn wrong_json(cause: impl ToString) -> Refusal {
    WRONG_JSON.because(cause.to_string())
}
