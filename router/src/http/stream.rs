//! The routes under `/stream` and `/push`.

use super::follower::{Follower, Format};
use super::reply::{JSON, OK, header};
use super::values::Values;
use super::{Outcome, Request, malformed};
use crate::streams::{self, Id, Listing, Reader, Secret, Window};
use crate::units::{quoted, unsigned};
use crate::{Context, Result, Step};

const LIST_OPENING: &[u8] = br#"{"messages":["#;
const LIST_CLOSING: &[u8] = b"]}";

pub fn post(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    post_to(&Secret::key(&request.segment(1))?, request, context)
}

pub fn post_by_hash(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    post_to(&Secret::hash(&request.segment(1))?, request, context)
}

fn post_to(secret: &Secret<'_>, request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let body = match request.head.method {
        _ if !request.options.is_empty() => request.body,
        b"GET" => return Err(malformed("a GET here posts the values in its query, and there are none")),
        _ => request.body()?,
    };
    let values = Values::read(body, request.head.content_type, std::mem::take(&mut request.options))?;
    let mut reply = Vec::with_capacity(body.len() + 256);
    reply.extend_from_slice(br#"{"status":"success","message":"#);
    streams::post(context, secret, &values, &mut reply)?;
    reply.push(b'}');
    request.reply.send(context, OK, JSON, &reply)
}

pub fn read(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    let (key, options) = (request.segment(1), &mut request.options);
    let secret = Secret::key(&key)?;
    let latest = options
        .bytes("latest")?
        .map(|text| unsigned(text.trim_ascii(), 10).filter(|&count| count > 0).unwrap_or(u64::MAX));
    let since = options.parsed("since", |text| id(text.as_bytes()))?;
    let streaming = options.flag("streaming")?;
    options.finish("latest, since and streaming; to post by GET, use /stream/KEY/push")?;
    let window = Window { since, latest };
    match (request.head.accepts_events, streaming) {
        (true, _) => follow(&secret, window, Format::Events, request, context),
        (false, true) => follow(&secret, window, Format::Lines, request, context),
        (false, false) => list(&secret, window, request, context),
    }
}

fn id(text: &[u8]) -> Result<Id, String> {
    unsigned(text.trim_ascii(), 10).ok_or_else(|| format!("{} is not a message's id", quoted(text)))
}

/// A long list goes out over several turns, so that it holds up nobody and is never whole in memory.
fn list(secret: &Secret<'_>, window: Window, request: &Request<'_>, context: &mut Context<'_>) -> Outcome {
    let [next, last, _] = *context.progress();
    let has_begun = last > 0;
    let whole = if has_begun { Listing { next, last } } else { Listing::new(context, secret, window)? };
    let (mut rest, mut piece) = (whole, Vec::new());
    rest.read(context, secret, |id, message| {
        piece.extend_from_slice(message);
        piece.extend((id < whole.last).then_some(b','));
    })?;
    if !has_begun {
        let (count, bytes) = whole.measure(context, secret)?;
        let length = LIST_OPENING.len() + bytes + count.saturating_sub(1) + LIST_CLOSING.len();
        request.reply.begin(context.output(), OK);
        if !request.reply.end_head(context.output(), JSON, length) {
            return Ok(None);
        }
        context.output().extend_from_slice(LIST_OPENING);
    }
    context.output().extend_from_slice(&piece);
    if rest.is_empty() {
        context.output().extend_from_slice(LIST_CLOSING);
        return Ok(None);
    }
    *context.progress() = [rest.next, rest.last, 0];
    Ok(Some(Step::Yield))
}

fn follow(
    secret: &Secret<'_>,
    mut window: Window,
    format: Format,
    request: &mut Request<'_>,
    context: &mut Context<'_>,
) -> Outcome {
    // A browser resumes at the address that it began with, so the header overrules the query.
    if let Some(text) = request.head.last_event_id.filter(|text| !text.is_empty()) {
        let since = id(text).map_err(|fault| malformed(format!("bad Last-Event-ID: {fault}")))?;
        window = Window { since: Some(since), latest: None };
    }
    let reader = Reader::join(context, secret, window)?;
    let (output, is_chunked) = (context.output(), !request.head.version_1_0);
    request.reply.close = true;
    request.reply.begin(output, OK);
    header(output, "Content-Type", format.content_type());
    header(output, "X-Accel-Buffering", b"no");
    if is_chunked {
        header(output, "Transfer-Encoding", b"chunked");
    }
    output.extend_from_slice(b"\r\n");
    if request.head.method == b"HEAD" {
        reader.leave(context);
        return Ok(Some(Step::Close));
    }
    *request.follower = Some(Box::new(Follower::new(reader, format, is_chunked, context.now())));
    Ok(Some(Step::Next(0)))
}
