//! Rules that take minutes or thousands of messages to show.

use std::time::Duration;

use hopperq_router::queues::{Change, Config};

use crate::bench::Bench;

const MINUTE: u64 = 60_000;

fn take(bench: &mut Bench) -> String {
    let reply = bench.ask("q", "TAKE");
    reply.split(' ').find_map(|word| word.strip_prefix("receipt=")).expect(&reply).into()
}

#[track_caller]
fn changes_after(bench: &mut Bench, millis: u64, statement: &str, [before, after]: [&str; 2]) {
    bench.pass(millis - 1);
    assert_eq!(bench.ask("q", statement), before);
    bench.pass(1);
    assert_eq!(bench.ask("q", statement), after);
}

#[test]
fn a_lease_lasts_30_seconds_and_the_back_off_doubles_up_to_5_minutes() {
    let bench = &mut Bench::new(Config::default());
    bench.ask("q", "PUSH a");
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256].into_iter().chain([300; 70]) {
        let receipt = take(bench);
        bench.ask("q", &format!("RETRY {receipt}"));
        changes_after(bench, seconds * 1000, "LEN", ["0", "1"]);
    }
    take(bench);
    changes_after(bench, 30_000, "LEN", ["0", "1"]);
}

#[test]
fn an_empty_queue_is_forgotten_after_5_minutes_whatever_expire_idle_is() {
    for expire_idle in [None, Some(Duration::from_secs(3600))] {
        let bench = &mut Bench::new(Config { expire_idle, ..Config::default() });
        bench.ask("set", "SETTINGS max_length=1");
        bench.ask("full", "PUSH a");
        bench.ask("q", "PUSH a");
        bench.ask("unknown", "POP\nTAKE\nPEEK\nLEN\nSTATS\nLIST\nSETTINGS\nPURGE\nDROP\nMOVE other");
        bench.pass(7 * MINUTE);
        bench.ask("q", "PURGE");
        changes_after(bench, 5 * MINUTE, "QUEUES", [r#"["full","q","set"]"#, r#"["full","set"]"#]);
    }
}

#[test]
fn expire_idle_counts_from_the_last_use_or_the_restart_and_spares_settings() {
    let bench = &mut Bench::new(Config { expire_idle: Some(Duration::from_secs(3600)), ..Config::default() });
    let settings = bench.ask("q", "SETTINGS max_length=5");
    bench.ask("q", "SEND 1 delay=2h\na");
    changes_after(bench, 180 * MINUTE, "LEN", ["1", "0"]);
    bench.ask("q", "PUSH b");
    bench.pass(59 * MINUTE);
    bench.restart();
    changes_after(bench, 60 * MINUTE, "LEN", ["1", "0"]);
    assert_eq!(bench.ask("q", "SETTINGS"), settings);
}

#[test]
fn a_message_that_expires_on_its_last_attempt_is_not_dead_lettered() {
    let bench = &mut Bench::new(Config::default());
    bench.ask("q", "SETTINGS max_attempts=1\nSEND 1 ttl=10\na");
    take(bench);
    bench.pass(MINUTE);
    assert_eq!([bench.ask("q", "LEN"), bench.ask("q.dead", "LEN")], ["0", "0"]);
}

#[test]
fn the_targets_ttl_starts_when_a_moved_message_is_due() {
    let bench = &mut Bench::new(Config::default());
    bench.ask("q", "SETTINGS ttl=1m");
    bench.ask("source", "SEND 1 delay=1h\na\nMOVE q");
    changes_after(bench, 60 * MINUTE, "LEN", ["0", "1"]);
    changes_after(bench, MINUTE, "LEN", ["1", "0"]);
}

#[test]
fn the_longest_name_is_never_its_own_dead_letter_queue() {
    let settings = Bench::new(Config::default()).ask(&("x".repeat(250) + ".dead"), "SETTINGS");
    assert!(settings.contains(&format!(r#""{}.dead""#, "x".repeat(249))), "{settings}");
}

#[test]
fn a_pop_that_is_refused_is_a_use() {
    let bench = &mut Bench::new(Config { expire_idle: Some(Duration::from_secs(3600)), ..Config::default() });
    bench.ask("q", "SEND 3\na\nb");
    bench.pass(59 * MINUTE);
    assert!(bench.ask("q", "POP").starts_with("ERR NOT_A_LINE"));
    changes_after(bench, 60 * MINUTE, "LEN", ["1", "0"]);
}

#[test]
fn queues_past_the_limit_are_refused_but_a_dead_letter_is_not() {
    let bench = &mut Bench::new(Config { max_queues: 1, ..Config::default() });
    bench.ask("q", "SETTINGS max_attempts=1\nPUSH a");
    for (queue, statement) in [("other", "PUSH a"), ("other", "SETTINGS ttl=1"), ("q", "MOVE other")] {
        assert!(bench.ask(queue, statement).starts_with("ERR LIMIT"), "{statement}");
    }
    take(bench);
    bench.pass(MINUTE);
    assert_eq!(bench.ask("q.dead", "POP"), "a");
}

#[test]
fn work_on_many_messages_is_spread_over_turns() {
    let bench = &mut Bench::new(Config::default());
    bench.ask("q", &"SEND 1 delay=1\na\n".repeat(20_000));
    assert!(bench.pass(1000) >= 20);
    assert_eq!(bench.ask("q", "LEN\nDROP"), "20000\nACK");
    assert!(bench.is_empty() && bench.pass(0) >= 3);
    assert_eq!(bench.pass(1000 * MINUTE), 1);
}

/// In the order of their tags in the log. `Q` stands for an awkward name, and `K` for a digest.
const EVERY_CHANGE: [&str; 13] = [
    r#"{"push":{"queue":Q,"id":1,"pushed_at_seconds":2}}"#,
    r#"{"put":{"queue":Q,"id":1,"pushed_at_seconds":2,"details":{"priority":0.30000000000000004,"attempts":3,"state":{"delayed":{"until":4}},"expires":5,"item":null}}}"#,
    r#"{"update":{"queue":Q,"id":1,"details":{"priority":-1.5,"attempts":3,"state":{"leased":{"until":4,"lease":5}},"expires":null,"item":null}}}"#,
    r#"{"remove":{"queue":Q,"id":18446744073709551615}}"#,
    r#"{"move":{"queue":Q,"id":1,"to":Q,"details":{"priority":10.0,"attempts":0,"state":"ready","expires":null,"item":null}}}"#,
    r#"{"merge":{"queue":Q,"id":1,"into":2,"details":{"priority":1.0,"attempts":0,"state":"ready","expires":null,"item":{"key":K,"has_value":true}}}}"#,
    r#"{"purge":{"queue":Q}}"#,
    r#"{"delete":{"queue":Q}}"#,
    r#"{"configure":{"queue":Q,"settings":{"max_attempts":1,"dead_letter":Q,"max_length":2,"ttl_ms":3}}}"#,
    r#"{"remember":{"queue":Q,"key":K,"id":1,"until":2}}"#,
    r#"{"forget":{"queue":Q,"key":K}}"#,
    r#"{"counters":{"last_id":1,"last_lease":2}}"#,
    r#"{"remove_many":{"queue":Q,"ids":[1,2]}}"#,
];

fn every_change() -> impl Iterator<Item = String> {
    let key = "[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,255]";
    EVERY_CHANGE.into_iter().map(|json| json.replace('Q', r#""\"é\\""#).replace('K', key))
}

#[test]
fn every_change_round_trips_through_json_and_the_logs_encoding() {
    for (position, json) in every_change().enumerate() {
        let stored = postcard::to_stdvec(&serde_json::from_str::<Change>(&json).unwrap()).unwrap();
        assert_eq!(usize::from(stored[0]), position);
        assert_eq!(serde_json::to_string(&postcard::from_bytes::<Change>(&stored).unwrap()).unwrap(), json);
    }
}

/// As can follow a repair, or a dump that was edited by hand.
#[test]
fn changes_that_do_not_fit_the_state_leave_it_sound() {
    let changes: Vec<String> = every_change().collect();
    for sequence in 0..changes.len().pow(3) {
        let bench = &mut Bench::new(Config::default());
        for place in 0..3 {
            bench.commit(&changes[sequence / changes.len().pow(place) % changes.len()], Some(b"x"));
        }
        bench.pass(MINUTE);
        bench.restart();
        assert!(["0", "1"].contains(&&*bench.ask("\"é\\", "LEN")));
        bench.ask("\"é\\", "DROP");
        assert!(bench.is_empty());
    }
}

#[test]
fn a_page_ends_at_1000_messages_or_256_kib() {
    for (body_bytes, count) in [(1, 1000), (1024, 256)] {
        let bench = &mut Bench::new(Config::default());
        bench.ask("q", &format!("PUSH {}\n", "x".repeat(body_bytes)).repeat(1001));
        let page: serde_json::Value = bench.ask("q", "LIST max=5000").parse().unwrap();
        assert_eq!((page["messages"].as_array().unwrap().len(), &page["next"]), (count, &count.into()));
    }
}
