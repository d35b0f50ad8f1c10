//! The journal as Raft's storage. Raft's thread keeps an index of it, and has the engine's do the writing.
//!
//! Frames are applied as they arrive, so Raft's state machine only follows the commit index. Its snapshot
//! is the data directory, up to that index.

mod identity;
mod install;
mod log;
mod machine;
mod replica;
mod roster;
#[cfg(test)]
mod suite;

pub use identity::Identity;
pub use install::{discard_incoming, incoming, unfinished_install};
pub use log::Log;
pub use machine::{Machine, StateFiles};
pub use replica::{Replica, Stored};
pub use roster::{Members, Membership, Roster};
