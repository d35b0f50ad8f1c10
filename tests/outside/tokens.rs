//! Tokens, rights and prefixes, and what is refused to clients that have none.

use std::fs;

use hopperq::router::http::{Group, ROUTES};
use hopperq_client::{Client, Config};
use rustix::process::Signal;

use crate::support::{PATIENCE, Server, eventually, hopperq, refusal};

const RIGHTS: [&str; 4] = ["push", "pop", "read", "admin"];
/// Each right on every name, and all rights on names that no test uses.
const ONE_FOR_EACH_RIGHT: &str = "push push\npop pop\nread read\nadmin admin\nelsewhere admin elsewhere-\n";

fn reload(server: &Server, tokens: &str) {
    let before = server.log().lines().count();
    fs::write(server.scratch.path().join("tokens"), tokens).unwrap();
    server.signal(Signal::HUP);
    eventually("the reload", || server.log().lines().count() > before);
}

fn status(server: &Server, method: &str, target: &str, headers: &[&str]) -> u16 {
    server.connect().http(method, target, headers, "").status
}

/// The first word of each reply, or an error's code.
fn outcomes(server: &Server, statements: &str) -> String {
    let replies = server.exchange(statements);
    let words = replies.lines().map(|line| line.trim_start_matches("ERR ").split(' ').next().unwrap());
    words.collect::<Vec<_>>().join(" ")
}

/// An example of every verb, and the right that it needs. Those that need none touch no data.
const STATEMENTS: &[(&str, &[&str])] = &[
    ("none", &["REPLY 1 a", "REPLY_BYTES 1 1\na", "FAIL 1"]), // They reach only this connection's own jobs.
    ("none", &["PING", "HELP", "QUIT", "AUTH push", "USE a", "BLOOM_USE a"]),
    ("push", &["PUSH a", "SEND 1\na", "BLOOM_ADD a", "CALL_BYTES a 1 no_wait=1\na", "CALL a a"]),
    ("pop", &["POP", "TAKE", "BLOOM_DELETE a", "SUBSCRIBE a"]),
    ("pop, on any name", &["DONE 1", "RETRY 1", "TOUCH 1", "RELEASE 1"]),
    ("read", &["PEEK", "LIST", "LEN", "STATS", "SETTINGS", "BLOOM_CHECK a", "BLOOM_INFO", "SUBSCRIBERS a"]),
    ("read, on any name", &["QUEUES"]),
    (
        "admin",
        &["SETTINGS ttl=60", "CANCEL 1", "MOVE b", "PURGE", "DROP", "SAVE", "BLOOM_SAVE", "BLOOM_DROP"],
    ),
    ("admin", &["BLOOM_USE b capacity=10"]),
];

#[test]
fn every_verb_needs_its_right() {
    let server = Server::with_tokens(ONE_FOR_EACH_RIGHT);
    let verb = |statement: &str| statement.split(' ').next().unwrap().to_owned();
    let examples: Vec<_> = STATEMENTS.iter().flat_map(|(_, examples)| *examples).map(|it| verb(it)).collect();
    for usage in server.connect().ask("HELP").split("; ") {
        assert!(examples.contains(&verb(usage)), "say above which right {usage} needs");
    }

    // Without it, each CALL would wait out its timeout.
    let config = Config { port: server.port, token: Some("pop".into()), ..Config::default() };
    let mut subscription = Client::open(config).unwrap().subscribe("a", 1).unwrap();
    std::thread::spawn(move || {
        while let Ok(Some(job)) = subscription.next_job(PATIENCE) {
            _ = subscription.fail(&job);
        }
    });
    for (needed, statements) in STATEMENTS {
        for statement in *statements {
            let is_free = *needed == "none";
            assert_eq!(
                outcomes(&server, &format!("{statement}\n")) != "AUTH",
                is_free,
                "{statement} with no token"
            );
            for token in RIGHTS.into_iter().chain(["elsewhere"]) {
                let is_enough = is_free
                    || token == "admin"
                    || needed.starts_with(token)
                    || (token == "elsewhere" && needed.ends_with("any name"));
                let outcome = outcomes(&server, &format!("AUTH {token}\n{statement}\n"));
                assert_eq!(outcome != "ACK FORBIDDEN", is_enough, "{statement} with {token}: {outcome}");
            }
        }
    }
}

/// The right that a route needs. One that is not foreseen here must need the most.
fn right_for(method: &str, path: &[&str]) -> &'static str {
    match (method, path) {
        ("GET" | "POST", ["queue", _, "done" | "retry" | "touch" | "release", _]) => "pop",
        ("GET", ["queue", _] | ["NAME"]) | ("DELETE", ["bloom", _, _]) => "pop",
        ("GET", [.., "push"] | ["push", _]) => "push",
        ("POST" | "PUT", ["queue", _] | ["queue", _, "queue", ..]) => "push",
        ("POST", ["NAME"] | ["stream" | "push" | "bloom" | "call", ..]) => "push",
        ("GET" | "HEAD", _) => "read",
        _ => "admin",
    }
}

#[test]
fn every_route_needs_its_right() {
    let server = Server::with_tokens(ONE_FOR_EACH_RIGHT);
    for (route, method) in ROUTES.iter().flat_map(|route| route.methods.iter().map(move |it| (route, *it))) {
        let name = if route.path[0] == "push" { "0".repeat(64) } else { "1".into() };
        let segments = route.path.iter().filter(|it| **it != "..");
        let path: String =
            segments.map(|it| format!("/{}", it.replace("NAME", "*").replace('*', &name))).collect();
        let query = match (method, route.path) {
            ("GET", ["queue", _] | ["NAME"]) => "wait=0",
            ("GET", [.., "push"] | ["push", _]) => "body=a",
            ("POST", ["bloom", _]) => "item=a",
            ("PUT", ["bloom", _]) => "capacity=10",
            (_, [.., "move"]) => "to=2",
            (_, ["call", _]) => "no_wait=1",
            _ => "",
        };
        let body = match route.path {
            [.., "settings"] => "{}",
            ["bloom", ..] => "",
            _ => r#"{"key":1}"#,
        };
        let status = |token: &str| server.http(method, &format!("{path}?{query}{token}"), body).status;
        if route.group == Group::Public {
            assert!(
                ["/", "/index.html", "/crossdomain.xml", "/health"].contains(&&*path),
                "{path} is public"
            );
            assert_eq!(status(""), 200, "{path}");
            continue;
        }
        assert_eq!([status(""), status("&token=wrong")], [401; 2], "{method} {path}");
        server.http("DELETE", "/bloom/1?token=admin", "");
        let lists_names = matches!(route.path, ["queues" | "metrics" | "stats"]);
        for token in RIGHTS.into_iter().rev().skip(1).chain(["elsewhere", "admin"]) {
            let is_enough = ["admin", right_for(method, route.path)].contains(&token)
                || (token == "elsewhere" && lists_names);
            let status = status(&format!("&token={token}"));
            assert!(
                (status != 403) == is_enough && ![400, 401].contains(&status),
                "{method} {path}, {token}: {status}"
            );
        }
    }
}

#[test]
fn a_prefix_holds_for_every_name_in_a_request() {
    let server = Server::with_tokens("all admin\nmine admin my-\nmine read shared-\n");
    let taken = server.exchange("AUTH all\nUSE their\nPUSH a\nTAKE\nUSE shared-a\nPUSH a\n");
    let receipt = taken.split("receipt=").nth(1).unwrap().split(' ').next().unwrap();
    let statements = format!(
        "AUTH mine\nDONE {receipt}\nUSE my-a\nPUSH a\nMOVE their\nSETTINGS dead_letter=their\nQUEUES\nSAVE\n\
         USE shared-a\nLEN\nPOP\nUSE MY-a\nPUSH a\n"
    );
    assert_eq!(
        outcomes(&server, &statements),
        r#"ACK FORBIDDEN ACK ACK FORBIDDEN FORBIDDEN ["my-a","shared-a"] FORBIDDEN ACK 1 FORBIDDEN ACK FORBIDDEN"#
    );
    for (method, path) in [
        ("POST", "/queue/my-a/queue/their"),
        ("DELETE", "/queue/my-a/queue/their"),
        ("POST", "/my-a,their"),
        ("DELETE", "/my-a,their"),
    ] {
        assert_eq!(server.http(method, &format!("{path}?token=mine"), r#"{"key":1}"#).status, 403, "{path}");
    }
    assert_eq!(outcomes(&server, "AUTH mine\nUSE my-a\nLEN\n"), "ACK ACK 1");
}

#[test]
fn a_token_comes_in_any_of_four_ways_and_lasts_one_http_request() {
    let command = || {
        let mut command = hopperq();
        command.env("HOPPERQ_TOKEN", "s3cret\n");
        command
    };
    let mut server = Server::prepare(command, &[]);
    server.restart();
    assert_eq!(outcomes(&server, "LEN\nAUTH s3cret\r\nLEN\nAUTH s3cre\nLEN\n"), "AUTH ACK 0 AUTH AUTH");
    let mut wire = server.connect();
    // user:s3cret, and s3cret with no password.
    for header in ["Bearer s3cret", "bearer  s3cret ", "Basic dXNlcjpzM2NyZXQ=", "Basic czNjcmV0Og=="] {
        assert_eq!(
            wire.http("GET", "/queues", &[&format!("Authorization: {header}")], "").status,
            200,
            "{header}"
        );
        let refused = wire.http("GET", "/queues", &[], "");
        assert!(refused.status == 401 && refused.header("WWW-Authenticate").is_some());
    }
    assert_eq!(wire.http("GET", "/stream/k/push?token=s3cret&a=1", &[], "").status, 200);
    let kept = wire.http("GET", "/stream/k?token=s3cret", &[], "").json();
    assert_eq!(kept["messages"][0]["values"], serde_json::json!({"a": ["1"]}));
}

#[test]
fn anonymous_gives_its_rights_to_those_who_send_no_token() {
    let server = Server::with_tokens("anonymous push inbox\nreader read\n");
    let statements = "USE inbox\nPUSH a\nPOP\nUSE other\nPUSH a\nAUTH anonymous\n";
    assert_eq!(outcomes(&server, statements), "ACK ACK AUTH ACK AUTH AUTH");
    assert_eq!(status(&server, "POST", "/queue/inbox", &[]), 200);
    assert_eq!(status(&server, "POST", "/queue/inbox", &["X-Forwarded-For: 192.0.2.1"]), 200);
    assert_eq!(status(&server, "POST", "/queue/inbox", &["Origin: https://example.org"]), 403);
    assert_eq!(status(&server, "POST", "/queue/inbox?token=wrong", &[]), 401);
}

#[test]
fn sighup_changes_the_rights_of_open_connections_and_ignores_a_bad_file() {
    let server = Server::with_tokens("kept push\nrevoked admin\n");
    let [mut kept, mut waiter, mut subscriber, mut follower] = [(); 4].map(|()| server.connect());
    assert_eq!(
        [kept.ask("AUTH kept"), waiter.ask("AUTH revoked"), subscriber.ask("AUTH revoked")],
        ["ACK"; 3]
    );
    waiter.begin("POP 600");
    assert_eq!(subscriber.ask("SUBSCRIBE a"), "ACK");
    follower.send("GET /stream/k?streaming=1&token=revoked HTTP/1.1\r\n\r\n").response_head();

    reload(&server, "kept push,read\nnew read\n");
    assert!(waiter.line().starts_with("ERR AUTH"));
    assert_eq!(status(&server, "GET", "/stream/k/push?a=later&token=kept", &[]), 200);
    assert!(!follower.rest().contains("later"));
    assert_eq!([kept.ask("PUSH a"), kept.ask("LEN"), kept.ask("SUBSCRIBERS a")], ["ACK", "1", "0"]);

    reload(&server, "revoked admin\nnew\n");
    assert!(server.log().contains("keeping the old tokens") && server.log().contains("line 2"));
    assert_eq!(outcomes(&server, "AUTH revoked\nAUTH new\nLEN\n"), "AUTH ACK 1");

    reload(&server, "");
    assert!(kept.ask("LEN").starts_with("ERR AUTH"), "an empty file must not open the server");
}

#[test]
fn a_long_reply_whose_token_is_revoked_ends_short() {
    let server = Server::with_tokens("revoked admin\n");
    let post = format!("a={}", "x".repeat(500_000));
    (0..40).for_each(|_| assert_eq!(server.http("POST", "/stream/k?token=revoked", &post).status, 200));
    let mut reader = server.connect();
    reader.send("GET /stream/k?token=revoked HTTP/1.1\r\n\r\n").response_head();
    reload(&server, "other admin\n");
    let rest = reader.rest();
    assert!(!rest.contains("HTTP/") && !rest.ends_with("]}"));
}

#[test]
fn the_file_is_read_however_it_was_saved_or_refused_by_line() {
    for text in [
        "\u{feff}# sensors\r\n\r\n  a\tPUSH , Read  my- # the shed\r\n",
        "# sensors\ra push,read my-\r",
        "a push my-\n\u{feff}a read\u{a0}my-",
    ] {
        assert_eq!(
            outcomes(&Server::with_tokens(text), "AUTH a\nLEN\nUSE my-a\nPUSH a\nLEN\nPOP\n"),
            "ACK FORBIDDEN ACK ACK 1 FORBIDDEN"
        );
    }
    for (line, cause) in [
        ("hush", "no rights"),
        ("hush write", "not one of"),
        ("hush push read", "commas"),
        ("hush push a- b-", "more than one prefix"),
        ("hush push a-*", "no *"),
        ("hush push a\0", "control character"),
        ("hush push #ops", "space after its #"),
        ("\"hush\" push", "no quotes"),
        ("hush\u{200b} push", "visible ASCII"),
    ] {
        let said = refusal(&mut Server::prepare_with_tokens(format!("a push\n{line}\n")).command());
        assert!(said.contains("line 2") && said.contains(cause) && !said.contains("hush"), "{said}");
    }
    assert!(refusal(&mut Server::prepare_with_tokens(b"\xff\xfea\0").command()).contains("UTF-8"));
}

#[test]
fn binding_beyond_loopback_needs_a_token_or_open() {
    for address in ["0.0.0.0", "::", "127.0.0.1,0.0.0.0"] {
        let server = Server::prepare(hopperq, &["--bind", address]);
        let said = refusal(&mut server.command());
        assert!(["HOPPERQ_TOKEN", "--tokens", "--open"].iter().all(|way| said.contains(way)), "{said}");
        assert!(
            refusal(server.command().env("HOPPERQ_TOKEN", "").env("HOPPERQ_OPEN", "0")).contains("--open")
        );
        assert!(refusal(server.command().env("HOPPERQ_TOKEN", " ")).contains("only spaces"));
        assert!(!server.data_dir.exists());
    }
}

#[test]
fn proxies_and_other_sites_need_a_token_or_an_option() {
    let (plain, open, guarded) =
        (Server::start(), Server::start_with(&["--open"]), Server::with_tokens("a read\n"));
    for (header, option, when_open) in [
        ("X-Forwarded-For: 192.0.2.1", "--open", 200),
        ("Forwarded: for=192.0.2.1", "--open", 200),
        ("Host: example.org", "--open", 200),
        ("Origin: https://example.org", "--allow-origin", 403),
        ("Sec-Fetch-Site: cross-site", "--allow-origin", 403),
    ] {
        let refused = plain.connect().http("GET", "/queues", &[header], "");
        assert!(refused.status == 403 && refused.text().contains(option), "{header}");
        assert_eq!(status(&plain, "GET", "/queues?token=made-up", &[header]), 403, "{header}");
        assert_eq!(status(&plain, "GET", "/health", &[header]), 200, "{header}");
        assert_eq!(status(&open, "GET", "/queues", &[header]), when_open, "{header}");
        assert_eq!(status(&guarded, "GET", "/queues?token=a", &[header]), 200, "{header}");
    }
    assert_eq!(status(&guarded, "GET", "/queues", &["X-Forwarded-For: 192.0.2.1"]), 401);
}

#[test]
fn a_preflight_needs_no_token() {
    let mut server = Server::prepare_with_tokens("a read\n");
    server.arguments.extend(["--allow-origin".into(), "https://example.org".into()]);
    server.restart();
    let headers = ["Origin: https://example.org", "Access-Control-Request-Method: GET"];
    let allowed = server.connect().http("OPTIONS", "/queues", &headers, "");
    assert_eq!(
        (allowed.status, allowed.header("Access-Control-Allow-Origin")),
        (200, Some("https://example.org"))
    );
    assert_eq!(status(&server, "GET", "/queues", &headers[..1]), 401);
}
