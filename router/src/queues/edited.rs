//! What a dump that someone has edited may say about queues.

use super::change::{Change, Details, State};
use super::push::is_content_type;
use super::{Id, Queues};
use crate::structure::fault_in_number;

pub(super) fn fault_in(
    queues: &mut Queues,
    change: &Change<'_>,
    label: Option<&[u8]>,
) -> Option<&'static str> {
    match change {
        Change::Push { id, .. } => fault_in_message(queues, *id, label),
        Change::Put { id, details, .. } => {
            fault_in_message(queues, *id, label).or_else(|| fault_in_details(details))
        }
        _ if label.is_some() => Some("only a push or a put has a body"),
        Change::Counters { last_id, last_lease } => fault_in_number(*last_id.max(last_lease)),
        Change::Remember { id, .. } => fault_in_number(*id),
        Change::Configure { .. } => None,
        _ => {
            Some("a dump has only push, put, configure, remember and counters; leave out what is not wanted")
        }
    }
}

fn fault_in_message(queues: &mut Queues, id: Id, label: Option<&[u8]>) -> Option<&'static str> {
    match label {
        None => Some("the message has no body"),
        Some(label) if !is_content_type(label) => Some("its label is not printable ASCII"),
        _ if id == 0 => Some("ids start at 1"),
        _ if queues.edited_ids.insert(id, ()).is_some() => Some("an earlier message has the same id"),
        _ => fault_in_number(id),
    }
}

fn fault_in_details(details: &Details) -> Option<&'static str> {
    match details.state {
        _ if !details.priority.is_finite() => Some("its priority is not a finite number"),
        State::Leased { lease, .. } => fault_in_number(lease),
        _ => None,
    }
}
