//! How options are written and replies are read.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::{Connection, Error, Refusal, Result};

/// Writes ` name=value`, or nothing if there is no value.
pub(crate) fn option(name: &'static str, value: Option<impl Display>) -> impl Display {
    fmt::from_fn(move |out| value.as_ref().map_or(Ok(()), |value| write!(out, " {name}={value}")))
}

/// Any text as one word.
pub(crate) fn word(text: &str) -> impl Display {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'+').add(b'=');
    utf8_percent_encode(text, ESCAPED)
}

/// A name that options follow. If it were empty, the server would take the first of them for it.
pub(crate) fn name_word(name: &str) -> Result<impl Display, String> {
    if name.is_empty() { Err("the name is empty; give one of 1 to 255 bytes".into()) } else { Ok(word(name)) }
}

/// A statement whose name is the rest of its line. The server trims that, and so would act on another name.
pub(crate) fn naming(verb: &str, name: &str) -> Result<String, String> {
    if name.trim() != name {
        return Err(format!("the name {name:?} starts or ends with white space; remove it"));
    }
    Ok(format!("{verb} {name}"))
}

pub(crate) fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64()
}

/// A reply line that is not an `ERR`.
#[derive(Clone, Copy)]
pub(crate) struct Reply<'a>(pub &'a str);

impl<'a> Reply<'a> {
    pub fn read(connection: &'a mut Connection) -> Result<Self> {
        let bytes = connection.read_line()?;
        let line = str::from_utf8(bytes).map_err(|_| Error::unexpected(bytes))?;
        let Some(refusal) = line.strip_prefix("ERR ") else { return Ok(Self(line)) };
        let (code, message) = refusal.split_once(' ').unwrap_or((refusal, "refused"));
        Err(Refusal { code: code.into(), message: message.into() }.into())
    }

    pub fn starting(self, first_word: &str) -> Result<Self> {
        if self.0.split(' ').next() == Some(first_word) { Ok(self) } else { Err(self.unexpected()) }
    }

    /// The word at `position`, counting from 0.
    pub fn word<T: FromStr>(self, position: usize) -> Result<T> {
        self.parse(self.0.split(' ').nth(position))
    }

    pub fn optional(self, name: &str) -> Option<Cow<'a, str>> {
        let value = self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_decode_str(value).decode_utf8_lossy())
    }

    pub fn required<T: FromStr>(self, name: &str) -> Result<T> {
        self.parse(self.optional(name).as_deref())
    }

    fn parse<T: FromStr>(self, text: Option<&str>) -> Result<T> {
        text.and_then(|text| text.parse().ok()).ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(self) -> Error {
        Error::unexpected(self.0)
    }
}

pub(crate) fn read_ack(connection: &mut Connection) -> Result<()> {
    Reply::read(connection)?.starting("ACK").map(drop)
}

/// Reads `ACK NUMBER`.
pub(crate) fn read_acked_number(connection: &mut Connection) -> Result<u64> {
    Reply::read(connection)?.starting("ACK")?.word(1)
}

pub(crate) fn read_number(connection: &mut Connection) -> Result<u64> {
    Reply::read(connection)?.word(0)
}

pub(crate) fn read_json<T: DeserializeOwned>(connection: &mut Connection) -> Result<T> {
    let reply = Reply::read(connection)?;
    serde_json::from_str(reply.0).map_err(|_| reply.unexpected())
}
