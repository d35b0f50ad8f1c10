//! Founding, joining and leaving.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::cluster::{Cluster, SECRET, node};
use crate::support::history::under_load;
use crate::support::tools::{bodies, files, tool};
use crate::support::{Server, eventually, hopperq, refusal};

fn remove(cluster: &Cluster, through: usize, id: u64) -> u16 {
    cluster.nodes[through].http("DELETE", &format!("/cluster/{id}"), "").status
}

fn damage(server: &Server, body: &[u8]) {
    for (name, mut bytes) in files(&server.data_dir) {
        if let Some(position) = memchr::memmem::find(&bytes, body) {
            bytes[position] ^= 1;
            fs::write(server.data_dir.join(name), bytes).unwrap();
        }
    }
}

#[test]
fn a_single_node_founds_a_cluster_with_its_data_and_can_then_leave_it() {
    let mut founder = node(hopperq, &[]);
    let arguments = std::mem::take(&mut founder.arguments);
    founder.restart();
    assert_eq!(founder.http("GET", "/cluster", "").status, 404);
    founder.exchange("PUSH saved\nSAVE\nPUSH logged\nBLOOM_ADD seen\n");
    founder.arguments = arguments;
    let mut cluster = Cluster::default();
    cluster.add(founder);
    assert_eq!(remove(&cluster, 0, cluster.id(0)), 503, "the last one stays");
    (0..3).for_each(|_| cluster.add(node(hopperq, &[])));

    // The first is the leader, and then one that is down.
    for is_down in [false, true] {
        let leader = cluster.settle();
        let leaver = if is_down { (leader + 1) % 3 } else { leader };
        let (id, mut left) = (cluster.id(leaver), cluster.forget(leaver));
        if is_down {
            left.kill();
        }
        assert_eq!(remove(&cluster, 0, id), 200);
        if is_down {
            left.arguments = vec!["--join".into(), cluster.cluster_address(0)];
            assert!(refusal(&mut left.command()).contains("was removed"));
        } else {
            assert!(left.wait().success() && left.log().contains("has been removed"));
        }
        cluster.settle();
        assert_eq!(remove(&cluster, 0, id), 404);
    }
    cluster.nodes.iter_mut().for_each(Server::stop);
    cluster.nodes.iter_mut().for_each(Server::restart);
    assert_eq!(cluster.nodes[0].exchange("POP\nPEEK\nBLOOM_CHECK seen\n"), "saved\nlogged\n1\n");

    cluster.assert_converged();
    let member = &mut cluster.nodes[0];
    member.stop();
    member.arguments.clear();
    assert!(refusal(&mut member.command()).contains("belongs to a cluster"));
    let (dump, mut single) = (tool("dump", &member.data_dir, "").ok(), Server::prepare(hopperq, &[]));
    assert_eq!(bodies(&dump), ["logged"]);
    tool("restore", &single.data_dir, dump);
    single.restart();
    assert_eq!(single.exchange("POP\n"), "logged\n");
}

#[test]
fn a_wiped_node_replaces_its_old_self_under_load() {
    let mut cluster = Cluster::start(3, &["--max-disk", "32MiB"]);
    under_load(&mut cluster, |cluster, load| {
        let (old_id, address) = (cluster.id(2), cluster.cluster_address(2));
        let wiped = &mut cluster.nodes[2];
        wiped.kill();
        fs::remove_dir_all(&wiped.data_dir).unwrap();
        wiped.arguments.extend(["--cluster-port".into(), address.rsplit(':').next().unwrap().into()]);
        wiped.restart();
        load.await_progress(&[2]);
        assert_ne!(cluster.id(2), old_id);
    });
    cluster.assert_converged();
}

#[test]
fn a_member_can_move_to_another_address() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.nodes[0].arguments.extend(["--bind".into(), "127.0.0.2".into()]);
    cluster.nodes[0].restart();
    cluster.addresses[0].set_ip([127, 0, 0, 2].into());
    eventually("the others learn of it", || {
        cluster.view(1).to_string().contains(&cluster.cluster_address(0))
    });
    cluster.settle();
    assert_eq!(cluster.connect(0).ask("PUSH here"), "ACK");
}

#[test]
fn a_join_that_cannot_work_names_the_cause_and_changes_nothing() {
    let (cluster, mut other) = (Cluster::start(1, &[]), Cluster::start(1, &[]));
    let (door, view) = (cluster.cluster_address(0), cluster.view(0));
    let closed = TcpListener::bind("127.0.0.3:0").unwrap().local_addr().unwrap().to_string();
    let newcomer = node(hopperq, &[]);
    let join = |server: &Server, address: &str, secret: &str| {
        refusal(server.command().args(["--join", address]).env("HOPPERQ_CLUSTER_SECRET", secret))
    };
    for (address, secret, cause) in [
        (door.as_str(), "another secret", "different secret"),
        (&door, "", "needs HOPPERQ_CLUSTER_SECRET"),
        (&closed, SECRET, "cannot be reached"),
        (&cluster.addresses[0].to_string(), SECRET, "--cluster-port"),
        ("127.0.0.1", SECRET, "has no port"),
    ] {
        let said = join(&newcomer, address, secret);
        assert!(said.contains(cause) && said.lines().count() == 1, "{said}");
        assert!(!newcomer.data_dir.exists());
    }
    assert!(
        refusal(newcomer.command().args(["--join", &door, "--advertise", &closed])).contains("--advertise")
    );

    let stranger = &mut other.nodes[0];
    stranger.exchange("PUSH mine\n");
    stranger.stop();
    let before = files(&stranger.data_dir);
    assert!(join(stranger, &door, SECRET).contains("another cluster"));
    assert!(files(&stranger.data_dir) == before);

    let mut single = Server::start();
    single.exchange("PUSH mine\n");
    single.stop();
    assert!(join(&single, &door, SECRET).contains("holds data"));
    single.restart();
    assert_eq!(single.exchange("POP\n"), "mine\n");
    assert_eq!(cluster.view(0), view);
}

#[test]
fn neither_the_secret_nor_a_message_crosses_the_wire_in_the_clear() {
    let mut cluster = Cluster::start(1, &[]);
    cluster.nodes[0].exchange("PUSH confidential one\n");
    let (tap, port) = (
        TcpListener::bind("127.0.0.4:0").unwrap(),
        TcpListener::bind("127.0.0.5:0").unwrap().local_addr().unwrap(),
    );
    let (advertised, heard) =
        (tap.local_addr().unwrap().to_string(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let record = heard.clone();
    std::thread::spawn(move || {
        for (near, far) in
            tap.incoming().filter_map(|near| Some((near.ok()?, TcpStream::connect(port).ok()?)))
        {
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let (record, mut buffer) = (record.clone(), [0; 4096]);
                std::thread::spawn(move || {
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        record.lock().unwrap().extend_from_slice(&buffer[..count]);
                        _ = to.write_all(&buffer[..count]);
                    }
                });
            }
        }
    });
    let arguments =
        ["--bind", "127.0.0.5", "--cluster-port", &port.port().to_string(), "--advertise", &advertised];
    cluster.add_at(node(hopperq, &arguments), port.ip());
    cluster.settle();
    assert_eq!(cluster.connect(1).ask("PUSH confidential two"), "ACK");
    let heard = String::from_utf8_lossy(&heard.lock().unwrap()).into_owned();
    assert!(heard.len() > 3000 && !heard.contains("confidential") && !heard.contains(SECRET));
}

#[test]
fn damage_spreads_to_no_newcomer_and_its_cure_founds_no_second_cluster() {
    let mut cluster = Cluster::start(3, &[]);
    let (leader, port) =
        (&cluster.nodes[0], cluster.cluster_address(0).rsplit(':').next().unwrap().to_owned());
    leader.exchange("PUSH precious\nSAVE\n");
    damage(leader, b"precious");
    assert!(leader.exchange("POP\n").contains("replace the leader"));
    cluster.add(node(hopperq, &[]));
    eventually("the newcomer objects", || cluster.nodes[3].log().contains("the leader's files are damaged"));

    let damaged = &mut cluster.nodes[0];
    damaged.stop();
    tool("repair", &damaged.data_dir, "").refused("--join");
    fs::write(damaged.data_dir.join("snapshot"), "junk").unwrap();
    assert!(refusal(&mut damaged.command()).contains("--join"));
    tool("dump", &damaged.data_dir, "").refused("--join");
    assert!(tool("check", &damaged.data_dir, "").output.contains("--join"));
    fs::remove_dir_all(&damaged.data_dir).unwrap();
    damaged.arguments.extend(["--cluster-port".into(), port]);
    assert!(refusal(&mut damaged.command()).contains("expects a node at this port"));

    let join = ["--join".into(), cluster.cluster_address(1)];
    cluster.nodes[0].arguments.extend(join);
    cluster.nodes[0].restart();
    cluster.settle();
    assert_eq!(cluster.nodes[3].exchange("PEEK\n"), "precious\n");
    cluster.assert_converged();
}

#[test]
fn a_damaged_single_node_is_never_told_to_empty_its_directory() {
    let mut single = Server::start();
    single.exchange("PUSH only copy\n");
    single.stop();
    fs::write(single.data_dir.join("snapshot"), "junk").unwrap();
    for arguments in [&[][..], &["--cluster-port", "0"]] {
        let said = refusal(single.command().args(arguments).env("HOPPERQ_CLUSTER_SECRET", SECRET));
        assert!(said.contains("run `hopperq repair`") && !said.contains("emptying"), "{said}");
    }
    tool("dump", &single.data_dir, "").refused("run `hopperq repair`");
}

#[test]
fn two_members_can_swap_addresses() {
    let mut cluster = Cluster::start(5, &[]);
    let addresses = [3, 4].map(|node| cluster.cluster_address(node));
    [3, 4].into_iter().for_each(|node| cluster.nodes[node].stop());
    for (node, address) in [4, 3].into_iter().zip(&addresses) {
        let port = address.rsplit(':').next().unwrap().into();
        cluster.nodes[node].arguments = vec!["--cluster-port".into(), port];
        cluster.nodes[node].restart();
        let is_moved = |it: &serde_json::Value| it["id"] == cluster.id(node) && it["address"] == **address;
        eventually("it has moved", || cluster.view(0)["members"].as_array().unwrap().iter().any(is_moved));
    }
    cluster.settle();
}

#[test]
fn a_follower_that_is_removed_stops_whichever_node_was_asked() {
    let mut cluster = Cluster::start(4, &[]);
    for asks_itself in [false, true] {
        let leader = cluster.settle();
        let leaver = (leader + 1) % cluster.nodes.len();
        assert_eq!(remove(&cluster, if asks_itself { leaver } else { leader }, cluster.id(leaver)), 200);
        let mut left = cluster.forget(leaver);
        eventually("it learns of its removal", || left.log().contains("has been removed"));
        assert!(left.wait().success());
    }
}

#[test]
fn a_member_that_has_lost_its_journal_is_not_taken_for_new() {
    let mut cluster = Cluster::start(3, &[]);
    let mut single = Server::start();
    single.exchange("PUSH foreign\n");
    single.stop();
    for (member, fault) in cluster.nodes.iter_mut().zip(["beside other data", "holds data"]) {
        member.stop();
        let path = |name: &str| member.data_dir.join(name);
        files(&member.data_dir)
            .keys()
            .filter(|it| *it != "node")
            .for_each(|it| fs::remove_file(path(it)).unwrap());
        let said = refusal(&mut member.command());
        assert!(
            said.contains("snapshot is damaged at offset 0: the file is missing") && said.contains("--join"),
            "{said}"
        );
        assert_ne!(tool("dump", &member.data_dir, "").status, 0);

        files(&single.data_dir).iter().for_each(|(name, bytes)| fs::write(path(name), bytes).unwrap());
        let said = refusal(&mut member.command());
        assert!(said.contains(fault), "{said}");
    }
}

#[test]
fn the_file_node_is_checked_and_a_newer_one_is_not_called_damaged() {
    let mut member = Cluster::start(1, &[]).forget(0);
    member.stop();
    let path = member.data_dir.join("node");
    let sound = fs::read_to_string(&path).unwrap();
    for (text, status, fault) in [
        (sound.replace(r#""term":"#, r#""term":1"#), 1, "node is damaged at offset 0: it fails its checksum"),
        ("junk".into(), 1, "node is damaged"),
        (sound.replace(r#""format":1"#, r#""format":2,"more":0"#), 2, "upgrade hopperq"),
    ] {
        fs::write(&path, text).unwrap();
        let (said, check) = (refusal(&mut member.command()), tool("check", &member.data_dir, ""));
        assert!(said.contains(fault) && said.contains("--join") == (status == 1), "{said}");
        assert!(check.status == status && (check.output + &check.errors).contains(fault));
    }
}

#[test]
fn an_earlier_members_copy_never_replaces_a_founders_data() {
    let mut founder = node(hopperq, &[]);
    let arguments = std::mem::take(&mut founder.arguments);
    founder.restart();
    founder.exchange("PUSH restored\n");
    founder.stop();
    fs::create_dir(founder.data_dir.join("received")).unwrap();
    assert!(refusal(founder.command().args(arguments)).contains("received is left from an earlier member"));
    founder.restart();
    assert_eq!(founder.exchange("POP\n"), "restored\n");
}

#[test]
fn a_copy_of_a_running_member_is_refused() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.nodes[0].stop();
    let copy = node(hopperq, &["--bind", "127.0.0.6"]);
    fs::create_dir(&copy.data_dir).unwrap();
    files(&cluster.nodes[0].data_dir)
        .iter()
        .for_each(|(name, it)| fs::write(copy.data_dir.join(name), it).unwrap());
    cluster.nodes[0].restart();
    assert!(refusal(&mut copy.command()).contains("this directory is a copy"));
    cluster.settle();
}

#[test]
fn a_newcomer_that_is_removed_before_its_copy_arrives_stops() {
    let mut cluster = Cluster::start(1, &[]);
    // It refuses a damaged copy, and so stays without one.
    cluster.nodes[0].exchange("PUSH precious\nSAVE\n");
    damage(&cluster.nodes[0], b"precious");
    cluster.add(node(hopperq, &[]));
    assert_eq!(remove(&cluster, 0, cluster.id(1)), 200);
    let mut left = cluster.forget(1);
    eventually("it learns of its removal", || left.log().contains("has been removed"));
    assert!(left.wait().success());
}

#[test]
fn a_follower_that_has_lost_the_end_of_its_log_is_sent_it_again() {
    let mut cluster = Cluster::start(3, &[]);
    let [leader, follower, _] = cluster.roles();
    (0..30)
        .for_each(|number| assert_eq!(cluster.nodes[leader].exchange(format!("PUSH m{number}\n")), "ACK\n"));
    cluster.assert_converged();
    let member = &mut cluster.nodes[follower];
    member.kill();
    let (name, bytes) =
        files(&member.data_dir).into_iter().rfind(|(name, _)| name.ends_with(".log")).unwrap();
    fs::write(member.data_dir.join(name), &bytes[..memchr::memmem::find(&bytes, b"m10").unwrap()]).unwrap();
    member.restart();
    cluster.assert_converged();
    assert!(!cluster.nodes[leader].log().contains("panicked"));
}
