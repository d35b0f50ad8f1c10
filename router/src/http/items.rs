//! Priority items: the routes at `/NAME`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use serde_json::value::RawValue;

use super::json::{Members, compact, without_bom};
use super::queue::{deliver, how_to_pop};
use super::reply::JSON;
use super::{Outcome, Request, malformed};
use crate::queues::{self, DEFAULT_PRIORITY, Item, Priority};
use crate::units::quoted;
use crate::{Code, Context, Name, Refusal, Result};

const WRONG_JSON: Code = Code("WRONG_JSON");
const FIELDS: [&str; 4] = ["key", "priority", "prority", "value"];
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
    let items = match items(request.body()?) {
        // nmpriq's clients know this message, so the cause goes beside it.
        Err(Refusal { code: WRONG_JSON, message: cause }) => {
            let detail =
                format!(r#"{cause:.200}; an item is {{"key":...}}, and any other body goes to /queue/NAME"#);
            let reply = json!({"message": "Wrong JSON", "detail": detail}).to_string();
            return request.reply.send(context, "400 Bad Request", JSON, reply.as_bytes());
        }
        items => items?,
    };
    queues::post_items(context, &targets(request)?, &items)?;
    request.reply.success(context)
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

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<T> {
    serde_json::from_slice(json.as_ref()).map_err(wrong_json)
}

fn items(body: &[u8]) -> Result<Vec<Item>> {
    let json = compact(parse(without_bom(body))?, 0)?;
    let objects = if json.starts_with('[') { parse(&*json)? } else { vec![parse(&*json)?] };
    objects.iter().zip(1..).map(|(members, position)| item(members, position)).collect()
}

fn item(members: &Members<'_>, position: usize) -> Result<Item> {
    let key = members.get("key").ok_or_else(|| malformed(format!("item {position} has no key")))?;
    if let Some(unknown) = members.keys().find(|name| !FIELDS.contains(&name.as_str())) {
        let fault = format!("item {position} has the unknown field {}", quoted(unknown));
        return Err(malformed(fault + "; it takes key, priority and value, and your own data goes in value"));
    }
    let priority = match members.get("priority").or_else(|| members.get("prority")) {
        None => DEFAULT_PRIORITY,
        Some(number) => parse(number.get())
            .map_err(|_| malformed(format!("the priority of item {position} is not a finite number")))?,
    };
    Ok(Item {
        key: canonical(&mut key.get())?,
        priority,
        value: members.get("value").map(|value| value.get().into()),
    })
}

/// One spelling for equal keys: sorted members, plain escapes, `1` for `1.0`. Integers keep every digit.
///
/// Takes a value off the front of `json`, which is valid and compact, reading each byte once however deep it lies.
fn canonical(json: &mut &str) -> Result<String> {
    let is_array = json.starts_with('[');
    if !is_array && !json.starts_with('{') {
        return canonical_scalar(json);
    }
    let (mut elements, mut members) = (Vec::new(), BTreeMap::new());
    *json = &json[1..];
    while !json.starts_with([']', '}']) {
        *json = json.trim_start_matches(',');
        let first = canonical(json)?;
        if is_array {
            elements.push(first);
        } else {
            *json = &json[1..];
            members.insert(first, canonical(json)?);
        }
    }
    *json = &json[1..];
    elements.extend(members.into_iter().map(|(name, value)| name + ":" + &value));
    Ok(if is_array { format!("[{}]", elements.join(",")) } else { format!("{{{}}}", elements.join(",")) })
}

fn canonical_scalar(json: &mut &str) -> Result<String> {
    let first = serde_json::Deserializer::from_str(json).into_iter::<&RawValue>().next();
    let text = first.ok_or_else(|| wrong_json("a value is missing"))?.map_err(wrong_json)?.get();
    *json = &json[text.len()..];
    Ok(match text.as_bytes()[0] {
        b'"' if text.contains('\\') => serde_json::Value::String(parse(text)?).to_string(),
        b'-' | b'0'..=b'9' if text == "-0" || text.contains(['.', 'e', 'E']) => {
            json!(Priority(parse(text)?)).to_string()
        }
        _ => text.into(),
    })
}

fn wrong_json(cause: impl ToString) -> Refusal {
    WRONG_JSON.because(cause.to_string())
}
