//! HTTP/1.0 and 1.1: lenient with small devices, strict wherever framing is at stake.

mod bloom;
mod call;
mod chunks;
mod cluster;
mod dashboard;
mod follower;
mod guard;
mod head;
mod items;
mod json;
mod queue;
mod reply;
mod report;
mod request;
mod routes;
mod stream;
mod values;

use std::sync::Arc;

use chunks::Chunks;
use follower::Follower;
use head::{Framing, Head, Scan};
use reply::Reply;
use request::Request;
pub use routes::{Group, ROUTES, Route};

use crate::{Code, Context, Handler, Input, Refusal, Result, Step, handoff};

#[derive(Clone, Debug)]
pub struct Config {
    /// Origins whose pages may use the server; `*` is any.
    pub allowed_origins: Vec<String>,
    /// Serves requests without a token through a proxy and under any host name.
    pub open: bool,
    /// The server listens on loopback alone, so a foreign `Host` means DNS rebinding.
    pub loopback_only: bool,
    pub groups: Vec<Group>,
}

impl Default for Config {
    fn default() -> Self {
        Config { allowed_origins: Vec::new(), open: false, loopback_only: true, groups: Group::ALL.to_vec() }
    }
}

#[derive(Clone)]
pub struct Http {
    config: Arc<Config>,
    progress: Progress,
    /// Once a client follows a stream, the connection serves nothing else.
    follower: Option<Box<Follower>>,
}

/// How far the request at the front of the input has been read, so that trickled input costs linear work.
#[derive(Clone, Default)]
struct Progress {
    scan: Scan,
    /// Head and body together, once a `Content-Length` has been read.
    length: usize,
    chunks: Option<Box<Chunks>>,
    /// The head has been accepted and its `Expect` answered.
    begun: bool,
    /// Part of a long reply is out.
    is_replying: bool,
}

/// What a route did: `None` if it has answered, or the step after which to run it again.
type Outcome = Result<Option<Step>>;

impl Handler for Http {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        if let Some(follower) = &mut self.follower {
            return follower.handle(input, context);
        }
        match input.first() {
            None => return Step::Idle,
            Some(b'\r' | b'\n') => {
                return Step::Next(input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
            }
            Some(_) => {}
        }
        let refusal = match self.advance(input, context) {
            Ok(Step::More) if context.input_stalled() => {
                Code::TIMEOUT.because("the request was left half sent; nothing was stored")
            }
            Ok(Step::More) if context.input_ended() => {
                malformed("the request was cut short; nothing was stored")
            }
            Ok(step) => return step,
            Err(refusal) => refusal,
        };
        // Where the next request starts is unknown, and closing drains the rest without keeping it.
        let mut reply =
            self.head(input).map(|head| Reply::to(&head, &self.config, context)).unwrap_or_default();
        reply.close = true;
        reply.refuse(context, &refusal);
        Step::Close
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        handoff::hang_up(context);
        if let Some(follower) = self.follower.take() {
            follower.closed(context);
        }
    }
}

impl Http {
    pub fn new(config: Config) -> Http {
        Http { config: Arc::new(config), progress: Progress::default(), follower: None }
    }

    fn head<'a>(&mut self, input: &'a [u8]) -> Option<Head<'a>> {
        Head::parse(&input[..self.progress.scan.head_length(input).ok()??]).ok()
    }

    fn advance(&mut self, input: &[u8], context: &mut Context<'_>) -> Result<Step> {
        let Http { config, progress, follower } = self;
        let Some(head_bytes) = progress.scan.head_length(input)? else { return Ok(Step::More) };
        let rest = &input[head_bytes..];
        let arrived = match &mut progress.chunks {
            Some(chunks) => chunks.advance(rest, context)?,
            None => input.len() >= progress.length,
        };
        if !arrived {
            return context
                .admit_request(progress.length.saturating_sub(head_bytes) as u64)
                .map(|()| Step::More);
        }

        let head = Head::parse(&input[..head_bytes])?;
        let reply = Reply::to(&head, config, context);
        if !progress.begun {
            let length = if let Framing::Length(length) = head.framing { length } else { 0 };
            context.admit_request(length)?;
            progress.begun = true;
            progress.length = head_bytes + length as usize;
            let arrived = match head.framing {
                Framing::Chunked => progress.chunks.insert(Box::default()).advance(rest, context)?,
                _ => input.len() >= progress.length,
            };
            if !arrived {
                routes::admit_upload(config, &head, context)?;
                if head.expects_continue {
                    context.output().extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
                }
                return Ok(Step::More);
            }
        }
        let (body, length) = match &progress.chunks {
            Some(chunks) => (&chunks.body[..], head_bytes + chunks.position),
            None => (&input[head_bytes..progress.length], progress.length),
        };
        let written = context.output().len();
        match routes::serve(config, &head, body, reply, follower, context) {
            Ok(Some(step)) => {
                progress.is_replying |= context.output().len() > written;
                return Ok(step);
            }
            Ok(None) => {}
            // All that can tell the client is a reply that ends short.
            Err(_) if progress.is_replying => return Ok(Step::Close),
            Err(refusal) if refusal.code == reply::LENGTH_REQUIRED => return Err(refusal),
            Err(refusal) => {
                // A call can be refused while it waits, before its route runs again.
                if request::segments(head.path).next() == Some(b"call") {
                    handoff::hang_up(context);
                }
                reply.refuse(context, &refusal);
            }
        }
        *progress = Progress::default();
        Ok(if reply.close { Step::Close } else { Step::Next(length) })
    }
}

fn malformed(fault: impl Into<String>) -> Refusal {
    Code::SYNTAX.because(fault)
}
