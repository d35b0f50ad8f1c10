//! Priority items: messages with a key, which absorb later posts of that key while they are ready.
//!
//! An item's body is its key, then a newline and its value if it has one, both as JSON.

use std::ops::Range;

use bytes::Bytes;

use super::change::{Change, Details, Digest, ItemKey, digest};
use super::push::seconds;
use super::queue::Queue;
use super::{Id, Open, Priority};
use crate::units::is_json;
use crate::{Body, Name};

/// The items of one post.
#[derive(Debug, Default)]
pub struct Items {
    /// Each with where its body lies.
    items: Vec<(ItemKey, f64, Range<usize>)>,
    bodies: Vec<u8>,
}

pub(super) struct Item<'a> {
    pub key: ItemKey,
    pub priority: f64,
    body: &'a [u8],
}

impl Items {
    /// `key` and `value` are JSON on one line. Two keys are the same if their text is, so give one spelling.
    pub fn add(&mut self, key: &str, priority: f64, value: Option<&str>) {
        let start = self.bodies.len();
        let parts = [key, value.map_or("", |_| "\n"), value.unwrap_or_default()];
        self.bodies.reserve(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| self.bodies.extend_from_slice(part.as_bytes()));
        let key = ItemKey { key: digest(key.as_bytes()), has_value: value.is_some() };
        self.items.push((key, priority, start..self.bodies.len()));
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub(super) fn body_bytes(&self) -> usize {
        self.bodies.len()
    }

    pub(super) fn get(&self, position: usize) -> Item<'_> {
        let (key, priority, ref body) = self.items[position];
        Item { key, priority, body: &self.bodies[body.clone()] }
    }
}

impl Item<'_> {
    pub fn key_text(&self) -> &[u8] {
        split(self.body).0
    }

    /// Adds the item to a queue, or to the ready one there that has its key.
    pub fn post(&self, queues: &mut Open<'_>, name: &Name<'_>, shared: &mut Option<Body>) {
        let (queue, now) = (queues.get(name), queues.now());
        let expires = queue.and_then(|queue| queue.settings().expiry(now));
        let posted = Details { priority: self.priority, expires, item: Some(self.key), ..Details::PLAIN };
        let change = match queue.and_then(|queue| find(queue, self.key.key)) {
            None => Change::arrival(name, queues.last_id + 1, seconds(now), posted),
            Some((id, queued)) => {
                let update = Change::Update { queue: name.borrowed(), id, details: combined(queued, posted) };
                if !self.key.has_value {
                    return queues.commit(update);
                }
                update
            }
        };
        queues.commit_sharing(change, shared, b"", self.body);
    }
}

pub(super) fn find(queue: &Queue, key: Digest) -> Option<(Id, Details)> {
    let id = queue.detailed().items_with(key).next()?;
    Some((id, queue.get(id)?.details))
}

/// Merges one pair of ready items that share a key, as when a delivery has come back. False if there is none.
pub(super) fn merge_twins(queues: &mut Open<'_>, name: &Name<'_>) -> bool {
    let twins = queues.get(name).and_then(|queue| {
        let (into, id) = queue.detailed().first_twins()?;
        Some((into, id, combined(queue.get(into)?.details, queue.get(id)?.details)))
    });
    let Some((into, id, details)) = twins else { return false };
    queues.commit(Change::Merge { queue: name.borrowed(), id, into, details });
    true
}

fn combined(older: Details, newer: Details) -> Details {
    let has_value = newer.item.is_some_and(|item| item.has_value);
    Details {
        // A post that overflows is refused, but a merge has nobody to refuse.
        priority: (older.priority + newer.priority).clamp(f64::MIN, f64::MAX),
        // The newer post must not expire sooner for having been absorbed.
        expires: older.expires.zip(newer.expires).map(|(older, newer)| older.max(newer)),
        item: if has_value { newer.item } else { older.item },
        ..older
    }
}

pub(super) fn is_body_of(item: ItemKey, body: &[u8]) -> bool {
    let (key, value) = split(body);
    digest(key) == item.key && is_json(key) && value.map(is_json) == item.has_value.then_some(true)
}

/// A body's key and value.
fn split(body: &[u8]) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(b'\n', body).map_or((body, None), |newline| (&body[..newline], Some(&body[newline + 1..])))
}

pub(super) fn to_json(body: &[u8], priority: Priority) -> Bytes {
    let (key, value) = split(body);
    let mut json = Vec::with_capacity(body.len() + 64);
    json.extend_from_slice(b"{\"key\":");
    json.extend_from_slice(key);
    json.extend_from_slice(b",\"priority\":");
    priority.write(&mut json);
    if let Some(value) = value {
        json.extend_from_slice(b",\"value\":");
        json.extend_from_slice(value);
    }
    json.push(b'}');
    json.into()
}
