//! Requests and expected replies, written as their bytes with `<holes>`.
//!
//! | Hole | In a request | In a reply |
//! |---|---|---|
//! | `<new>` | a body never sent before | |
//! | `<body>` | the body just received | any intact body |
//! | `<taken>`, `<echo>`, `<next>` | | a body: not delivered before; this request's; the one after the last |
//! | `<token>`, `<token_length>` | the token just received; its length | keeps all up to the text that follows |
//! | `<any>`, `<number>`, `<bit>` | | skips all up to the text that follows; skips digits; 0 or 1 |
//! | `<key>`, `<scattered>` | eight digits: the operation's key; a shuffle of it | |
//! | `<client>` | eight digits that name the connection | |

use std::io::Write;
use std::ops::Range;

use memchr::memmem::Finder;

use crate::bodies::{self, Ledger};

pub const KEY_BYTES: usize = 8;
const FIRST_KEY: u64 = 10_000_000;
pub const MOST_KEYS: u64 = 90_000_000;
/// Shares no factor with `MOST_KEYS`, so distinct keys stay distinct.
const SCATTER: u64 = 55_623_059;

enum Token<'a> {
    Text(&'a str),
    Hole(&'a str),
}

fn tokens(template: &str) -> impl Iterator<Item = Token<'_>> {
    let mut parts = template.split('<');
    let first = parts.next().map(Token::Text);
    let rest = parts.flat_map(|part| {
        let (hole, text) = part.split_once('>').expect("a hole is closed");
        [Token::Hole(hole), Token::Text(text)]
    });
    first.into_iter().chain(rest).filter(|token| !matches!(token, Token::Text("")))
}

/// How long a template is once written, for protocols that send lengths first.
pub fn written_bytes(template: &str, body_bytes: usize) -> usize {
    let bytes = |token| match token {
        Token::Text(text) => text.len(),
        Token::Hole("new") => body_bytes,
        Token::Hole("key" | "scattered" | "client") => KEY_BYTES,
        Token::Hole(hole) => panic!("<{hole}> has no fixed length"),
    };
    tokens(template).map(bytes).sum()
}

/// What a request's holes are filled with.
#[derive(Default)]
pub struct Values<'a> {
    pub client: u64,
    pub key: u64,
    pub serial: u32,
    pub token: &'a [u8],
}

enum Part {
    Text(Box<[u8]>),
    New(usize),
    Body(usize),
    Token,
    TokenLength,
    Key,
    Scattered,
    Client,
}

pub struct Request(Vec<Part>);

impl Request {
    pub fn new(template: &str, body_bytes: usize) -> Self {
        let part = |token| match token {
            Token::Text(text) => Part::Text(text.as_bytes().into()),
            Token::Hole("new") => Part::New(body_bytes),
            Token::Hole("body") => Part::Body(body_bytes),
            Token::Hole("token") => Part::Token,
            Token::Hole("token_length") => Part::TokenLength,
            Token::Hole("key") => Part::Key,
            Token::Hole("scattered") => Part::Scattered,
            Token::Hole("client") => Part::Client,
            Token::Hole(hole) => panic!("a request cannot hold <{hole}>"),
        };
        Self(tokens(template).map(part).collect())
    }

    /// Returns the serial number of the body that the request is about.
    pub fn write(&self, values: &Values, ledger: &mut Ledger, output: &mut Vec<u8>) -> u32 {
        let mut serial = values.serial;
        for part in &self.0 {
            match part {
                Part::Text(text) => output.extend_from_slice(text),
                Part::New(bytes) => {
                    serial = ledger.issue();
                    bodies::write(serial, *bytes, output);
                }
                Part::Body(bytes) => bodies::write(serial, *bytes, output),
                Part::Token => output.extend_from_slice(values.token),
                Part::TokenLength => write!(output, "{}", values.token.len()).expect("a vector grows"),
                Part::Key => write_key(values.key, output),
                Part::Scattered => write_key(values.key * SCATTER % MOST_KEYS, output),
                Part::Client => write_key(values.client, output),
            }
        }
        serial
    }
}

fn write_key(key: u64, output: &mut Vec<u8>) {
    let mut digits = [0; KEY_BYTES];
    let mut rest = FIRST_KEY + key;
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    output.extend_from_slice(&digits);
}

/// What must be true of a body in a reply, besides being intact.
#[derive(Clone, Copy)]
pub enum Claim {
    Nothing,
    Taken,
    Echo,
    Next,
}

enum Expect {
    Text(Box<[u8]>),
    Number,
    Bit,
    Body(usize, Claim),
    Through { end: Box<Finder<'static>>, is_token: bool },
}

#[derive(Default)]
pub struct Found {
    pub bytes: usize,
    pub token: Range<usize>,
    pub body: Option<(u32, Claim)>,
}

pub enum Miss {
    Incomplete,
    Different,
}

pub struct Reply(Vec<Expect>);

impl Reply {
    pub fn new(template: &str, body_bytes: usize) -> Self {
        let mut tokens = tokens(template);
        let mut parts = Vec::new();
        while let Some(token) = tokens.next() {
            parts.push(match token {
                Token::Text(text) => Expect::Text(text.as_bytes().into()),
                Token::Hole("number") => Expect::Number,
                Token::Hole("bit") => Expect::Bit,
                Token::Hole("body") => Expect::Body(body_bytes, Claim::Nothing),
                Token::Hole("taken") => Expect::Body(body_bytes, Claim::Taken),
                Token::Hole("echo") => Expect::Body(body_bytes, Claim::Echo),
                Token::Hole("next") => Expect::Body(body_bytes, Claim::Next),
                Token::Hole(hole @ ("any" | "token")) => {
                    let Some(Token::Text(end)) = tokens.next() else { panic!("text must follow <{hole}>") };
                    Expect::Through {
                        end: Box::new(Finder::new(end).into_owned()),
                        is_token: hole == "token",
                    }
                }
                Token::Hole(hole) => panic!("a reply cannot hold <{hole}>"),
            });
        }
        Self(parts)
    }

    /// Looks for this reply at the start of `input`.
    pub fn find(&self, input: &[u8]) -> Result<Found, Miss> {
        let mut found = Found::default();
        for part in &self.0 {
            let rest = &input[found.bytes..];
            found.bytes += match part {
                Expect::Text(text) if rest.starts_with(text) => text.len(),
                Expect::Text(text) if text.starts_with(rest) => return Err(Miss::Incomplete),
                Expect::Text(_) => return Err(Miss::Different),
                Expect::Number => match rest.iter().position(|byte| !byte.is_ascii_digit()) {
                    None => return Err(Miss::Incomplete),
                    Some(0) => return Err(Miss::Different),
                    Some(digits) => digits,
                },
                Expect::Bit if b"01".contains(rest.first().ok_or(Miss::Incomplete)?) => 1,
                Expect::Bit => return Err(Miss::Different),
                Expect::Body(bytes, claim) => {
                    let body = rest.get(..*bytes).ok_or(Miss::Incomplete)?;
                    found.body = Some((bodies::verify(body).ok_or(Miss::Different)?, *claim));
                    *bytes
                }
                Expect::Through { end, is_token } => {
                    let skipped = end.find(rest).ok_or(Miss::Incomplete)?;
                    if *is_token {
                        found.token = found.bytes..found.bytes + skipped;
                    }
                    skipped + end.needle().len()
                }
            };
        }
        Ok(found)
    }
}
