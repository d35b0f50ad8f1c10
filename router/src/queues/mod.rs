//! Named queues, ordered by priority and then by arrival.
//!
//! The functions here are the only way to use a queue, so every protocol gets the same rules and the
//! same checks of rights. Each decides, then commits [`Change`]s, which `state` applies.

mod agenda;
mod change;
mod dedup;
mod detailed;
mod edited;
mod entry;
mod inspect;
mod items;
mod leases;
mod manage;
mod message;
mod pop;
mod posting;
mod push;
mod queue;
mod scrap;
mod state;
mod survey;

pub use change::{Change, Settings};
pub use inspect::{Page, Stats, list, list_names, stats};
pub use items::Items;
pub use leases::{DEFAULT_LEASE, Receipt, Verdict, conclude};
pub use manage::{Moved, cancel, configure, delete, move_all, purge, settings};
pub use message::{DEFAULT_PRIORITY, Id, Message, Priority};
pub use pop::{Pop, Popped, peek, pop, pop_batch, pop_if};
pub use posting::post_items;
pub use push::{Push, push, push_all};
pub use state::{Config, Queues};
pub(crate) use survey::{Counts, Survey, Traffic};

type Open<'a> = crate::Durable<'a, Queues>;

/// Woken when the queue gains a message that is ready.
fn key(name: &crate::Name<'_>) -> crate::Key {
    crate::Key::new("queue", name.as_bytes())
}
