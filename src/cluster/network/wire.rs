//! The values that cross a connection between nodes: each is a length, then postcard.

use std::io;

use openraft::EntryPayload;
use openraft::alias::SnapshotMetaOf;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::cluster::{Entry, Types, Vote};

/// Raised whenever anything that crosses a connection changes.
pub const PROTOCOL: u32 = 1;

pub type Connection = TlsStream<TcpStream>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// The files follow, with these names and lengths.
    Snapshot(Vote, SnapshotMetaOf<Types>, Vec<(String, u64)>),
    /// Make the sender a member at this address.
    Join(String),
    /// Use the connection as the link between the two nodes.
    Link,
}

impl Request {
    pub fn payload_bytes(&self) -> usize {
        let Request::Append(request) = self else { return 0 };
        let bytes = |entry: &Entry| {
            if let EntryPayload::Normal(frame) = &entry.payload { frame.payload.len() } else { 0 }
        };
        request.entries.iter().map(bytes).sum()
    }
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    writer.write_all(&bytes).await?;
    writer.flush().await
}

pub async fn receive<T: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut bytes = vec![0; reader.read_u32_le().await? as usize];
    reader.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

pub async fn ask<T: DeserializeOwned>(connection: &mut Connection, value: &impl Serialize) -> io::Result<T> {
    send(connection, value).await?;
    receive(connection).await
}
