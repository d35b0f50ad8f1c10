//! Copying the whole state to a member that is new or far behind, file by file and in bounded memory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::host::Structures;
use openraft::alias::SnapshotOf;
use openraft::raft::SnapshotResponse;
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::wire::{self, Connection, Request};
use crate::cluster::storage::{self, StateFiles};
use crate::cluster::{Types, Vote};
use crate::journal::disk::Directory;
use crate::journal::files::{SNAPSHOT, is_state_file};
use crate::journal::history;
use crate::tools;

const PIECE_BYTES: usize = 256 << 10;
/// A leader that has frozen must not keep its successor from sending the state.
const SILENCE: Duration = Duration::from_secs(3);

pub async fn send(
    connection: &mut Connection,
    vote: Vote,
    snapshot: SnapshotOf<Types, StateFiles>,
) -> io::Result<SnapshotResponse<Types>> {
    let StateFiles { directory, end } = snapshot.snapshot;
    // The other files never change, but a new snapshot takes the old one's name.
    let mut held = File::open(directory.join(SNAPSHOT)).await?;
    let disk = Directory::unlocked(&directory)?;
    let files = tokio::task::spawn_blocking(move || history::files_up_to(&disk, end)).await??;
    if held.metadata().await?.ino() != fs::metadata(directory.join(SNAPSHOT)).await?.ino() {
        return Err(io::Error::other("a later snapshot has been taken"));
    }
    wire::send(connection, &Request::Snapshot(vote, snapshot.meta, files.clone())).await?;
    for (name, bytes) in files {
        match name.as_str() {
            SNAPSHOT => copy(&mut held, connection, bytes).await?,
            _ => copy(&mut File::open(directory.join(name)).await?, connection, bytes).await?,
        }
    }
    wire::receive(connection).await
}

/// Gives the directory that holds the files, which are synced.
pub async fn receive(
    connection: &mut (impl AsyncRead + Unpin),
    directory: &Path,
    files: Vec<(String, u64)>,
) -> io::Result<PathBuf> {
    let incoming = storage::incoming(directory)?;
    for (name, bytes) in files {
        if !is_state_file(&name) {
            return Err(io::Error::other(format!("{name:?} is not one of a journal's files")));
        }
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(incoming.join(name)).await?;
        copy(connection, &mut file, bytes).await?;
        file.sync_data().await?;
    }
    Ok(incoming)
}

/// Damage on the leader must not spread to a member that then passes for a sound replica.
pub async fn verify(directory: &Path, blank: Structures) -> io::Result<()> {
    let disk = Arc::new(Directory::unlocked(directory)?);
    let examine = || tools::examine(disk, blank, Duration::ZERO).map(|it| it.findings.into_iter().next());
    tokio::task::spawn_blocking(examine).await??.map_or(Ok(()), |finding| {
        let fault = format!(
            "the leader's files are damaged ({}); stop it, so that another member leads",
            finding.fault
        );
        Err(io::Error::new(io::ErrorKind::InvalidData, fault))
    })
}

async fn copy(
    source: &mut (impl AsyncRead + Unpin),
    target: &mut (impl AsyncWrite + Unpin),
    bytes: u64,
) -> io::Result<()> {
    let (mut source, mut piece) = (source.take(bytes), Vec::with_capacity(PIECE_BYTES));
    while source.limit() > 0 {
        if timeout(SILENCE, source.read_buf(&mut piece)).await?? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if piece.len() >= PIECE_BYTES || source.limit() == 0 {
            target.write_all(&piece).await?;
            piece.clear();
        }
    }
    target.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_leader_that_freezes_within_a_file_is_given_up_on() {
        let (scratch, (mut leader, mut member)) = (tempfile::tempdir().unwrap(), tokio::io::duplex(100));
        leader.write_all(b"half").await.unwrap();
        let receiving = receive(&mut member, scratch.path(), vec![(SNAPSHOT.into(), 8)]);
        let outcome = timeout(10 * SILENCE, receiving).await.expect("the transfer ends by itself");
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
