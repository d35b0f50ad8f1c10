//! What handlers need to know of a cluster, and what the cluster needs to know of their requests.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::Serialize;

use crate::Key;

/// Whether requests may use stored data here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// A single node, or the leader of a cluster.
    #[default]
    Leading,
    /// Stored data is refused as unavailable.
    Following,
    /// As `Following`, and memory is a blank stand-in: the call is made only to learn its [`Reach`].
    Rehearsing,
}

/// What a call of a handler has asked for, which decides the node that must serve it.
#[derive(Debug, Default)]
pub struct Reach {
    /// Stored data, which is the leader's.
    pub stored: bool,
    /// This node's memory.
    pub memory: bool,
    /// This node's tokens do not allow it.
    pub forbidden: Cell<bool>,
    /// The request is about this very node, whatever else it reads.
    pub pinned: bool,
    /// It was refused for its size or for the load, as it might not be on another node.
    pub unadmitted: Cell<bool>,
}

/// The cluster as this node sees it. It is the reply to `GET /cluster`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cluster {
    pub id: u64,
    pub leader: Option<u64>,
    pub members: Vec<Member>,
    /// Members that clients have asked to have removed. The server takes them out of here.
    #[serde(skip)]
    pub removals: BTreeSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Member {
    pub id: u64,
    pub address: String,
    /// False while it is catching up after joining.
    pub voter: bool,
    pub connected: bool,
    /// How many frames it is behind the leader.
    pub lag: Option<u64>,
}

impl Cluster {
    /// Woken when the members change.
    pub fn key() -> Key {
        Key::new("cluster", b"")
    }
}
