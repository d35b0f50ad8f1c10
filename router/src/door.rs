//! One port for every protocol: a connection's first two words choose between lines and HTTP.

use std::rc::Rc;

use crate::http::Http;
use crate::lines::{BYTE_ORDER_MARK, Lines, is_request_target};
use crate::{Context, Handler, Input, Step};

/// No method is nearly this long, so an opening that is still in doubt here is not HTTP.
const OPENING_BYTES: usize = 256;
/// A handshake record. It may hold no newline, and its sender would wait for ever.
const TLS_OPENING: &[u8] = &[22, 3];

#[derive(Clone)]
pub struct Door(Side);

#[derive(Clone)]
enum Side {
    Undecided(Rc<(Lines, Http)>),
    Lines(Lines),
    Http(Http),
}

impl Door {
    pub fn new(lines: Lines, http: Option<Http>) -> Door {
        Door(match http {
            Some(http) => Side::Undecided(Rc::new((lines, http))),
            None => Side::Lines(lines),
        })
    }
}

impl Handler for Door {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        match &mut self.0 {
            Side::Lines(lines) => lines.handle(input, context),
            Side::Http(http) => http.handle(input, context),
            Side::Undecided(_) if input.is_empty() => Step::Idle,
            Side::Undecided(_) if input[0].is_ascii_whitespace() => {
                Step::Next(input.len() - input.trim_ascii_start().len())
            }
            Side::Undecided(_) if input.starts_with(TLS_OPENING) => {
                context.output().extend_from_slice(b"ERR SYNTAX this port speaks plain text, not TLS\n");
                Step::Close
            }
            Side::Undecided(both) => {
                let (lines, http) = &**both;
                self.0 = match is_http(lines, input) {
                    Some(true) => Side::Http(http.clone()),
                    None if !context.input_ended() && !context.input_stalled() => return Step::More,
                    _ => Side::Lines(lines.clone()),
                };
                self.handle(input, context)
            }
        }
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        match &mut self.0 {
            Side::Lines(lines) => lines.closed(context),
            Side::Http(http) => http.closed(context),
            Side::Undecided(_) => {}
        }
    }
}

/// `None` while more input could change the answer.
fn is_http(lines: &Lines, input: &[u8]) -> Option<bool> {
    let opening = &input[..input.len().min(OPENING_BYTES)];
    let newline = memchr::memchr(b'\n', opening);
    let line = &opening[..newline.unwrap_or(opening.len())];
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    match memchr::memchr(b' ', line) {
        Some(space) if lines.knows(&line[..space]) => Some(false),
        Some(space) if is_request_target(&line[space..]) => Some(true),
        _ => (newline.is_some() || opening.len() == OPENING_BYTES).then_some(false),
    }
}
