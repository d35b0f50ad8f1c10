//! Any node serves any client.

use crate::support::cluster::{Cluster, node};
use crate::support::{Wire, eventually, hopperq};

/// A leader and a follower, each with its own tokens file. Anyone may read.
fn with_tokens(files: [&str; 2]) -> Cluster {
    let mut cluster = Cluster::default();
    for tokens in files {
        let mut server = node(hopperq, &[]);
        let path = server.scratch.path().join("tokens");
        std::fs::write(&path, format!("anonymous read\n{tokens}")).unwrap();
        server.arguments.extend(["--tokens".into(), path.display().to_string()]);
        cluster.add(server);
    }
    cluster
}

fn job(subscriber: &mut Wire) -> (String, String) {
    (subscriber.line().split(' ').nth(1).unwrap().into(), subscriber.line())
}

#[test]
fn every_door_works_through_every_node() {
    let cluster = Cluster::start(3, &[]);
    for [here, there] in [[0, 1], [1, 2], [2, 0]].map(|pair| pair.map(|node| &cluster.nodes[node])) {
        let script = "USE a\nPING\nPUSH one\nPUSH two\nBLOOM_USE f capacity=100\nBLOOM_ADD x\nNONSENSE\nLEN";
        let replies = here.exchange(script);
        let replies: Vec<_> = replies.lines().map(|line| line.split(' ').next().unwrap()).collect();
        assert_eq!(replies, ["ACK", "PONG", "ACK", "ACK", "ACK", "1", "ERR", "2"]);
        assert_eq!(there.http("DELETE", "/bloom/f/x", "").text(), "1");
        assert_eq!(there.exchange("GET /queue/a HTTP/1.0\r\n\r\n").rsplit('\n').next(), Some("one"));

        let leased = here.http("GET", "/queue/a?lease=30", "");
        assert_eq!(leased.text(), "two");
        assert_eq!(there.connect().ask(&format!("DONE {}", leased.header("X-Receipt").unwrap())), "ACK");

        let items: Vec<_> = (0..5000).map(|key| serde_json::json!({ "key": key })).collect();
        assert_eq!(here.http("POST", "/long,longer", serde_json::to_vec(&items).unwrap()).status, 200);
        assert_eq!(there.exchange("USE longer\nLEN\nDROP\n"), "ACK\n5000\nACK\n");

        let mut waiter = here.connect();
        waiter.begin("POP 30");
        let mut poster = there.connect();
        poster.send(
            "POST /queue/default HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n",
        );
        assert_eq!(poster.response_head().status, 100);
        assert_eq!(poster.send("4\r\nlate\r\n0\r\n\r\n").response().status, 200);
        assert_eq!(waiter.line(), "late");

        let mut reader = here.connect();
        assert_eq!(reader.send("GET /stream/k?streaming=1 HTTP/1.0\r\n\r\n").response_head().status, 200);
        let posted = poster.http("POST", "/stream/k?t=21", &[], "").json();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&reader.line()).unwrap(), posted["message"]);
        assert_eq!(reader.half_close().rest(), "");
        assert_eq!(
            poster.http("GET", "/cluster", &[], "").json()["id"],
            there.http("GET", "/cluster", "").json()["id"]
        );
    }
}

#[test]
fn large_and_pipelined_requests_pass_through_a_follower() {
    let cluster = Cluster::start(2, &[]);
    let [_, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let bodies: Vec<_> =
        (0..20_000).map(|number| format!("{number:050}")).chain(["x".repeat(1 << 20)]).collect();
    let pushes: String = bodies.iter().map(|body| format!("PUSH {body}\n")).collect();
    assert!(follower.exchange(pushes) == "ACK\n".repeat(bodies.len()));

    let oversized = "PURGE\n".repeat(200_000);
    let replies = follower.exchange(format!("SEND {}\n{oversized}\nLEN\n", oversized.len()));
    assert!(
        replies.starts_with("ERR TOO_LARGE")
            && replies.ends_with("\n20001\n")
            && replies.lines().count() == 2
    );

    let mut wire = follower.connect();
    wire.send(format!("USE other\n{}", "PING\n".repeat(5000)));
    assert!(wire.bytes(4 + 5 * 5000) == format!("ACK\n{}", "PONG\n".repeat(5000)).as_bytes());
    assert_eq!(wire.ask("LEN"), "0");
    assert!(follower.exchange("POP\n".repeat(bodies.len())) == bodies.join("\n") + "\n");
    assert_eq!(
        follower.exchange("LEN\nPUSH cut short"),
        "0\n".to_owned() + &cluster.nodes[0].exchange("PUSH cut short")
    );
}

#[test]
fn a_client_that_leaves_a_follower_swallows_nothing() {
    let cluster = Cluster::start(2, &[]);
    let [leader, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let mut waiter = follower.connect();
    assert_eq!(waiter.begin("POP 1h\nSUBSCRIBERS t\nPUSH late").half_close().rest(), "\n0\nACK\n");
    assert_eq!(leader.exchange("POP\n"), "late\n");
    for round in 0..40 {
        let mut waiter = follower.connect();
        waiter.begin("POP 1h");
        if round % 2 == 0 {
            waiter.reset()
        } else {
            drop(waiter)
        }
        assert_eq!(leader.connect().ask(&format!("PUSH {round}")), "ACK");
        assert_eq!(follower.connect().ask("POP 20"), round.to_string());
    }

    let large = format!("PUSH {}\n", "x".repeat(500_000));
    leader.exchange(large.repeat(40));
    let mut stalled = follower.connect();
    stalled.send("POP\n".repeat(40));
    eventually("some are on their way", || leader.connect().ask("LEN") != "40");
    stalled.reset();
    eventually("the unsent ones come back", || leader.connect().ask("LEN").parse::<u32>().unwrap() >= 35);
}

#[test]
fn hand_offs_cross_nodes_and_mix_with_queue_verbs() {
    let cluster = Cluster::start(3, &[]);
    let [leader, near, far] = cluster.roles().map(|node| &cluster.nodes[node]);
    let mut subscriber = far.connect();
    assert_eq!([subscriber.ask("USE work\nSUBSCRIBE t"), subscriber.line()], ["ACK"; 2]);
    for caller in [near, leader] {
        let mut caller = caller.connect();
        caller.send("USE work\nPUSH first\nCALL t look\nLEN\n");
        let (id, body) = job(&mut subscriber);
        assert_eq!(body, "look");
        assert_eq!(subscriber.ask("POP"), "first", "the push comes before the call");
        assert_eq!([subscriber.ask(&format!("PUSH second\nREPLY {id} seen")), subscriber.line()], ["ACK"; 2]);
        assert_eq!([(); 4].map(|()| caller.line()), ["ACK", "ACK", "seen", "1"]);
        assert_eq!(caller.ask("POP"), "second");
    }
}

#[test]
fn a_call_outlives_its_subscribers_node_and_needs_no_majority() {
    let mut cluster = Cluster::start(3, &[]);
    let [leader, doomed, survivor] = cluster.roles();
    let [mut first, mut second, mut caller] = [doomed, survivor, survivor].map(|node| cluster.connect(node));
    assert_eq!(first.ask("SUBSCRIBE t"), "ACK");
    caller.send("CALL_BYTES t 2 timeout=30\nhi\n");
    assert_eq!(job(&mut first).1, "hi");
    assert_eq!(second.ask("SUBSCRIBE t"), "ACK");
    cluster.nodes[leader].kill();
    cluster.nodes[doomed].kill();
    let (id, body) = job(&mut second);
    assert_eq!([body, second.ask(&format!("REPLY {id} ho"))], ["hi", "ACK"]);
    assert_eq!([caller.line(), caller.line()], ["RESULT 2", "ho"]);
}

#[test]
fn a_node_grants_no_more_than_its_own_tokens_do() {
    let cluster = with_tokens(["key admin\n", "key push\n"]);
    let [_, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let replies = follower.exchange("PUSH no\nAUTH key\nPUSH yes\nPURGE\nAUTH wrong\nPUSH no\nLEN\n");
    let codes: Vec<_> = replies.lines().map(|line| line.split(' ').take(2).last().unwrap()).collect();
    assert_eq!(codes, ["AUTH", "ACK", "ACK", "FORBIDDEN", "AUTH", "AUTH", "1"]);
}

#[test]
fn each_node_reports_its_own_figures() {
    let cluster = Cluster::start(2, &[]);
    for (node, leading) in cluster.roles::<2>().into_iter().zip([1, 0]) {
        let metrics = cluster.nodes[node].http("GET", "/metrics", "");
        for line in
            [format!("leading {leading}"), "members 2".into(), format!("node_id {}", cluster.id(node))]
        {
            assert!(metrics.text().contains(&format!("\nhopperq_cluster_{line}\n")), "{line}");
        }
    }
}

#[test]
fn a_followers_refusals_are_neither_overruled_nor_forgotten() {
    let cluster = with_tokens(["key admin mine\nrevoked read\n", "key admin mine\n"]);
    let [_, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    for opening in ["BLOOM_USE mine\nBLOOM_ADD a\n", "BLOOM_USE mine\n"] {
        let script =
            "BLOOM_USE other capacity=1000\nUSE mine\nLEN\nBLOOM_DROP\nBLOOM_USE mine\nBLOOM_CHECK a\n";
        let replies = follower.exchange(format!("AUTH key\n{opening}{script}"));
        let codes: Vec<_> = replies.lines().map(|line| line.split(' ').take(2).last().unwrap()).collect();
        assert_eq!(codes[codes.len() - 6..], ["FORBIDDEN", "ACK", "0", "NOT_SELECTED", "ACK", "1"]);
    }
    let mut wire = follower.connect();
    let statuses =
        ["/queues", "/queues?token=revoked", "/queues"].map(|it| wire.http("GET", it, &[], "").status);
    assert_eq!(statuses, [200, 401, 200]);
}

#[test]
fn an_http_body_never_runs_as_lines_on_the_leader() {
    let cluster = Cluster::start(2, &[]);
    let [leader, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let mut wire = follower.connect();
    assert_eq!(wire.http("GET", "/health", &[], "").status, 200);
    assert_eq!(wire.http("PURGE", "/queue/x", &[], "PUSH smuggled\n".repeat(1000)).status, 405);
    assert_eq!(wire.http("POST", "/queue/default", &[], "proper").status, 200);
    assert_eq!(leader.exchange("POP\nPOP\n"), "proper\n\n");
}

#[test]
fn keep_alives_do_not_tie_a_subscriber_to_the_leader() {
    let cluster = Cluster::start(2, &[]);
    let [leader, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let mut subscriber = follower.connect();
    subscriber.send(format!("SUBSCRIBE t\n{}", "PING\n".repeat(5000))).bytes(4 + 5 * 5000);
    leader.signal(rustix::process::Signal::STOP);
    assert_eq!(subscriber.ask("PING"), "PONG");
}

#[test]
fn forwarded_input_counts_against_the_leaders_buffers() {
    let cluster = Cluster::start(2, &[]);
    let [leader, follower] = cluster.roles().map(|node| &cluster.nodes[node]);
    let mut waiter = follower.connect();
    let figure = |name: &str| leader.http("GET", "/stats", "").json()["server"][name].as_u64().unwrap();
    waiter.send("POP 1h\n");
    eventually("it waits", || figure("waiting_connections") == 1);
    waiter.send("LEN\n".repeat(7000));
    eventually("what is behind it is counted", || figure("buffered_bytes") > 20_000);
}

#[test]
fn a_large_request_that_a_follower_forbids_leaves_the_connection_usable() {
    let cluster = with_tokens(["key admin\n"; 2]);
    let [_, follower] = cluster.roles();
    let mut wire = cluster.connect(follower);
    assert!(wire.ask(&format!("PUSH {}", "x".repeat(9000))).starts_with("ERR"));
    assert_eq!([wire.ask("AUTH key"), wire.ask("PUSH a"), wire.ask("LEN")], ["ACK", "ACK", "1"]);
}
