//! Several real servers as one cluster.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use serde_json::Value;

use super::{Server, Wire, eventually, hopperq};

pub const SECRET: &str = "a secret that is long enough";

/// Nodes are known by their position.
#[derive(Default)]
pub struct Cluster {
    pub nodes: Vec<Server>,
    pub addresses: Vec<SocketAddr>,
}

/// A server that has the secret, and is not started yet.
pub fn node(command: impl Fn() -> Command + Send + Sync + 'static, arguments: &[&str]) -> Server {
    let with_secret = move || {
        let mut command = command();
        command.env("HOPPERQ_CLUSTER_SECRET", SECRET);
        command
    };
    Server::prepare(with_secret, &[&["--cluster-port", "0"], arguments].concat())
}

impl Cluster {
    pub fn start(size: usize, arguments: &[&str]) -> Cluster {
        let mut cluster = Cluster::default();
        (0..size).for_each(|_| cluster.add(node(hopperq, arguments)));
        cluster.settle();
        cluster
    }

    pub fn add(&mut self, server: Server) {
        self.add_at(server, Ipv4Addr::LOCALHOST.into());
    }

    /// Starts a node, which joins the last one if there is any.
    pub fn add_at(&mut self, mut server: Server, ip: IpAddr) {
        if let Some(last) = self.nodes.len().checked_sub(1) {
            server.arguments.extend(["--join".into(), self.cluster_address(last)]);
        }
        server.restart();
        self.addresses.push(SocketAddr::new(ip, server.port));
        self.nodes.push(server);
    }

    pub fn forget(&mut self, node: usize) -> Server {
        self.addresses.remove(node);
        self.nodes.remove(node)
    }

    pub fn cluster_address(&self, node: usize) -> String {
        let log = self.nodes[node].log();
        let line = log.lines().find(|line| line.contains("of a cluster, on")).unwrap();
        format!("{}:{}", self.addresses[node].ip(), line.rsplit(':').next().unwrap())
    }

    pub fn connect(&self, node: usize) -> Wire {
        Wire::over(TcpStream::connect(self.addresses[node]).unwrap())
    }

    /// `Null` if the node is down.
    pub fn view(&self, node: usize) -> Value {
        let ask = |stream| Wire::over(stream).http("GET", "/cluster", &[], "").json();
        TcpStream::connect(self.addresses[node]).map(ask).unwrap_or_else(|_: io::Error| Value::Null)
    }

    pub fn id(&self, node: usize) -> u64 {
        self.view(node)["id"].as_u64().unwrap()
    }

    /// Waits until these nodes agree that one of them leads.
    pub fn leader_among(&self, nodes: &[usize]) -> usize {
        let mut leader = None;
        eventually("a leader is agreed on", || {
            let views: Vec<_> = nodes.iter().map(|&node| self.view(node)).collect();
            let leads = |view: &Value| views.iter().all(|other| other["leader"] == view["id"]);
            leader = views.iter().position(|view| !view.is_null() && leads(view));
            leader.is_some()
        });
        nodes[leader.unwrap()]
    }

    /// Waits until every node sees all as connected voters that are up to date, and gives the leader.
    pub fn settle(&self) -> usize {
        let all: Vec<_> = (0..self.nodes.len()).collect();
        let is_sound =
            |member: &Value| member["voter"] == true && member["connected"] == true && member["lag"] == 0;
        let sees_all = |&node: &usize| {
            let view = self.view(node);
            view["members"].as_array().is_some_and(|it| it.len() == all.len() && it.iter().all(is_sound))
        };
        eventually("the cluster is whole", || all.iter().all(sees_all));
        self.leader_among(&all)
    }

    /// The leader, and then the others.
    pub fn roles<const SIZE: usize>(&self) -> [usize; SIZE] {
        let leader = self.settle();
        std::array::from_fn(|step| (leader + step) % SIZE)
    }

    /// Waits until the nodes' directories hold the same state.
    pub fn assert_converged(&self) {
        self.settle();
        let dump = |server: &Server| super::tools::tool("dump", &server.data_dir, "");
        eventually("the nodes hold the same", || {
            let dumps: Vec<_> = self.nodes.iter().map(dump).collect();
            dumps.iter().all(|dump| dump.status == 0 && dump.output == dumps[0].output)
        });
    }
}
