//! Adding messages.

use std::borrow::Cow;
use std::time::Duration;

use super::change::{Change, Details, Digest, State, digest};
use super::queue::{DETAILED_MEMORY_BYTES, QUEUE_MEMORY_BYTES, Queue};
use super::{DEFAULT_PRIORITY, Id, Open, Queues, key};
use crate::access::Right;
use crate::units::quoted;
use crate::{Body, Code, Context, Name, Options, Result, Time};

const DEDUP_WINDOW: Duration = Duration::from_secs(300);
/// A record's share of the log and of a snapshot, beside its body and the queue's name.
const RECORD_BYTES: usize = 64;
/// The queues share one body in the log, but a dump has a copy for each.
const MAX_FAN_OUT_BYTES: usize = 64 << 20;

/// A message to add.
#[derive(Clone, Debug, Default)]
pub struct Push<'a> {
    pub body: &'a [u8],
    pub content_type: Cow<'a, [u8]>,
    priority: Option<f64>,
    delay: Option<Duration>,
    ttl: Option<Duration>,
    dedup: Option<Digest>,
}

impl<'a> Push<'a> {
    pub fn plain(body: &'a [u8]) -> Self {
        Push { body, ..Push::default() }
    }

    /// Takes `priority`, `delay`, `ttl` and `dedup` from `options`.
    pub fn with_options(body: &'a [u8], options: &mut Options<'_>) -> Result<Self> {
        let dedup = options.bytes("dedup")?;
        if dedup.as_ref().is_some_and(|key| key.is_empty()) {
            return Err(
                Code::BAD_OPTION.because("bad dedup: the key is empty; give one or leave the option out")
            );
        }
        Ok(Push {
            priority: options.number("priority")?,
            delay: options.duration("delay")?.filter(|delay| !delay.is_zero()),
            ttl: options.positive_duration("ttl")?,
            dedup: dedup.map(|key| digest(&key)),
            ..Push::plain(body)
        })
    }

    fn check(&self, context: &Context<'_>) -> Result<()> {
        context.admit_request(self.body.len() as u64)?;
        if !is_content_type(&self.content_type) {
            return Err(Code::BAD_OPTION
                .because("bad type: a content type is at most 255 printable ASCII characters"));
        }
        Ok(())
    }

    /// The message that this one repeats.
    fn original(&self, queue: Option<&Queue>, now: Time) -> Option<Id> {
        queue?.extras().dedup.original(self.dedup?, now)
    }

    #[inline(always)]
    fn details(&self, queue: Option<&Queue>, name: &Name<'_>, now: Time) -> Result<Details> {
        let expires = self.ttl.map(|ttl| now + ttl).or_else(|| queue?.settings().expiry(now));
        let state = match self.delay.map(|delay| now + delay) {
            Some(until) if expires.is_some_and(|expires| expires <= until) => {
                return Err(Code::BAD_OPTION.because(format!(
                    "the message would expire on {} before its delay ends; ttl counts from the push",
                    quoted(&**name)
                )));
            }
            Some(until) => State::Delayed { until },
            None => State::Ready,
        };
        Ok(Details { priority: self.priority.unwrap_or(DEFAULT_PRIORITY), state, expires, ..Details::PLAIN })
    }

    #[inline(always)]
    fn decide(&self, queues: &Open<'_>, name: &Name<'_>, growth: &mut Growth) -> Result<Decision> {
        let queue = queues.get(name);
        if let Some(id) = self.original(queue, queues.now()) {
            return Ok(Decision::Repeats(id));
        }
        growth.add(queues, queue, name, 1, self.body.len() + self.content_type.len())?;
        let details = self.details(queue, name, queues.now())?;
        Ok(Decision::Add { details, was_empty: queue.is_none_or(|queue| queue.ready() == 0) })
    }

    #[inline(always)]
    fn commit(
        &self,
        queues: &mut Open<'_>,
        name: &Name<'_>,
        decision: Decision,
        body: &mut Option<Body>,
    ) -> Id {
        let (details, was_empty) = match decision {
            Decision::Repeats(id) => return id,
            Decision::Add { details, was_empty } => (details, was_empty),
        };
        let (id, now) = (queues.last_id + 1, queues.now());
        queues.commit_sharing(
            Change::arrival(name, id, seconds(now), details),
            body,
            &self.content_type,
            self.body,
        );
        if let Some(key) = self.dedup {
            queues.commit(Change::Remember { queue: name.borrowed(), key, id, until: now + DEDUP_WINDOW });
        }
        // Nobody waits on a queue that has a message ready.
        if was_empty {
            queues.wake(key(name));
        }
        id
    }
}

/// It goes into HTTP headers as it is.
#[inline]
pub(super) fn is_content_type(text: &[u8]) -> bool {
    text.len() <= Body::MAX_LABEL_BYTES && text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))
}

enum Decision {
    Repeats(Id),
    Add { details: Details, was_empty: bool },
}

pub fn push(context: &mut Context<'_>, name: &Name<'_>, message: &Push<'_>) -> Result<Id> {
    context.require(Right::Push, name)?;
    message.check(context)?;
    let queues = &mut context.open::<Queues>(Right::Push, name)?;
    let mut growth = Growth::default();
    let decision = message.decide(queues, name, &mut growth)?;
    growth.admit(queues)?;
    Ok(message.commit(queues, name, decision, &mut None))
}

/// Pushes to every queue or to none, and gives the id in each. A name that is repeated counts once.
pub fn push_all(context: &mut Context<'_>, names: &[Name<'_>], message: &Push<'_>) -> Result<Vec<Id>> {
    message.check(context)?;
    let (queues, names) = &mut open_all(context, names)?;
    check_fan_out(names.len(), message.body.len())?;
    let mut growth = Growth::default();
    let decisions =
        names.iter().map(|name| message.decide(queues, name, &mut growth)).collect::<Result<Vec<_>>>()?;
    growth.admit(queues)?;
    let (decided, body) = (names.iter().zip(decisions), &mut None);
    Ok(decided.map(|(name, decision)| message.commit(queues, name, decision, body)).collect())
}

/// Opens the queues to add to each, and gives their names without repeats.
pub(super) fn open_all<'c, 'n>(
    context: &'c mut Context<'_>,
    names: &'n [Name<'n>],
) -> Result<(Open<'c>, Vec<&'n Name<'n>>)> {
    let mut seen = std::collections::BTreeSet::new();
    let names: Vec<_> = names.iter().filter(|name| names.len() == 1 || seen.insert(*name)).collect();
    names.iter().try_for_each(|name| context.require(Right::Push, name))?;
    let first = names.first().ok_or_else(|| Code::BAD_NAME.because("no queue is named"))?;
    Ok((context.open(Right::Push, first)?, names))
}

pub(super) fn check_fan_out(queues: usize, bytes_each: usize) -> Result<()> {
    if queues > 1 && queues * bytes_each > MAX_FAN_OUT_BYTES {
        return Err(
            Code::TOO_LARGE.because("the copies for these queues come to over 64 MiB; post to fewer at once")
        );
    }
    Ok(())
}

/// How many more messages a queue's `max_length` allows.
pub(super) fn places_left(queues: &Queues, name: &Name<'_>) -> usize {
    let Some(queue) = queues.get(name) else { return usize::MAX };
    let taken = queue.length() + queues.long_post.upgrade().map_or(0, |claim| claim.places_in(name));
    queue.settings().max_length.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(taken))
}

pub(super) fn check_length(queues: &Queues, name: &Name<'_>, messages: usize) -> Result<()> {
    match queues.get(name).and_then(|queue| Some((queue.length(), queue.settings().max_length?))) {
        Some((length, limit)) if messages > places_left(queues, name) => Err(Code::QUEUE_FULL.because(format!(
            "{} holds {length} messages and its max_length is {limit}; consume some, or raise the setting",
            quoted(&**name),
        ))),
        _ => Ok(()),
    }
}

/// What a request is about to add, gathered so that it is admitted whole or not at all.
#[derive(Default)]
pub(super) struct Growth {
    queues: usize,
    messages: usize,
    disk_bytes: usize,
}

impl Growth {
    #[inline(always)]
    pub fn add(
        &mut self,
        queues: &Queues,
        queue: Option<&Queue>,
        name: &Name<'_>,
        messages: usize,
        bytes: usize,
    ) -> Result<()> {
        if queue.is_some_and(|queue| queue.settings().max_length.is_some()) {
            check_length(queues, name, messages)?;
        }
        self.queues += usize::from(queue.is_none());
        self.messages += messages;
        self.disk_bytes += bytes + messages.max(1) * (RECORD_BYTES + 2 * name.len());
        Ok(())
    }

    /// Messages that only change queue take no more memory than they did.
    pub fn of_moved(self) -> Growth {
        Growth { messages: 0, ..self }
    }

    #[inline(always)]
    pub fn admit(&self, queues: &mut Open<'_>) -> Result<()> {
        let limit = queues.config.max_queues;
        if self.queues > 0 && queues.by_name.len() + self.queues > limit {
            return Err(
                Code::LIMIT.because(format!("there are {limit} queues; delete some, or raise --max-queues"))
            );
        }
        let (disk_bytes, memory_bytes) = self.room();
        queues.admit(disk_bytes, memory_bytes)
    }

    /// The bytes of disk and of memory.
    #[inline]
    pub fn room(&self) -> (u64, u64) {
        let memory_bytes = self.messages * DETAILED_MEMORY_BYTES + self.queues * QUEUE_MEMORY_BYTES;
        (self.disk_bytes as u64, memory_bytes as u64)
    }
}

pub(super) fn seconds(time: Time) -> u32 {
    u32::try_from(time.0 / 1000).unwrap_or(u32::MAX)
}
