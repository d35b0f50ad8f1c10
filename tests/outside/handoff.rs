//! The hand-off, with callers on lines and on HTTP.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::client::connect;
use crate::support::tools::files;
use crate::support::{Server, Wire, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Door {
    Lines,
    Http,
}

const DOORS: [Door; 2] = [Door::Lines, Door::Http];
const LONG: &str = "timeout=60";

struct Caller(Door, Wire);

impl Caller {
    fn new(server: &Server, door: Door) -> Caller {
        Caller(door, server.connect())
    }

    /// Returns once the server has begun the call, if that is small enough to arrive in one piece.
    fn call(mut self, topic: &str, options: &str, body: &str) -> Caller {
        let (query, length) = (options.replace(' ', "&"), body.len());
        match self.0 {
            Door::Lines => _ = self.1.begin(&format!("CALL_BYTES {topic} {length} {options}\n{body}")),
            Door::Http => {
                let post = format!("POST /call/{topic}?{query} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
                self.1.send(format!("GET /crossdomain.xml HTTP/1.1\r\n\r\n{post}{body}")).response();
            }
        }
        self
    }

    /// The reply, or the line protocol's word for the refusal.
    #[track_caller]
    fn outcome(&mut self) -> String {
        if self.0 == Door::Http {
            let response = self.1.response();
            return match response.status {
                200 => response.text(),
                401 => "AUTH",
                502 => "FAILED",
                503 if response.text().contains("nobody subscribes") => "NO_SUBSCRIBERS",
                503 if response.text().contains("--max-buffered") => "BUSY",
                503 => "UNAVAILABLE",
                504 => "TIMEOUT",
                _ => panic!("{response:?}"),
            }
            .into();
        }
        let line = self.1.line();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["RESULT", length] => body(&mut self.1, length),
            ["ERR", code, ..] => code.into(),
            _ => panic!("{line}"),
        }
    }
}

fn call(server: &Server, door: Door, options: &str, body: &str) -> Caller {
    Caller::new(server, door).call("t", options, body)
}

fn body(wire: &mut Wire, length: &str) -> String {
    let body = String::from_utf8(wire.bytes(length.parse().unwrap())).unwrap();
    assert_eq!(wire.line(), "");
    body
}

fn subscribe(server: &Server, arguments: &str) -> Wire {
    let mut wire = server.connect();
    assert_eq!(wire.ask(&format!("SUBSCRIBE {arguments}")), "ACK");
    wire
}

/// Reads the next job, which must have this body, and gives its id.
#[track_caller]
fn job(subscriber: &mut Wire, expected: &str) -> String {
    let line = subscriber.line();
    let ["JOB", id, length, _] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    assert_eq!(body(subscriber, length), expected);
    id.into()
}

#[track_caller]
fn serve(subscriber: &mut Wire, expected: &str, reply: &str) {
    let id = job(subscriber, expected);
    assert_eq!(subscriber.ask(&format!("REPLY_BYTES {id} {}\n{reply}", reply.len())), "ACK");
}

#[track_caller]
fn assert_has_no_job(subscriber: &mut Wire) {
    assert_eq!(subscriber.ask("PING"), "PONG");
}

/// Runs a case through each door, on a server of its own.
fn through_each_door(case: impl Fn(&Server, Door)) {
    DOORS.into_iter().for_each(|door| case(&Server::start(), door));
}

#[test]
fn a_call_waits_for_a_late_subscriber_and_carries_any_bytes() {
    through_each_door(|server, door| {
        let mut first = call(server, door, LONG, "a\r\n\0PING\n");
        let mut second = call(server, door, LONG, "");
        let mut subscriber = subscribe(server, "t");
        serve(&mut subscriber, "a\r\n\0PING\n", "\nb\0");
        serve(&mut subscriber, "", "");
        assert_eq!([first.outcome(), second.outcome()], ["\nb\0", ""]);
    });
}

#[test]
fn a_person_can_call_and_reply_in_plain_lines() {
    let server = Server::start();
    let (mut subscriber, mut caller) = (subscribe(&server, "t"), server.connect());
    caller.send("call t  two words\r\nCALL t again\nSUBSCRIBERS t\nSUBSCRIBERS other\n");
    assert_eq!([subscriber.line(), subscriber.line()], ["JOB 2 10 timeout=5", " two words"]);
    assert_eq!(subscriber.ask("reply 2 got it\r"), "ACK");
    serve(&mut subscriber, "again", "two\nlines");
    assert_eq!(caller.line(), "got it");
    assert!(caller.line().starts_with("ERR NOT_A_LINE the call was handled"));
    assert_eq!([caller.line(), caller.line()], ["1", "0"]);
}

#[test]
fn a_job_says_how_much_time_remains() {
    let server = Server::start();
    let _caller = call(&server, Door::Lines, LONG, "x");
    assert_eq!(call(&server, Door::Lines, "timeout=50ms", "a clock").outcome(), "TIMEOUT");
    let line = subscribe(&server, "t").line();
    let remaining: f64 = line.split_once("timeout=").unwrap().1.parse().unwrap();
    assert!((30.0..=59.95).contains(&remaining), "{line}");
}

#[test]
fn no_wait_waits_for_room_but_not_for_a_subscriber() {
    through_each_door(|server, door| {
        assert_eq!(call(server, door, "no_wait=1", "x").outcome(), "NO_SUBSCRIBERS");
        let mut subscriber = subscribe(server, "t");
        let _holder = call(server, door, LONG, "held");
        let mut patient = call(server, door, LONG, "patient");
        let mut impatient = call(server, door, "no_wait=1 timeout=60", "impatient");
        job(&mut subscriber, "held");
        drop(subscriber);
        assert_eq!(impatient.outcome(), "NO_SUBSCRIBERS");
        serve(&mut subscribe(server, "t"), "patient", "at last");
        assert_eq!(patient.outcome(), "at last");
    });
}

#[test]
fn a_slow_subscriber_is_a_timeout_and_keeps_its_slot() {
    through_each_door(|server, door| {
        let mut slow = subscribe(server, "t");
        let mut caller = call(server, door, "timeout=200ms", "first");
        let late = job(&mut slow, "first");
        let mut other = subscribe(server, "t");
        assert_eq!(caller.outcome(), "TIMEOUT");
        assert_has_no_job(&mut other);
        drop(other);
        eventually("the other has left", || slow.ask("SUBSCRIBERS t") == "1");
        let mut caller = caller.call("t", LONG, "second");
        assert_has_no_job(&mut slow);
        assert_eq!(slow.ask(&format!("REPLY {late} stale")), "ACK");
        serve(&mut slow, "second", "fresh");
        assert_eq!(caller.outcome(), "fresh");
    });
}

#[test]
fn a_call_outlives_its_subscriber() {
    through_each_door(|server, door| {
        let mut caller = call(server, door, LONG, "x");
        for die in [drop, Wire::reset] {
            let mut subscriber = subscribe(server, "t");
            job(&mut subscriber, "x");
            die(subscriber);
        }
        let mut survivor = subscribe(server, "t");
        serve(&mut survivor, "x", "done");
        assert_eq!((caller.outcome(), survivor.ask("SUBSCRIBERS t")), ("done".into(), "1".into()));
    });
}

#[test]
fn fail_passes_a_call_on_until_all_have_failed_and_unsubscribes_nobody() {
    through_each_door(|server, door| {
        let mut first = subscribe(server, "t");
        let mut caller = call(server, door, LONG, "x");
        let mut second = subscribe(server, "t");
        for subscriber in [&mut first, &mut second] {
            let id = job(subscriber, "x");
            assert_eq!(subscriber.ask(&format!("FAIL {id}")), "ACK");
        }
        assert_eq!((caller.outcome(), first.ask("SUBSCRIBERS t")), ("FAILED".into(), "2".into()));
    });
}

#[test]
fn a_call_that_one_has_failed_still_waits_when_all_have_left() {
    through_each_door(|server, door| {
        let mut first = subscribe(server, "t");
        let mut caller = call(server, door, LONG, "x");
        let mut second = subscribe(server, "t");
        let id = job(&mut first, "x");
        assert_eq!(first.ask(&format!("FAIL {id}")), "ACK");
        job(&mut second, "x");
        [first, second].into_iter().for_each(Wire::close);
        serve(&mut subscribe(server, "t"), "x", "late");
        assert_eq!(caller.outcome(), "late");
    });
}

#[test]
fn plain_lines_are_held_to_the_largest_message() {
    let server = Server::start_with(&["--max-message", "10"]);
    for verb in ["CALL t", "REPLY 1"] {
        assert!(server.exchange(format!("{verb} 12345678901\n")).starts_with("ERR TOO_LARGE"));
    }
}

#[test]
fn a_window_bounds_the_jobs_and_callers_go_oldest_first() {
    through_each_door(|server, door| {
        let mut subscriber = subscribe(server, "t window=2");
        let mut callers = ["a", "b", "c", "d"].map(|body| call(server, door, LONG, body));
        let [a, b] = ["a", "b"].map(|body| job(&mut subscriber, body));
        assert_has_no_job(&mut subscriber);
        assert_eq!(subscriber.ask(&format!("REPLY {b} B")), "ACK");
        let c = job(&mut subscriber, "c");
        assert_has_no_job(&mut subscriber);
        assert_eq!(subscriber.ask("SUBSCRIBE t window=3"), "ACK");
        serve(&mut subscriber, "d", "D");
        subscriber.send(format!("REPLY {c} C\nREPLY {a} A\n"));
        assert_eq!(callers.each_mut().map(Caller::outcome), ["A", "B", "C", "D"]);
    });
}

#[test]
fn a_caller_that_half_closes_is_answered_and_one_that_resets_is_forgotten() {
    through_each_door(|server, door| {
        let (early, descriptors) = (call(server, door, LONG, "never sent"), server.descriptors());
        early.1.reset();
        eventually("the server closes its end", || server.descriptors() < descriptors);
        let mut subscriber = subscribe(server, "t");
        let gone = call(server, door, LONG, "sent");
        gone.1.reset();
        let mut caller = call(server, door, LONG, "half");
        caller.1.half_close();
        serve(&mut subscriber, "sent", "for nobody");
        serve(&mut subscriber, "half", "whole");
        assert_eq!((caller.outcome(), caller.1.rest()), ("whole".into(), String::new()));
    });
}

#[test]
fn only_one_well_formed_answer_from_the_holder_counts() {
    let server = Server::start();
    let (mut holder, mut stranger) = (subscribe(&server, "t"), subscribe(&server, "other"));
    let mut caller = call(&server, Door::Lines, LONG, "x");
    let id = job(&mut holder, "x");
    assert!(stranger.ask(&format!("REPLY {id} forged")).starts_with("ERR NOT_FOUND"));
    for (statement, refusal) in [
        ("FAIL ID because", "ERR SYNTAX"),
        ("REPLY_BYTES ID 4 extra\nPING", "ERR SYNTAX"),
        ("REPLY one two", "ERR SYNTAX"),
        ("CALL t", "ERR SYNTAX"),
        ("CALL_BYTES t 4 timeout=0\nPING", "ERR BAD_OPTION"),
        ("SUBSCRIBE t window=0", "ERR BAD_OPTION"),
        ("SUBSCRIBE t window=1025", "ERR BAD_OPTION"),
        ("SUBSCRIBE a/b", "ERR BAD_NAME"),
        ("REPLY ID true", "ACK"),
        ("REPLY ID again", "ERR NOT_FOUND"),
        ("FAIL ID", "ERR NOT_FOUND"),
    ] {
        let answer = holder.ask(&statement.replace("ID", &id));
        assert!(answer.starts_with(refusal), "{statement}: {answer}");
    }
    assert_eq!(caller.outcome(), "true");
    assert_eq!(
        [("POST", "/call/t?wait=1"), ("GET", "/call/t")].map(|it| server.http(it.0, it.1, "").status),
        [400, 405]
    );
}

#[test]
fn a_reply_never_runs_as_a_page() {
    let server = Server::start();
    let mut caller = call(&server, Door::Http, LONG, "x");
    serve(&mut subscribe(&server, "t"), "x", "<script>");
    let response = caller.1.response();
    assert_eq!(response.header("Content-Type"), Some("text/plain"));
    assert!(response.header("Content-Security-Policy").unwrap().contains("sandbox"));
}

#[test]
fn large_calls_share_a_budget_and_leave_room_for_everyone_else() {
    for door in DOORS {
        let server = Server::start_with(&["--max-buffered", "4MiB"]);
        let (large, mut subscriber) = ("x".repeat(400_000), subscribe(&server, "t window=9"));
        let mut held = [(); 2].map(|()| (call(&server, door, LONG, &large), job(&mut subscriber, &large)));
        assert_eq!(call(&server, door, LONG, &large).outcome(), "BUSY");
        assert_eq!(server.exchange(format!("PUSH {large}\n")), "ACK\n");
        let mut small = call(&server, door, LONG, "small");
        serve(&mut subscriber, "small", "served");
        assert_eq!(small.outcome(), "served");
        for (caller, id) in &mut held {
            assert_eq!(
                (subscriber.ask(&format!("REPLY {id} ok")), caller.outcome()),
                ("ACK".into(), "ok".into())
            );
        }
        let mut again = call(&server, door, LONG, &large);
        serve(&mut subscriber, &large, &large);
        assert!(again.outcome() == large);
    }
}

#[test]
fn a_subscriber_that_never_reads_is_passed_over_in_bounded_memory() {
    let server = Server::start();
    let (_deaf, large) = (subscribe(&server, "t window=1024"), "x".repeat(1 << 20));
    let mut caller = Caller::new(&server, Door::Lines);
    for _ in 0..64 {
        caller = caller.call("t", "timeout=1ms", &large);
        assert_eq!(caller.outcome(), "TIMEOUT");
    }
    assert!(server.memory_bytes() < 32 << 20, "{} bytes", server.memory_bytes());
    let mut listener = subscribe(&server, "t");
    for _ in 0..10 {
        caller = caller.call("t", LONG, "x");
        serve(&mut listener, "x", "heard");
        assert_eq!(caller.outcome(), "heard");
    }
}

#[test]
fn a_right_that_is_withdrawn_ends_a_call_and_a_subscription() {
    for door in DOORS {
        let mut server = Server::prepare(crate::support::hopperq, &[]);
        let tokens = server.scratch.path().join("tokens");
        std::fs::write(&tokens, "anonymous push,pop t\n").unwrap();
        server.arguments = vec!["--tokens".into(), tokens.to_str().unwrap().into()];
        server.restart();
        assert!(server.exchange("SUBSCRIBE other\n").starts_with("ERR AUTH"));
        let mut subscriber = subscribe(&server, "t window=2");
        let mut caller = call(&server, door, LONG, "x");
        job(&mut subscriber, "x");
        std::fs::write(&tokens, "s3cret admin\n").unwrap();
        server.signal(Signal::HUP);
        assert_eq!(caller.outcome(), "AUTH");
        assert!(subscriber.line().starts_with("ERR AUTH this connection's subscriptions have ended"));
        assert_eq!(server.exchange("AUTH s3cret\nSUBSCRIBERS t\n"), "ACK\n0\n");
    }
}

#[test]
fn a_server_that_stops_tells_its_callers() {
    let mut server = Server::start();
    let mut callers = DOORS.map(|door| call(&server, door, LONG, "x"));
    server.stop();
    assert_eq!(callers.each_mut().map(Caller::outcome), ["UNAVAILABLE"; 2]);
}

#[test]
fn many_callers_on_many_topics_are_answered_as_subscribers_come_and_go_and_the_disk_is_untouched() {
    // A server also writes when it starts and stops, so the directory is compared while none runs.
    let mut running = Server::start();
    running.stop();
    let before = files(&running.data_dir);
    running.restart();
    let (server, is_over) = (&running, &AtomicBool::new(false));
    let come_and_go = |topic: usize| {
        let mut handled = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            let mut subscription = connect(server).subscribe(&format!("t{topic}"), 3).unwrap();
            // It leaves holding jobs that it has not handled.
            for _ in 0..7 {
                let Some(job) = subscription.next_job(Duration::from_millis(50)).unwrap() else { break };
                let body = String::from_utf8(job.body.clone()).unwrap();
                subscription.reply(&job, format!("{topic} handled {body}")).unwrap();
                handled.push(body);
            }
        }
        handled
    };
    let keep_calling = |number: usize| {
        let mut caller = Caller::new(server, DOORS[number % 2]);
        for round in 0..50 {
            let (topic, body) = ((number + round) % 4, format!("{number}.{round}"));
            caller = caller.call(&format!("t{topic}"), LONG, &body);
            assert_eq!(caller.outcome(), format!("{topic} handled {body}"));
        }
    };
    let mut handled: Vec<_> = thread::scope(|scope| {
        let subscribers: Vec<_> = (0..8).map(|number| scope.spawn(move || come_and_go(number % 4))).collect();
        let callers: Vec<_> = (0..20).map(|number| scope.spawn(move || keep_calling(number))).collect();
        let failures = callers.into_iter().filter_map(|caller| caller.join().err()).count();
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(failures, 0);
        subscribers.into_iter().flat_map(|subscriber| subscriber.join().unwrap()).collect()
    });
    assert_eq!(handled.len(), 1000);
    handled.sort();
    handled.dedup();
    assert_eq!(handled.len(), 1000);
    running.stop();
    assert!(files(&running.data_dir) == before, "the data directory changed");
}

#[test]
fn a_timeout_says_that_a_subscriber_had_the_call() {
    let server = Server::start();
    let (mut subscriber, mut caller) = (subscribe(&server, "t"), server.connect());
    caller.send("CALL_BYTES t 1 timeout=2\nx\n");
    job(&mut subscriber, "x");
    drop(subscriber);
    assert!(caller.line().starts_with("ERR TIMEOUT a subscriber took the call but left"));
}
