//! The line protocol: framing, errors and the verbs that every server has. Routers add the rest.

mod router;
mod statement;

use std::io::Write;
use std::rc::Rc;

use memchr::memchr;

pub use router::{Data, Outcome, Router, Verb};
use router::{Erased, Syntax};
pub use statement::{Statement, percent_encoded};

use crate::units::quoted;
use crate::{Code, Context, Handler, Input, Refusal, Result, Step};

/// Room on a line for a verb, a name and options, beyond the largest body.
const HEAD_BYTES: usize = 2048;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A handler for statements of one line, or of one line and a counted run of bytes.
#[derive(Default)]
pub struct Lines {
    verbs: Rc<Vec<Syntax>>,
    routers: Vec<Box<dyn Erased>>,
    /// How much of the input is known to hold no newline.
    scanned: usize,
    skipping: Option<Skip>,
}

/// What remains of a refused statement.
#[derive(Clone, Copy)]
enum Skip {
    /// The rest of its line, and then, if it announced bytes, those.
    Line { then_bytes: Option<u64> },
    /// This many bytes, and then the rest of their line.
    Bytes(u64),
}

impl Clone for Lines {
    fn clone(&self) -> Self {
        let routers = self.routers.iter().map(|router| router.boxed_clone()).collect();
        Lines { verbs: Rc::clone(&self.verbs), routers, ..*self }
    }
}

impl Handler for Lines {
    fn handle(&mut self, input: &Input, context: &mut Context<'_>) -> Step {
        if context.notified() {
            self.routers.iter_mut().for_each(|router| router.notified(context));
        }
        let step = match self.skipping {
            Some(skip) => self.skip(skip, input),
            None if input.is_empty() => Step::Idle,
            None => self.statement(input, context),
        };
        match step {
            Step::Next(_) => self.scanned = 0,
            Step::More if context.input_stalled() && self.skipping.is_none() => {
                refuse(
                    context,
                    &Code::TIMEOUT.because("the statement was left half sent; nothing was stored"),
                );
            }
            _ => {}
        }
        step
    }

    fn closed(&mut self, context: &mut Context<'_>) {
        self.routers.iter_mut().for_each(|router| router.closed(context));
    }
}

impl Lines {
    /// Adds a router's verbs. Each connection gets its own clone of `router`.
    pub fn with(self, router: impl Router) -> Self {
        self.with_if(true, router)
    }

    /// Adds a router, or only refuses its verbs. They must still be known, or the bytes that follow one would
    /// run as statements.
    pub fn with_if<R: Router>(mut self, is_on: bool, router: R) -> Self {
        Rc::make_mut(&mut self.verbs).extend(Syntax::all_of::<R>(is_on.then_some(self.routers.len())));
        if is_on {
            self.routers.push(Box::new(router));
        }
        self
    }

    /// Whether `word` is one of the verbs.
    pub(crate) fn knows(&self, word: &[u8]) -> bool {
        Syntax::find(&self.verbs, word).is_some() || built_in(word).is_some()
    }

    fn skip(&mut self, skip: Skip, input: &[u8]) -> Step {
        if input.is_empty() {
            return Step::More;
        }
        let (count, left) = match skip {
            Skip::Bytes(bytes) if bytes > input.len() as u64 => {
                (input.len(), Some(Skip::Bytes(bytes - input.len() as u64)))
            }
            Skip::Bytes(bytes) => (bytes as usize, Some(Skip::Line { then_bytes: None })),
            Skip::Line { then_bytes } => match memchr(b'\n', input) {
                Some(newline) => (newline + 1, then_bytes.map(Skip::Bytes)),
                None => (input.len(), Some(skip)),
            },
        };
        self.skipping = left;
        Step::Next(count)
    }

    fn statement(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        let newline = memchr(b'\n', &input[self.scanned..]).map(|position| self.scanned + position);
        self.scanned = newline.unwrap_or(input.len());
        let line = &input[..self.scanned];
        let line_end = self.scanned + usize::from(newline.is_some());
        let admitted = context.admit_request(line.len().saturating_sub(HEAD_BYTES) as u64);
        if newline.is_none() && admitted.is_ok() && !context.input_ended() {
            return Step::More;
        }

        let (word, rest) = split_verb(line);
        let found = Syntax::find(&self.verbs, word).copied();
        if is_http(word, rest, found.is_some(), admitted.is_ok() && line.ends_with(b"\r")) {
            // Its headers and body may be anyone's text, such as a web page's.
            let fault =
                "this connection speaks lines, not HTTP; open another, and check that --routers has http";
            refuse(context, &Code::UNKNOWN_VERB.because(fault));
            return Step::Close;
        }
        if let Some(syntax @ Syntax { data: Data::Counted { word }, .. }) = &found
            && (newline.is_some() || admitted.is_err())
        {
            return self.counted(syntax, *word, rest, input, context);
        }
        let outcome = match &found {
            _ if admitted.is_err() => {
                self.skipping = newline.is_none().then_some(Skip::Line { then_bytes: None });
                admitted.map(|()| Outcome::Done)
            }
            Some(syntax) if newline.is_none() && syntax.data.is_in(rest) => Err(unterminated()),
            Some(syntax) => self.run(syntax, rest, b"", context),
            None => self.run_built_in(word, rest, context),
        };
        if let (Err(_), Some(Syntax { router: Some(router), usage, .. })) = (&outcome, found) {
            self.routers[router].refused(usage);
        }
        conclude(outcome, line_end, context)
    }

    #[inline]
    fn run(
        &mut self,
        syntax: &Syntax,
        rest: &[u8],
        data: &[u8],
        context: &mut Context<'_>,
    ) -> Result<Outcome> {
        let statement = &mut Statement { usage: syntax.usage, rest, data };
        let off = || Code::ROUTER_OFF.because("this verb's router is off; add it to the server's --routers");
        self.routers[syntax.router.ok_or_else(off)?].run(syntax.position, statement, context)
    }

    /// A statement whose line gives the length of the bytes that follow it.
    fn counted(
        &mut self,
        syntax: &Syntax,
        length_word: usize,
        rest: &[u8],
        input: &[u8],
        context: &mut Context<'_>,
    ) -> Step {
        let line_end = self.scanned + 1;
        let Some(length) = statement::length(rest, length_word) else {
            let fault = format!("LENGTH must be a number of bytes: {}", syntax.usage);
            refuse(context, &Code::SYNTAX.because(fault));
            // Its bytes may be on the way, and nothing says where they end.
            return Step::Close;
        };
        let head = match line_end {
            ..=HEAD_BYTES => context.admit_request(length),
            _ => {
                Err(Code::TOO_LARGE.because(format!("the line before the bytes is over {HEAD_BYTES} bytes")))
            }
        };
        if let Err(refusal) = head {
            self.skipping = Some(Skip::Line { then_bytes: Some(length) });
            return conclude(Err(refusal), self.scanned, context);
        }
        let data_end = line_end + length as usize;
        let end = match input.get(data_end..) {
            Some([b'\n', ..]) => data_end + 1,
            Some([b'\r', b'\n', ..]) => data_end + 2,
            None | Some([] | [b'\r']) if context.input_ended() => {
                return conclude(Err(unterminated()), input.len(), context);
            }
            None | Some([] | [b'\r']) => return Step::More,
            Some(_) => {
                let fault =
                    format!("no newline follows the {length} bytes; LENGTH counts bytes, not characters");
                refuse(context, &Code::SYNTAX.because(fault));
                return Step::Close;
            }
        };
        conclude(self.run(syntax, rest, &input[line_end..data_end], context), end, context)
    }

    fn run_built_in(&self, word: &[u8], rest: &[u8], context: &mut Context<'_>) -> Result<Outcome> {
        match built_in(word) {
            Some("PING") => reply(context, b"PONG"),
            Some("QUIT") => Ok(Outcome::Pending(Step::Close)),
            Some("AUTH") => {
                context.authenticate(Some(rest.trim_ascii()))?;
                acknowledge(context)
            }
            Some("SAVE") => match context.save()? {
                Some(step) => Ok(Outcome::Pending(step)),
                None => acknowledge(context),
            },
            Some(_) => {
                let usages = self.verbs.iter().filter(|verb| verb.router.is_some()).map(|verb| verb.usage);
                let verbs: Vec<_> = usages.chain(["AUTH token", "SAVE", "PING", "HELP", "QUIT"]).collect();
                reply(context, verbs.join("; ").as_bytes())
            }
            None if word.is_empty() => Ok(Outcome::Done),
            None => {
                Err(Code::UNKNOWN_VERB.because(format!("{} is not a verb; HELP lists them", quoted(word))))
            }
        }
    }
}

fn built_in(word: &[u8]) -> Option<&'static str> {
    ["PING", "QUIT", "AUTH", "SAVE", "HELP"]
        .into_iter()
        .find(|verb| verb.as_bytes().eq_ignore_ascii_case(word))
}

/// A page can choose a verb as its method, and make its first line too long to be read to its end.
#[inline]
fn is_http(word: &[u8], rest: &[u8], is_routers_verb: bool, ends_in_crlf: bool) -> bool {
    let has_version = ends_in_crlf && (rest.ends_with(b" HTTP/1.1") || rest.ends_with(b" HTTP/1.0"));
    let is_unknown = !is_routers_verb && built_in(word).is_none();
    ((has_version || is_unknown) && is_request_target(rest))
        || (is_unknown && word.eq_ignore_ascii_case(b"Host:"))
}

/// Writes one line.
#[inline]
pub fn reply(context: &mut Context<'_>, line: &[u8]) -> Result<Outcome> {
    let output = context.output();
    output.extend_from_slice(line);
    output.push(b'\n');
    Ok(Outcome::Done)
}

/// Writes `ACK`.
#[inline]
pub fn acknowledge(context: &mut Context<'_>) -> Result<Outcome> {
    reply(context, b"ACK")
}

/// Writes one line of JSON.
pub fn reply_json(context: &mut Context<'_>, value: &impl serde::Serialize) -> Result<Outcome> {
    serde_json::to_writer(context.output(), value).expect("a reply that JSON can hold");
    reply(context, b"")
}

/// A line's first word, and all that follows the one space after it.
#[inline]
pub fn split_verb(line: &[u8]) -> (&[u8], &[u8]) {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start();
    match line.iter().position(|&byte| byte == b' ' || byte == b'\t') {
        Some(space) => (&line[..space], &line[space + 1..]),
        None => (line, b""),
    }
}

/// Whether what follows a line's first word starts as the target of an HTTP request does.
pub fn is_request_target(rest: &[u8]) -> bool {
    let rest = rest.trim_ascii_start();
    let starts =
        |start: &&str| rest.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()));
    ["/", "* HTTP/", "http://", "https://"].iter().any(starts)
}

#[inline]
fn conclude(outcome: Result<Outcome>, length: usize, context: &mut Context<'_>) -> Step {
    match outcome {
        Ok(Outcome::Done) => {}
        Ok(Outcome::Pending(step)) => return step,
        Err(refusal) => refuse(context, &refusal),
    }
    Step::Next(length)
}

/// Writes an `ERR` line. A verb need only return its refusal.
pub fn refuse(context: &mut Context<'_>, refusal: &Refusal) {
    let message = refusal.message.replace(['\r', '\n'], " ");
    writeln!(context.output(), "ERR {} {message}", refusal.code.0).expect("a Vec takes any write");
}

fn unterminated() -> Refusal {
    Code::UNTERMINATED
        .because("the input ended before the statement's newline, so it may be cut short and was not run")
}
