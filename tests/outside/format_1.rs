//! Data directories in format 1, as version 0.1.0 wrote them.
//!
//! Later releases must keep passing these tests unchanged, and must never edit or remake those files.
//!
//! `single` has a snapshot, a pack, two sealed segments (one on each side of the snapshot) and an open one.
//! It was written with the clock set to 1 January 2100. A server's time never goes back, so until then it
//! opens at the moment of its last change, with every lease, delay, dedup key and stream still running.

use std::fs;

use serde_json::{Value, json};

use crate::support::tools::{files, tool};
use crate::support::{Server, cluster, eventually, hopperq};

pub const DIRECTORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/format-1");

fn with_copy(server: Server, name: &str) -> Server {
    fs::create_dir(&server.data_dir).unwrap();
    for (file, bytes) in files(format!("{DIRECTORIES}/{name}").as_ref()) {
        fs::write(server.data_dir.join(file), bytes).unwrap();
    }
    server
}

fn single() -> Server {
    let mut server = with_copy(Server::prepare(hopperq, &[]), "single");
    server.restart();
    server
}

fn get(server: &Server, target: &str) -> Value {
    server.http("GET", target, "").json()
}

/// Only the named fields are compared, so that a reply may gain others.
#[track_caller]
fn assert_has(object: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(object[name], *value, "{name} in {object}");
    }
}

#[track_caller]
fn assert_lists(server: &Server, target: &str, expected: &[Value]) {
    let reply = get(server, target);
    let messages = reply["messages"].as_array().unwrap();
    assert_eq!(messages.len(), expected.len(), "{target}: {reply}");
    messages.iter().zip(expected).for_each(|(message, expected)| assert_has(message, expected));
}

fn plain(id: u64, body: &str) -> Value {
    json!({"id": id, "body": body, "type": "text/plain", "priority": 10, "attempts": 0, "state": "ready"})
}

fn item(id: u64, body: &str) -> Value {
    json!({"id": id, "body": body, "type": "application/json", "state": "ready"})
}

#[test]
fn messages_are_all_there() {
    let server = single();
    let holds = |queue: &str, expected: &[Value]| {
        assert_lists(&server, &format!("/queue/{queue}/peek"), expected);
    };
    let places = [
        plain(1, "in a pack"),
        plain(4, "also in a pack"),
        plain(21, "in a sealed segment"),
        plain(26, "in the last segment"),
    ];
    holds("places", &places);
    holds("large", &[plain(5, &"0123456789".repeat(500))]);
    holds("dedup", &[plain(12, "forgotten"), plain(22, "remembered")]);
    holds("failing.dead", &[plain(23, "dead letter")]);
    ["failing", "purged", "dropped", "counted"].iter().for_each(|queue| holds(queue, &[]));

    // The same again, once from the snapshot and once from the log.
    for (queue, id, receipt) in [("saved", 6, "6-1-f029ce74"), ("logged", 15, "f-2-796c6551")] {
        let messages = [
            json!({"id": id, "body": "leased", "priority": 50, "attempts": 1, "state": "leased"}),
            json!({"id": id + 1, "body": "delayed", "priority": 10, "state": "delayed"}),
            json!({"id": id + 3, "body_base64": "AP8K", "type": "application/x-raw", "state": "ready"}),
            json!({"id": id + 2, "body": "expires", "priority": -1.5, "state": "ready"}),
        ];
        holds(queue, &messages);
        let settings = json!({
            "max_attempts": 7, "dead_letter": format!("{queue}-failed"), "max_length": 99, "ttl": 2_592_000,
        });
        assert_has(&get(&server, &format!("/queue/{queue}/settings")), &settings);
        assert_eq!(server.exchange(format!("DONE {receipt}\n")), "ACK\n");
    }

    let bare = r#"{"key":"bare","priority":10}"#;
    holds("saved-items", &[item(10, bare), item(11, r#"{"key":"valued","priority":2,"value":{"a":1}}"#)]);
    holds("logged-items", &[item(19, bare), item(20, r#"{"key":"valued","priority":5,"value":{"a":2}}"#)]);
    server.http("POST", "/merged", r#"{"key":"twin","priority":4}"#);
    holds("merged", &[item(24, r#"{"key":"twin","priority":7,"value":"new"}"#)]);

    let repeats = "USE dedup\nSEND 1 dedup=remembered\nx\nSEND 1 dedup=forgotten\nx\n";
    assert_eq!(server.exchange(repeats), "ACK\nACK 22\nACK 27\n");
}

#[test]
fn checksums_hold_and_deadlines_are_exact() {
    let server = with_copy(Server::prepare(hopperq, &[]), "single");
    tool("check", &server.data_dir, "").ok();
    let dump = tool("dump", &server.data_dir, "").ok();
    for part in [
        r#""id":1,"pushed_at_seconds":4102446000"#,
        r#"{"leased":{"until":4102533180092,"lease":1}},"expires":4105038780088"#,
        r#"{"leased":{"until":4102533600088,"lease":2}},"expires":4105039200014"#,
        r#"{"delayed":{"until":4102619580101}}"#,
        r#"{"delayed":{"until":4102620000089}}"#,
        r#""ready","expires":4102705980101"#,
        r#""ready","expires":4102706400089"#,
        r#""id":22,"until":4102447500107"#,
        r#""last_id":26,"last_lease":5"#,
    ] {
        assert!(dump.contains(part), "{part} is not in the dump");
    }
}

#[test]
fn streams_are_all_there() {
    let server = single();
    let hash = "79f076abdd19a752db7267bfff2f9022161d120dea919fdaca2ffdfc24ca8c96";
    let kept = [
        json!({"id": 4, "name": "kept", "created": "2100-01-01T00:34:00.073Z", "values": {"n": ["saved"]}}),
        json!({"id": 5, "name": hash, "created": "2100-01-01T00:40:00.172Z", "values": {"n": ["logged"]}}),
    ];
    assert_lists(&server, "/stream/kept", &kept);
    assert_lists(&server, "/stream/expired-early", &[]);
    assert_lists(&server, "/stream/expired-late", &[]);
    assert_eq!(server.http("POST", "/stream/new", "n=1").json()["message"]["id"], 4);
}

#[test]
fn filters_are_all_there() {
    let server = single();
    let grown = json!({"capacity": 2, "error": 1e-9, "items": 205, "layers": 2});
    assert_has(&get(&server, "/bloom/grown"), &grown);
    assert_has(&get(&server, "/bloom/empty"), &json!({"capacity": 5, "error": 0.001, "items": 0}));
    assert_has(&get(&server, "/bloom/dropped"), &json!({"exists": false}));
    let check = |item: &str| get(&server, &format!("/bloom/grown/{item}"));
    (0..200).for_each(|number| assert_eq!(check(&format!("saved-{number}")), 1));
    (0..5).for_each(|number| assert_eq!(check(&format!("logged-{number}")), 1));
    assert_eq!([check("deleted"), check("never-added")], [0, 0]);
}

/// Its log has a body that two queues share, and pops that were settled together.
#[test]
fn shared_bodies_and_runs_of_removals_are_understood() {
    let mut server = with_copy(Server::prepare(hopperq, &[]), "batched");
    server.restart();
    assert_lists(&server, "/queue/default/peek", &[plain(4, "fourth")]);
    assert_lists(&server, "/queue/a/peek", &[plain(5, "shared")]);
    assert_lists(&server, "/queue/b/peek", &[plain(6, "shared")]);
}

/// It founded a cluster, which a second node joined and left.
#[test]
fn a_member_returns_to_its_cluster() {
    const ADDRESS: &str = "127.0.0.1:41933";
    // It keeps its address, where it only looks for a copy of itself, but it listens on a port that is free today.
    let mut server = with_copy(cluster::node(hopperq, &["--advertise", ADDRESS]), "member");
    let node = server.data_dir.join("node");
    fs::write(&node, fs::read_to_string(&node).unwrap().replace(r#""port":41933"#, r#""port":0"#)).unwrap();
    server.restart();

    let messages = [plain(1, "before the other node"), plain(2, "beside it"), plain(3, "after it left")];
    eventually("it leads", || get(&server, "/cluster")["leader"] == 540_344_638);
    assert_lists(&server, "/queue/default/peek", &messages);
    let members = get(&server, "/cluster")["members"].take();
    assert_eq!(members.as_array().unwrap().len(), 1);
    assert_has(&members[0], &json!({"id": 540_344_638, "address": ADDRESS, "voter": true}));
    assert_eq!(server.exchange("PUSH today\n"), "ACK\n");
}
