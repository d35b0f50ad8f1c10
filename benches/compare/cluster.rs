//! Measurements of several nodes, all on this machine and its one disk.

use std::io::{BufRead, BufReader, Read, Write};
use std::mem::swap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Result;
use crate::generator::Load;
use crate::protocols::Work;
use crate::report::Figure;
use crate::servers::{Kind, Server, free_address, wait_until};
use crate::trials::{fill, filling, rate};

const JETSTREAM: &str = r#"{"name":"q","subjects":["q"],"storage":"file","num_replicas":3}"#;

/// Makes `server` the leader of three nodes, and returns the other two.
fn lead(server: &mut Server) -> Result<[Server; 2]> {
    let links = [free_address()?, free_address()?, free_address()?];
    let (kind, duration) = (server.kind, server.duration);
    let start = |node| Server::start_with(kind, duration, options(kind, &links, node));
    *server = start(0)?;
    let mut others = [start(1)?, start(2)?];
    let mut leader = None;
    wait_until("three nodes have a leader", || {
        let nodes = [&*server, &others[0], &others[1]];
        leader = match kind {
            Kind::Nats => stream_leader(server)?,
            _ => nodes.iter().position(|node| leads(node, nodes.len()).unwrap_or(false)),
        };
        Ok(leader.is_some())
    })?;
    if let Some(node @ 1..) = leader {
        swap(server, &mut others[node - 1]);
    }
    Ok(others)
}

fn options(kind: Kind, links: &[SocketAddr], node: usize) -> String {
    let link = links[node];
    match (kind, node) {
        (Kind::Nats, _) => {
            let routes = Vec::from_iter(links.iter().map(|link| format!("nats://{link}"))).join(",");
            format!(
                "-js -sd data --name node{node} --cluster_name c --cluster nats://{link} --routes {routes}"
            )
        }
        (_, 0) => format!("--cluster-port {}", link.port()),
        _ => format!("--cluster-port {} --join {}", link.port(), links[0]),
    }
}

fn get(node: &Server, path: &str) -> Result<String> {
    let mut socket = node.connect()?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    Ok(reply.split_once("\r\n\r\n").ok_or("an HTTP reply had no end to its head")?.1.into())
}

/// Whether this node leads `size` voters that are all up to date.
fn leads(node: &Server, size: usize) -> Result<bool> {
    let view: Value = serde_json::from_str(&get(node, "/cluster")?)?;
    let members = view["members"].as_array().ok_or("/cluster names no members")?;
    let sound = members.iter().filter(|member| member["voter"] == true && member["lag"] == 0);
    Ok(view["leader"] == view["id"] && sound.count() == size)
}

/// Creates the JetStream stream, which may be done again, and says which node leads it.
fn stream_leader(server: &Server) -> Result<Option<usize>> {
    let mut socket = server.connect()?;
    // NATS does not answer while it holds an election.
    socket.set_read_timeout(Some(Duration::from_millis(500)))?;
    let create = format!("PUB $JS.API.STREAM.CREATE.q inbox {}\r\n{JETSTREAM}\r\n", JETSTREAM.len());
    socket.write_all(format!("CONNECT {{}}\r\nSUB inbox 1\r\n{create}").as_bytes())?;
    let mut lines = BufReader::new(socket).lines().map_while(std::io::Result::ok);
    let Some(reply) = lines.find(|line| line.starts_with('{')) else { return Ok(None) };
    let reply: Value = serde_json::from_str(&reply)?;
    Ok(reply["cluster"]["leader"].as_str().and_then(|name| name.strip_prefix("node")?.parse().ok()))
}

pub fn on_leader(trial: impl Fn(&mut Server) -> Result<Figure>) -> impl Fn(&mut Server) -> Result<Figure> {
    move |server| lead(server).and_then(|_followers| trial(server))
}

pub fn on_follower(trial: impl Fn(&mut Server) -> Result<Figure>) -> impl Fn(&mut Server) -> Result<Figure> {
    move |server| trial(&mut lead(server)?[0])
}

/// The rate of a load on one follower, whose consumers are on the other.
pub fn rate_across(server: &mut Server, load: Load) -> Result<Figure> {
    let [mut near, far] = lead(server)?;
    rate(&mut near, Load { followers_at: Some(far.address), ..load })
}

/// Seconds from killing the leader until a survivor acknowledges a push.
pub fn failover_time(server: &mut Server) -> Result<Figure> {
    const BEFORE: u64 = 1000;
    let [survivor, _other] = &lead(server)?;
    fill(server, Work::Push, BEFORE)?;
    let started = Instant::now();
    server.kill()?;
    // The key makes it safe to repeat a push whose connection was closed.
    let push = || survivor.console()?.demand("SEND 5 dedup=once\nafter", "ACK");
    wait_until("a push is acknowledged", || Ok(push().is_ok()))?;
    let seconds = started.elapsed().as_secs_f64();
    survivor.console()?.expect_length(BEFORE + 1).map(|()| Figure::from(seconds))
}

/// The seconds that an empty node takes to become a voter beside a backlog, and its peak memory.
pub fn catch_up(server: &mut Server, count: u64, body_bytes: usize) -> Result<(f64, f64)> {
    let links = [free_address()?, free_address()?];
    let (kind, duration) = (server.kind, server.duration);
    *server = Server::start_with(kind, duration, options(kind, &links, 0))?;
    filling(Work::Push, body_bytes).at_most(count).run(server)?;
    let started = Instant::now();
    let newcomer = Server::start_with(kind, duration, options(kind, &links, 1))?;
    wait_until("the newcomer votes", || leads(server, 2))?;
    // Metrics describe the node's own copy.
    let whole = format!("hopperq_queue_ready_messages{{queue=\"default\"}} {count}\n");
    wait_until("the newcomer holds the backlog", || Ok(get(&newcomer, "/metrics")?.contains(&whole)))?;
    Ok((started.elapsed().as_secs_f64(), newcomer.memory_bytes("VmHWM")?))
}
