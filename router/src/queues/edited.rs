//! What a dump that someone has edited may say about queues.

use super::change::{Change, Details, State};
use super::push::is_content_type;
use super::{Id, Queues, items};
use crate::structure::fault_in_number;

pub(super) fn fault_in(
    queues: &mut Queues,
    change: &Change<'_>,
    body: Option<(&[u8], &[u8])>,
) -> Option<&'static str> {
    match change {
        Change::Push { id, .. } => fault_in_message(queues, *id, body),
        Change::Put { id, details, .. } => {
            fault_in_message(queues, *id, body).or_else(|| fault_in_details(details, body?.1))
        }
        _ if body.is_some() => Some("only a push or a put has a body"),
        Change::Counters { last_id, last_lease } => fault_in_number(*last_id.max(last_lease)),
        Change::Remember { id, .. } => fault_in_number(*id),
        Change::Configure { queue, settings } => {
            let has_zero = [settings.max_attempts, settings.max_length, settings.ttl_ms].contains(&Some(0));
            let is_own = settings.dead_letter.as_ref().is_some_and(|name| name == queue);
            (has_zero || is_own).then_some("a setting is 0, or the queue takes its own dead letters")
        }
        _ => {
            Some("a dump has only push, put, configure, remember and counters; leave out what is not wanted")
        }
    }
}

fn fault_in_message(queues: &mut Queues, id: Id, body: Option<(&[u8], &[u8])>) -> Option<&'static str> {
    match body {
        None => Some("the message has no body"),
        Some((label, _)) if !is_content_type(label) => Some("its label is not printable ASCII"),
        _ if id == 0 => Some("ids start at 1"),
        _ if queues.edited_ids.insert(id, ()).is_some() => Some("an earlier message has the same id"),
        _ => fault_in_number(id),
    }
}

fn fault_in_details(details: &Details, data: &[u8]) -> Option<&'static str> {
    match details.state {
        _ if !details.priority.is_finite() => Some("its priority is not a finite number"),
        _ if details.item.is_some_and(|item| !items::is_body_of(item, data)) => Some(
            "an item's body must be its key as it was, then a newline and its value if it has one, in JSON",
        ),
        State::Leased { lease, .. } => fault_in_number(lease),
        _ => None,
    }
}
