//! Where requests begin and end, and what becomes of broken ones.

use super::*;

#[test]
fn broken_requests_are_told_why_and_disturb_nobody() {
    let server = Server::start_with(&["--max-message", "1KiB"]);
    let mut bystander = server.begin_get("/queue/b");
    let chunked = |chunks: &str| format!("Transfer-Encoding: chunked\r\n\r\n{chunks}");
    let cases: &[(&str, u16, &str)] = &[
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400, "two ways"),
        ("Content-Length: +2\r\n\r\nab", 400, "digits"),
        ("Content-Length: -2\r\n\r\nab", 400, "digits"),
        ("Content-Length: 2, 2\r\n\r\nab", 400, "digits"),
        ("Content-Length:\r\n\r\nab", 400, "digits"),
        ("Content-Length : 2\r\n\r\nab", 400, "no header"),
        ("A: b\r\n Content-Length: 2\r\n\r\nab", 400, "no header"),
        (": b\r\n\r\n", 400, "no name"),
        ("A: b\0\r\n\r\n", 400, "control character"),
        ("A: b\rContent-Length: 2\r\n\r\nab", 400, "lone CR"),
        ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400, "two ways"),
        ("Transfer-Encoding: gzip\r\n\r\n", 400, "chunked"),
        ("Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400, "chunked"),
        (&chunked("zz\r\n"), 400, "hexadecimal"),
        (&chunked("\r\n"), 400, "hexadecimal"),
        (&chunked("+2\r\nab\r\n0\r\n\r\n"), 400, "hexadecimal"),
        (&chunked("1\r\nab\r\n0\r\n\r\n"), 400, "longer than its size"),
        (&chunked("2\nab\n0\n\n"), 400, "CRLF"),
        (&chunked(&format!("1;{}", "x".repeat(300))), 400, "too long"),
        (&chunked(&format!("0\r\n{}", "A: b\r\n".repeat(4000))), 400, "too long"),
        (&chunked("ffffffffffffffffff\r\n"), 413, "--max-message"),
        (&chunked(&format!("400\r\n{}\r\n1\r\n", "x".repeat(1024))), 413, "--max-message"),
        ("Content-Length: 1025\r\n\r\n", 413, "--max-message"),
        ("Content-Length: 99999999999999999999999\r\n\r\n", 413, "--max-message"),
        (&format!("A: {}", "x".repeat(16 << 10)), 431, "16 KiB"),
        (&("A: b\r\n".repeat(101) + "\r\n"), 431, "100 headers"),
    ];
    for (rest, status, cause) in cases {
        let mut wire = server.connect();
        assert_refused(&wire.send(format!("POST /queue/a HTTP/1.1\r\n{rest}")).response(), *status, cause);
        assert_eq!(wire.rest(), "", "{rest:.60}");
    }
    assert_refused(&raw(&server, "GET / HTTP/2.0\r\n\r\n"), 400, "HTTP/1.1");
    assert_eq!(drain(&server, "a"), [""; 0]);
    post(&server, "/queue/b", "x".repeat(1024));
    assert_eq!(bystander.response().body.len(), 1024);
}

#[test]
fn the_body_of_a_refused_request_never_runs() {
    let server = Server::start_with(&["--max-message", "1KiB"]);
    let inner = "GET /queue/a/push?body=x HTTP/1.1\r\n\r\nPUSH x\n";
    for (target, copies, status) in
        [("/queue/a", 5000, 413), ("/queue/a?typo=1", 1, 400), ("/no/route", 1, 404)]
    {
        let body = inner.repeat(copies);
        let said = server
            .exchange(format!("POST {target} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        assert!(said.starts_with(&format!("HTTP/1.1 {status}")), "{said}");
        assert_eq!(said.matches("HTTP/1.1").count(), 1, "{said}");
    }
    assert_eq!(get(&server, "/queues").text(), "[]");
}

#[test]
fn a_request_left_half_sent_times_out() {
    let server = Server::start_with(&["--request-timeout", "100ms"]);
    let (mut idle, head) = (server.begin_get("/health"), "POST /queue/a HTTP/1.1\r\n");
    let halves = ["Conte", "Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"];
    for half in halves {
        let mut wire = server.connect();
        assert_refused(&wire.send(format!("{head}{half}")).response(), 408, "half sent");
        assert_eq!(wire.rest(), "");
    }
    idle.response();
    assert_eq!(idle.http("GET", "/queues", &[], "").text(), "[]");
}

#[test]
fn input_may_be_split_at_any_byte() {
    let server = Server::start();
    let requests = "\r\nPOST /queue/a HTTP/1.1\r\nContent-Length: 3\r\n\r\none\
        PUT /queue/a HTTP/1.1\nTransfer-Encoding: chunked\n\n1\r\nt\r\n2;x\r\nwo\r\n0\r\nA: b\r\n\r\n\
        GET /queue/a HTTP/1.1\r\n\r\nGET /queue/a HTTP/1.0\r\n\r\n";
    let mut clock = server.connect();
    for split in 1..requests.len() {
        let mut wire = server.connect();
        wire.send(&requests[..split]);
        // Two round trips, so that the server has had a turn with the first part alone.
        assert_eq!([clock.ask("PING"), clock.ask("PING")], ["PONG"; 2]);
        wire.send(&requests[split..]);
        let bodies = [(); 4].map(|()| wire.response().text().to_owned());
        assert_eq!(bodies, ["Posted", "Posted", "one", "two"], "split at {split}");
        assert_eq!(wire.rest(), "");
    }
}

#[test]
fn pipelined_replies_keep_their_order_behind_a_wait() {
    let server = Server::start();
    let mut wire = server.begin_get("/queue/a");
    wire.send("GET /queue/b/push?body=2 HTTP/1.1\r\n\r\nGET /no/route HTTP/1.1\r\n\r\nGET /queue/b HTTP/1.1\r\n\r\n");
    post(&server, "/queue/a", "1");
    assert_eq!([(); 2].map(|()| wire.response().text().to_owned()), ["1", "Posted"]);
    assert_eq!(wire.response().status, 404);
    assert_eq!(wire.response().text(), "2");
}

#[test]
fn http_1_0_may_ask_to_stay_open() {
    let server = Server::start();
    let mut wire = server.connect();
    for _ in 0..2 {
        let response = wire.send("GET /health HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").response();
        assert_eq!(response.header("Connection"), Some("keep-alive"));
    }
}

#[test]
fn head_has_no_body_and_changes_nothing() {
    let server = Server::start();
    post(&server, "/queue/a", "kept");
    post(&server, "/stream/hello?a=1", "");
    let mut wire = server.connect();
    for target in ["/", "/queues", "/queue/a/peek", "/stream/hello"] {
        let length = get(&server, target).body.len().to_string();
        assert_eq!(wire.http("HEAD", target, &[], "").header("Content-Length"), Some(&*length));
    }
    let by_hash = format!("/push/{HASH_OF_HELLO}?a=1");
    for target in ["/queue/a", "/a", "/queue/a/push?body=x", "/stream/hello/push?a=1", &by_hash] {
        assert_eq!(wire.http("HEAD", target, &[], "").status, 405);
    }
    assert_eq!(wire.http("HEAD", "/stream/hello?streaming=1&since=0", &[], "").status, 200);
    assert_eq!(wire.rest(), "");
    assert_eq!(drain(&server, "a"), ["kept"]);
    assert_eq!(get(&server, "/stream/hello").json()["messages"].as_array().unwrap().len(), 1);
}

#[test]
fn a_405_says_what_is_allowed() {
    let server = Server::start();
    for (target, allowed) in
        [("/a", "DELETE, GET, POST"), ("/queue/a", "DELETE, GET, POST, PUT"), ("/", "GET, HEAD")]
    {
        let response = server.http("PATCH", target, "");
        assert_refused(&response, 405, allowed);
        assert_eq!(response.header("Allow"), Some(allowed));
    }
}

#[test]
fn an_upload_without_the_right_is_refused_at_its_head() {
    let server = Server::with_tokens("reader read\nsensor push sensor-\n");
    let head =
        |target: &str| format!("POST {target} HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
    for path in
        ["/queue/sensor-1", "/queue/sensor-1/queue/sensor-2", "/sensor-1,sensor-2", "/stream/sensor-1"]
    {
        assert_refused(&raw(&server, head(path)), 401, "token");
        assert_refused(&raw(&server, head(&format!("{path}?token=wrong"))), 401, "not known");
        assert_refused(&raw(&server, head(&format!("{path}?token=reader"))), 403, "push");
        assert_refused(
            &raw(&server, head(&format!("{path}?token=sensor").replace("sensor-", "x"))),
            403,
            "push",
        );
        let mut wire = server.connect();
        assert_eq!(wire.send(head(&format!("{path}?token=sensor"))).response().status, 100);
        assert_eq!(wire.send("{\"key\":1}").response().status, 200);
    }
    for path in ["/health", "/no/route"] {
        assert_refused(&raw(&server, head(path)), 401, "token");
    }
}
