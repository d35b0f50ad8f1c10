//! The endless reply of a client that follows a stream.

use std::time::Duration;

use crate::streams::{Id, News, Reader};
use crate::units::hexadecimal;
use crate::{Context, Result, Step, Time};

/// Keeps proxies from closing a quiet connection.
const HEARTBEAT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Format {
    Lines,
    Events,
}

impl Format {
    pub fn content_type(self) -> &'static [u8] {
        match self {
            Format::Lines => b"application/json",
            Format::Events => b"text/event-stream",
        }
    }
}

#[derive(Clone)]
pub struct Follower {
    reader: Reader,
    format: Format,
    is_chunked: bool,
    next_heartbeat: Time,
    is_waiting: bool,
}

impl Follower {
    pub fn new(reader: Reader, format: Format, is_chunked: bool, now: Time) -> Follower {
        Follower { reader, format, is_chunked, next_heartbeat: now + HEARTBEAT, is_waiting: false }
    }

    /// Whatever the client still sends is skipped.
    pub fn handle(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        if !input.is_empty() {
            return Step::Next(input.len());
        }
        // Closing without the last chunk tells a reader that it was cut off.
        self.advance(context).unwrap_or(Step::Close)
    }

    pub fn closed(self, context: &mut Context<'_>) {
        self.reader.leave(context);
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Result<Step> {
        // A wake comes straight after one post. By the next turn, all of a burst can go out together.
        if !std::mem::take(&mut self.is_waiting) {
            let (mut output, format, is_chunked) =
                (std::mem::take(context.output()), self.format, self.is_chunked);
            let outcome =
                self.reader.read(context, |id, message| write(&mut output, format, is_chunked, id, message));
            *context.output() = output;
            outcome?;
        }
        let News::None(key) = self.reader.news(context)? else { return Ok(Step::Yield) };
        if let Some(step) = context.wait(key, self.next_heartbeat.since(context.now())) {
            self.is_waiting = true;
            Ok(step)
        } else if context.input_ended() || context.stopping() {
            chunk(context.output(), self.is_chunked, &[]);
            Ok(Step::Close)
        } else {
            chunk(context.output(), self.is_chunked, &[b"\n"]);
            self.next_heartbeat = context.now() + HEARTBEAT;
            Ok(Step::Next(0))
        }
    }
}

/// Each message is a chunk of its own, for clients that take a chunk to be a message.
fn write(output: &mut Vec<u8>, format: Format, is_chunked: bool, id: Id, message: &[u8]) {
    match format {
        Format::Lines => chunk(output, is_chunked, &[message, b"\n"]),
        Format::Events => {
            let mut digits = itoa::Buffer::new();
            chunk(
                output,
                is_chunked,
                &[b"id: ", digits.format(id).as_bytes(), b"\ndata: ", message, b"\n\n"],
            );
        }
    }
}

/// With no parts it is the last chunk.
#[inline]
fn chunk(output: &mut Vec<u8>, is_chunked: bool, parts: &[&[u8]]) {
    /// The size in hexadecimal, and two line ends.
    const FRAMING_BYTES: usize = 12;
    let length: usize = parts.iter().map(|part| part.len()).sum();
    output.reserve(length + FRAMING_BYTES);
    if is_chunked {
        output.extend(hexadecimal(length as u64));
        output.extend_from_slice(b"\r\n");
    }
    parts.iter().for_each(|part| output.extend_from_slice(part));
    if is_chunked {
        output.extend_from_slice(b"\r\n");
    }
}
