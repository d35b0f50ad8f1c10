//! Opening a connection between two nodes, from either end, and why it may fail.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::secret;
use super::wire::{Connection, PROTOCOL, ask, receive, send};
use crate::cluster::NodeId;
use crate::lock;

const GREETING_TIME: Duration = Duration::from_secs(2);
/// A connection whose packets go unanswered for this long is dead.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Hello {
    protocol: u32,
    /// Not yet known to a node that is joining.
    cluster: Option<u64>,
    from: NodeId,
    run: u64,
    to: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    OtherProtocol,
    OtherCluster,
    OtherNode,
    Removed,
    /// The caller has this node's id, but is another process.
    Copy,
}

/// Why there is no connection. It is shown after the other node's address.
#[derive(Debug)]
pub enum Failure {
    Unreachable(io::Error),
    OtherSecret,
    NotANode,
    Rejected(Rejection),
}

pub struct Dialer {
    pub id: NodeId,
    pub cluster: Option<u64>,
    pub addresses: Mutex<BTreeMap<NodeId, String>>,
    /// Tells this process from any other with its id.
    run: u64,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Dialer {
    pub fn new(secret: &str, id: NodeId, cluster: Option<u64>) -> Dialer {
        let (connector, acceptor) = secret::tls(secret).expect("any 32 bytes are an Ed25519 key");
        Dialer { id, cluster, addresses: Mutex::default(), run: crate::random(), connector, acceptor }
    }

    pub fn address_of(&self, node: NodeId) -> Option<String> {
        lock(&self.addresses).get(&node).cloned()
    }

    pub async fn dial_member(&self, node: NodeId) -> Result<Connection, Failure> {
        let address = self.address_of(node).ok_or(Failure::Rejected(Rejection::OtherNode))?;
        Ok(self.dial(&address, Some(node)).await?.0)
    }

    /// Also gives the id of the other node's cluster.
    pub async fn dial(&self, address: &str, to: Option<NodeId>) -> Result<(Connection, u64), Failure> {
        let greet = async {
            let socket = tuned(TcpStream::connect(address).await?)?;
            let name = secret::SERVER_NAME.try_into().expect("a valid name");
            let mut connection = Connection::from(self.connector.connect(name, socket).await?);
            let hello = Hello { protocol: PROTOCOL, cluster: self.cluster, from: self.id, run: self.run, to };
            let verdict: Result<u64, Rejection> = ask(&mut connection, &hello).await?;
            Ok((connection, verdict.map_err(Failure::Rejected)?))
        };
        timeout(GREETING_TIME, greet).await.map_err(|_| io::Error::other("it does not answer"))?
    }

    /// Gives the connection, the node that made it, and the address at which it reached this one.
    pub async fn accept(
        &self,
        socket: TcpStream,
        is_removed: impl Fn(NodeId) -> bool,
    ) -> Result<(Connection, NodeId, SocketAddr), Failure> {
        let greet = async {
            let own_address = socket.local_addr()?;
            let mut connection = Connection::from(self.acceptor.accept(tuned(socket)?).await?);
            let hello: Hello = receive(&mut connection).await?;
            let verdict = match hello {
                _ if hello.protocol != PROTOCOL => Err(Rejection::OtherProtocol),
                Hello { cluster: Some(_), .. } if hello.cluster != self.cluster => {
                    Err(Rejection::OtherCluster)
                }
                Hello { to: Some(to), .. } if to != self.id => Err(Rejection::OtherNode),
                _ if hello.from == self.id && hello.run != self.run => Err(Rejection::Copy),
                _ if is_removed(hello.from) => Err(Rejection::Removed),
                _ => Ok(self.cluster.expect("a node that listens has a cluster")),
            };
            send(&mut connection, &verdict).await?;
            verdict.map(|_| (connection, hello.from, own_address)).map_err(Failure::Rejected)
        };
        timeout(GREETING_TIME, greet).await.map_err(io::Error::from)?
    }
}

fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    crate::reactor::watch_peer(&socket, PEER_TIMEOUT).map(|()| socket)
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::BadSignature)) => {
                Failure::OtherSecret
            }
            Some(_) => Failure::NotANode,
            None => Failure::Unreachable(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Failure::Unreachable(error) => return write!(formatter, "cannot be reached: {error}"),
            Failure::OtherSecret => "has a different secret; give every node the same HOPPERQ_CLUSTER_SECRET",
            Failure::NotANode => "is not a node's --cluster-port",
            Failure::Rejected(Rejection::OtherProtocol) => "runs a release that cannot share a cluster with this one",
            Failure::Rejected(Rejection::OtherCluster) => {
                "belongs to another cluster than this node; whichever of the two is astray must --join with an empty directory"
            }
            Failure::Rejected(Rejection::OtherNode) => "is another node than was expected there",
            Failure::Rejected(Rejection::Copy) => {
                "is running as this very node, so this directory is a copy; to add a node, --join with an empty one"
            }
            Failure::Rejected(Rejection::Removed) => {
                "says that this node was removed from the cluster; to join again, use an empty data directory"
            }
        })
    }
}

impl std::error::Error for Failure {}
