//! The routes under `/queue`, starting with all that SEMQ's manual shows.

use serde_json::json;

use super::*;
use crate::support::eventually;

#[test]
fn any_bytes_come_back_with_their_type() {
    let mut server = Server::start();
    let image: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let posted =
        server.connect().http("POST", "/queue/my_awesome_queue_name", &["Content-Type: image/png"], &image);
    assert_eq!((posted.text(), posted.header("X-Message-Id")), ("Posted", Some("1")));
    post(&server, "/queue/my_awesome_queue_name", "");
    server.restart();
    let popped = get(&server, "/queue/my_awesome_queue_name");
    assert!(popped.header("Content-Type") == Some("image/png") && popped.body == image);
    let empty = get(&server, "/queue/my_awesome_queue_name");
    assert_eq!((empty.status, empty.header("Content-Type"), empty.text()), (200, Some("text/plain"), ""));
    let none = get(&server, "/queue/my_awesome_queue_name?wait=20ms");
    assert_eq!((none.status, none.text()), (404, ""));
}

#[test]
fn a_post_reaches_all_its_queues_or_none() {
    let server = Server::start();
    post(&server, "/queue/my_awesome_queue_name/queue/my_other_awesome_queue_name", "both");
    assert_eq!(
        get(&server, "/queues").json(),
        json!(["my_awesome_queue_name", "my_other_awesome_queue_name"])
    );
    assert_eq!(drain(&server, "my_awesome_queue_name"), ["both"]);
    assert_eq!(drain(&server, "my_other_awesome_queue_name"), ["both"]);

    server.http("PUT", "/queue/small/settings?max_length=1", "");
    post(&server, "/queue/small/queue/small", "once");
    assert_refused(&server.http("POST", "/queue/a/queue/small", "x"), 429, "max_length");
    assert_refused(&server.http("POST", "/queue/a/queue/b%2Cc", "x"), 400, "name");
    assert_refused(&server.http("POST", "/queue/a/queue/b/c", "x"), 400, "/queue/A/queue/B");
    assert_eq!((drain(&server, "a"), drain(&server, "small")), (vec![], vec!["once".into()]));
}

#[test]
fn jsonp_wraps_json_and_quotes_anything_else() {
    let server = Server::start();
    for (body, argument) in
        [(r#"{"a":1}"#, r#"{"a":1}"#), ("1);alert(1", r#""1);alert(1""#), ("é\n", r#""\u00e9\n""#)]
    {
        post(&server, "/queue/my_awesome_queue_name", body);
        let script = get(&server, "/queue/my_awesome_queue_name?jsonp=callbackName&_=1700000000");
        assert_eq!(script.header("Content-Type"), Some("application/javascript"));
        assert_eq!(script.text(), format!("callbackName({argument});"));
    }
    let none = get(&server, "/queue/my_awesome_queue_name?jsonp=app.$take_1&wait=0");
    assert_eq!((none.status, none.text()), (200, "app.$take_1();"));
    post(&server, "/queue/a", "kept");
    for callback in ["alert(1)", "", "a..b", "1a", "%3Cscript%3E"] {
        assert_refused(&get(&server, &format!("/queue/a?jsonp={callback}")), 400, "jsonp");
    }
    assert_eq!(drain(&server, "a"), ["kept"]);
}

#[test]
fn delete_drops_messages_and_ends_waits() {
    let server = Server::start();
    post(&server, "/queue/my_awesome_queue_name", "x");
    assert_eq!(server.http("DELETE", "/queue/my_awesome_queue_name", "").text(), "deleted");
    assert_eq!(get(&server, "/queues").text(), "[]");
    let (mut plain, mut script) = (server.begin_get("/queue/a"), server.begin_get("/queue/b?jsonp=f"));
    assert_eq!(server.http("DELETE", "/queue/a/queue/b", "").status, 200);
    assert_eq!((plain.response().status, script.response().text()), (404, "f();"));
}

#[test]
fn the_welcome_page_and_the_flash_policy() {
    let server = Server::start();
    let welcome = get(&server, "/");
    assert!(
        welcome.header("Content-Type").unwrap().starts_with("text/html")
            && welcome.text().contains("hopperq")
    );
    assert_eq!(get(&server, "/index.html").body, welcome.body);
    assert!(get(&server, "/crossdomain.xml").text().contains(r#"<allow-access-from domain="*"/>"#));
}

#[test]
fn waiters_of_every_door_are_served_oldest_first() {
    let server = Server::start();
    let (mut first, gone, mut second) =
        (server.begin_get("/queue/a"), server.begin_get("/queue/a"), server.begin_get("/a"));
    let mut third = server.connect();
    third.begin("USE a").line();
    third.begin("POP 30");
    assert!(gone.exchange("").starts_with("HTTP/1.1 404"));
    assert_eq!(server.exchange("USE a\nPUSH 1\nPUSH 2\n"), "ACK\nACK\nACK\n");
    post(&server, "/queue/a", "3");
    assert_eq!([first.response().text(), second.response().text(), &third.line()], ["1", "2", "3"]);
}

#[test]
fn a_push_takes_options_and_refuses_unknown_ones() {
    let server = Server::start();
    post(&server, "/queue/a?delay=1h", "later");
    let id = post(&server, "/queue/a?dedup=k", "plain").header("X-Message-Id").unwrap().to_owned();
    assert_eq!(post(&server, "/queue/a?dedup=k", "again").header("X-Message-Id"), Some(&*id));
    assert_eq!(get(&server, "/queue/a/push?body=a+b%26c&priority=11").text(), "Posted");
    for (query, cause) in [("priorty=1", "priorty"), ("priority=NaN", "finite"), ("ttl=soon", "duration")] {
        assert_refused(&server.http("POST", &format!("/queue/a?{query}"), "x"), 400, cause);
    }
    assert_refused(&get(&server, "/queue/a/push"), 400, "?body=");
    assert_refused(&get(&server, "/queue/a?leas=30"), 400, "leas");
    assert_eq!(drain(&server, "a"), ["a b&c", "plain"]);
    post(&server, "/queue/b?ttl=1ms", "brief");
    eventually("it expires", || get(&server, "/queue/b/stats").json()["ready"] == 0);
}

#[test]
fn a_lease_is_touched_retried_released_and_done() {
    let mut server = Server::start();
    post(&server, "/queue/a", "job");
    let take = |server: &Server, attempts: &str| {
        let leased = get(server, "/queue/a?lease=1h");
        assert_eq!((leased.text(), leased.header("X-Attempts")), ("job", Some(attempts)));
        assert_eq!(leased.header("X-Message-Id"), Some("1"));
        leased.header("X-Receipt").unwrap().to_owned()
    };
    let first = take(&server, "1");
    server.restart();
    assert_eq!(get(&server, "/queue/a?wait=0").status, 404);
    assert_refused(&get(&server, &format!("/queue/b/done/{first}")), 409, "receipt");
    post(&server, &format!("/queue/a/touch/{first}?lease=1ms"), "");
    let second = take(&server, "2");
    assert_refused(&get(&server, &format!("/queue/a/done/{first}")), 409, "receipt");
    post(&server, &format!("/queue/a/retry/{second}?delay=0"), "");
    post(&server, &format!("/queue/a/release/{}", take(&server, "3")), "");
    assert_eq!(get(&server, &format!("/queue/a/done/{}", take(&server, "3"))).status, 200);
    let stats = json!({"ready": 0, "leased": 0, "delayed": 0, "bytes": 0, "oldest_age_seconds": 0});
    assert_eq!(get(&server, "/queue/a/stats").json(), stats);
}

#[test]
fn batches_and_listings_are_json() {
    let server = Server::start();
    for body in [&b"text"[..], b"\xff\0", b"third"] {
        post(&server, "/queue/a", body);
    }
    let page = get(&server, "/queue/a/peek?max=2").json();
    assert_eq!((&page["messages"][0]["body"], &page["next"]), (&json!("text"), &json!(2)));
    assert_eq!(get(&server, "/queue/a/peek?after=2").json()["messages"][0]["body"], "third");
    let mut batch = get(&server, "/queue/a?format=json&max=2&lease=30").json();
    let receipt = batch["messages"][1].as_object_mut().unwrap().remove("receipt").unwrap();
    let binary = json!({"id": 2, "body_base64": "/wA=", "type": "text/plain", "priority": 10, "attempts": 1});
    assert_eq!(batch["messages"][1], binary);
    post(&server, &format!("/queue/a/done/{}", receipt.as_str().unwrap()), "");
    assert_eq!(server.http("DELETE", "/queue/a/message/3", "").status, 200);
    assert_refused(&server.http("DELETE", "/queue/a/message/3", ""), 404, "no message 3");
    assert_eq!(get(&server, "/queue/a?format=json&wait=0").text(), r#"{"messages":[]}"#);
    assert_refused(&get(&server, "/queue/a?max=2"), 400, "format=json");
}

#[test]
fn settings_send_failures_to_a_queue_that_can_be_replayed() {
    let server = Server::start();
    let set = server.http(
        "PUT",
        "/queue/a/settings",
        "\u{feff}{\"max_attempts\": 1, \"dead_letter\": \"b\", \"ttl\": \"1h\"}\r\n",
    );
    assert_eq!(set.json(), json!({"max_attempts": 1, "dead_letter": "b", "max_length": null, "ttl": 3600}));
    assert_refused(&server.http("PUT", "/queue/a/settings?max_attempts=2&typo=1", ""), 400, "typo");
    assert_refused(&server.http("PUT", "/queue/a/settings", "[1]"), 400, "JSON object");
    assert_eq!(get(&server, "/queue/a/settings").json(), set.json());
    assert_eq!(server.http("PUT", "/queue/a/settings", r#"{"ttl":null}"#).json()["ttl"], json!(null));

    post(&server, "/queue/a", "job");
    let receipt = get(&server, "/queue/a?lease=30").header("X-Receipt").unwrap().to_owned();
    post(&server, &format!("/queue/a/retry/{receipt}"), "");
    assert_eq!(post(&server, "/queue/b/move?to=a", "").json(), json!({"moved": 1}));
    assert_eq!(drain(&server, "a"), ["job"]);
}

#[test]
fn expire_idle_drops_a_queue_with_its_messages() {
    let mut server = Server::start_with(&["--expire-idle", "100ms"]);
    post(&server, "/queue/idle", "x");
    post(&server, "/queue/busy?delay=1h", "x");
    eventually("the idle queue goes", || get(&server, "/queues").json() == json!(["busy"]));
    server.arguments.clear();
    server.restart();
    assert_eq!(get(&server, "/queues").json(), json!(["busy"]));
}
