//! What small clients really send, and what they need back.

use serde_json::json;

use super::*;

#[test]
fn arduino_sends_no_host() {
    let server = Server::start();
    post(&server, "/queue/a", "21");
    let mut wire = server.connect();
    assert_eq!(wire.send("GET /queue/a HTTP/1.1\r\nConnection: close\r\n\r\n").response().text(), "21");
    assert_eq!(wire.rest(), "");
    assert_refused(
        &raw(&server, "GET / HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n\r\n"),
        400,
        "two Host",
    );
}

#[test]
fn sketches_send_bare_newlines_and_headers_in_any_shape() {
    let server = Server::start();
    for header in ["Content-Length:2", "content-length: 2", "CONTENT-LENGTH:\t2 "] {
        assert_eq!(raw(&server, format!("POST /queue/a HTTP/1.1\n{header}\n\n21")).text(), "Posted");
    }
    assert_eq!(drain(&server, "a"), ["21"; 3]);
}

#[test]
fn println_adds_a_line_end_after_the_body() {
    let server = Server::start();
    let mut wire = server.connect();
    for _ in 0..2 {
        assert_eq!(
            wire.send("POST /queue/a HTTP/1.1\r\nContent-Length: 2\r\n\r\n21\r\n").response().status,
            200
        );
    }
    wire.send("POST /queue/a HTTP/1.1\r\nConnection: close\r\nContent-Length: 2\r\n\r\n21");
    assert!(wire.rest().ends_with("Posted"));
    // A socket that was closed rather than drained would answer the first of these with a reset.
    for _ in 0..3 {
        assert_eq!(get(&server, "/health").status, 200);
        wire.send("\r\n");
    }
    assert_eq!(drain(&server, "a"), ["21"; 3]);
}

#[test]
fn no_length_means_no_body() {
    let server = Server::start();
    let posted = raw(&server, "POST /stream/k/?t=21 HTTP/1.1\r\n\r\n").json();
    assert_eq!(posted["message"]["values"], json!({"t": ["21"]}));
    assert_eq!(raw(&server, "POST /queue/a/move?to=b HTTP/1.1\r\n\r\n").status, 200);
}

#[test]
fn a_body_with_no_length_is_never_an_empty_message() {
    let server = Server::start();
    for target in ["/queue/a", "/queue/a/queue/b", "/a", "/stream/k/", &format!("/push/{HASH_OF_HELLO}")] {
        let mut wire = server.connect();
        assert_refused(
            &wire.send(format!("POST {target} HTTP/1.1\r\n\r\nt=21")).response(),
            411,
            "Content-Length",
        );
        assert_eq!(wire.rest(), "");
    }
    assert_eq!(get(&server, "/queues").text(), "[]");
    assert_eq!(get(&server, "/stream/k").text(), r#"{"messages":[]}"#);
}

#[test]
fn a_forgotten_blank_line_is_told_at_once() {
    let request = "POST /queue/a HTTP/1.1\r\nContent-Length: 8\r\n{\"t\":21}\r\n";
    assert_refused(&raw(&Server::start(), request), 400, "blank line");
}

#[test]
fn a_target_may_hold_spaces_raw_utf8_braces_and_stray_percents() {
    let server = Server::start();
    assert_eq!(raw(&server, "GET /queue/a/push?body=door open HTTP/1.1\r\n\r\n").text(), "Posted");
    assert_eq!(raw(&server, "GET /queue/a/push?body=21°C{}50% HTTP/1.1\r\n\r\n").text(), "Posted");
    assert_eq!(drain(&server, "a"), ["door open", "21°C{}50%"]);
    let posted = raw(&server, "POST /stream/k/?t=21°C&j={\"a\":1}&p=50% HTTP/1.1\r\n\r\n").json();
    assert_eq!(posted["message"]["values"], json!({"t": ["21°C"], "j": ["{\"a\":1}"], "p": ["50%"]}));
}

#[test]
fn an_at_socket_with_no_version_is_answered() {
    assert_refused(&raw(&Server::start(), "GET /queue/a\r\n"), 400, "HTTP/1.1");
}

#[test]
fn micropython_speaks_1_0_in_tiny_writes() {
    let server = Server::start();
    post(&server, "/queue/a", "21");
    let mut wire = server.connect();
    for byte in "GET /queue/a HTTP/1.0\r\n\r\n".bytes() {
        wire.send([byte]);
    }
    let response = wire.response();
    assert_eq!((response.text(), response.header("Transfer-Encoding")), ("21", None));
    assert_eq!(wire.rest(), "");
}

#[test]
fn a_modem_that_drops_stores_nothing() {
    let server = Server::start();
    for target in ["/queue/a", "/a", "/stream/k"] {
        let said =
            server.exchange(format!("POST {target} HTTP/1.1\r\nContent-Length: 2000\r\n\r\n[{{\"t\":"));
        assert!(said.starts_with("HTTP/1.1 400") && said.contains("cut short"), "{said}");
    }
    assert_eq!(get(&server, "/queues").text(), "[]");
    assert_eq!(get(&server, "/stream/k").text(), r#"{"messages":[]}"#);
}

#[test]
fn only_streams_decode_forms() {
    let server = Server::start();
    let (form, body) = (["Content-Type: application/x-www-form-urlencoded"], "a=1 & b+c 50%");
    server.connect().http("POST", "/queue/a", &form, body);
    assert_eq!(drain(&server, "a"), [body]);
    let posted = server.connect().http("POST", "/stream/k", &form, body).json();
    assert_eq!(posted["message"]["values"], json!({"a": ["1 "], " b c 50%": [""]}));
}

#[test]
fn an_upload_that_expects_100_gets_it_or_a_413() {
    let server = Server::start();
    let mut wire = server.connect();
    wire.send("PUT /queue/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n");
    assert_eq!(wire.response().status, 100);
    assert_eq!(
        wire.send("2\r\nab\r\nA;x=y\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n").response().text(),
        "Posted"
    );
    assert_eq!(drain(&server, "a"), ["ab0123456789"]);
    wire.send("PUT /queue/a HTTP/1.1\r\nContent-Length: 1048577\r\nExpect: 100-continue\r\n\r\n");
    assert_refused(&wire.response(), 413, "--max-message");
}

#[test]
fn upgrades_are_ignored_and_proxies_may_send_whole_addresses() {
    let server = Server::start();
    let upgrade = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"];
    assert_eq!(server.connect().http("POST", "/queue/a", &upgrade, "21").status, 200);
    assert_eq!(raw(&server, "GET http://localhost:3443/queue/a?wait=0 HTTP/1.1\r\n\r\n").text(), "21");
    assert_refused(&raw(&server, "GET http://host/queue/a HTTP/1.1\r\n\r\n"), 403, "--open");
    let open = Server::start_with(&["--open"]);
    post(&open, "/queue/a", "22");
    assert_eq!(raw(&open, "GET http://host/queue/a HTTP/1.1\r\n\r\n").text(), "22");
}

#[test]
fn replies_suit_small_clients() {
    let server = Server::start();
    let mut wire = server.connect();
    let picky = ["Accept: image/png", "Accept-Encoding: gzip, identity;q=0"];
    for (method, target, status) in [
        ("POST", "/queue/a/", 200),
        ("GET", "/queue/a/?lease=30", 200),
        ("GET", "/queue/a?wait=0", 404),
        ("DELETE", "/queue/a/", 200),
        ("POST", "/a/", 200),
        ("GET", "/a/", 200),
        ("POST", "/stream/k", 200),
        ("GET", "/stream/k", 200),
        ("GET", "/queues/", 200),
        ("GET", "/no/such/route", 404),
        ("PATCH", "/queue/a", 405),
    ] {
        wire.send(format!("{method} {target} HTTP/1.1\r\n{}\r\n", picky.join("\r\n")));
        wire.send("Content-Length: 9\r\n\r\n{\"key\":1}");
        let response = wire.response();
        assert_eq!(response.status, status, "{method} {target}");
        assert!(
            response.header("Content-Length").is_some() && response.head.len() < 300,
            "{}",
            response.head
        );
        assert_eq!(response.header("Content-Encoding"), None);
        let receipt = response.header("X-Receipt").unwrap_or("");
        assert!(receipt.len() < 32 && receipt.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'));
    }
}

#[test]
fn a_head_and_its_body_arrive_in_one_read() {
    let server = Server::start();
    post(&server, "/queue/a", "21");
    let mut wire = server.connect();
    wire.send("GET /queue/a HTTP/1.1\r\n\r\n");
    assert!(std::io::BufRead::fill_buf(&mut wire.0).unwrap().ends_with(b"\r\n\r\n21"));
}
