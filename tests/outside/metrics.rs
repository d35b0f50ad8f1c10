//! `/metrics`, `/stats` and `/health`, and what the log holds.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Server, eventually, hopperq};

#[track_caller]
fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix("hopperq_")?.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
}

fn metrics(server: &Server, query: &str) -> String {
    server.http("GET", &format!("/metrics{query}"), "").text().into()
}

#[test]
fn depth_and_traffic_are_counted_and_a_restart_starts_the_counters_at_zero() {
    let mut server = Server::start();
    server.exchange("USE a\\\"b\nPUSH 1\nPUSH 2\nPUSH 3\nPUSH 4\nSEND 2 delay=600\n55\nPOP\nTAKE\n");
    server.exchange("USE gone\nPUSH 1\nPUSH 2\nPURGE\nPUSH 3\nDROP\n");
    let mut waiter = server.connect();
    waiter.begin("POP 600");
    let text = metrics(&server, "");
    for (name, value) in [
        ("ready_messages", 2.0),
        ("leased_messages", 1.0),
        ("delayed_messages", 1.0),
        ("message_bytes", 5.0),
        ("added_messages_total", 5.0),
        ("removed_messages_total", 1.0),
    ] {
        assert_eq!(sample(&text, &format!(r#"queue_{name}{{queue="a\\\"b"}}"#)), value, "{name}");
    }
    let server_wide =
        ["added_messages_total", "removed_messages_total", "connections", "waiting_connections", "healthy"];
    assert_eq!(server_wide.map(|name| sample(&text, name)), [8.0, 4.0, 2.0, 1.0, 1.0]);
    assert_eq!(sample(&text, "sync_seconds_count"), sample(&text, r#"sync_seconds_bucket{le="+Inf"}"#));
    for name in
        ["sync_seconds_count", "disk_bytes", "disk_room_bytes", "index_bytes", "resident_memory_bytes"]
    {
        assert!(sample(&text, name) > 0.0, "{name}");
    }
    eventually("a message ages", || sample(&metrics(&server, ""), "oldest_age_seconds") > 0.0);

    server.restart();
    let text = metrics(&server, "");
    assert_eq!(["ready_messages", "added_messages_total"].map(|name| sample(&text, name)), [2.0, 0.0]);
}

#[test]
fn with_many_queues_the_totals_cover_all_and_the_deepest_are_named() {
    let server = Server::start();
    server.exchange((0..5000).map(|number| format!("USE q{number}\nPUSH a\n")).collect::<String>());
    server.exchange("USE q17\nPUSH b\nUSE q4242\nPUSH b\n");
    let text = metrics(&server, "");
    assert_eq!([sample(&text, "queues"), sample(&text, "ready_messages")], [5000.0, 5002.0]);
    assert_eq!(text.matches("hopperq_queue_ready_messages{").count(), 1000);
    for name in ["q17", "q4242"] {
        assert_eq!(sample(&text, &format!("queue_ready_messages{{queue=\"{name}\"}}")), 2.0);
    }
    assert_eq!(server.http("GET", "/stats", "").json()["queues"].as_array().unwrap().len(), 100);
    let found = server.http("GET", "/stats?match=4999", "").json();
    assert_eq!((&found["queues"][0]["name"], &found["queues"][1]), (&json!("q4999"), &json!(null)));
}

#[test]
fn a_prefix_hides_other_names_and_the_servers_figures() {
    let server = Server::with_tokens("all admin\nmine read my-\n");
    let mut wire = server.connect();
    assert_eq!(wire.ask("AUTH all"), "ACK");
    for name in ["my-a", "their-a"] {
        wire.send(format!("USE {name}\nPUSH a\nBLOOM_USE {name}\nBLOOM_ADD a\nSUBSCRIBE {name}\n"));
        assert_eq!([(); 5].map(|()| wire.line()), ["ACK", "ACK", "ACK", "1", "ACK"]);
    }
    let (text, stats) = (metrics(&server, "?token=mine"), server.http("GET", "/stats?token=mine", ""));
    assert!(!text.contains("their") && !text.contains("disk") && !stats.text().contains("their"));
    assert_eq!([sample(&text, "queues"), sample(&text, "ready_messages")], [1.0, 1.0]);
    let stats = stats.json();
    assert_eq!((&stats["server"], &stats["totals"]["added"]), (&json!(null), &json!(1)));
    assert_eq!(stats["topics"], json!([{"name": "my-a", "subscribers": 1, "calls": 0}]));
    assert_eq!((&stats["filters"][0]["name"], &stats["filters"][0]["items"]), (&json!("my-a"), &json!(1)));
    assert_eq!(server.http("GET", "/stats?token=all", "").json()["topics"][1]["name"], "their-a");
}

/// Good and bad requests, in which every body, token and stream key holds the word `secret`.
fn log_after_traffic(level: Option<&'static str>) -> String {
    let command = move || {
        let mut command = hopperq();
        command
            .env_remove("RUST_LOG")
            .envs(level.map(|level| ("RUST_LOG", level)))
            .env("HOPPERQ_TOKEN", "secret-a");
        command
    };
    let mut server = Server::prepare(command, &["--max-message", "100"]);
    let tokens = server.scratch.path().join("tokens");
    std::fs::write(&tokens, "secret-b read\n").unwrap();
    server.arguments.extend(["--tokens".into(), tokens.display().to_string()]);
    server.restart();
    server.exchange(
        "AUTH secret-x\nAUTH secret-a\nPUSH secret\nSAVE\nPOP\nsecret\nBLOOM_ADD secret\nSEND 1\nsecret\n",
    );
    for token in ["secret-a", "secret-b", "secret-x"] {
        for path in ["queue/a", "stream/secret", "push/secret", "items", "call/a", "no/such/route"] {
            for body in [r#"{"key":"secret"}"#.into(), "{secret".into(), "secret".repeat(20)] {
                server.http("POST", &format!("/{path}?token={token}&no_wait=1"), &body);
                server.http("POST", &format!("/{path}?token={token}&timeout=0.001"), body);
            }
        }
        assert!(!metrics(&server, &format!("?token={token}")).contains("secret"));
    }
    assert_eq!(server.http("POST", "/stream/secret?token=secret-a", "a=secret").status, 200);
    assert!(!server.http("GET", "/stats?token=secret-a", "").text().contains("secret"));
    if level.is_some() {
        std::fs::write(&tokens, "push secret-c\n").unwrap();
        server.signal(Signal::HUP);
        eventually("the complaint", || server.log().contains("line 1"));
    }
    server.stop();
    server.log()
}

#[test]
fn the_log_is_quiet_by_default_and_holds_no_secret_at_any_level() {
    let (usual, fullest) = (log_after_traffic(None), log_after_traffic(Some("trace")));
    assert!(usual.lines().all(|line| line.contains("listening on")), "{usual}");
    assert!(!fullest.contains("secret"), "{fullest}");
}
