//! Clusters whose network splits, or whose machines all lose power.

use std::fs;

use tempfile::TempDir;

use crate::disks::{Mount, make_image};
use crate::network::Network;
use crate::support::cluster::{Cluster, node};
use crate::support::history::{Load, under_load};
use crate::support::{Server, Wire, eventually, hopperq, refusal};

/// Runs a test with a node on each of the first hosts, from one more host that reaches them all.
fn on_network(size: usize, test: impl FnOnce(&mut Cluster, &Network) + Send) {
    let network = Network::new(size + 1);
    network.within(size, || {
        let mut cluster = Cluster::default();
        for host in 0..size {
            let arguments = ["--bind", "0.0.0.0", "--open", "--max-disk", "64MiB", "--peer-timeout", "2s"];
            let server = node(network.launcher(host, env!("CARGO_BIN_EXE_hopperq")), &arguments);
            cluster.add_at(server, Network::address(host).into());
        }
        cluster.settle();
        test(&mut cluster, &network);
    });
}

fn block(network: &Network, senders: &[usize], receivers: &[usize]) {
    senders.iter().for_each(|&from| receivers.iter().for_each(|&to| network.block(from, to)));
}

/// Cuts off the leader with as many others as still make a minority: both ways, outward only, inward only.
fn split_in_every_way(cluster: &mut Cluster, network: &Network, load: &Load) {
    let all: Vec<_> = (0..cluster.nodes.len()).collect();
    for (is_mute, is_deaf) in [(true, true), (true, false), (false, true)] {
        let mut nodes = all.clone();
        nodes.rotate_left(cluster.leader_among(&all));
        let (minority, majority) = nodes.split_at(all.len() / 2);
        block(network, if is_mute { minority } else { &[] }, majority);
        block(network, majority, if is_deaf { minority } else { &[] });
        // Each of a node's two producers may have had a push committed just before.
        let most: Vec<_> = minority.iter().map(|&node| load.acknowledged(node) + 2).collect();
        cluster.leader_among(majority);
        load.await_progress(majority);
        for (&node, most) in minority.iter().zip(most) {
            eventually("the minority knows", || cluster.view(node)["leader"].is_null());
            assert!(load.acknowledged(node) <= most, "a minority acknowledged a push");
        }
        network.heal();
        load.await_progress(minority);
    }
}

#[test]
fn three_nodes_lose_nothing_in_splits() {
    on_network(3, |cluster, network| {
        under_load(cluster, |cluster, load| split_in_every_way(cluster, network, load));
        cluster.assert_converged();
    });
}

#[test]
fn five_nodes_lose_nothing_in_splits_or_with_two_killed() {
    on_network(5, |cluster, network| {
        under_load(cluster, |cluster, load| {
            split_in_every_way(cluster, network, load);
            let mut nodes = [0, 1, 2, 3, 4];
            nodes.rotate_left(cluster.leader_among(&[0, 1, 2, 3, 4]));
            nodes[..2].iter().for_each(|&node| cluster.nodes[node].kill());
            load.await_progress(&nodes[2..]);
            nodes[..2].iter().for_each(|&node| cluster.nodes[node].restart());
        });
        cluster.assert_converged();
    });
}

/// Answers every job with this name, until the connection ends.
fn serve(mut subscriber: Wire, name: usize) {
    assert_eq!(subscriber.ask("SUBSCRIBE t window=8"), "ACK");
    std::thread::spawn(move || {
        let mut replies = Wire::over(subscriber.stream().try_clone().unwrap());
        for line in std::io::BufRead::lines(subscriber.0).map_while(Result::ok) {
            if let Some(job) = line.strip_prefix("JOB ") {
                replies.send(format!("REPLY {} {name}\n", job.split(' ').next().unwrap()));
            }
        }
    });
}

#[test]
fn hand_offs_work_on_both_sides_of_a_split_and_the_views_merge() {
    on_network(5, |cluster, network| {
        let await_subscribers = |nodes: &[usize], count: &str| {
            for &node in nodes {
                eventually("the subscribers are known", || {
                    cluster.connect(node).ask("SUBSCRIBERS t") == count
                });
            }
        };
        let mut silent = cluster.connect(4);
        assert_eq!(silent.ask("SUBSCRIBE t"), "ACK");
        let mut caller = cluster.connect(0);
        caller.send("CALL_BYTES t 2 timeout=30\nhi\n");
        assert!(silent.line().starts_with("JOB"));
        [1, 2].into_iter().for_each(|node| serve(cluster.connect(node), node));
        block(network, &[0, 1], &[2, 3, 4]);
        block(network, &[2, 3, 4], &[0, 1]);
        assert_eq!([caller.line(), caller.line()], ["RESULT 1", "1"]);

        drop(silent);
        await_subscribers(&[0, 3], "1");
        assert_eq!([0, 3].map(|node| cluster.connect(node).ask("CALL t hi")), ["1", "2"]);
        network.heal();
        await_subscribers(&[0, 1, 2, 3, 4], "2");
        ["1", "2"]
            .into_iter()
            .for_each(|name| eventually("each is reached", || caller.ask("CALL t hi") == name));
    });
}

#[test]
fn a_message_for_a_vanished_waiter_on_a_follower_goes_to_the_next() {
    on_network(2, |cluster, network| {
        let [leader, follower] = cluster.roles();
        let mut device = cluster.connect(follower);
        device.begin("POP 600");
        let mut other = cluster.connect(leader);
        eventually("it waits", || {
            cluster.connect(leader).http("GET", "/stats", &[], "").json()["server"]["waiting_connections"]
                == 1
        });
        network.block(follower, 2);
        assert_eq!([other.ask("PUSH precious\nLEN"), other.line()], ["ACK", "0"]);
        assert_eq!(other.ask("POP 20"), "precious");
    });
}

#[test]
fn a_newcomer_on_every_interface_tries_again_after_a_failed_join() {
    on_network(1, |cluster, network| {
        let launcher = network.launcher(1, env!("CARGO_BIN_EXE_hopperq"));
        let newcomer = node(launcher, &["--bind", "0.0.0.0", "--open"]);
        let unreachable = ["--join", &cluster.cluster_address(0), "--advertise", "127.0.0.1:1"];
        assert!(refusal(newcomer.command().args(unreachable)).contains("--advertise"));
        assert!(refusal(&mut newcomer.command()).contains("has not finished joining"));
        cluster.add_at(newcomer, Network::address(1).into());
        cluster.settle();
    });
}

#[test]
fn a_power_cut_of_every_node_loses_nothing_that_was_acknowledged() {
    let images = TempDir::new().unwrap();
    let image = |round: usize| images.path().join(round.to_string());
    make_image(&image(0), 64 << 20);
    let mut mounts = vec![Mount::image(&image(0))];
    let mut cluster = Cluster::default();
    for number in 0..3 {
        let mut server = node(hopperq, &["--max-disk", "16MiB"]);
        server.data_dir = mounts[0].path().join(number.to_string());
        cluster.add(server);
    }
    cluster.settle();
    under_load(&mut cluster, |cluster, load| {
        for round in 1..=2 {
            cluster.nodes.iter_mut().for_each(Server::kill);
            fs::copy(image(round - 1), image(round)).unwrap();
            mounts.push(Mount::image(&image(round)));
            for (number, server) in cluster.nodes.iter_mut().enumerate() {
                server.data_dir = mounts[round].path().join(number.to_string());
                server.restart();
            }
            load.await_progress(&[0, 1, 2]);
        }
    });
    cluster.assert_converged();
}
