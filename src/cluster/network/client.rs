//! Raft's calls to other nodes.

use std::sync::Arc;
use std::time::Duration;

use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::wire::{Connection, Request, ask};
use super::{Dialer, Failure, transfer};
use crate::cluster::storage::{Log, StateFiles};
use crate::cluster::{NodeId, Types, Vote};
use crate::lock;

/// A call to a frozen node must end: votes would pile up, and entries on their way cannot be purged.
const CALL_TIME: Duration = Duration::from_secs(2);
const TIME_PER_MIB: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Network {
    pub dialer: Arc<Dialer>,
    pub log: Log,
}

pub struct Client {
    network: Network,
    target: NodeId,
    /// Taken out during a call, so that one that fails or is dropped leaves no half-used connection.
    connection: Option<Connection>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, node: &BasicNode) -> Client {
        lock(&self.dialer.addresses).insert(target, node.addr.clone());
        Client { network: self.clone(), target, connection: None }
    }
}

impl Client {
    async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, RPCError<Types>> {
        let patience = CALL_TIME + TIME_PER_MIB * (request.payload_bytes() >> 20) as u32;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.network.dialer.dial_member(self.target).await.map_err(unreachable)?,
        };
        let reply = timeout(patience, ask(&mut connection, &request))
            .await
            .map_err(unreachable)?
            .map_err(unreachable)?;
        self.connection = Some(connection);
        Ok(reply)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = StateFiles;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let reply: StreamAppendResult<Types> = self.call(Request::Append(request)).await?;
        Ok(reply.map_err(Into::into))
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::PreVote(request)).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Request::Vote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, StateFiles>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let mut connection = self.network.dialer.dial_member(self.target).await?;
            // A majority without this node may have committed what is not yet in its own files.
            self.network.log.flush().await?;
            log::info!("sending the whole state to node {}", self.target);
            Ok::<_, Failure>(transfer::send(&mut connection, vote, snapshot).await?)
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => Ok(sent.map_err(unreachable)?),
        }
    }
}

fn unreachable(error: impl std::error::Error + 'static) -> Unreachable<Types> {
    Unreachable::new(&error)
}
