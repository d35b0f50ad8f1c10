//! Hosts on a private bridge, each in a network namespace, between which packets can be made to vanish.
#![allow(dead_code)] // Each kind of test uses a different part.

use std::fs::File;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{Server, Wire, succeed};

/// Hosts are known by number, from 0. Nothing leads out of the network, and it is removed when dropped.
pub struct Network {
    hosts: Vec<Namespace>,
    _bridge: Namespace,
}

impl Network {
    pub fn new(host_count: usize) -> Network {
        let bridge = Namespace::new();
        bridge.run("ip link add name switch up type bridge");
        let plug_in = |number| {
            let (host, address) = (Namespace::new(), Network::address(number));
            host.run(&format!("ip link add name wire type veth peer name port{number} netns {}", bridge.0));
            bridge.run(&format!("ip link set dev port{number} master switch up"));
            host.run(&format!("ip address add {address}/24 dev wire"));
            host.run("ip link set dev wire up");
            host.run("ip link set dev lo up");
            // Packets are dropped on arrival, so that the sender's kernel sees no error.
            host.run(
                "nft add table ip faults ; add chain ip faults in { type filter hook input priority 0 ; }",
            );
            host
        };
        Network { hosts: (0..host_count).map(plug_in).collect(), _bridge: bridge }
    }

    pub fn address(host: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, host as u8 + 1)
    }

    /// Makes commands that run a program on a host, as [`Server::prepare`] wants.
    pub fn launcher(&self, host: usize, program: &'static str) -> impl Fn() -> Command + use<> {
        let path = self.hosts[host].path();
        move || command_in(&path, program)
    }

    /// Starts a server that is open to the other hosts. Its own methods reach it from [`Network::within`].
    pub fn start(&self, host: usize, arguments: &[&str]) -> Server {
        let arguments = [&["--bind", "0.0.0.0", "--open"], arguments].concat();
        let mut server = Server::prepare(self.launcher(host, env!("CARGO_BIN_EXE_hopperq")), &arguments);
        server.restart();
        server
    }

    /// Does something on a host. The sockets, threads and processes that it makes stay there.
    pub fn within<T: Send>(&self, host: usize, act: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.hosts[host].path()).unwrap();
        let enter_and_act = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            act()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_act).join().unwrap())
    }

    pub fn connect(&self, from: usize, to: usize, port: u16) -> Wire {
        Wire::over(self.within(from, || TcpStream::connect((Network::address(to), port)).unwrap()))
    }

    /// Drops packets in one direction.
    pub fn block(&self, from: usize, to: usize) {
        self.hosts[to].run(&format!("nft add rule ip faults in ip saddr {} drop", Network::address(from)));
    }

    /// Drops packets in both directions between these hosts and all the others.
    pub fn isolate(&self, side: &[usize]) {
        for outside in (0..self.hosts.len()).filter(|host| !side.contains(host)) {
            for &inside in side {
                self.block(inside, outside);
                self.block(outside, inside);
            }
        }
    }

    pub fn heal(&self) {
        self.hosts.iter().for_each(|host| host.run("nft flush chain ip faults in"));
    }
}

struct Namespace(String);

impl Namespace {
    fn new() -> Namespace {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("hopperq-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        succeed(Command::new("ip").args(["netns", "add", &name]));
        Namespace(name)
    }

    fn path(&self) -> String {
        format!("/run/netns/{}", self.0)
    }

    #[track_caller]
    fn run(&self, line: &str) {
        let (program, arguments) = line.split_once(' ').unwrap();
        succeed(command_in(&self.path(), program).args(arguments.split(' ')));
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

/// `ip netns exec` would also copy the mounts, and so keep other tests' file systems busy.
fn command_in(namespace_path: &str, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.args([&format!("--net={namespace_path}"), program]);
    command
}
