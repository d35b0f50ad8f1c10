//! Looking at queues without changing them.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;

use super::entry::Rank;
use super::pop::{MAX_BATCH_BYTES, MAX_BATCH_MESSAGES};
use super::push::seconds;
use super::queue::Queue;
use super::{DEFAULT_PRIORITY, Id, Message, Popped, Queues, peek};
use crate::access::Right;
use crate::{Context, Name, Options, Result, Step, Time};

const DEFAULT_PAGE_MESSAGES: u64 = 10;
/// Well under a millisecond of work.
const NAMES_PER_CALL: usize = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stats {
    pub ready: usize,
    pub leased: usize,
    pub delayed: usize,
    pub bytes: u64,
    pub oldest_age_seconds: u32,
}

impl Stats {
    pub(super) fn of(queue: &Queue, now: Time) -> Stats {
        let oldest = queue.entries_from(0).next();
        Stats {
            ready: queue.ready(),
            leased: queue.leased(),
            delayed: queue.delayed(),
            bytes: queue.data_bytes(),
            oldest_age_seconds: oldest
                .map_or(0, |(_, entry)| seconds(now).saturating_sub(entry.stored.pushed_at_seconds)),
        }
    }
}

pub fn stats(context: &mut Context<'_>, name: &Name<'_>) -> Result<Stats> {
    let queues = context.open::<Queues>(Right::Read, name)?;
    Ok(queues.get(name).map(|queue| Stats::of(queue, queues.now())).unwrap_or_default())
}

/// A list of names that is being made.
#[derive(Default)]
struct Listing {
    json: Vec<u8>,
    next: Box<str>,
}

/// The queues that the connection may read, sorted, as a JSON array. Until it is whole, the step to return.
pub fn list_names(context: &mut Context<'_>) -> Result<ControlFlow<Vec<u8>, Step>> {
    let Listing { mut json, next } = context.take_notes();
    let next = {
        let (queues, allowed) = context.browse::<Queues>(Right::Read)?;
        let mut names = queues.alphabetical.iter_from(&next).map(|(name, ())| name);
        for name in names.by_ref().take(NAMES_PER_CALL).filter(|name| allowed(name)) {
            json.push(if json.is_empty() { b'[' } else { b',' });
            serde_json::to_writer(&mut json, name).expect("a Vec takes any write");
        }
        names.next().cloned()
    };
    if let Some(next) = next {
        context.keep_notes(Listing { json, next });
        return Ok(ControlFlow::Continue(Step::Yield));
    }
    json.extend_from_slice(if json.is_empty() { b"[]" } else { b"]" });
    Ok(ControlFlow::Break(json))
}

#[derive(Debug, Default, Serialize)]
pub struct Page {
    pub messages: Vec<Message>,
    /// What to give as `after` for the next page.
    pub next: Option<Id>,
}

/// Ready, leased and delayed messages by priority and arrival. Takes `max`, `after` and `front` from `options`.
pub fn list(context: &mut Context<'_>, name: &Name<'_>, options: &mut Options<'_>) -> Result<Popped<Page>> {
    context.require(Right::Read, name)?;
    let max = options.count("max")?.unwrap_or(DEFAULT_PAGE_MESSAGES).min(MAX_BATCH_MESSAGES) as usize;
    let after =
        options.parsed("after", |text| text.parse::<Id>().map_err(|_| "it is not a message id".into()))?;
    if options.flag("front")? {
        return Ok(match peek(context, name, Duration::ZERO)? {
            Popped::Found(message) => Popped::Found(Page { messages: vec![message], next: None }),
            Popped::Empty => Popped::Empty,
            Popped::Pending(step) => Popped::Pending(step),
        });
    }
    let queues = &mut context.open::<Queues>(Right::Read, name)?;
    let Some(queue) = queues.get(name) else { return Ok(Popped::Empty) };
    let ranks = queue.ranks_from(after.map_or_else(Rank::default, |id| rank_after(queue, id)));
    let entries: Vec<_> =
        ranks.take(max + 1).filter_map(|rank| Some((rank.id, queue.get(rank.id)?))).collect();
    let (mut page, mut bytes) = (Page::default(), 0);
    for (id, entry) in entries {
        if page.messages.len() == max || bytes >= MAX_BATCH_BYTES {
            page.next = page.messages.last().map(|last| last.id);
            break;
        }
        bytes += entry.stored.body.data_bytes();
        page.messages.push(Message::read(queues, id, &entry)?.listed(entry.details.state));
    }
    Ok(Popped::Found(page))
}

fn rank_after(queue: &Queue, id: Id) -> Rank {
    match queue.get(id) {
        Some(entry) => Rank::new(entry.details.priority, id.saturating_add(1)),
        // It has gone, and its priority with it. Starting again may repeat a message but skips none.
        None if queue.detailed().has_had_priorities => Rank::default(),
        None => Rank::new(DEFAULT_PRIORITY, id.saturating_add(1)),
    }
}
