//! The file `node`: who this member is, and its vote. It is all that a member stores beside the journal.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::cluster::{NodeId, Vote};
use crate::journal::disk::{Disk, Mode};
use crate::journal::files::NODE;

const UNFINISHED_FILE: &str = "node.new";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub cluster: u64,
    pub id: NodeId,
    pub is_founder: bool,
    /// The other members know it, so it is used again when `--cluster-port` is 0.
    pub port: u16,
    vote: Option<StoredVote>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct StoredVote {
    term: u64,
    node: NodeId,
    is_elected: bool,
}

impl Identity {
    pub fn new(cluster: u64, id: NodeId, is_founder: bool) -> Identity {
        Identity { cluster, id, is_founder, ..Identity::default() }
    }

    pub fn read(directory: &Path) -> Result<Option<Identity>, String> {
        let path = directory.join(NODE);
        match std::fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| {
                format!("{} is damaged: {error}; empty the directory and join again", path.display())
            }),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let file = disk.open(UNFINISHED_FILE, Mode::Create)?;
        file.write(&[&serde_json::to_vec(self)?, b"\n"], 0)?;
        file.sync()?;
        disk.rename(UNFINISHED_FILE, NODE)?;
        disk.sync()
    }

    pub(super) fn vote(&self) -> Option<Vote> {
        self.vote.map(|it| Vote { committed: it.is_elected, ..Vote::new(it.term, it.node) })
    }

    pub(super) fn set_vote(&mut self, vote: &Vote) {
        let leader = vote.leader_id;
        self.vote =
            Some(StoredVote { term: leader.term, node: leader.voted_for, is_elected: vote.committed });
    }
}
