//! Clients that push and pop through every node while faults happen, and a check of what they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::cluster::Cluster;
use super::{Wire, eventually};

/// One has a consumer that pops, and the other one that leases.
const QUEUES: [&str; 2] = ["popped", "leased"];

pub struct Load {
    is_over: AtomicBool,
    /// For each node, how many pushes it has acknowledged.
    acknowledged: Vec<AtomicUsize>,
}

#[derive(Default)]
struct Seen {
    acknowledged: Vec<String>,
    unknown: Vec<String>,
    /// Each with whether a later reply vouched for its removal.
    delivered: Vec<(String, bool)>,
    broken_connections: usize,
}

impl Load {
    pub fn acknowledged(&self, node: usize) -> usize {
        self.acknowledged[node].load(Relaxed)
    }

    /// Waits until each of these nodes has acknowledged more pushes.
    #[track_caller]
    pub fn await_progress(&self, nodes: &[usize]) {
        for &node in nodes {
            let goal = self.acknowledged(node) + 20;
            eventually(&format!("node {node} acknowledges pushes"), || self.acknowledged(node) > goal);
        }
    }

    /// Runs `round` again and again, connecting to the next of `addresses` whenever it gives `None`.
    fn repeat(
        &self,
        addresses: &[SocketAddr],
        queue: &str,
        mut round: impl FnMut(&mut Wire, &mut Seen) -> Option<()>,
    ) -> Seen {
        let mut seen = Seen::default();
        for address in addresses.iter().cycle().take_while(|_| !self.is_over.load(Relaxed)) {
            if let Ok(mut wire) = TcpStream::connect(address).map(Wire::over)
                && ask(&mut wire, &format!("USE {queue}")).is_some()
            {
                while round(&mut wire, &mut seen).is_some() && !self.is_over.load(Relaxed) {}
                seen.broken_connections += 1;
            }
            // Only so that a node that is down is not dialled in a tight loop.
            std::thread::sleep(Duration::from_millis(20));
        }
        seen
    }

    fn push(&self, node: usize, address: SocketAddr, queue: &str) -> Seen {
        let mut numbers = 0..;
        self.repeat(&[address], queue, |wire, seen| {
            let body = format!("{queue}-{node} {:07} {}", numbers.next()?, "x".repeat(200));
            let Some(reply) = ask(wire, &format!("PUSH {body}")) else {
                seen.unknown.push(body);
                return None;
            };
            available(reply).inspect(|reply| assert_eq!(reply, "ACK"))?;
            seen.acknowledged.push(body);
            self.acknowledged[node].fetch_add(1, Relaxed);
            Some(())
        })
    }

    fn pop(&self, addresses: &[SocketAddr]) -> Seen {
        let mut last_on = None;
        self.repeat(addresses, QUEUES[0], |wire, seen| {
            let body = available(ask(wire, "POP 0.1")?)?;
            if last_on.take() == Some(seen.broken_connections) {
                seen.delivered.last_mut()?.1 = true;
            }
            if !body.is_empty() {
                last_on = Some(seen.broken_connections);
                seen.delivered.push((body, false));
            }
            Some(())
        })
    }

    fn lease(&self, addresses: &[SocketAddr]) -> Seen {
        self.repeat(addresses, QUEUES[1], |wire, seen| {
            let head = available(ask(wire, "TAKE wait=0.1 lease=1")?)?;
            let Some(receipt) = head.split(' ').find_map(|word| word.strip_prefix("receipt=")) else {
                return Some(());
            };
            seen.delivered.push((line(wire)?, false));
            seen.delivered.last_mut()?.1 = ask(wire, &format!("DONE {receipt}"))? == "ACK";
            Some(())
        })
    }
}

fn line(wire: &mut Wire) -> Option<String> {
    let mut reply = String::new();
    wire.0
        .read_line(&mut reply)
        .inspect_err(|it| assert_ne!(it.kind(), std::io::ErrorKind::WouldBlock, "a request hangs"))
        .ok()?;
    reply.strip_suffix('\n').map(String::from)
}

fn ask(wire: &mut Wire, statement: &str) -> Option<String> {
    wire.stream().write_all(format!("{statement}\n").as_bytes()).ok().and_then(|()| line(wire))
}

fn available(reply: String) -> Option<String> {
    let is_refused = reply.starts_with("ERR UNAVAILABLE");
    assert!(is_refused || !reply.starts_with("ERR"), "{reply}");
    (!is_refused).then_some(reply)
}

/// Runs `faults` under load; it must leave every node up and reachable. Then checks the whole history.
pub fn under_load(cluster: &mut Cluster, faults: impl FnOnce(&mut Cluster, &Load)) {
    let addresses = &cluster.addresses.clone();
    let load = &Load { is_over: false.into(), acknowledged: addresses.iter().map(|_| 0.into()).collect() };
    let (consumers, producers): ([Seen; 2], Vec<Seen>) = std::thread::scope(|scope| {
        let places = addresses.iter().enumerate().flat_map(|place| QUEUES.map(|queue| (place, queue)));
        let producers: Vec<_> =
            places.map(|((node, &at), queue)| scope.spawn(move || load.push(node, at, queue))).collect();
        let consumers = [scope.spawn(|| load.pop(addresses)), scope.spawn(|| load.lease(addresses))];
        let all: Vec<_> = (0..addresses.len()).collect();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            load.await_progress(&all);
            faults(cluster, load);
            load.await_progress(&all);
        }));
        load.is_over.store(true, Relaxed);
        outcome.unwrap();
        (consumers.map(|it| it.join().unwrap()), producers.into_iter().map(|it| it.join().unwrap()).collect())
    });
    let acknowledged: BTreeSet<_> = producers.iter().flat_map(|seen| &seen.acknowledged).collect();
    let unknown: BTreeSet<_> = producers.iter().flat_map(|seen| &seen.unknown).collect();

    let mut delivered = BTreeSet::new();
    for (queue, seen) in QUEUES.into_iter().zip(&consumers) {
        let left = drain(cluster, queue);
        assert_eq!(
            overtaken(left.iter().filter(|body| acknowledged.contains(body))),
            0,
            "the backlog is out of order"
        );
        let history: Vec<_> =
            seen.delivered.iter().cloned().chain(left.into_iter().map(|body| (body, true))).collect();
        let mut removed = BTreeSet::new();
        for (body, is_removed) in &history {
            assert!(!removed.contains(body), "{body} came again after its removal was confirmed");
            removed.extend(is_removed.then_some(body));
        }
        // Only a delivery that was in flight when a connection broke can come back behind later ones.
        let late = overtaken(history.iter().map(|(body, _)| body).filter(|body| acknowledged.contains(body)));
        assert!(late <= seen.broken_connections, "{late} messages were overtaken");
        delivered.extend(history.into_iter().map(|(body, _)| body));
    }
    assert_eq!(acknowledged.iter().find(|body| !delivered.contains(**body)), None, "lost");
    let invented = delivered.iter().find(|body| !acknowledged.contains(body) && !unknown.contains(body));
    assert_eq!(invented, None, "invented, or refused and yet stored");
}

fn drain(cluster: &Cluster, queue: &str) -> Vec<String> {
    let (leader, mut stats) = (cluster.settle(), serde_json::Value::Null);
    eventually("the orphaned leases run out", || {
        stats = cluster.connect(leader).http("GET", &format!("/queue/{queue}/stats"), &[], "").json();
        stats["leased"] == 0
    });
    let pops = "POP\n".repeat(stats["ready"].as_u64().unwrap() as usize + 10);
    let replies = cluster.connect(leader).exchange(format!("USE {queue}\n{pops}"));
    replies.lines().skip(1).filter(|body| !body.is_empty()).map(String::from).collect()
}

/// How many come after a later one, or again, from the same producer.
fn overtaken<'a>(bodies: impl Iterator<Item = &'a String>) -> usize {
    let mut latest = BTreeMap::new();
    let is_late = |(producer, number): &(&'a str, &'a str)| {
        let latest = latest.entry(*producer).or_insert("");
        std::mem::replace(latest, (*latest).max(number)) >= *number
    };
    bodies.map(|body| body.split_once(' ').unwrap()).filter(is_late).count()
}
