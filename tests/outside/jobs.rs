//! Leases, retries, delays, dead letters and settings, over lines and over HTTP.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cmd::prints;
use crate::lines::play;
use crate::support::{Server, Wire, eventually};

/// Reads the reply to a `TAKE`: the body, the attempts and the receipt.
#[track_caller]
fn taken(wire: &mut Wire) -> (String, u32, String) {
    let head = wire.line();
    let field = |name| head.split(' ').find_map(|word| word.strip_prefix(name)).expect(&head);
    let (attempts, receipt) = (field("attempts=").parse().unwrap(), field("receipt=").to_owned());
    (wire.line(), attempts, receipt)
}

#[track_caller]
fn take(wire: &mut Wire, options: &str, body: &str, attempts: u32) -> String {
    let message = taken(wire.send(format!("TAKE {options}\n")));
    assert_eq!((&*message.0, message.1), (body, attempts));
    message.2
}

fn counts(server: &Server, queue: &str) -> [u64; 3] {
    let stats = server.http("GET", &format!("/queue/{queue}/stats"), "").json();
    ["ready", "leased", "delayed"].map(|name| stats[name].as_u64().unwrap())
}

fn bodies(reply: &Value) -> Vec<&str> {
    reply["messages"].as_array().unwrap().iter().map(|message| message["body"].as_str().unwrap()).collect()
}

#[test]
fn a_waiter_is_woken_when_a_delay_a_lease_or_a_retry_comes_due() {
    let server = Server::start();
    let (mut worker, mut waiter) = (server.connect(), server.connect());
    let mut expect = |attempts, not_before_ms: u64, cause: &mut dyn FnMut()| {
        waiter.begin("TAKE wait=1h lease=1h");
        let start = Instant::now();
        cause();
        let message = taken(&mut waiter);
        assert_eq!((&*message.0, message.1), ("job", attempts));
        // The server counts in whole milliseconds.
        assert!(start.elapsed() >= Duration::from_millis(not_before_ms.saturating_sub(2)));
        message.2
    };
    let mut receipt = expect(1, 100, &mut || assert_eq!(worker.ask("SEND 3 delay=100ms\njob"), "ACK 1"));
    for (verb, options, attempts, not_before_ms) in
        [("TOUCH", "lease=100ms", 2, 100), ("RETRY", "delay=100ms", 3, 100), ("RELEASE", "", 3, 0)]
    {
        let statement = format!("{verb} {receipt} {options}");
        receipt = expect(attempts, not_before_ms, &mut || assert_eq!(worker.ask(&statement), "ACK"));
        assert!(worker.ask(&statement).starts_with("ERR STALE_RECEIPT"));
    }
    assert_eq!(worker.ask(&format!("DONE {receipt}")), "ACK");
    assert_eq!(counts(&server, "default"), [0, 0, 0]);
}

#[test]
fn leases_delays_attempts_keys_and_dead_letters_survive_any_restart() {
    let restarts: [fn(&mut Server); 3] =
        [Server::kill, Server::stop, |server| play(server, &[("SAVE", "ACK")])];
    for end in restarts {
        let mut server = Server::start();
        let wire = &mut server.connect();
        play(
            &server,
            &[
                ("SETTINGS max_attempts=2 dead_letter=failed max_length=9 ttl=1d", "{…}"),
                ("PUSH dead", "ACK"),
                ("PUSH leased", "ACK"),
                ("SEND 7 dedup=k\nretried", "ACK 3"),
                ("SEND 7 delay=1h\ndelayed", "ACK 4"),
                ("SEND 9\ncancelled", "ACK 5"),
                ("CANCEL 5", "ACK"),
            ],
        );
        take(wire, "lease=1ms", "dead", 1);
        eventually("the lease runs out", || counts(&server, "default")[1] == 0);
        take(wire, "lease=1ms", "dead", 2);
        eventually("it is dead-lettered", || counts(&server, "failed")[0] == 1);
        let (held, spent) = (take(wire, "lease=1h", "leased", 1), take(wire, "", "retried", 1));
        assert_eq!(wire.ask(&format!("RETRY {spent} delay=0")), "ACK");
        let state = |server: &Server| server.exchange("QUEUES\nSETTINGS\nLIST\nUSE failed\nLIST\n");
        let before = state(&server);

        end(&mut server);
        server.restart();
        assert_eq!(state(&server), before);
        assert_eq!(counts(&server, "default"), [1, 1, 1]);
        assert_ne!(take(&mut server.connect(), "", "retried", 2), spent);
        play(
            &server,
            &[
                ("SEND 5 dedup=k\nagain", "ACK 3"),
                ("SEND 3\nnew", "ACK 6"),
                (&format!("DONE {spent}"), "ERR STALE_RECEIPT …"),
                (&format!("DONE {held}"), "ACK"),
                ("USE failed", "ACK"),
                ("POP", "dead"),
            ],
        );
    }
}

#[test]
fn a_device_that_can_only_get_works_a_job_to_its_dead_letter_and_back() {
    let server = Server::start();
    let get = |target: &str| server.http("GET", &format!("/queue/jobs{target}"), "");
    assert_eq!(server.http("PUT", "/queue/jobs/settings", r#"{"max_attempts":2}"#).status, 200);
    assert_eq!(get("/push?body=job&dedup=k").header("X-Message-Id"), Some("1"));
    assert_eq!(get("/push?body=again&dedup=k").header("X-Message-Id"), Some("1"));

    let first = get("?lease=1h");
    let receipt = first.header("X-Receipt").unwrap();
    assert_eq!((first.text(), first.header("X-Attempts")), ("job", Some("1")));
    assert_eq!(get(&format!("/touch/{receipt}?lease=2h")).status, 200);
    assert_eq!(get(&format!("/retry/{receipt}?delay=soon")).status, 400);
    assert_eq!(server.http("GET", &format!("/queue/other/done/{receipt}"), "").status, 409);
    assert_eq!(get(&format!("/retry/{receipt}?delay=10ms")).status, 200);
    assert_eq!(get(&format!("/done/{receipt}")).status, 409);

    let second = get("?lease=1h&format=json").json()["messages"][0].take();
    assert_eq!(second["attempts"], 2);
    // A receipt is good through any door.
    play(&server, &[(&format!("RETRY {}", second["receipt"].as_str().unwrap()), "ACK")]);
    assert_eq!([counts(&server, "jobs"), counts(&server, "jobs.dead")], [[0, 0, 0], [1, 0, 0]]);
    assert_eq!(server.http("POST", "/queue/jobs.dead/move?to=jobs", "").json(), json!({"moved": 1}));
    let third = get("?lease=1h");
    assert_eq!((third.header("X-Message-Id"), third.header("X-Attempts")), (Some("1"), Some("1")));
    assert_eq!(get(&format!("/done/{}", third.header("X-Receipt").unwrap())).status, 200);
    assert_eq!(counts(&server, "jobs"), [0, 0, 0]);
}

#[test]
fn a_queue_is_paged_cancelled_from_and_popped_in_batches() {
    let server = Server::start();
    let get = |target: &str| server.http("GET", &format!("/queue/default{target}"), "").json();
    for (body, options) in
        [("c", ""), ("a", "priority=11"), ("d", "delay=1h"), ("f", "priority=0"), ("e", "")]
    {
        server.http("POST", &format!("/queue/default?{options}"), body);
    }
    let first = get("/peek?max=3");
    assert_eq!((bodies(&first), &first["messages"][2]["state"]), (vec!["a", "c", "d"], &json!("delayed")));
    let second = get(&format!("/peek?max=3&after={}", first["next"]));
    assert_eq!((bodies(&second), &second["next"]), (vec!["e", "f"], &Value::Null));

    assert_eq!([(); 2].map(|()| server.http("DELETE", "/queue/default/message/1", "").status), [200, 404]);
    assert_eq!(bodies(&get("?format=json&max=2&lease=1h")), ["a", "e"]);
    assert_eq!(counts(&server, "default"), [1, 2, 1]);
    assert_eq!(bodies(&get("?format=json&max=9")), ["f"]);
    assert_eq!(get("/stats")["bytes"], 3);
    server.http("DELETE", "/queue/default", "");
    assert_eq!(counts(&server, "default"), [0, 0, 0]);
}

#[test]
fn a_full_queue_refuses_through_every_door_until_it_has_room() {
    let server = Server::start();
    play(
        &server,
        &[("SETTINGS max_length=1", "{…}"), ("PUSH a", "ACK"), ("USE other", "ACK"), ("PUSH b", "ACK")],
    );
    let full = r#"ERR QUEUE_FULL "default" holds 1 messages and its max_length is 1…"#;
    play(&server, &[("PUSH c", full), ("USE other", "ACK"), ("MOVE default", full)]);
    for target in ["/queue/default", "/queue/other/queue/default", "/other,default"] {
        let refusal = server.http("POST", target, r#"{"key":1,"priority":1}"#);
        assert!(refusal.status >= 400 && refusal.text().contains("max_length"), "{refusal:?}");
    }
    prints(&server, "cmd -u c 2>&1 | grep -c max_length", 0, "1\n");
    play(&server, &[("POP", "a"), ("USE other", "ACK"), ("MOVE default", "ACK 1")]);
}

#[test]
fn a_message_expires_by_its_own_ttl_or_its_queues() {
    let server = Server::start();
    prints(&server, "cmd -u older; cmd -u own --ttl 10ms; cmd --settings ttl=10ms > /dev/null", 0, "");
    play(&server, &[("PUSH inherited", "ACK"), ("SEND 6 ttl=1h\nlonger", "ACK 4")]);
    server.http("POST", "/queue/default?ttl=10ms", "posted");
    eventually("three expire unread", || counts(&server, "default") == [2, 0, 0]);
    prints(&server, "cmd -o --drain; cmd --queues", 0, "older\nlonger\ndefault\n");
}

#[test]
fn a_long_move_keeps_the_order_and_a_long_purge_leaves_nothing() {
    let mut server = Server::start();
    let numbers = |prefix: &str| (0..5000).map(|number| format!("{prefix}{number}\n")).collect::<String>();
    server.exchange(numbers("PUSH "));
    play(&server, &[("MOVE other", "ACK 5000"), ("LEN", "0")]);
    server.exchange(numbers("PUSH "));
    play(&server, &[("PURGE", "ACK"), ("PUSH new", "ACK")]);
    server.restart();
    assert!(
        server.exchange(format!("USE other\n{}", "POP\n".repeat(5000))) == format!("ACK\n{}", numbers(""))
    );
    play(&server, &[("POP", "new"), ("POP", "")]);
}

#[test]
fn expire_idle_drops_only_queues_at_rest() {
    let server = Server::start_with(&["--expire-idle", "50ms"]);
    play(
        &server,
        &[("USE delayed", "ACK"), ("SEND 1 delay=1h\na", "ACK 1"), ("USE idle", "ACK"), ("PUSH b", "ACK")],
    );
    eventually("the idle queue goes", || server.exchange("QUEUES") == "[\"delayed\"]\n");
}
