//! The hand-off: a caller waits until one subscriber has handled its message. Nothing is stored.
//!
//! | File | Holds |
//! |---|---|
//! | `exchange` | topics, seats and jobs: who has room, and who holds what |
//! | `calls` | the caller's side |
//! | `subscribers` | the side of the subscribers that are connected to this node |
//! | `listing` | what `/stats` shows |
//! | `relay` | what the nodes of a cluster tell each other |
//! | `verbs` | the line protocol |

mod calls;
mod exchange;
mod listing;
mod relay;
mod subscribers;
#[cfg(test)]
mod tests;
mod verbs;

pub use calls::{Call, FAILED, NO_SUBSCRIBERS, call, hang_up};
pub(crate) use listing::topics;
pub use relay::{Relay, link_down, link_up, receive, take_outgoing};
pub use verbs::Handoff;
