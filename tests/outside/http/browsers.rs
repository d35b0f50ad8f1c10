//! Keeping other sites' pages out, and stored text from running.

use super::*;

const SITE: &str = "Origin: https://app.example";

#[track_caller]
fn push(server: &Server, headers: &[&str]) -> Response {
    server.connect().http("POST", "/queue/a", headers, "x")
}

#[test]
fn foreign_pages_hosts_and_proxies_are_refused_by_default() {
    let server = Server::start();
    post(&server, "/queue/a", "kept");
    let foreign: [(&[&str], &str); 9] = [
        (&["Host: localhost", SITE], "--allow-origin"),
        (&["Host: localhost:1", "Origin: http://localhost:2"], "--allow-origin"),
        (&["Origin: null"], "--allow-origin"),
        (&["Sec-Fetch-Site: cross-site"], "--allow-origin"),
        (&["Sec-Fetch-Site: same-site", "Authorization: Bearer made-up"], "--allow-origin"),
        (&["Host: app.example", SITE, "Sec-Fetch-Site: same-origin"], "--open"),
        (&["Host: localhost.app.example"], "--open"),
        (&["X-Forwarded-For: 192.0.2.1"], "--open"),
        (&["Forwarded: for=192.0.2.1"], "--open"),
    ];
    for (headers, option) in foreign {
        for request in
            ["POST /queue/a", "GET /queue/a?jsonp=f", "GET /a", "DELETE /a", "GET /stream/k", "OPTIONS /a"]
        {
            let (method, target) = request.split_once(' ').unwrap();
            let response = server.connect().http(method, target, headers, "");
            assert_refused(&response, 403, option);
            assert_eq!(response.header("Access-Control-Allow-Origin"), None);
        }
        assert_eq!(server.connect().http("GET", "/health", headers, "").status, 200);
    }
    assert_eq!(drain(&server, "a"), ["kept"]);
    let own: [&[&str]; 4] = [
        &["Host: localhost:1", "Origin: http://localhost:1", "Sec-Fetch-Site: same-origin"],
        &["Host: 127.0.0.1:1", "Sec-Fetch-Site: none"],
        &["Host: [::1]:1"],
        &["Host: LOCALHOST"],
    ];
    assert_eq!(own.map(|headers| push(&server, headers).status), [200; 4]);
}

#[test]
fn open_admits_hosts_and_proxies_but_no_foreign_page() {
    let server = Server::start_with(&["--open"]);
    assert_eq!(push(&server, &["Host: queue.example", "X-Forwarded-For: 192.0.2.1"]).status, 200);
    assert_eq!(push(&server, &["Host: queue.example", SITE]).status, 403);
}

#[test]
fn allowed_origins_get_cors() {
    let server = Server::start_with(&["--allow-origin", "https://app.example/", "--max-message", "1KiB"]);
    let mut wire = server.connect();
    let preflight = wire.http("OPTIONS", "/queue/a", &[SITE, "Access-Control-Request-Method: DELETE"], "");
    assert!(
        preflight.status == 200
            && preflight.header("Access-Control-Allow-Methods").unwrap().contains("DELETE")
    );
    let pushed = push(&server, &[SITE, "Sec-Fetch-Site: cross-site"]);
    assert!(pushed.header("Access-Control-Expose-Headers").unwrap().contains("X-Message-Id"));
    let too_large = wire.http("POST", "/queue/a", &[SITE], [0; 1025]);
    let cut_short = server
        .connect()
        .send(format!("POST /a HTTP/1.1\r\n{SITE}\r\nContent-Length: 2\r\n\r\n"))
        .half_close()
        .response();
    for response in [preflight, pushed, too_large, cut_short] {
        assert_eq!(
            response.header("Access-Control-Allow-Origin"),
            Some("https://app.example"),
            "{response:?}"
        );
    }
    assert_eq!(push(&server, &["Origin: https://app.example.net"]).status, 403);
    assert_eq!(push(&server, &["Sec-Fetch-Site: cross-site"]).status, 403);

    let any = Server::start_with(&["--allow-origin", "*"]);
    assert_eq!(push(&any, &[SITE]).status, 200);
    assert_eq!(
        any.connect().http("GET", "/queue/a?jsonp=f", &["Sec-Fetch-Site: cross-site"], "").text(),
        "f(\"x\");"
    );
}

#[test]
fn a_token_admits_a_foreign_page_unless_the_browser_may_have_added_it() {
    let server = Server::with_tokens("s3cret admin\n");
    let (bearer, basic) = ("Authorization: Bearer s3cret", "Authorization: Basic OnMzY3JldA==");
    assert_eq!(push(&server, &[SITE, "Host: queue.example", bearer]).status, 200);
    assert_eq!(push(&server, &["Host: queue.example", basic]).status, 200);
    assert_eq!(push(&server, &[SITE, "Sec-Fetch-Site: same-origin", basic]).status, 200);
    assert_refused(&push(&server, &[SITE, basic]), 403, "another site");
    assert_refused(&push(&server, &["Sec-Fetch-Site: cross-site", basic]), 403, "another site");
    assert_refused(&push(&server, &["Host: queue.example", "X-Forwarded-For: 192.0.2.1"]), 401, "token");
    assert_eq!(push(&Server::with_tokens("anonymous push\n"), &["X-Forwarded-For: 192.0.2.1"]).status, 200);
}

#[test]
fn a_prefetch_changes_nothing() {
    let server = Server::start();
    post(&server, "/queue/a", "kept");
    for header in ["Sec-Purpose: prefetch;prerender", "Purpose: prefetch"] {
        for target in ["/queue/a", "/a", "/queue/a/push?body=x", "/stream/k/push?a=1"] {
            assert_refused(&server.connect().http("GET", target, &[header], ""), 403, "prefetch");
        }
        assert_eq!(server.connect().http("GET", "/stream/k", &[header], "").text(), r#"{"messages":[]}"#);
    }
    assert_eq!(drain(&server, "a"), ["kept"]);
}

#[test]
fn whatever_shows_a_clients_text_is_sandboxed_and_never_cached() {
    let server = Server::start();
    for _ in 0..4 {
        server.connect().http("POST", "/queue/a", &["Content-Type: text/html"], "<script>");
    }
    for target in [
        "/queue/a/peek",
        "/queue/a",
        "/a",
        "/queue/a?jsonp=f",
        "/queue/a?format=json",
        "/queues",
        "/queue/a?<script>",
        "/stream/k/push?a=<script>",
        "/stream/k",
        "/stream/k?streaming=1",
    ] {
        let response = get(&server, target);
        let headers = ["Content-Security-Policy", "X-Content-Type-Options", "Cache-Control"];
        assert_eq!(
            headers.map(|name| response.header(name)),
            ["sandbox", "nosniff", "no-store"].map(Some),
            "{target}"
        );
    }
}
