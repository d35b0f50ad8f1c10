//! The stream structure: applying changes, describing itself, and expiring.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use triomphe::Arc;

use super::{Id, Open};
use crate::sorted_map::unshared;
use crate::structure::fault_in_number;
use crate::{Body, Footprint, Snapshot, SortedMap, Structure, Time};

/// Well under a millisecond of work, so that a million streams due together do not freeze the loop.
const EXPIRIES_PER_TICK: usize = 256;

/// Stands for a stream in stored data. It is a hash of the key's hash, and so lets nobody read or write.
pub type Digest = [u8; 16];

/// What is stored about streams. The order of variants and fields is part of the file format.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// A new message, with its body. Those with ids below `keep_from` go.
    Post {
        stream: Digest,
        id: Id,
        posted_at: Time,
        by_hash: bool,
        keep_from: Id,
    },
    Expire {
        stream: Digest,
    },
    /// The highest id that an expired stream had.
    Counters {
        last_expired_id: Id,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many messages a stream keeps.
    pub length: u64,
    /// How long a stream outlives its last post.
    pub ttl: Duration,
    pub max_streams: usize,
}

impl Default for Config {
    fn default() -> Self {
        Config { length: 100, ttl: Duration::from_secs(5 * 86_400), max_streams: 1_000_000 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Streams {
    pub(super) config: Config,
    by_digest: SortedMap<Digest, Arc<Stream>>,
    /// Each stream, at its `booked_at`.
    agenda: SortedMap<(Time, Digest), ()>,
    /// A new stream counts on from here, so that a reader who resumes after an expiry misses nothing.
    pub(super) last_expired_id: Id,
    footprint: Footprint,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Stream {
    pub messages: SortedMap<Id, Stored>,
    stored_bytes: u64,
    posted_at: Time,
    /// The time of some earlier post. Catching up only when it comes due keeps the agenda off a post's path.
    booked_at: Time,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    pub body: Body,
    pub by_hash: bool,
}

impl Stream {
    pub fn last_id(&self) -> Id {
        self.messages.last().map_or(0, |(id, _)| *id)
    }

    fn footprint(&self) -> Footprint {
        footprint(1, self.messages.len(), self.stored_bytes)
    }
}

pub(super) fn footprint(streams: usize, messages: usize, body_bytes: u64) -> Footprint {
    /// A stream, its places in the two maps, and its first small chunk.
    const STREAM_MEMORY_BYTES: usize = size_of::<Stream>() + 256;
    const RECORD_BYTES: usize = 40;
    Footprint {
        body_bytes,
        snapshot_bytes: (messages * RECORD_BYTES) as u64,
        memory_bytes: (streams * STREAM_MEMORY_BYTES + messages * size_of::<(Id, Stored)>()) as u64,
    }
}

impl Streams {
    pub fn new(config: Config) -> Streams {
        Streams { config, ..Streams::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_digest.len()
    }

    /// The agenda can lag when much comes due at once, so this looks at the time itself.
    pub(super) fn get(&self, digest: Digest, now: Time) -> Option<&Stream> {
        let stream = self.by_digest.get(&digest)?;
        (now < stream.posted_at + self.config.ttl).then_some(stream)
    }

    fn add(&mut self, digest: Digest, id: Id, stored: Stored, posted_at: Time, keep_from: Id) {
        let Some(stream) = self.by_digest.get_mut(&digest).map(unshared) else {
            let stream = Stream { booked_at: posted_at, ..Stream::default() };
            self.footprint += stream.footprint();
            self.agenda.insert((posted_at, digest), ());
            self.by_digest.insert(digest, Arc::new(stream));
            return self.add(digest, id, stored, posted_at, keep_from);
        };
        if id <= stream.last_id() {
            return;
        }
        self.footprint -= stream.footprint();
        while let Some(&(old_id, old)) = stream.messages.first().filter(|(id, _)| *id < keep_from) {
            stream.messages.remove(&old_id);
            stream.stored_bytes -= old.body.stored_bytes() as u64;
        }
        stream.messages.insert(id, stored);
        stream.stored_bytes += stored.body.stored_bytes() as u64;
        stream.posted_at = posted_at;
        self.footprint += stream.footprint();
    }

    fn book_last_post(&mut self, digest: Digest) {
        let Some(stream) = self.by_digest.get_mut(&digest).map(unshared) else { return };
        self.agenda.remove(&(stream.booked_at, digest));
        stream.booked_at = stream.posted_at;
        self.agenda.insert((stream.booked_at, digest), ());
    }
}

/// Removes a stream whose time is up, if it is still there.
pub(super) fn expire(streams: &mut Open<'_>, stream: Digest) {
    if streams.by_digest.get(&stream).is_some() {
        streams.commit(Change::Expire { stream });
    }
}

impl Structure for Streams {
    const NAME: &'static str = "streams";
    type Change<'a> = Change;

    fn apply(&mut self, change: Change, body: Option<Body>) {
        match change {
            Change::Post { stream, id, posted_at, by_hash, keep_from } => {
                let Some(body) = body else { return };
                self.add(stream, id, Stored { body, by_hash }, posted_at, keep_from);
            }
            Change::Expire { stream: digest } => {
                let Some(stream) = self.by_digest.remove(&digest) else { return };
                self.footprint -= stream.footprint();
                self.agenda.remove(&(stream.booked_at, digest));
                self.last_expired_id = self.last_expired_id.max(stream.last_id());
            }
            Change::Counters { last_expired_id } => {
                self.last_expired_id = self.last_expired_id.max(last_expired_id);
            }
        }
    }

    fn fault_in(&mut self, change: &Change, body: Option<(&[u8], &[u8])>) -> Option<&'static str> {
        match change {
            Change::Post { .. } if !body.is_some_and(|(_, data)| super::is_body(data)) => {
                Some("a post's body must be one line of JSON that starts with {\"created\":")
            }
            Change::Post { stream, id, .. }
                if *id <= self.by_digest.get(stream).map_or(0, |it| it.last_id()) =>
            {
                Some("a stream's ids must start above 0, and rise")
            }
            Change::Post { id, .. } | Change::Counters { last_expired_id: id } => fault_in_number(*id),
            Change::Expire { .. } => None,
        }
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        for (digest, stream) in self.by_digest.iter() {
            for &(id, Stored { body, by_hash }) in stream.messages.iter() {
                let posted_at = stream.posted_at;
                snapshot
                    .add(Change::Post { stream: *digest, id, posted_at, by_hash, keep_from: 0 }, Some(body));
            }
        }
        if self.last_expired_id > 0 {
            snapshot.add(Change::Counters { last_expired_id: self.last_expired_id }, None);
        }
    }

    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn tick(streams: &mut Open<'_>) {
        let now = streams.now();
        for _ in 0..EXPIRIES_PER_TICK {
            match streams.agenda.first().filter(|_| streams.next_due() <= now) {
                None => return,
                Some(&((_, digest), ())) if streams.get(digest, now).is_none() => expire(streams, digest),
                Some(&((_, digest), ())) => streams.volatile().book_last_post(digest),
            }
        }
    }

    fn next_due(&self) -> Time {
        self.agenda.first().map_or(Time::NEVER, |((time, _), ())| *time + self.config.ttl)
    }
}
