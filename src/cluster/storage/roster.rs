//! The members of the cluster, stored as a structure so that snapshots and recovery carry them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use hopperq_router::host::SnapshotRecords;
use hopperq_router::{Body, Durable, Snapshot, Structure, Ticket};
use openraft::BasicNode;
use serde::{Deserialize, Serialize};

use crate::cluster::{LogId, NodeId, Types, log_id};

pub type Membership = openraft::Membership<NodeId, BasicNode>;
pub type StoredMembership = openraft::alias::StoredMembershipOf<Types>;

/// Empty on a single node.
#[derive(Clone, Default)]
pub struct Roster {
    /// Every set of members that there has been, oldest first.
    pub(in crate::cluster) history: Vec<Members>,
    /// Replies from the leader that have reached their clients or never will. This is not stored.
    pub(in crate::cluster) settled: Vec<(Ticket, bool)>,
}

/// In a form of our own, so that the stored format does not depend on openraft's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Members {
    pub(in crate::cluster) term: u64,
    pub(in crate::cluster) index: u64,
    /// Two sets while the voters are changing.
    voters: Vec<BTreeSet<NodeId>>,
    pub(in crate::cluster) addresses: BTreeMap<NodeId, String>,
}

/// An enum, so that the stored format can gain other changes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Members(Members),
}

impl Structure for Roster {
    const NAME: &'static str = "cluster";
    type Change<'a> = Change;

    fn apply(&mut self, Change::Members(members): Change, _: Option<Body>) {
        self.history.push(members);
    }

    fn save(&self, snapshot: &mut Snapshot<'_, Self>) {
        self.history.iter().for_each(|members| snapshot.add(Change::Members(members.clone()), None));
    }

    fn settle(roster: &mut Durable<'_, Self>, tickets: &[Ticket], arrived: bool) {
        roster.volatile().settled.extend(tickets.iter().map(|&ticket| (ticket, arrived)));
    }
}

impl Members {
    pub(in crate::cluster) fn new(at: LogId, membership: &Membership) -> Members {
        let addresses = membership.nodes().map(|(&id, node)| (id, node.addr.clone())).collect();
        Members {
            term: at.leader_id.term,
            index: at.index,
            voters: membership.get_joint_config().clone(),
            addresses,
        }
    }

    /// A frame's payload that holds only this.
    pub(in crate::cluster) fn to_payload(&self) -> Bytes {
        record(
            &postcard::to_stdvec(&Change::Members(self.clone())).expect("postcard can hold numbers and text"),
        )
    }

    pub(super) fn from_payload(payload: &[u8]) -> Option<Members> {
        let Change::Members(members) = postcard::from_bytes(payload.strip_prefix(&record(b"")[..])?).ok()?;
        Some(members)
    }

    pub(super) fn membership(&self) -> Membership {
        let nodes: BTreeMap<_, _> =
            self.addresses.iter().map(|(&id, address)| (id, BasicNode::new(address))).collect();
        Membership::new(self.voters.clone(), nodes).expect("every voter has an address")
    }

    pub(super) fn stored(&self) -> StoredMembership {
        StoredMembership::new(Some(log_id(self.term, self.index)), self.membership())
    }
}

fn record(change: &[u8]) -> Bytes {
    let mut records = SnapshotRecords::default();
    records.add(Roster::NAME, change, None);
    Bytes::copy_from_slice(records.records())
}
