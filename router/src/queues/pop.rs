//! Handing messages out.

use std::time::Duration;

use super::change::{Change, Details, State};
use super::entry::Entry;
use super::{Id, Message, Open, Queues, Receipt, items, key};
use crate::access::Right;
use crate::{Context, Name, Result, Step, Ticket};

/// Bounds one reply, and so how long it keeps other clients waiting.
pub(super) const MAX_BATCH_MESSAGES: u64 = 1000;
pub(super) const MAX_BATCH_BYTES: usize = 256 << 10;
/// How many expired messages one call clears away before it lets other clients run.
const SKIPS_PER_CALL: usize = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pop {
    /// How long to wait for a message; `Duration::MAX` is no limit.
    pub wait: Duration,
    /// Without a lease, the message is removed once the reply has reached the client.
    pub lease: Option<Duration>,
}

#[derive(Debug)]
pub enum Popped<T> {
    Found(T),
    /// There is none, and the wait is over.
    Empty,
    /// Take this step and ask again.
    Pending(Step),
}

/// Takes the front message. The caller must put it in its reply.
pub fn pop(context: &mut Context<'_>, name: &Name<'_>, how: Pop) -> Result<Popped<Message>> {
    pop_if(context, name, how, |_| Ok(()))
}

/// As [`pop`], but a message that `accept` refuses stays where it is.
#[inline(always)]
pub fn pop_if(
    context: &mut Context<'_>,
    name: &Name<'_>,
    how: Pop,
    accept: impl FnOnce(&Message) -> Result<()>,
) -> Result<Popped<Message>> {
    let queues = &mut context.open::<Queues>(Right::Pop, name)?;
    // A pop that gets nothing is still a use of the queue.
    match front(queues, name) {
        Popped::Found((id, entry)) => hand_out(queues, name, id, &entry, how.lease, accept)
            .inspect_err(|_| queues.volatile().mark_used(name)),
        Popped::Pending(step) => Ok(Popped::Pending(step)),
        Popped::Empty => {
            queues.volatile().mark_used(name);
            Ok(context.wait(key(name), how.wait).map_or(Popped::Empty, Popped::Pending))
        }
    }
}

#[inline(always)]
fn hand_out(
    queues: &mut Open<'_>,
    name: &Name<'_>,
    id: Id,
    entry: &Entry,
    lease: Option<Duration>,
    accept: impl FnOnce(&Message) -> Result<()>,
) -> Result<Popped<Message>> {
    let mut message = Message::read(queues, id, entry)?;
    accept(&message)?;
    message.attempts = message.attempts.saturating_add(1);
    match lease {
        None => {
            queues.volatile().reserve(name, id, entry);
            queues.deliver([name.hash(), id]);
        }
        Some(length) => {
            // One lease at a time is always granted, so that workers can drain any disk.
            if entry.details == Details::PLAIN && queues.get(name).is_some_and(|queue| queue.leased() > 0) {
                queues.admit_from_reserve()?;
            }
            let lease = queues.last_lease + 1;
            let state = State::Leased { until: queues.now() + length, lease };
            let details = Details { attempts: message.attempts, state, ..entry.details };
            queues.commit(Change::Update { queue: name.borrowed(), id, details });
            message.receipt = Some(Receipt::new(name, id, lease));
        }
    }
    Ok(Popped::Found(message))
}

/// Waits for one message, then takes whatever else is ready, up to `max`, 1,000 or about 256 KiB.
pub fn pop_batch(
    context: &mut Context<'_>,
    name: &Name<'_>,
    how: Pop,
    max: u64,
) -> Result<Popped<Vec<Message>>> {
    let (mut batch, mut bytes) = match pop(context, name, how)? {
        Popped::Found(first) => {
            let bytes = first.body.len();
            (vec![first], bytes)
        }
        Popped::Empty => return Ok(Popped::Empty),
        Popped::Pending(step) => return Ok(Popped::Pending(step)),
    };
    // A refusal part-way is left for the next request: the messages taken so far must go out.
    while (batch.len() as u64) < max.min(MAX_BATCH_MESSAGES)
        && bytes < MAX_BATCH_BYTES
        && let Ok(Popped::Found(message)) = pop(context, name, how)
    {
        bytes += message.body.len();
        batch.push(message);
    }
    Ok(Popped::Found(batch))
}

/// The message that a pop would take.
pub fn peek(context: &mut Context<'_>, name: &Name<'_>, wait: Duration) -> Result<Popped<Message>> {
    let queues = &mut context.open::<Queues>(Right::Read, name)?;
    Ok(match front(queues, name) {
        Popped::Found((id, entry)) => Popped::Found(Message::read(queues, id, &entry)?.listed(State::Ready)),
        Popped::Pending(step) => Popped::Pending(step),
        Popped::Empty => context.wait(key(name), wait).map_or(Popped::Empty, Popped::Pending),
    })
}

/// The agenda can lag when much comes due at once, so this deals with whatever is in the way.
#[inline(always)]
fn front(queues: &mut Open<'_>, name: &Name<'_>) -> Popped<(Id, Entry)> {
    for _ in 0..SKIPS_PER_CALL {
        let Some(queue) = queues.get(name) else { return Popped::Empty };
        match queue.front() {
            None => return Popped::Empty,
            Some(_) if queue.detailed().first_twins().is_some() => _ = items::merge_twins(queues, name),
            Some((id, _, details)) if details.has_expired(queues.now()) => {
                queues.commit(Change::Remove { queue: name.borrowed(), id });
            }
            Some((id, &stored, &details)) => return Popped::Found((id, Entry { stored, details })),
        }
    }
    Popped::Pending(Step::Yield)
}

pub(super) fn settle(queues: &mut Open<'_>, tickets: &[Ticket], arrived: bool) {
    for run in tickets.chunk_by(|[left, _], [right, _]| left == right) {
        let (name_hash, ids) = (run[0][0], run.iter().map(|&[_, id]| id));
        // Ids are unique, so no harm comes to another queue with this hash, or after a purge or a cancel.
        let names: Vec<_> = queues.with_hash(name_hash, name_hash).map(|(name, _)| name.clone()).collect();
        for queue in names {
            match *run {
                _ if !arrived => ids.clone().for_each(|id| give_back(queues, &queue, id)),
                [[_, id]] => queues.commit(Change::Remove { queue, id }),
                _ => queues.commit(Change::RemoveMany { queue, ids: ids.clone().collect() }),
            }
        }
    }
}

fn give_back(queues: &mut Open<'_>, name: &Name<'_>, id: Id) {
    let entry = queues.get(name).and_then(|queue| queue.get(id));
    let Some(Entry { details, .. }) = entry.filter(|entry| entry.details.state == State::Reserved) else {
        return;
    };
    queues.volatile().edit(name, |queue| queue.update(id, Details { state: State::Ready, ..details }, None));
    became_ready(queues, name);
}

/// Follows any change that makes an old message ready in this queue.
pub(super) fn became_ready(queues: &mut Open<'_>, name: &Name<'_>) {
    items::merge_twins(queues, name);
    queues.wake(key(name));
}
