//! Several servers as one. Consensus is openraft's, on a thread of its own; the engine keeps its thread.
//!
//! | Module | Thread | Job |
//! |---|---|---|
//! | `start`, `joining` | | founding, joining or returning to a cluster |
//! | `storage` | both | the journal as Raft's log and state machine |
//! | `network` | Raft's | encrypted connections between nodes |
//! | `steward` | Raft's | proposing the engine's frames, and changing the members |
//! | `serving` | the engine's | following orders, and passing clients' requests to the leader |
//! | `orders` | | what Raft's thread tells the engine's |

mod joining;
mod network;
mod orders;
mod serving;
mod start;
mod steward;
mod storage;

use std::fmt;

use bytes::Bytes;
use hopperq_router::Time;
use serde::{Deserialize, Serialize};

pub use serving::{Forwarding, Twin};
pub use start::{Address, DESCRIPTORS, Options, Start};
pub use storage::{Identity, Roster, unfinished_install};

type NodeId = u64;

openraft::declare_raft_types!(
    Types: D = Frame, R = (), LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>
);

type Raft = openraft::Raft<Types, storage::Machine>;
type Entry = openraft::alias::EntryOf<Types>;
type LogId = openraft::alias::LogIdOf<Types>;
type Vote = openraft::alias::VoteOf<Types>;

/// One frame of the journal is one entry of Raft's log, at the same index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Frame {
    time: Time,
    payload: Bytes,
    /// On the node that made it, whose journal has it already: in which reign, and for which index.
    #[serde(skip)]
    made: Option<(Reign, u64)>,
}

/// A time during which this node's engine makes the frames. A term can have several, if a majority is lost
/// and found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Reign {
    term: u64,
    number: u64,
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.payload.len())
    }
}

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new_term_index(term, index)
}
