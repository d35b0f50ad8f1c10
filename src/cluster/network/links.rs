//! One lasting link between each two members, for what is not Raft's: hand-offs and forwarded requests.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use hopperq_router::handoff::Relay;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::wire::{Connection, Request, ask, receive, send};
use super::{Dialer, Failure, Rejection};
use crate::cluster::NodeId;
use crate::cluster::orders::{Order, Orders};
use crate::cluster::storage::Machine;
use crate::lock;

const PING_EVERY: Duration = Duration::from_millis(250);
/// A link that is silent for this long is down.
const SILENCE: Duration = Duration::from_millis(1500);
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// How long a removed node keeps its link, over which the removal may have been asked for.
const FAREWELL: Duration = Duration::from_millis(500);
const MESSAGES_PER_WRITE: usize = 256;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The sender's engine takes requests for stored data, in this term, or no longer does.
    Leads(Option<u64>),
    /// From the leader: how many frames each member is behind.
    Lags(Vec<(NodeId, u64)>),
    Relay(Relay),
    /// About a client's connection to the sender, by the sender's number for it.
    ToTwin(u64, ToTwin),
    FromTwin(u64, FromTwin),
}

#[derive(Serialize, Deserialize)]
pub enum ToTwin {
    /// With the requests that were answered before, to be run again for their effect on the handler.
    Open(Bytes),
    /// The same for one more, which is sent only while the twin is idle.
    Answered(Bytes),
    Input(Bytes),
    /// The client has closed its side, so waits must end, but some of its requests are still to come.
    Left,
    EndOfInput,
    /// The output has reached the client up to this position.
    Arrived(u64),
    /// No more of it will.
    Broken,
}

#[derive(Serialize, Deserialize)]
pub enum FromTwin {
    Output(Bytes),
    /// All that this much input asks is answered by this much output.
    Idle {
        input_bytes: u64,
        output_bytes: u64,
    },
    Closed,
}

#[derive(Clone)]
pub struct Link(mpsc::UnboundedSender<Message>);

impl Link {
    /// What is sent on a link that has gone down is lost.
    pub fn send(&self, message: Message) {
        _ = self.0.send(message);
    }
}

pub struct Links {
    dialer: Arc<Dialer>,
    machine: Machine,
    orders: Orders,
    /// For each link that is up, what tells it that another has replaced it.
    up: Mutex<BTreeMap<NodeId, Arc<Notify>>>,
}

impl Links {
    pub fn new(dialer: Arc<Dialer>, machine: Machine, orders: Orders) -> Links {
        Links { dialer, machine, orders, up: Mutex::default() }
    }

    /// Keeps a link to a node for as long as it is a member. True if it says that this one no longer is.
    pub async fn maintain(self: Arc<Self>, node: NodeId) -> bool {
        let mut last_complaint = String::new();
        while let Some(address) = self.dialer.address_of(node) {
            let outcome = if self.up().contains_key(&node) { Ok(()) } else { self.dial(node).await };
            match outcome {
                Err(Failure::Rejected(Rejection::Removed)) => return true,
                Ok(()) | Err(Failure::Unreachable(_)) => last_complaint.clear(),
                Err(failure) => {
                    let complaint = format!("node {node} at {address} {failure}");
                    if std::mem::replace(&mut last_complaint, complaint) != last_complaint {
                        log::error!("{last_complaint}");
                    }
                }
            }
            sleep(REDIAL_AFTER).await;
        }
        false
    }

    async fn dial(&self, node: NodeId) -> Result<(), Failure> {
        let mut connection = self.dialer.dial_member(node).await?;
        if timeout(SILENCE, ask(&mut connection, &Request::Link)).await.map_err(io::Error::from)?? {
            self.run(connection, node).await;
        }
        Ok(())
    }

    /// Both ends dial, since a newcomer may not know the others yet. The lower id's attempt prevails.
    pub(super) async fn accept(&self, mut connection: Connection, node: NodeId) -> io::Result<()> {
        let is_welcome = node < self.dialer.id || self.dialer.address_of(node).is_none();
        send(&mut connection, &is_welcome).await?;
        if is_welcome {
            self.run(connection, node).await;
        }
        Ok(())
    }

    async fn run(&self, connection: Connection, node: NodeId) {
        let (mut reader, mut writer) = tokio::io::split(connection);
        let ((sender, mut outgoing), replaced) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
        if let Some(earlier) = self.up().insert(node, Arc::clone(&replaced)) {
            earlier.notify_one();
            self.orders.give(Order::LinkDown(node));
        }
        self.orders.give(Order::LinkUp(node, Link(sender)));
        let write = async {
            let mut messages = Vec::new();
            // An empty batch is a ping.
            while timeout(PING_EVERY, outgoing.recv_many(&mut messages, MESSAGES_PER_WRITE)).await != Ok(0)
                && send(&mut writer, &messages).await.is_ok()
            {
                messages.clear();
            }
        };
        let read = async {
            while let Ok(messages) = receive_batch(&mut reader).await {
                if !messages.is_empty() {
                    self.orders.give(Order::Messages(node, messages));
                }
            }
        };
        // A node learns of its removal by dialling again.
        let outstay = async {
            while !self.machine.has_removed(node) {
                sleep(PING_EVERY).await;
            }
            sleep(FAREWELL).await;
        };
        tokio::select! {
            biased;
            () = replaced.notified() => return,
            () = outstay => {}
            () = write => {}
            () = read => {}
        }
        self.up().remove(&node);
        self.orders.give(Order::LinkDown(node));
    }

    fn up(&self) -> MutexGuard<'_, BTreeMap<NodeId, Arc<Notify>>> {
        lock(&self.up)
    }
}

/// Only the wait for its start is limited: a large batch may take long, and TCP gives up on one that stalls.
async fn receive_batch(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<Message>> {
    let first = [timeout(SILENCE, reader.read_u8()).await??];
    receive(&mut AsyncReadExt::chain(&first[..], reader)).await
}
