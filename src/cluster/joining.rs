//! A node's first words with a cluster.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use super::NodeId;
use super::network::{Admission, Dialer, Failure, Rejection, Request, ask};

pub const NOT_JOINED: &str = "this node has not finished joining; give the address of a member that is up";
/// Nodes may be started together, so the one to join may need a moment.
pub const JOIN_PATIENCE: Duration = Duration::from_secs(5);
const JOIN_RETRY: Duration = Duration::from_millis(100);
/// Long enough for a member that has been dialling into silence, or that starts at the same time, to be heard.
const START_PAUSE: Duration = Duration::from_millis(1200);

/// A founder that has lost its directory and is started as before would take pushes beside its old cluster.
/// That cluster's members keep dialling it, which gives them away.
pub async fn refuse_second_founding(dialer: &Dialer, listeners: &[TcpListener]) -> Result<(), String> {
    match timeout(START_PAUSE, await_stranger(dialer, listeners)).await {
        Ok(Ok(member)) => Err(format!(
            "a cluster with a member on {member} expects a node at this port; add --join to rejoin it with an \
             empty directory, or stop its members to found a new one"
        )),
        _ => Ok(()),
    }
}

/// A copy of a member's directory would vote and lead as that member. So a member first dials the address that
/// is recorded for it, and should find itself there, or if it has moved, nobody.
pub async fn refuse_copy(dialer: &Dialer, listeners: &[TcpListener], address: &str) -> Result<(), String> {
    let answer = async { while await_stranger(dialer, listeners).await.is_ok() {} };
    tokio::select! {
        greeted = greet(dialer, address, Some(dialer.id), START_PAUSE) => match greeted {
            Err(copy @ Failure::Rejected(Rejection::Copy)) => Err(format!("{address} {copy}")),
            _ => Ok(()),
        },
        () = answer => Ok(()),
    }
}

/// Only greets whoever calls, until that is a member of another cluster.
async fn await_stranger(dialer: &Dialer, listeners: &[TcpListener]) -> io::Result<IpAddr> {
    let await_on = async |listener: &TcpListener| {
        let listener = tokio::net::TcpListener::try_from(listener.try_clone()?)?;
        loop {
            let (socket, peer) = listener.accept().await?;
            if let Err(Failure::Rejected(Rejection::OtherCluster)) = dialer.accept(socket, |_| false).await {
                return Ok(peer.ip());
            }
        }
    };
    futures_util::future::select_all(listeners.iter().map(|it| Box::pin(await_on(it)))).await.0
}

/// Until its copy of the state arrives, a newcomer knows no member but the one that it joined. True if that
/// one says meanwhile that it has been removed.
pub async fn is_removed_early(dialer: Arc<Dialer>, join: String) -> bool {
    while dialer.address_of(dialer.id).is_none() {
        sleep(START_PAUSE).await;
        if let Err(Failure::Rejected(Rejection::Removed)) = dialer.dial(&join, None).await {
            return true;
        }
    }
    false
}

/// Gives the id of the cluster at `address`, and the IP address from which it was reached.
pub async fn greet(
    dialer: &Dialer,
    address: &str,
    to: Option<NodeId>,
    patience: Duration,
) -> Result<(u64, IpAddr), Failure> {
    let started = Instant::now();
    loop {
        match dialer.dial(address, to).await {
            Ok((connection, cluster)) => return Ok((cluster, connection.get_ref().0.local_addr()?.ip())),
            Err(Failure::Unreachable(_)) if started.elapsed() < patience => sleep(JOIN_RETRY).await,
            Err(failure) => return Err(failure),
        }
    }
}

/// Has the cluster record this node at `address`, unless `members` shows that it has. A newcomer waits
/// for that, while a member that has moved goes on asking in the background.
pub fn register(
    runtime: &Runtime,
    dialer: &Arc<Dialer>,
    address: String,
    join: Option<String>,
    members: &BTreeMap<NodeId, String>,
) -> Result<(), String> {
    let mut contacts: Vec<_> = join.into_iter().chain(members.values().cloned()).collect();
    if members.is_empty() {
        let admitted = runtime.block_on(seek_admission(dialer, &contacts, address, 2 * JOIN_PATIENCE));
        return admitted.map_err(|fault| format!("--join: {fault}"));
    }
    if members.get(&dialer.id) != Some(&address) {
        let dialer = Arc::clone(dialer);
        // This node may be the next leader itself.
        contacts.push(address.clone());
        runtime.spawn(async move {
            let moved = seek_admission(&dialer, &contacts, address, Duration::MAX).await;
            moved.unwrap_or_else(|fault| log::error!("cannot change this node's address: {fault}"));
        });
    }
    Ok(())
}

/// Asks the leader, whom any of the `contacts` may name, to record this node at `address`.
async fn seek_admission(
    dialer: &Dialer,
    contacts: &[String],
    address: String,
    patience: Duration,
) -> Result<(), String> {
    let (started, request, mut leader) = (Instant::now(), Request::Join(address), None);
    let mut contacts = contacts.iter().cycle().cloned();
    while let Some(contact) = leader.take().or_else(|| contacts.next()) {
        let fault = match ask_admission(dialer, &contact, &request).await {
            Ok(Admission::Admitted) => return Ok(()),
            Ok(Admission::Refused(fault)) => return Err(fault),
            Ok(Admission::NotLeading(named)) => {
                leader = named;
                "the cluster has no leader; start a majority of its members first".into()
            }
            Err(failure) => format!("{contact} {failure}"),
        };
        if started.elapsed() > patience {
            return Err(fault);
        }
        sleep(JOIN_RETRY).await;
    }
    Err(NOT_JOINED.into())
}

/// A node that freezes after its greeting keeps the connection alive. Asking twice does no harm.
async fn ask_admission(dialer: &Dialer, contact: &str, request: &Request) -> Result<Admission, Failure> {
    let (mut connection, _) = dialer.dial(contact, None).await?;
    let answer = timeout(JOIN_PATIENCE, ask(&mut connection, request)).await;
    Ok(answer.map_err(|_| io::Error::other("it does not answer"))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_member_that_greets_and_then_freezes_is_given_up_on() {
        let (member, newcomer) = (Dialer::new("secret", 1, Some(7)), Dialer::new("secret", 2, Some(7)));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let contacts = [listener.local_addr().unwrap().to_string()];
        let greeting = async { member.accept(listener.accept().await.unwrap().0, |_| false).await.unwrap() };
        let seeking = seek_admission(&newcomer, &contacts, "newcomer:1".into(), Duration::ZERO);
        let (_silent_connection, outcome) = tokio::join!(greeting, timeout(6 * JOIN_PATIENCE, seeking));
        assert!(outcome.expect("the join ends by itself").unwrap_err().contains("does not answer"));
    }
}
