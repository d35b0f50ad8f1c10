//! The file `node`: who this member is, and its vote. It is all that a member stores beside the journal.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::cluster::{NodeId, Vote};
use crate::journal::disk::{Disk, Mode};
use crate::journal::files::NODE;
use crate::journal::frame::VERSION;
use crate::journal::reader::damage;

const UNFINISHED_FILE: &str = "node.new";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    format: u32,
    pub cluster: u64,
    pub id: NodeId,
    pub is_founder: bool,
    /// The other members know it, so it is used again when `--cluster-port` is 0.
    pub port: u16,
    vote: Option<StoredVote>,
    check: u32,
}

/// What every format of the file has.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct StoredVote {
    term: u64,
    node: NodeId,
    is_elected: bool,
}

impl Identity {
    pub fn new(cluster: u64, id: NodeId, is_founder: bool) -> Identity {
        Identity { format: VERSION, cluster, id, is_founder, ..Identity::default() }
    }

    /// Damage is an error of the kind `InvalidData`.
    pub fn read(directory: &Path) -> io::Result<Option<Identity>> {
        let path = directory.join(NODE);
        let fault = |kind, fault: String| io::Error::new(kind, format!("{} {fault}", path.display()));
        let bytes = match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read.map_err(|error| fault(error.kind(), format!("cannot be read: {error}")))?,
        };
        if let Ok(Versioned { format }) = serde_json::from_slice(&bytes)
            && format > VERSION
        {
            let newer = format!("is in format {format}, newer than this server's {VERSION}; upgrade hopperq");
            return Err(fault(ErrorKind::Unsupported, newer));
        }
        let damaged = |why: &str| damage(&path.display().to_string(), 0, why);
        match serde_json::from_slice::<Identity>(&bytes) {
            Ok(identity) if identity.check == identity.checksum() => Ok(Some(identity)),
            Ok(_) => Err(damaged("it fails its checksum")),
            Err(error) => Err(damaged(&error.to_string())),
        }
    }

    /// The port is left out, so that it can be edited.
    fn checksum(&self) -> u32 {
        let fields = (self.format, self.cluster, self.id, self.is_founder, self.vote);
        xxh3_64(&postcard::to_stdvec(&fields).expect("postcard can hold numbers")) as u32
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let file = disk.open(UNFINISHED_FILE, Mode::Create)?;
        file.write(&[&serde_json::to_vec(&Identity { check: self.checksum(), ..*self })?, b"\n"], 0)?;
        file.sync()?;
        disk.rename(UNFINISHED_FILE, NODE)?;
        disk.sync()
    }

    pub(in crate::cluster) fn vote(&self) -> Option<Vote> {
        self.vote.map(|it| Vote { committed: it.is_elected, ..Vote::new(it.term, it.node) })
    }

    pub(super) fn set_vote(&mut self, vote: &Vote) {
        let leader = vote.leader_id;
        self.vote =
            Some(StoredVote { term: leader.term, node: leader.voted_for, is_elected: vote.committed });
    }
}
