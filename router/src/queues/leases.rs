//! How a lease ends: done, retried, released or run out.

use std::fmt;
use std::time::Duration;

use super::change::{Change, Details, State};
use super::pop::became_ready;
use super::{Id, Open, Queues};
use crate::access::Right;
use crate::units::{hexadecimal, quoted};
use crate::{Code, Context, Name, Options, Refusal, Result};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// Names one delivery of one message. It also leads to the queue, so a new connection can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    id: Id,
    lease: u64,
    /// The top of the hash of the queue's name.
    queue: u32,
}

impl Receipt {
    pub(super) fn new(queue: &Name<'_>, id: Id, lease: u64) -> Receipt {
        Receipt { id, lease, queue: (queue.hash() >> 32) as u32 }
    }

    fn parse(text: &[u8]) -> Option<Receipt> {
        let mut parts = str::from_utf8(text).ok()?.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let receipt =
            Receipt { id: parts.next()??, lease: parts.next()??, queue: parts.next()??.try_into().ok()? };
        parts.next().is_none().then_some(receipt)
    }

    pub fn write(&self, output: &mut Vec<u8>) {
        for (nth, part) in [self.id, self.lease, self.queue.into()].into_iter().enumerate() {
            output.extend((nth > 0).then_some(b'-'));
            output.extend(hexadecimal(part));
        }
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        text.escape_ascii().fmt(formatter)
    }
}

/// What the holder of a lease says about it.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Done,
    /// The attempt failed. `max_attempts` applies beside the queue's own setting.
    Retry {
        delay: Option<Duration>,
        max_attempts: Option<u64>,
    },
    /// No attempt was made: the message is ready at once, as it was before.
    Release,
    /// The lease now ends after this long.
    Touch(Duration),
}

impl Verdict {
    /// Takes `delay` and `max_attempts` from `options`.
    pub fn retry(options: &mut Options<'_>) -> Result<Verdict> {
        Ok(Verdict::Retry { delay: options.duration("delay")?, max_attempts: options.count("max_attempts")? })
    }

    /// Takes `lease` from `options`.
    pub fn touch(options: &mut Options<'_>) -> Result<Verdict> {
        Ok(Verdict::Touch(options.positive_duration("lease")?.unwrap_or(DEFAULT_LEASE)))
    }
}

/// Acts on a receipt. If `within` is given, the lease must be on that queue.
pub fn conclude(
    context: &mut Context<'_>,
    within: Option<&Name<'_>>,
    receipt: &[u8],
    verdict: Verdict,
) -> Result<()> {
    within.map_or(Ok(()), |name| context.require(Right::Pop, name))?;
    let (name, id, details) = find(context.browse(Right::Pop)?.0, receipt)
        .filter(|(name, ..)| within.is_none_or(|within| within == name))
        .ok_or_else(|| stale(receipt))?;
    let queues = &mut context.open::<Queues>(Right::Pop, &name)?;
    match (verdict, details.state) {
        (Verdict::Touch(length), State::Leased { lease, .. }) => {
            let state = State::Leased { until: queues.now() + length, lease };
            queues.commit(Change::Update { queue: name, id, details: Details { state, ..details } });
        }
        (Verdict::Touch(_), _) => unreachable!("only a leased message has a receipt"),
        (Verdict::Done, _) => queues.commit(Change::Remove { queue: name, id }),
        (Verdict::Release, _) => {
            requeue(
                queues,
                &name,
                id,
                Details { attempts: details.attempts.saturating_sub(1), ..details },
                Duration::ZERO,
            );
        }
        (Verdict::Retry { delay, max_attempts }, _) => {
            fail(
                queues,
                &name,
                id,
                details,
                delay.unwrap_or_else(|| back_off(details.attempts)),
                max_attempts,
            );
        }
    }
    Ok(())
}

fn find(queues: &Queues, receipt: &[u8]) -> Option<(Name<'static>, Id, Details)> {
    let Receipt { id, lease, queue } = Receipt::parse(receipt)?;
    let lowest = u64::from(queue) << 32;
    queues.with_hash(lowest, lowest | u64::from(u32::MAX)).find_map(|(name, queue)| {
        let details = queue.get(id)?.details;
        matches!(details.state, State::Leased { lease: held, .. } if held == lease)
            .then(|| (name.clone(), id, details))
    })
}

fn stale(receipt: &[u8]) -> Refusal {
    let cause = "it ran out or was settled already, or the message is gone";
    Code::STALE_RECEIPT.because(format!("no lease has the receipt {}: {cause}", quoted(receipt)))
}

fn back_off(attempts: u32) -> Duration {
    FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(LONGEST_BACK_OFF)
}

/// An attempt has failed: try again after `delay`, or dead-letter the message if that was its last.
pub(super) fn fail(
    queues: &mut Open<'_>,
    name: &Name<'_>,
    id: Id,
    details: Details,
    delay: Duration,
    max_attempts: Option<u64>,
) {
    let Some(settings) = queues.get(name).map(|queue| queue.settings()) else { return };
    let mut limits = max_attempts.into_iter().chain(settings.max_attempts);
    if details.has_expired(queues.now()) || !limits.any(|limit| u64::from(details.attempts) >= limit) {
        return requeue(queues, name, id, details, delay);
    }
    // No limit applies to the move, since refusing it could only lose the message or retry it for ever.
    let to = settings.dead_letter_of(name);
    let expires = queues.get(&to).and_then(|dead| dead.settings().expiry(queues.now()));
    let details = Details { attempts: 0, state: State::Ready, expires, ..details };
    queues.commit(Change::Move { queue: name.borrowed(), id, to: to.borrowed(), details });
    became_ready(queues, &to);
}

/// Puts a message back in its old place, to be ready after `delay`.
pub(super) fn requeue(queues: &mut Open<'_>, name: &Name<'_>, id: Id, details: Details, delay: Duration) {
    let queue = name.borrowed();
    if details.has_expired(queues.now()) {
        queues.commit(Change::Remove { queue, id });
    } else if delay.is_zero() {
        queues.commit(Change::Update { queue, id, details: Details { state: State::Ready, ..details } });
        became_ready(queues, name);
    } else {
        let state = State::Delayed { until: queues.now() + delay };
        queues.commit(Change::Update { queue, id, details: Details { state, ..details } });
    }
}
