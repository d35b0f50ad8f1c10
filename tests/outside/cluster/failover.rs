//! Nodes that die or freeze.

use std::io::{Read, Write};
use std::net::Shutdown;

use hopperq_client::Client;
use rustix::process::Signal;

use crate::client::NOW;
use crate::support::cluster::Cluster;
use crate::support::history::under_load;
use crate::support::{Server, eventually};

/// Small, so that segments, snapshots and purges follow each other closely.
const SMALL_DISK: [&str; 2] = ["--max-disk", "32MiB"];

#[test]
fn killed_and_frozen_leaders_lose_nothing() {
    let mut cluster = Cluster::start(3, &SMALL_DISK);
    under_load(&mut cluster, |cluster, load| {
        for is_killed in [true, false, true] {
            let leader = cluster.leader_among(&[0, 1, 2]);
            if is_killed {
                cluster.nodes[leader].kill()
            } else {
                cluster.nodes[leader].signal(Signal::STOP)
            }
            load.await_progress(&[(leader + 1) % 3, (leader + 2) % 3]);
            if is_killed {
                cluster.nodes[leader].restart()
            } else {
                cluster.nodes[leader].signal(Signal::CONT)
            }
            load.await_progress(&[leader]);
        }
        cluster.nodes.iter_mut().for_each(Server::kill);
        cluster.nodes.iter_mut().for_each(Server::restart);
    });
    cluster.assert_converged();
}

#[test]
fn without_a_majority_stored_data_is_unavailable_until_it_returns() {
    let mut cluster = Cluster::start(3, &[]);
    let [leader, second, third] = cluster.roles();
    let mut doubtful = cluster.connect(leader);
    assert_eq!(doubtful.ask("PUSH kept"), "ACK");
    [second, third].into_iter().for_each(|node| cluster.nodes[node].kill());
    let mut reader = cluster.connect(leader);
    for (wire, statement) in [(&mut doubtful, "USE other\nPUSH unknown\n"), (&mut reader, "LEN\n")] {
        _ = wire.stream().write_all(statement.as_bytes());
    }
    for wire in [&mut doubtful, &mut reader] {
        let mut replies = String::new();
        _ = wire.stream().shutdown(Shutdown::Write);
        _ = wire.0.read_to_string(&mut replies);
        assert!(replies.is_empty() || replies.contains("UNAVAILABLE"), "a minority answered {replies:?}");
    }

    let (alone, mut patient) = (&cluster.nodes[leader], cluster.connect(leader));
    assert!(patient.ask("PUSH refused").starts_with("ERR UNAVAILABLE"));
    assert_eq!(patient.ask("PING"), "PONG");
    assert_eq!(
        ["/queue/default", "/health", "/cluster"].map(|it| alone.http("GET", it, "").status),
        [503, 503, 200]
    );
    assert!(cluster.view(leader)["leader"].is_null());

    cluster.nodes[second].restart();
    cluster.leader_among(&[leader, second]);
    assert_eq!([patient.ask("POP"), patient.ask("POP")], ["kept", ""]);
}

#[test]
fn leases_delays_and_clients_carry_over_to_the_next_leader() {
    let mut cluster = Cluster::start(3, &[]);
    let [leader, second, third] = cluster.roles();
    let hosts = [leader, second, third].map(|node| cluster.addresses[node].to_string()).join(",");
    let mut client = Client::connect(&hosts).unwrap();
    cluster.nodes[second].exchange("PUSH leased\nPUSH ready\nUSE later\nSEND 3 delay=0.5\ndue\n");
    let receipt = cluster.nodes[third]
        .http("GET", "/queue/default?lease=1h", "")
        .header("X-Receipt")
        .unwrap()
        .to_owned();
    cluster.nodes[leader].kill();

    eventually("the client fails over", || client.ready_count().is_ok_and(|count| count == 1));
    assert_eq!(&client.pop(NOW).unwrap().unwrap()[..], b"ready");
    cluster.leader_among(&[second, third]);
    assert_eq!(cluster.nodes[second].exchange(format!("DONE {receipt}\n")), "ACK\n");
    assert_eq!(cluster.nodes[third].http("GET", "/queue/later", "").text(), "due");
}

#[test]
fn a_member_that_was_down_catches_up_from_the_log_or_from_a_copy() {
    let mut cluster = Cluster::start(3, &SMALL_DISK);
    let [leader, absent, _] = cluster.roles();
    let push = format!("PUSH {}\n", "x".repeat(100_000));
    // The first is more than the leader caches, and the second more garbage than it keeps.
    for (script, rounds, needs_copy) in [
        (push.repeat(100) + "SAVE\n", 1, false),
        ("PURGE\n".to_owned() + &push.repeat(10) + "SAVE\n", 10, true),
    ] {
        cluster.nodes[absent].stop();
        for _ in 0..rounds {
            assert!(cluster.nodes[leader].exchange(&script).lines().all(|reply| reply == "ACK"));
        }
        eventually("the leader lets go of its log", || {
            !needs_copy || cluster.nodes[leader].disk_bytes() < 8 << 20
        });
        cluster.nodes[absent].restart();
        cluster.assert_converged();
        assert_eq!(cluster.nodes[absent].log().contains("receiving"), needs_copy);
    }
    eventually("the space comes back", || cluster.nodes.iter().all(|node| node.disk_bytes() < 8 << 20));
}

#[test]
fn a_frozen_member_does_not_keep_the_leaders_disk_full() {
    let cluster = Cluster::start(3, &["--max-disk", "4MiB"]);
    let [leader, frozen, _] = cluster.roles().map(|node| &cluster.nodes[node]);
    let push = || leader.http("POST", "/queue/default", [b'x'; 100_000]).status;
    eventually("the disk is full", || push() == 507);
    frozen.signal(Signal::STOP);
    assert_eq!(leader.exchange("PURGE\n"), "ACK\n");
    eventually("there is room again", || push() == 200);
}

#[test]
fn cmd_passes_over_a_node_that_has_no_majority() {
    let (mut broken, sound) = (Cluster::start(2, &[]), Server::start());
    broken.nodes[1].kill();
    eventually("it knows", || broken.view(0)["leader"].is_null());
    crate::cmd::prints(
        &sound,
        &format!("cmd -h {},127.0.0.1:{} -u x; cmd -o", broken.addresses[0], sound.port),
        0,
        "x\n",
    );
}
