//! A message as clients see it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::change::State;
use super::entry::Entry;
use super::{Open, Receipt, items};
use crate::Result;

/// Unique across all queues, and never reused.
pub type Id = u64;

pub const DEFAULT_PRIORITY: f64 = 10.0;

/// Shows as JSON does, but with no fraction on a whole number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Priority(pub f64);

impl Priority {
    fn whole(self) -> Option<i64> {
        Some(self.0 as i64).filter(|&whole| whole as f64 == self.0 && whole != i64::MAX)
    }

    pub fn write(self, output: &mut Vec<u8>) {
        serde_json::to_writer(output, &self).expect("a Vec takes any write");
    }
}

impl Serialize for Priority {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.whole() {
            Some(whole) => serializer.serialize_i64(whole),
            None => serializer.serialize_f64(self.0),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub id: Id,
    pub body: Bytes,
    /// Empty if the sender gave none. It holds only printable ASCII.
    pub content_type: Bytes,
    pub priority: Priority,
    /// How often it has been leased before, plus one if this is a delivery.
    pub attempts: u32,
    /// Present when this delivery is a lease.
    pub receipt: Option<Receipt>,
    /// `ready`, `leased` or `delayed`, in a listing.
    pub state: Option<&'static str>,
}

impl Message {
    #[inline(always)]
    pub(super) fn read(queues: &mut Open<'_>, id: Id, entry: &Entry) -> Result<Message> {
        let Entry { stored, details } = entry;
        let contents = queues.read(stored.body).map_err(|mut refusal| {
            refusal.message = format!("message {id}: {}, or cancel the message", refusal.message);
            refusal
        })?;
        let priority = Priority(details.priority);
        let (body, content_type) = match details.item {
            None => (contents.data, contents.label),
            Some(_) => (items::to_json(&contents.data, priority), Bytes::from_static(b"application/json")),
        };
        Ok(Message {
            id,
            body,
            content_type,
            priority,
            attempts: details.attempts,
            receipt: None,
            state: None,
        })
    }

    pub(super) fn listed(self, state: State) -> Message {
        let state = match state {
            State::Ready | State::Reserved => "ready",
            State::Delayed { .. } => "delayed",
            State::Leased { .. } => "leased",
        };
        Message { state: Some(state), ..self }
    }

    /// The content type, or `text/plain` if it has none.
    pub fn type_or_text(&self) -> &str {
        str::from_utf8(&self.content_type).ok().filter(|text| !text.is_empty()).unwrap_or("text/plain")
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        match str::from_utf8(&self.body) {
            Ok(text) => map.serialize_entry("body", text)?,
            Err(_) => map.serialize_entry("body_base64", &BASE64_STANDARD.encode(&self.body))?,
        }
        map.serialize_entry("type", self.type_or_text())?;
        map.serialize_entry("priority", &self.priority)?;
        map.serialize_entry("attempts", &self.attempts)?;
        if let Some(receipt) = &self.receipt {
            map.serialize_entry("receipt", &format_args!("{receipt}"))?;
        }
        if let Some(state) = self.state {
            map.serialize_entry("state", state)?;
        }
        map.end()
    }
}
