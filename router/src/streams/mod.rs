//! Streams: the last messages posted under a secret key. Reading does not consume.
//!
//! `state` is what is stored, `feed` holds new messages until their live readers have taken them, and the
//! functions here and in `reader` are the only way to use either.

mod feed;
mod reader;
mod secret;
mod state;

pub use reader::{Listing, News, Reader, Window};
pub use secret::Secret;
pub use state::{Change, Config, Streams};

use serde::Serialize;

use crate::access::Right;
use crate::units::is_json;
use crate::{Code, Context, Result, Time};
use feed::Feeds;

/// Rises by one within a stream.
pub type Id = u64;

type Open<'a> = crate::Durable<'a, Streams>;

/// Stores a message with these values, and appends it to `message` as JSON.
pub fn post(
    context: &mut Context<'_>,
    secret: &Secret<'_>,
    values: &impl Serialize,
    message: &mut Vec<u8>,
) -> Result<()> {
    let body = body(context.wall_clock(), values);
    let streams = &mut context.open::<Streams>(Right::Push, secret.text())?;
    let (stream, now, config) = (secret.digest(), streams.now(), streams.config);
    let last_id = streams.get(stream, now).map(|stream| stream.last_id());
    if last_id.is_none() {
        state::expire(streams, stream);
        if streams.len() >= config.max_streams {
            let limit = config.max_streams;
            return Err(Code::LIMIT
                .because(format!("there are {limit} streams; let some expire, or raise --max-streams")));
        }
    }
    let growth = state::footprint(usize::from(last_id.is_none()), 1, body.len() as u64);
    streams.admit(growth.body_bytes + 2 * growth.snapshot_bytes, growth.memory_bytes)?;

    let (id, by_hash) = (last_id.unwrap_or(streams.last_expired_id) + 1, secret.is_hash());
    let keep_from = (id + 1).saturating_sub(config.length);
    streams.commit_with(Change::Post { stream, id, posted_at: now, by_hash, keep_from }, b"", &body);

    let start = message.len();
    write_message(message, id, &secret.name(by_hash), &body);
    if context.memory::<Feeds>().offer(stream, id, &message[start..]) {
        context.wake(secret.wait_key());
    }
    Ok(())
}

/// What is stored of a message: all but its id, and its name, which is a secret.
fn body(created: Time, values: &impl Serialize) -> Vec<u8> {
    const PRINTER: jiff::fmt::temporal::DateTimePrinter =
        jiff::fmt::temporal::DateTimePrinter::new().precision(Some(3));
    let created = jiff::Timestamp::from_millisecond(created.0 as i64).unwrap_or(jiff::Timestamp::MAX);
    let mut body = Vec::with_capacity(256);
    body.extend_from_slice(br#"{"created":""#);
    PRINTER.print_timestamp(&created, &mut body).expect("a vector takes any write");
    body.extend_from_slice(br#"","values":"#);
    serde_json::to_writer(&mut body, values).expect("values with string keys");
    body.push(b'}');
    body
}

fn is_body(data: &[u8]) -> bool {
    data.starts_with(br#"{"created":"#)
        && !data.iter().any(|byte| matches!(byte, b'\r' | b'\n'))
        && is_json(data)
}

/// The text that precedes a stored body, which then goes without its opening brace.
fn opening<'a>(digits: &'a mut itoa::Buffer, id: Id, name: &'a str) -> [&'a str; 5] {
    [r#"{"id":"#, digits.format(id), r#","name":""#, name, r#"","#]
}

fn write_message(output: &mut Vec<u8>, id: Id, name: &str, body: &[u8]) {
    for part in opening(&mut itoa::Buffer::new(), id, name) {
        output.extend_from_slice(part.as_bytes());
    }
    output.extend_from_slice(body.get(1..).unwrap_or_default());
}

fn message_bytes(id: Id, name: &str, body_bytes: usize) -> usize {
    let opening_bytes: usize = opening(&mut itoa::Buffer::new(), id, name).map(str::len).iter().sum();
    opening_bytes + body_bytes.saturating_sub(1)
}
