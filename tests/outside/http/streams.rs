//! Posting to streams and reading them back, starting with what gweet's manual shows.

use serde_json::{Value, json};

use super::*;
use crate::support::eventually;

#[track_caller]
fn messages(server: &Server, target: &str) -> Vec<Value> {
    get(server, target).json()["messages"].as_array().unwrap().clone()
}

#[track_caller]
fn ids(server: &Server, target: &str) -> Vec<u64> {
    messages(server, target).iter().map(|message| message["id"].as_u64().unwrap()).collect()
}

#[test]
fn the_examples_of_gweet() {
    let server = Server::start();
    let by_key = post(&server, "/stream/hello/?a=2", "a=1&b=x").json();
    let created = by_key["message"]["created"].as_str().unwrap();
    assert_eq!(created.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00.000Z");
    let message =
        json!({"id": 1, "name": "hello", "created": created, "values": {"a": ["1", "2"], "b": ["x"]}});
    assert_eq!(by_key, json!({"status": "success", "message": message}));

    let by_hash = post(&server, &format!("/push/{HASH_OF_HELLO}"), "c=3").json()["message"].take();
    assert_eq!((&by_hash["id"], &by_hash["name"]), (&json!(2), &json!(HASH_OF_HELLO)));
    assert_eq!(messages(&server, "/stream/hello/"), [message, by_hash.clone()]);
    assert_eq!(messages(&server, "/stream/hello/?latest=1"), [by_hash]);
    assert_eq!(get(&server, "/stream/other/").text(), r#"{"messages":[]}"#);
}

#[test]
fn a_hash_writes_and_never_reads() {
    let server = Server::start();
    assert_eq!(get(&server, "/stream/hello/push?a=1").status, 200);
    assert_eq!(get(&server, &format!("/push/{}/?a=2", HASH_OF_HELLO.to_uppercase())).status, 200);
    assert_refused(&get(&server, &format!("/push/{HASH_OF_HELLO}/")), 400, "there are none");
    assert_refused(&server.http("POST", "/push/hello", "a=1"), 400, "SHA-256");
    assert_eq!(ids(&server, &format!("/stream/{HASH_OF_HELLO}")), [0; 0]);
    assert_eq!(ids(&server, "/stream/hello"), [1, 2]);
}

#[test]
fn every_value_becomes_a_list_of_strings() {
    let server = Server::start();
    let values = |target: &str, body: &str| post(&server, target, body).json()["message"]["values"].take();
    let object = "\u{feff} {\"s\":\"\\u00e9\\n\",\"n\":1.50,\"l\":[\"a\",null,[ 1 ]],\"o\":{\"a\" :\r\n\"b c\"},\"e\":[]}\r\n";
    let expected = json!({"s": ["é\n", "q"], "n": ["1.50"], "l": ["a", "null", "[1]"], "o": [r#"{"a":"b c"}"#], "e": []});
    assert_eq!(values("/stream/k?s=q", object), expected);
    assert_eq!(values("/stream/k?token=secret", "\u{feff}t=21&flag\r\n"), json!({"t": ["21"], "flag": [""]}));
    assert_eq!(values("/stream/k", ""), json!({}));
    assert_eq!(values("/stream/k", r#"{"a":1,"a":[2]}"#), json!({"a": ["1", "2"]}));
    post(&server, "/stream/a%22b%5C?x=1", "");
    assert_eq!(messages(&server, "/stream/a%22b%5C")[0]["name"], "a\"b\\");
}

#[test]
fn a_post_has_at_most_ten_thousand_values() {
    let server = Server::start();
    let shapes: [fn(usize) -> String; 3] = [
        |count| "a=1&".repeat(count),
        |count| json!({"a": vec![1; count]}).to_string(),
        |count| Value::from_iter((0..count).map(|name| (name.to_string(), json!([])))).to_string(),
    ];
    for shape in shapes {
        post(&server, "/stream/k", shape(10_000));
        assert_refused(&server.http("POST", "/stream/k", shape(10_001)), 413, "10000 values");
    }
    assert_eq!(messages(&server, "/stream/k").len(), 3);
}

#[test]
fn what_cannot_be_read_as_values_is_refused() {
    let server = Server::start();
    let nested = format!(r#"{{"a":{}{}}}"#, "[".repeat(128), "]".repeat(128));
    for (content_type, body, cause) in [
        ("text/plain", &br#"{"t":21"#[..], "JSON"),
        ("text/plain", br#"{"t":"\ud800"}"#, "JSON"),
        ("text/plain", b"[1,2]", "object"),
        ("application/json", b"21", "object"),
        ("text/plain", nested.as_bytes(), "128"),
        ("text/plain", b"t=21%B0C", "UTF-8"),
        ("text/plain", b"\xff\xfet\0=\x001\0", "UTF-8"),
        ("text/plain", b"t\0=\x001\0", "UTF-8"),
        ("multipart/form-data; boundary=x", b"--x", "multipart"),
    ] {
        let header = format!("Content-Type: {content_type}");
        assert_refused(&server.connect().http("POST", "/stream/k", &[&header], body), 400, cause);
    }
    assert_refused(&get(&server, "/stream/k?t=21"), 400, "/stream/KEY/push");
    assert_refused(&get(&server, "/stream/k?since=x"), 400, "since");
    assert_eq!(ids(&server, "/stream/k"), [0; 0]);
}

#[test]
fn the_last_hundred_are_kept_and_can_be_narrowed() {
    let mut server = Server::start();
    server.exchange("POST /stream/k?a=1 HTTP/1.1\r\n\r\n".repeat(130));
    for query in ["", "latest=0", "latest=-1", "latest=x", "latest=", "latest=500", "since=0", "streaming=0"]
    {
        assert_eq!(ids(&server, &format!("/stream/k?{query}")), Vec::from_iter(31..=130), "{query}");
    }
    assert_eq!(ids(&server, "/stream/k?since=128"), [129, 130]);
    assert_eq!(ids(&server, "/stream/k?since=120&latest=1"), [130]);
    for since in [130, u64::MAX] {
        assert_eq!(ids(&server, &format!("/stream/k?since={since}")), [0; 0]);
    }
    server.arguments = vec!["--stream-length".into(), "2".into()];
    server.restart();
    assert_eq!(ids(&server, "/stream/k"), [129, 130]);
}

#[test]
fn a_list_longer_than_a_turn_arrives_whole_and_in_its_place() {
    let server = Server::start();
    let values: Vec<_> = (0..6).map(|number| number.to_string().repeat(200_000)).collect();
    for value in &values {
        post(&server, "/stream/k", format!("a={value}"));
    }
    let mut wire = server.connect();
    wire.send("GET /stream/k HTTP/1.1\r\n\r\nGET /queues HTTP/1.1\r\n\r\n");
    let list = wire.response().json();
    let read = list["messages"].as_array().unwrap().iter().map(|message| &message["values"]["a"][0]);
    assert!(read.eq(&values));
    assert_eq!(wire.response().text(), "[]");
}

#[test]
fn streams_survive_a_kill_and_their_secrets_are_kept_nowhere() {
    let mut server = Server::prepare(
        || {
            let mut command = crate::support::hopperq();
            command.env("RUST_LOG", "trace");
            command
        },
        &["--stream-length", "3"],
    );
    server.restart();
    for round in 0..3 {
        post(&server, "/stream/hello", "a=by-key");
        post(&server, &format!("/push/{HASH_OF_HELLO}"), "a=by-hash");
        if round == 1 {
            assert_eq!(server.exchange("SAVE\n"), "ACK\n");
        }
        let before = messages(&server, "/stream/hello");
        let shown = server.log() + get(&server, "/queues").text() + &server.exchange("STATS\n");
        assert!(!shown.contains("hello") && !shown.contains(&HASH_OF_HELLO[..16]), "{shown}");
        server.restart();
        assert_eq!(messages(&server, "/stream/hello"), before);
    }
    assert_eq!(ids(&server, "/stream/hello"), [4, 5, 6]);

    server.stop();
    let files =
        std::fs::read_dir(&server.data_dir).unwrap().map(|entry| std::fs::read(entry.unwrap().path()));
    let stored = files.map(Result::unwrap).collect::<Vec<_>>().concat();
    let holds = |text: &[u8]| memchr::memmem::find(&stored, text).is_some();
    assert!(holds(b"by-hash"));
    assert!(
        !holds(b"hello") && !holds(&HASH_OF_HELLO.as_bytes()[..16]) && !holds(b"\x2c\xf2\x4d\xba\x5f\xb0")
    );
}

#[test]
fn an_expired_stream_makes_room_and_its_ids_are_not_used_again() {
    let mut server = Server::start_with(&["--max-streams", "1"]);
    post(&server, "/stream/a", "x=1");
    post(&server, "/stream/a", "x=2");
    assert_refused(&server.http("POST", "/stream/b", "x=1"), 503, "--max-streams");
    server.arguments.extend(["--stream-ttl".into(), "50ms".into()]);
    server.restart();
    eventually("the stream expires", || ids(&server, "/stream/a").is_empty());
    assert_eq!(server.exchange("SAVE\n"), "ACK\n");
    server.arguments.truncate(2);
    server.restart();
    post(&server, "/stream/a", "x=3");
    assert_eq!(ids(&server, "/stream/a?since=2"), [3]);
}

#[test]
fn tokens_guard_streams_too() {
    let server = Server::with_tokens("sensor push\nviewer read he\n");
    assert_eq!(server.http("POST", "/stream/hello", "a=1").status, 401);
    post(&server, &format!("/push/{HASH_OF_HELLO}?token=sensor"), "a=1");
    for target in
        ["/stream/hello?token=sensor", "/stream/hello?streaming=1&token=sensor", "/stream/x?token=viewer"]
    {
        assert_refused(&get(&server, target), 403, "read");
    }
    assert_eq!(messages(&server, "/stream/hello?token=viewer")[0]["values"], json!({"a": ["1"]}));
}
