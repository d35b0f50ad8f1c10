//! Following a stream: chunks, server-sent events, bursts and stalls.

use rustix::process::Signal;
use serde_json::Value;

use super::*;
use crate::support::Wire;

const EVENTS: &str = "Accept: text/event-stream\r\n";

#[track_caller]
fn follow(server: &Server, query: &str, headers: &str) -> (Wire, Response) {
    let mut wire = server.connect();
    let head = wire.send(format!("GET /stream/hello/?{query} HTTP/1.1\r\n{headers}\r\n")).response_head();
    assert_eq!((head.status, head.header("Transfer-Encoding")), (200, Some("chunked")));
    assert_eq!((head.header("X-Accel-Buffering"), head.header("Content-Length")), (Some("no"), None));
    (wire, head)
}

#[track_caller]
fn chunk(wire: &mut Wire) -> String {
    let length = usize::from_str_radix(wire.line().trim_end(), 16).unwrap();
    String::from_utf8(wire.bytes(length + 2)).unwrap().strip_suffix("\r\n").unwrap().into()
}

#[track_caller]
fn id_of(message: &str) -> u64 {
    message.split_once(r#"{"id":"#).unwrap().1.split_once(',').unwrap().0.parse().unwrap()
}

#[test]
fn readers_get_each_new_message_as_its_poster_did() {
    let server = Server::start();
    post(&server, "/stream/hello", "a=old");
    let (mut lines, _) = follow(&server, "streaming=1", "");
    let (mut events, head) = follow(&server, "streaming=1", EVENTS);
    assert_eq!(head.header("Content-Type"), Some("text/event-stream"));
    let mut old_client = server.connect();
    let head = old_client.send("GET /stream/hello?streaming=1 HTTP/1.0\r\n\r\n").response_head();
    assert_eq!(head.header("Transfer-Encoding"), None);
    lines.send("\r\nGET /queue/a/push?body=x HTTP/1.1\r\n\r\n");

    post(&server, "/stream/other", "a=1");
    for (id, target) in [(2, "/stream/hello".into()), (3, format!("/push/{HASH_OF_HELLO}"))] {
        let posted = post(&server, &target, "a=two%0D%0A%0Adata: lines").json()["message"].take();
        let line = old_client.line();
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), posted);
        assert_eq!(chunk(&mut lines), format!("{line}\n"));
        assert_eq!(chunk(&mut events), format!("id: {id}\ndata: {line}\n\n"));
    }
    assert_eq!((lines.half_close().rest(), old_client.half_close().rest()), ("0\r\n\r\n".into(), "".into()));
    assert_eq!(get(&server, "/queues").text(), "[]");
}

#[test]
fn a_reader_resumes_after_a_kill_with_no_gap_or_repeat() {
    let mut server = Server::start();
    server.exchange("POST /stream/hello?a=1 HTTP/1.1\r\n\r\n".repeat(3));
    server.restart();
    let resumed = format!("{EVENTS}Last-Event-ID: 2\r\n");
    let starts = [
        ("streaming=1&since=1", "", 2),
        ("streaming=1&latest=1", "", 3),
        ("streaming=1&since=99", "", 4),
        ("since=0", EVENTS, 1),
        ("streaming=1&since=0", &resumed, 3),
    ];
    let readers = starts.map(|(query, headers, first)| (follow(&server, query, headers).0, first));
    post(&server, "/stream/hello", "a=1");
    server.stop();
    for (mut reader, first) in readers {
        (first..=4).for_each(|id| assert_eq!(id_of(&chunk(&mut reader)), id));
        assert_eq!(reader.rest(), "0\r\n\r\n");
    }
}

#[test]
fn readers_outlast_a_burst_far_longer_than_the_stream() {
    const POSTS: usize = 5000;
    let server = Server::start();
    let readers = [(); 3].map(|()| follow(&server, "streaming=1", "").0);
    follow(&server, "streaming=1", "").0.reset();
    server.exchange("POST /stream/hello?a=1 HTTP/1.1\r\n\r\n".repeat(POSTS));
    for mut reader in readers {
        (1..=POSTS).for_each(|id| assert_eq!(id_of(&chunk(&mut reader)), id as u64));
    }
}

#[test]
fn a_stalled_reader_holds_up_nobody_and_is_cut_off() {
    // Each is 1 MB once escaped: together, more than the server and the kernel hold for a reader.
    const POSTS: u64 = 56;
    let server = Server::start();
    let [mut stalled, mut healthy] = [(); 2].map(|()| follow(&server, "streaming=1", "").0);
    let (mut poster, body) = (server.connect(), [&b"a="[..], &[1; 170_000]].concat());
    for id in 1..=POSTS {
        assert_eq!(poster.http("POST", "/stream/hello", &[], &body).status, 200);
        assert_eq!(id_of(&chunk(&mut healthy)), id);
    }
    let received = stalled.rest();
    let ids: Vec<_> = received.lines().filter(|line| line.starts_with('{')).map(id_of).collect();
    assert!(ids.iter().copied().eq(1..=ids.len() as u64) && ids.len() < POSTS as usize, "{ids:?}");
    assert!(received.ends_with("}\n\r\n"), "a reply that is cut off has no last chunk");
}

#[test]
fn a_reader_loses_its_connection_with_its_token() {
    let server = Server::with_tokens("viewer read\n");
    let (mut reader, _) = follow(&server, "streaming=1&token=viewer", "");
    std::fs::write(&server.arguments[1], "other read\n").unwrap();
    server.signal(Signal::HUP);
    assert_eq!(reader.rest(), "");
}
