//! Priority items, starting with all that nmpriq's manual shows.

use super::*;
use crate::support::eventually;

#[test]
fn the_examples_of_nmpriq() {
    let server = Server::start();
    let examples: [(&[&str], &[&str]); 4] = [
        (&[r#"{"key":"item1"}"#], &[r#"{"key":"item1","priority":10}"#]),
        (
            &[r#"{"key":"item1"}"#, r#"{"key":"item2","prority":50}"#],
            &[r#"{"key":"item2","priority":50}"#, r#"{"key":"item1","priority":10}"#],
        ),
        (&[r#"{"key":"item1"}"#, r#"{"key":"item1","prority":20}"#], &[r#"{"key":"item1","priority":30}"#]),
        (
            &[r#"{"key":"item1","value":{"name":"taro","age":25}}"#],
            &[r#"{"key":"item1","priority":10,"value":{"name":"taro","age":25}}"#],
        ),
    ];
    for (posts, pops) in examples {
        for body in posts {
            let posted =
                server.connect().http("POST", "/queueName", &["Content-Type: application/json"], body);
            assert_eq!(posted.text(), r#"{"message":"success"}"#);
        }
        for item in pops {
            let popped = get(&server, "/queueName");
            assert_eq!((popped.text(), popped.header("Content-Type")), (*item, Some("application/json")));
        }
        assert_eq!(get(&server, "/queueName?wait=0").status, 404);
    }
    let mut waiter = server.begin_get("/queueName");
    post(&server, "/queueName", r#"{"key":"late"}"#);
    assert_eq!(waiter.response().text(), r#"{"key":"late","priority":10}"#);
}

#[test]
fn a_repeated_key_keeps_its_place_and_takes_the_new_value() {
    let mut server = Server::start();
    post(
        &server,
        "/a",
        r#"[{"key":1,"priority":1,"value":"old"},{"key":2,"priority":2.5},{"key":3,"value":[]}]"#,
    );
    post(&server, "/a", r#"[{"key":1,"priority":1.5,"value":"new"},{"key":3,"priority":-11}]"#);
    server.restart();
    let expected = [
        r#"{"key":1,"priority":2.5,"value":"new"}"#,
        r#"{"key":2,"priority":2.5}"#,
        r#"{"key":3,"priority":-1,"value":[]}"#,
    ];
    assert_eq!(drain(&server, "a"), expected);
}

#[test]
fn keys_are_the_same_if_their_json_values_are() {
    let server = Server::start();
    let keys = [
        r#"{"b":[1.0],"a":"\u0078"}"#,
        "{ \"a\": \"x\",\r\n \"b\": [1] }",
        "0",
        "-0.0",
        "-0",
        "9007199254740993",
        "9007199254740992",
        r#""0""#,
        "null",
    ];
    for key in keys {
        post(&server, "/a", format!("\u{feff}{{\"key\": {key}, \"priority\": 1}}\r\n"));
    }
    let expected =
        [("0", 3), (r#"{"a":"x","b":[1]}"#, 2), (keys[5], 1), (keys[6], 1), (keys[7], 1), ("null", 1)];
    assert_eq!(
        drain(&server, "a"),
        expected.map(|(key, sum)| format!(r#"{{"key":{key},"priority":{sum}}}"#))
    );
}

/// Stored items are found by a digest of this spelling.
#[test]
fn a_number_in_a_key_is_spelt_without_an_exponent() {
    let server = Server::start();
    post(&server, "/a", r#"[{"key":[1e19,25e-8]},{"key":[10000000000000000000,0.00000025]}]"#);
    assert_eq!(drain(&server, "a"), [r#"{"key":[10000000000000000000,0.00000025],"priority":20}"#]);
}

#[test]
fn a_nested_key_is_respelled_all_the_way_down() {
    let server = Server::start();
    post(&server, "/a", r#"{"key":[{},[],{"z":{"]":"},\"","\u0061":1e2},"":[true,-1.5]},"\/"]}"#);
    let key = r#"[{},[],{"":[true,-1.5],"z":{"]":"},\"","a":100}},"/"]"#;
    assert_eq!(get(&server, "/a").text(), format!(r#"{{"key":{key},"priority":10}}"#));
}

#[test]
fn a_bad_post_stores_none_of_its_items() {
    let server = Server::start();
    let nested = |depth: usize| format!(r#"{{"key":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    for (body, cause) in [
        ("", "Wrong JSON"),
        ("key=1", "Wrong JSON"),
        (r#"{"key":1}}"#, "Wrong JSON"),
        (r#"[{"key":1},2]"#, "Wrong JSON"),
        (r#"[{"key":1},]"#, "Wrong JSON"),
        (r#"{"key":1,"key":2}"#, "two of key"),
        (r#"[{"key":1}{"key":2}]"#, "Wrong JSON"),
        (r#"[{"key":1}]]"#, "Wrong JSON"),
        (r#"[{"key":1}"#, "Wrong JSON"),
        (r#"[{"key":1},{"value":2}]"#, "item 2 has no key"),
        (r#"[{"key":1},{"key":2,"priority":"high"}]"#, "item 2"),
        (r#"[{"key":1},{"key":2,"priorty":99}]"#, r#"item 2 has the unknown field "priorty""#),
        (r#"{"key":1,"priority":1e999}"#, "finite"),
        (r#"[{"key":1,"priority":1e308},{"key":1,"priority":1e308}]"#, "finite"),
        (&nested(129), "128"),
        (&nested(200_000), "128"),
    ] {
        assert_refused(&server.http("POST", "/a,b", body), 400, cause);
    }
    let refusal = server.http("POST", "/a", "hello").json();
    assert_eq!(refusal["message"], "Wrong JSON");
    assert!(refusal["detail"].as_str().unwrap().contains("/queue/NAME"), "{refusal}");
    let refusal = server.http("POST", "/a", "[\n{\"key\":1},\n{\"key\":3 4}]").json();
    assert!(refusal["detail"].as_str().unwrap().contains("line 3 column 10"), "{refusal}");
    assert_refused(&server.http("POST", "/a,", r#"{"key":1}"#), 400, "empty");
    let many = format!("[{}]", [r#"{"key":1}"#; 20_000].join(","));
    let targets: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    assert_refused(&server.http("POST", &format!("/{}", targets.join(",")), many), 413, "fewer");
    let long_key = format!(r#"{{"key":"{}"}}"#, "k".repeat(64 << 10));
    assert_refused(&server.http("POST", "/a", long_key), 413, "64 KiB");
    post(&server, "/a", "[ ]\n");
    assert_eq!(get(&server, "/queues").text(), "[]");
    post(&server, "/a", nested(128));
    post(&server, "/a", format!(r#"{{"key":"{}"}}"#, r"\u00e9".repeat(30_000)));
}

/// Items with the keys below `count`, and then `last`.
fn long_array(count: usize, last: &str) -> String {
    format!(
        "[{}{last}]",
        (0..count).map(|key| format!("{{\"key\":{key},\"priority\":1}} ,\n")).collect::<String>()
    )
}

#[test]
fn long_posts_from_many_clients_are_all_stored_in_order() {
    let mut server = Server::start();
    let array = long_array(5000, r#"{"key":0,"value":"last"}"#);
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| post(&server, "/a,b", &array))));
    server.restart();
    for queue in ["a", "b"] {
        let items: Vec<_> = (0..6).flat_map(|_| drain(&server, queue)).collect();
        assert_eq!(items[0], r#"{"key":0,"priority":44,"value":"last"}"#);
        assert!(
            items[1..].iter().cloned().eq((1..5000).map(|key| format!(r#"{{"key":{key},"priority":4}}"#)))
        );
    }
}

#[test]
fn a_long_post_that_is_refused_at_its_end_stores_nothing() {
    let server = Server::start();
    server.http("PUT", "/queue/b/settings?max_length=5001", "");
    let overflow = r#"{"key":0,"priority":1e308},{"key":0,"priority":1e308}"#;
    for (last, status, cause) in [
        ("{}", 400, "item 5001 has no key"),
        ("{", 400, "Wrong JSON"),
        (overflow, 400, "finite"),
        (r#"{"key":"one"},{"key":"too many"}"#, 429, "max_length"),
    ] {
        assert_refused(&server.http("POST", "/a,b", long_array(5000, last)), status, cause);
    }
    assert_eq!(server.exchange("QUEUES\nUSE b\nLEN\n"), "[\"b\"]\nACK\n0\n");
    post(&server, "/a,b", long_array(5000, r#"{"key":"one"},{"key":0}"#));
    assert_eq!(server.exchange("USE a\nLEN\nUSE b\nLEN\n"), "ACK\n5001\nACK\n5001\n");
}

#[test]
fn a_long_post_is_stored_whole_though_its_sender_has_gone() {
    let server = Server::start();
    let array = long_array(30_000, r#"{"key":0}"#);
    let mut sender = server.connect();
    sender.send(format!("POST /default HTTP/1.1\r\nContent-Length: {}\r\n\r\n{array}", array.len()));
    eventually("some are stored", || server.exchange("LEN\n") != "0\n");
    sender.reset();
    eventually("all are stored", || server.exchange("LEN\n") == "30000\n");
}

#[test]
fn a_delete_ends_the_waits_of_hundreds() {
    let server = Server::start();
    let waiters: Vec<_> = (0..200).map(|_| server.begin_get("/a")).collect();
    assert_eq!(server.http("DELETE", "/a", "").status, 204);
    waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.response().status, 404));
}

#[test]
fn several_queues_are_posted_to_and_deleted() {
    let server = Server::start();
    post(&server, "/a,b,c", r#"{"key":1}"#);
    assert_eq!(server.exchange("USE c\nPOP\n"), "ACK\n{\"key\":1,\"priority\":10}\n");
    let mut wire = server.connect();
    let deleted = wire.http("DELETE", "/a,c", &[], "");
    assert_eq!((deleted.status, deleted.header("Content-Length")), (204, None));
    assert_eq!(wire.http("GET", "/queues", &[], "").text(), r#"["b"]"#);
    assert_eq!(wire.http("PUT", "/a", &[], "").status, 405);
}

#[test]
fn items_and_plain_messages_share_one_order() {
    let server = Server::start();
    post(&server, "/queue/a", "plain");
    post(&server, "/a", r#"[{"key":"low","priority":9},{"key":"high","priority":11}]"#);
    let popped = [(); 3].map(|()| get(&server, "/a").text().to_owned());
    assert_eq!(popped, [r#"{"key":"high","priority":11}"#, "plain", r#"{"key":"low","priority":9}"#]);
}

#[test]
fn an_item_that_comes_back_merges_with_its_newer_self() {
    let mut server = Server::start();
    post(&server, "/a", r#"[{"key":"k","value":1},{"key":"other","priority":5}]"#);
    let receipt = get(&server, "/a?lease=1h").header("X-Receipt").unwrap().to_owned();
    post(&server, "/a", r#"[{"key":"k","priority":2,"value":2},{"key":"other","priority":7}]"#);
    assert_eq!(get(&server, "/queue/a/stats").json()["ready"], 2);
    post(&server, &format!("/queue/a/retry/{receipt}?delay=0"), "");
    server.restart();
    assert_eq!(
        drain(&server, "a"),
        [r#"{"key":"k","priority":12,"value":2}"#, r#"{"key":"other","priority":12}"#]
    );
}

#[test]
fn reserved_names_work_only_under_queue() {
    let server = Server::start();
    for name in
        ["queue", "stream", "push", "bloom", "call", "favicon.ico", "robots.txt", "apple-touch-icon.png"]
    {
        post(&server, &format!("/queue/{name}"), "kept");
        assert_refused(&get(&server, &format!("/{name}")), 404, "no such route");
        assert_eq!(drain(&server, name), ["kept"]);
    }
}
