//! Priority items: messages with a key, which absorb later posts of that key while they are ready.
//!
//! An item's body is its key, then a newline and its value if it has one, both as JSON.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::change::{Change, Details, Digest, ItemKey, digest};
use super::push::{Growth, open_all, seconds};
use super::queue::Queue;
use super::{Id, Open, Priority, key};
use crate::units::quoted;
use crate::{Code, Context, Name, Result};

/// The most that an item logs beside its body, new or not. It also bounds the work of a post to several queues.
const ITEM_RECORD_BYTES: usize = Name::MAX_BYTES + 128;

#[derive(Clone, Debug)]
pub struct Item {
    /// JSON on one line. Two keys are the same if their text is, so give it in one canonical form.
    pub key: String,
    pub priority: f64,
    /// JSON on one line.
    pub value: Option<String>,
}

/// Posts every item to every queue, or nothing at all.
pub fn post_items(context: &mut Context<'_>, names: &[Name<'_>], items: &[Item]) -> Result<()> {
    let bodies: Vec<_> = items.iter().map(|item| (digest(item.key.as_bytes()), item, body(item))).collect();
    let bytes: usize = bodies.iter().map(|(_, _, body)| body.len() + ITEM_RECORD_BYTES).sum();
    let (queues, names) = &mut open_all(context, names, bytes)?;
    if items.is_empty() {
        return Ok(());
    }
    let mut growth = Growth::default();
    for name in names.iter() {
        let queue = queues.get(name);
        growth.add(queue, name, count_new(queue, &bodies)?, bytes)?;
    }
    growth.admit(queues)?;
    for name in names.iter() {
        bodies.iter().for_each(|(key, item, body)| post(queues, name, *key, item, body.as_bytes()));
        queues.wake(key(name));
    }
    Ok(())
}

/// How many of the items would be new, having checked every sum that posting them would make.
fn count_new(queue: Option<&Queue>, items: &[(Digest, &Item, String)]) -> Result<usize> {
    let (mut sums, mut new) = (BTreeMap::new(), 0);
    for (key, item, _) in items {
        let sum = sums.entry(key).or_insert_with(|| {
            let queued = queue.and_then(|queue| find(queue, *key));
            new += usize::from(queued.is_none());
            queued.map_or(0.0, |(_, details)| details.priority)
        });
        *sum += item.priority;
        if !sum.is_finite() {
            let fault = format!("the priority of {} would not be a finite number", quoted(&item.key));
            return Err(Code::BAD_OPTION.because(fault));
        }
    }
    Ok(new)
}

fn find(queue: &Queue, key: Digest) -> Option<(Id, Details)> {
    let id = queue.detailed().items_with(key).next()?;
    Some((id, queue.get(id)?.details))
}

fn post(queues: &mut Open<'_>, name: &Name<'_>, key: Digest, item: &Item, body: &[u8]) {
    let (queue, now) = (queues.get(name), queues.now());
    let expires = queue.and_then(|queue| queue.settings().expiry(now));
    let posted = ItemKey { key, has_value: item.value.is_some() };
    let posted = Details { priority: item.priority, expires, item: Some(posted), ..Details::PLAIN };
    match queue.and_then(|queue| find(queue, key)) {
        None => {
            queues.commit_with(Change::arrival(name, queues.last_id + 1, seconds(now), posted), b"", body)
        }
        Some((id, queued)) => {
            let change = Change::Update { queue: name.borrowed(), id, details: combined(queued, posted) };
            if item.value.is_some() { queues.commit_with(change, b"", body) } else { queues.commit(change) }
        }
    }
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

fn body(item: &Item) -> String {
    item.value.as_ref().map_or_else(|| item.key.clone(), |value| [&item.key, "\n", value].concat())
}

pub(super) fn to_json(body: &[u8], priority: Priority) -> Bytes {
    let (key, value) = body.split_at(memchr::memchr(b'\n', body).unwrap_or(body.len()));
    let mut json = Vec::with_capacity(body.len() + 64);
    json.extend_from_slice(b"{\"key\":");
    json.extend_from_slice(key);
    json.extend_from_slice(b",\"priority\":");
    priority.write(&mut json);
    if let Some(value) = value.get(1..) {
        json.extend_from_slice(b",\"value\":");
        json.extend_from_slice(value);
    }
    json.push(b'}');
    json.into()
}
