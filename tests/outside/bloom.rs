//! Bloom filters, over lines and HTTP.

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::Server;

fn each(verb: &str, items: Range<u32>) -> String {
    items.map(|item| format!("{verb} item {item}\n")).collect()
}

fn info(server: &Server, name: &str) -> Value {
    server.http("GET", &format!("/bloom/{name}"), "").json()
}

#[test]
fn an_item_is_counted_whichever_door_it_comes_through() {
    let server = Server::start();
    let http = |method, target| server.http(method, target, "").text().to_owned();
    assert_eq!(server.exchange("BLOOM_CHECK a/b é+\nBLOOM_ADD a/b é+\r\nbloom_add a/b é+\n"), "0\n1\n0\n");
    let (path, query) = ("/bloom/default/a%2Fb%20%C3%A9+/", "/bloom/default?item=a/b+%C3%A9%2B");
    let answers = [("POST", path), ("GET", query), ("DELETE", path), ("DELETE", query), ("GET", path)];
    assert_eq!(answers.map(|(method, target)| http(method, target)), ["0", "1", "1", "1", "1"]);
    assert_eq!(
        server.exchange("BLOOM_DELETE a/b é+\nBLOOM_DELETE a/b é+\nBLOOM_CHECK a/b é+\n"),
        "1\n0\n0\n"
    );
    assert_eq!([http("POST", query), http("GET", "/bloom/other?item=a/b+%C3%A9%2B")], ["1", "0"]);
}

#[test]
fn a_filter_is_created_described_and_dropped() {
    let server = Server::start();
    let status = |method, target| server.http(method, target, "").status;
    assert_eq!(
        [status("GET", "/bloom/f/x"), status("DELETE", "/bloom/f/x"), status("HEAD", "/bloom/f")],
        [200; 3]
    );
    assert_eq!(info(&server, "f")["exists"], false);
    assert_eq!([(); 2].map(|()| status("PUT", "/bloom/f?capacity=500&error=0.01")), [200; 2]);
    let replies = server.exchange("BLOOM_USE f\nBLOOM_ADD x\nBLOOM_INFO\n");
    let described: Value = serde_json::from_str(replies.strip_prefix("ACK\n1\n").unwrap()).unwrap();
    assert_eq!(described, info(&server, "f"));
    assert_eq!(
        json!(["capacity", "error", "items", "layers"].map(|it| &described[it])),
        json!([500, 0.01, 1, 1])
    );
    assert!(server.http("PUT", "/bloom/f?capacity=501", "").text().contains("exists with capacity=500"));

    // None of these may be taken for a drop.
    for (target, body) in
        [("/bloom/f?item=", ""), ("/bloom/f//", ""), ("/bloom/f?iten=x", ""), ("/bloom/f", "x")]
    {
        assert_eq!(server.http("DELETE", target, body).status, 400, "{target}");
    }
    assert_eq!([status("POST", "/bloom/f"), status("POST", "/bloom/f/x?item=y")], [400; 2]);
    assert_eq!(info(&server, "f"), described);
    assert_eq!((status("DELETE", "/bloom/f"), &info(&server, "f")["exists"]), (200, &json!(false)));
    assert_eq!(server.exchange("BLOOM_ADD x\nBLOOM_DROP\nBLOOM_CHECK x\n"), "1\nACK\n0\n");
}

#[test]
fn absurd_options_are_refused_and_the_largest_filter_costs_nothing_until_it_is_used() {
    let server = Server::start();
    let capacities =
        ["0", "-1", "1.5", "100000001", "18446744073709551615", "1e99", ""].map(|it| ("capacity", it));
    let errors = ["0", "1", "-0.1", "1e-10", "5", "NaN", "inf", "1%"].map(|it| ("error", it));
    for (option, value) in capacities.into_iter().chain(errors) {
        let replies = server.exchange(format!("BLOOM_USE f {option}={value}\nBLOOM_DROP\n"));
        assert!(replies.starts_with(&format!("ERR BAD_OPTION bad {option}")), "{value}: {replies}");
        assert!(replies.contains("\nERR NOT_SELECTED"), "{replies}");
        assert_eq!(server.http("PUT", &format!("/bloom/f?{option}={value}"), "").status, 400);
    }
    assert_eq!(info(&server, "f")["exists"], false);
    let (memory, statements) =
        (server.memory_bytes(), "BLOOM_USE f capacity=100000000 error=1e-9\nBLOOM_ADD x\n");
    assert_eq!(server.exchange(statements), "ACK\n1\n");
    assert!(server.memory_bytes() < memory + (2 << 20));
}

#[test]
fn past_a_limit_adds_are_refused_and_nothing_is_lost() {
    let server = Server::start_with(&["--max-memory", "1MiB", "--max-filters", "2"]);
    let statuses =
        ["a", "default", "c"].map(|name| server.http("POST", &format!("/bloom/{name}/x"), "").status);
    assert_eq!(statuses, [200, 200, 503]);
    let (added, checked) =
        (server.exchange(each("BLOOM_ADD", 0..1000)), server.exchange(each("BLOOM_CHECK", 0..1000)));
    assert!(added.contains("\n1\n") && added.contains("\nERR LIMIT"));
    assert!(added.lines().zip(checked.lines()).all(|(add, check)| (add == "1") == (check == "1")));
    assert_eq!(server.exchange("BLOOM_DROP\n"), "ACK\n");
    assert_eq!(server.http("POST", "/bloom/c/x", "").text(), "1");
}

#[test]
fn growth_and_deletes_survive_kills_with_and_without_a_snapshot() {
    let mut server = Server::start();
    assert_eq!(server.exchange("BLOOM_USE default capacity=100 error=0.01\n"), "ACK\n");
    for round in 0..4 {
        let start = round * 2000;
        let save = if round == 1 { "BLOOM_SAVE\n" } else { "" };
        let replies = server.exchange(
            each("BLOOM_ADD", start..start + 2000) + save + &each("BLOOM_DELETE", start..start + 500),
        );
        assert!(!replies.contains("ERR") && replies.ends_with(&"1\n".repeat(500)));
        let before = info(&server, "default");
        server.restart();
        assert_eq!(info(&server, "default"), before);
    }
    let kept: String =
        (0..4).map(|round| each("BLOOM_CHECK", round * 2000 + 500..round * 2000 + 2000)).collect();
    assert!(server.exchange(kept) == "1\n".repeat(6000));
    assert!(server.exchange(each("BLOOM_CHECK", 0..500)).matches('1').count() < 10);
    let info = info(&server, "default");
    assert!(info["items"] == 6000 && info["layers"].as_u64().unwrap() > 3, "{info}");
}

#[test]
fn a_kill_in_mid_stream_loses_no_acknowledged_add() {
    let mut server = Server::start_with(&["--snapshot-every", "300"]);
    assert_eq!(server.exchange("BLOOM_USE default capacity=10\n"), "ACK\n");
    for round in 0..4 {
        let (start, acknowledged) = (round * 3000, 400 + round * 500);
        let mut wire = server.connect();
        wire.send(each("BLOOM_ADD", start..start + 3000)).bytes(2 * acknowledged as usize);
        server.restart();
        assert!(
            server.exchange(each("BLOOM_CHECK", start..start + acknowledged))
                == "1\n".repeat(acknowledged as usize)
        );
    }
}

#[test]
fn an_item_with_a_slash_in_the_path_is_pointed_to_the_query() {
    let response = Server::start().http("POST", "/bloom/seen/https://example.com/a", "");
    assert!(response.status == 404 && response.text().contains("?item="), "{}", response.text());
}
