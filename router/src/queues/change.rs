//! What is stored about queues. The order of variants and fields is part of the file format.

use serde::{Deserialize, Serialize};

use super::{DEFAULT_PRIORITY, Id};
use crate::{Name, Time};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub enum Change<'a> {
    /// A new message, with its body, that uses no option.
    Push {
        queue: Name<'a>,
        id: Id,
        pushed_at_seconds: u32,
    },
    /// Any other new message, with its body.
    Put {
        queue: Name<'a>,
        id: Id,
        pushed_at_seconds: u32,
        details: Details,
    },
    /// New details, and a new body if one is given.
    Update {
        queue: Name<'a>,
        id: Id,
        details: Details,
    },
    Remove {
        queue: Name<'a>,
        id: Id,
    },
    Move {
        queue: Name<'a>,
        id: Id,
        to: Name<'a>,
        details: Details,
    },
    /// Removes the item `id`, whose value, if it has one, replaces that of `into`.
    Merge {
        queue: Name<'a>,
        id: Id,
        into: Id,
        details: Details,
    },
    Purge {
        queue: Name<'a>,
    },
    Delete {
        queue: Name<'a>,
    },
    Configure {
        queue: Name<'a>,
        settings: Settings,
    },
    /// A dedup key was used for the message `id`.
    Remember {
        queue: Name<'a>,
        key: Digest,
        id: Id,
        until: Time,
    },
    Forget {
        queue: Name<'a>,
        key: Digest,
    },
    /// The highest numbers given out so far, which are never given again.
    Counters {
        last_id: Id,
        last_lease: u64,
    },
    RemoveMany {
        queue: Name<'a>,
        ids: Vec<Id>,
    },
}

/// The first half of a SHA-256, which stands for a key of any length.
pub type Digest = [u8; 16];

pub fn digest(key: &[u8]) -> Digest {
    *<sha2::Sha256 as sha2::Digest>::digest(key).first_chunk().expect("32 bytes hold 16")
}

/// All that can set a message apart from a plain one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Details {
    pub priority: f64,
    pub attempts: u32,
    pub state: State,
    pub expires: Option<Time>,
    pub item: Option<ItemKey>,
}

impl Details {
    pub const PLAIN: Details =
        Details { priority: DEFAULT_PRIORITY, attempts: 0, state: State::Ready, expires: None, item: None };

    pub fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum State {
    Ready,
    Delayed {
        until: Time,
    },
    Leased {
        until: Time,
        lease: u64,
    },
    /// On its way to a client that popped it. This is never stored: after a crash it is ready again.
    /// It must stay last, since serde counts a skipped variant when it writes but not when it reads.
    #[serde(skip)]
    Reserved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ItemKey {
    pub key: Digest,
    pub has_value: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub max_attempts: Option<u64>,
    #[serde(deserialize_with = "owned_name")]
    pub dead_letter: Option<Name<'static>>,
    pub max_length: Option<u64>,
    pub ttl_ms: Option<u64>,
}

fn owned_name<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Name<'static>>, D::Error> {
    Ok(Option::<Name<'de>>::deserialize(deserializer)?.map(|name| name.owned()))
}

impl Settings {
    pub(super) fn expiry(&self, now: Time) -> Option<Time> {
        self.ttl_ms.map(|ttl_ms| Time(now.0.saturating_add(ttl_ms)))
    }

    pub(super) fn dead_letter_of(&self, queue: &Name<'_>) -> Name<'static> {
        const SUFFIX: &str = ".dead";
        self.dead_letter.clone().unwrap_or_else(|| {
            let mut stem = &queue[..queue.floor_char_boundary(Name::MAX_BYTES - SUFFIX.len())];
            // A name that is cut to fit must not come out as the queue's own.
            if queue[stem.len()..] == *SUFFIX {
                stem = &stem[..stem.floor_char_boundary(stem.len().saturating_sub(1))];
            }
            Name::new(&format!("{stem}{SUFFIX}")).expect("a valid name and a suffix that fits").owned()
        })
    }
}
