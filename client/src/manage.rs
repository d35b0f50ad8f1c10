//! Looking at and changing a queue as a whole. The types serialize to the JSON that the server sent.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use crate::wire::{naming, option, read_ack, read_acked_number, read_json, read_number, seconds, word};
use crate::{Client, Error, Result};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Stats {
    pub ready: u64,
    pub leased: u64,
    pub delayed: u64,
    pub bytes: u64,
    #[serde(rename = "oldest_age_seconds", with = "as_seconds")]
    pub oldest_age: Option<Duration>,
}

impl Stats {
    /// How many messages the queue holds, in any state.
    pub fn total(&self) -> u64 {
        self.ready + self.leased + self.delayed
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Settings {
    pub max_attempts: Option<u64>,
    pub dead_letter: String,
    pub max_length: Option<u64>,
    #[serde(with = "as_seconds")]
    pub ttl: Option<Duration>,
}

/// A change to one of the [`Settings`]. `None` restores its default.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    MaxAttempts(Option<u64>),
    DeadLetter(Option<String>),
    MaxLength(Option<u64>),
    Ttl(Option<Duration>),
}

impl Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = match self {
            Self::MaxAttempts(count) => ("max_attempts", count.map(|count| count.to_string())),
            Self::DeadLetter(name) => ("dead_letter", name.as_deref().map(|name| word(name).to_string())),
            Self::MaxLength(count) => ("max_length", count.map(|count| count.to_string())),
            Self::Ttl(ttl) => ("ttl", ttl.map(|ttl| seconds(ttl).to_string())),
        };
        write!(out, "{name}={}", value.as_deref().unwrap_or("none"))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Page {
    pub messages: Vec<Listed>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<u64>,
}

/// A message that was looked at, not taken.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Listed {
    pub id: u64,
    #[serde(flatten, with = "as_text_or_base64")]
    pub body: Vec<u8>,
    #[serde(rename = "type")]
    pub content_type: Option<String>,
    #[serde(serialize_with = "without_needless_fraction")]
    pub priority: f64,
    pub attempts: u32,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Leased,
    Delayed,
}

impl Client {
    pub fn queues(&mut self) -> Result<Vec<String>> {
        self.ask("QUEUES", read_json)
    }

    /// How many messages are ready.
    pub fn ready_count(&mut self) -> Result<u64> {
        self.ask("LEN", read_number)
    }

    pub fn stats(&mut self) -> Result<Stats> {
        self.ask("STATS", read_json)
    }

    /// The message that would be taken next.
    pub fn peek(&mut self) -> Result<Option<Listed>> {
        Ok(self.ask("LIST front=1", read_json::<Page>)?.messages.pop())
    }

    /// Up to `max` messages in any state, from the first or from past the message `after`.
    pub fn list(&mut self, after: Option<u64>, max: usize) -> Result<Page> {
        self.ask(format_args!("LIST max={max}{}", option("after", after)), read_json)
    }

    pub fn settings(&mut self) -> Result<Settings> {
        self.change_settings(&[])
    }

    /// Makes all the changes or none, and returns the settings that result.
    pub fn change_settings(&mut self, changes: &[Setting]) -> Result<Settings> {
        let statement =
            changes.iter().fold("SETTINGS".to_owned(), |start, change| format!("{start} {change}"));
        self.ask(statement, read_json)
    }

    /// Removes one message. False if the queue has none with that id.
    pub fn cancel(&mut self, id: u64) -> Result<bool> {
        match self.ask(format_args!("CANCEL {id}"), read_ack) {
            Err(error) if error.code() == Some("NOT_FOUND") => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Moves every message that is not leased to the queue `to`, and returns how many.
    pub fn move_all(&mut self, to: &str) -> Result<u64> {
        self.ask(naming("MOVE", to).map_err(Error::Invalid)?, read_acked_number)
    }

    /// Removes every message, leased and delayed ones too.
    pub fn purge(&mut self) -> Result<()> {
        self.ask("PURGE", read_ack)
    }

    /// Deletes the queue with its messages and settings.
    pub fn drop_queue(&mut self) -> Result<()> {
        self.ask("DROP", read_ack)
    }
}

fn without_needless_fraction<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    let whole = *number as i64;
    if whole as f64 == *number { out.serialize_i64(whole) } else { out.serialize_f64(*number) }
}

mod as_seconds {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
        match duration {
            // One division gives the nearest float to 1.118; `as_secs_f64` adds two and can miss it.
            Some(duration) => super::without_needless_fraction(&(duration.as_nanos() as f64 / 1e9), out),
            None => out.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
        Option::deserialize(input)?.map(Duration::try_from_secs_f64).transpose().map_err(Error::custom)
    }
}

mod as_text_or_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize, Serialize)]
    enum Body<T> {
        #[serde(rename = "body")]
        Text(T),
        #[serde(rename = "body_base64")]
        Base64(String),
    }

    pub fn serialize<S: Serializer>(body: &[u8], out: S) -> Result<S::Ok, S::Error> {
        str::from_utf8(body)
            .map_or_else(|_| Body::Base64(BASE64_STANDARD.encode(body)), Body::Text)
            .serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        match Body::<String>::deserialize(input)? {
            Body::Text(text) => Ok(text.into()),
            Body::Base64(encoded) => BASE64_STANDARD.decode(encoded).map_err(Error::custom),
        }
    }
}
