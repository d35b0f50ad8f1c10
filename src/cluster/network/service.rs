//! Answering other nodes.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hopperq_router::host::Structures;
use openraft::alias::SnapshotMetaOf;
use openraft::raft::{SnapshotResponse, StreamAppendResult};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};

use super::wire::{Connection, Request, receive, send};
use super::{Dialer, Links, transfer};
use crate::cluster::steward::Change;
use crate::cluster::storage::{Machine, StateFiles, discard_incoming};
use crate::cluster::{NodeId, Raft, Types, Vote};

/// Strangers must not be able to use up the descriptors.
const GREETINGS_AT_ONCE: usize = 16;
/// The leader starts over as soon as a transfer fails, and its damage will still be there.
const DAMAGE_RETRY: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Service {
    pub dialer: Arc<Dialer>,
    pub raft: Raft,
    pub machine: Machine,
    pub links: Arc<Links>,
    pub changes: mpsc::UnboundedSender<Change>,
    pub directory: PathBuf,
    /// Empty structures to check a copy of the state with, held while one arrives.
    pub receiving: Mutex<Structures>,
}

/// The answer to a [`Request::Join`].
#[derive(Serialize, Deserialize)]
pub enum Admission {
    Admitted,
    /// Ask the leader: at this address, or later.
    NotLeading(Option<String>),
    Refused(String),
}

impl Service {
    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        let greetings = Arc::new(Semaphore::new(GREETINGS_AT_ONCE));
        while let Ok(permit) = Arc::clone(&greetings).acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let service = Arc::clone(&self);
            tokio::spawn(async move {
                let greeted = service.dialer.accept(socket, |node| service.machine.has_removed(node)).await;
                drop(permit);
                match greeted {
                    Ok((connection, node, own_address)) => {
                        _ = service.serve(connection, node, own_address).await
                    }
                    Err(failure) => log::debug!("turned away {peer}: {failure:?}"),
                }
            });
        }
    }

    async fn serve(
        &self,
        mut connection: Connection,
        node: NodeId,
        own_address: SocketAddr,
    ) -> io::Result<()> {
        let (raft, wire) = (&self.raft, &mut connection);
        loop {
            match receive(wire).await? {
                Request::Append(request) => {
                    let reply = raft.append_entries(request).await.map_err(io::Error::other)?;
                    let reply: StreamAppendResult<Types> = reply.map_err(Into::into);
                    send(wire, &reply).await?;
                }
                Request::PreVote(request) => {
                    send(wire, &raft.pre_vote(request).await.map_err(io::Error::other)?).await?
                }
                Request::Vote(request) => {
                    send(wire, &raft.vote(request).await.map_err(io::Error::other)?).await?
                }
                Request::TransferLeader(request) => {
                    send(wire, &raft.handle_transfer_leader(request).await.map_err(io::Error::other)?)
                        .await?;
                }
                Request::Snapshot(vote, meta, files) => {
                    let reply = self.receive_state(wire, node, vote, meta, files).await?;
                    send(wire, &reply).await?;
                }
                Request::Join(address) => send(wire, &self.admit(node, address, own_address).await).await?,
                Request::Link => return self.links.accept(connection, node).await,
            }
        }
    }

    async fn receive_state(
        &self,
        connection: &mut Connection,
        leader: NodeId,
        vote: Vote,
        meta: SnapshotMetaOf<Types>,
        files: Vec<(String, u64)>,
    ) -> io::Result<SnapshotResponse<Types>> {
        let held = self.receiving.lock().await;
        let (blank, bytes) = (held.clone(), files.iter().map(|(_, bytes)| bytes).sum::<u64>());
        log::info!("receiving {bytes} bytes of state from node {leader}");
        let install = async {
            let directory = transfer::receive(connection, &self.directory, files).await?;
            transfer::verify(&directory, blank).await?;
            let snapshot = openraft::Snapshot { meta, snapshot: StateFiles { directory, end: u64::MAX } };
            self.raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)
        };
        let installed = install.await.inspect_err(|error| log::warn!("cannot receive the state: {error}"));
        discard_incoming(&self.directory)?;
        if installed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
            tokio::time::sleep(DAMAGE_RETRY).await;
        }
        installed
    }

    async fn admit(&self, node: NodeId, address: String, reached_at: SocketAddr) -> Admission {
        let leader = self.raft.current_leader().await;
        if leader != Some(self.dialer.id) {
            return Admission::NotLeading(leader.and_then(|leader| self.dialer.address_of(leader)));
        }
        if let Err(failure) = self.dialer.dial(&address, Some(node)).await {
            return Admission::Refused(format!(
                "from the leader, this node's address {address} {failure}; check --bind, or give --advertise"
            ));
        }
        let (done, admitted) = oneshot::channel();
        _ = self.changes.send(Change::Admit { node, address, reached_at, done });
        admitted.await.map_or(Admission::NotLeading(None), |()| Admission::Admitted)
    }
}
