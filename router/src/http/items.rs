//! Priority items: the routes at `/NAME`.

use std::time::Duration;

use serde_json::value::RawValue;

use super::json::{Members, compact, without_bom};
use super::queue::{deliver, how_to_pop};
use super::{Outcome, Request, malformed};
use crate::queues::{self, DEFAULT_PRIORITY, Item, Priority};
use crate::{Context, Name, Result};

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
    let json = compact(parse(without_bom(request.body()?))?, 0)?;
    let objects = if json.starts_with('[') { parse(&*json)? } else { vec![parse(&*json)?] };
    let items = objects.iter().zip(1..).map(|(members, position)| item(members, position));
    queues::post_items(context, &targets(request)?, &items.collect::<Result<Vec<_>>>()?)?;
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
    serde_json::from_slice(json.as_ref()).map_err(|_| malformed("Wrong JSON"))
}

fn item(members: &Members<'_>, position: usize) -> Result<Item> {
    let key = members.get("key").ok_or_else(|| malformed(format!("item {position} has no key")))?;
    let priority = match members.get("priority").or_else(|| members.get("prority")) {
        None => DEFAULT_PRIORITY,
        Some(number) => parse(number.get())
            .map_err(|_| malformed(format!("the priority of item {position} is not a finite number")))?,
    };
    Ok(Item { key: canonical(key)?, priority, value: members.get("value").map(|value| value.get().into()) })
}

/// One spelling for equal keys: sorted members, plain escapes, `1` for `1.0`. Integers keep every digit.
fn canonical(json: &RawValue) -> Result<String> {
    let text = json.get();
    let string = |text: &str| serde_json::Value::from(text).to_string();
    Ok(match text.as_bytes()[0] {
        b'"' => string(&parse::<String>(text)?),
        b'[' => {
            let elements = parse::<Vec<&RawValue>>(text)?.into_iter().map(canonical);
            format!("[{}]", elements.collect::<Result<Vec<_>>>()?.join(","))
        }
        b'{' => {
            let member = |(name, value): (String, _)| Ok(format!("{}:{}", string(&name), canonical(value)?));
            let members = parse::<Members<'_>>(text)?.into_iter().map(member);
            format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(","))
        }
        b'-' | b'0'..=b'9' if text == "-0" || text.contains(['.', 'e', 'E']) => {
            Priority(parse(text)?).to_string()
        }
        _ => text.into(),
    })
}
