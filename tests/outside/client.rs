//! The client crate against the real server, and against peers that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hopperq_client::{
    BloomAction, BloomOptions, CallOptions, Client, Config, Connection, Error, PushOptions, RetryOptions,
    Setting, State,
};

use crate::support::Server;

pub const NOW: Duration = Duration::ZERO;
pub const LONG: Duration = Duration::from_secs(60);

pub fn connect(server: &Server) -> Client {
    Client::connect(&address(server)).unwrap()
}

pub fn address(server: &Server) -> String {
    format!("127.0.0.1:{}", server.port)
}

pub fn drain(client: &mut Client) -> Vec<String> {
    std::iter::from_fn(|| client.pop(NOW).unwrap()).map(|body| String::from_utf8(body).unwrap()).collect()
}

/// A peer that gives these replies to the first lines, then hangs up on the next and returns it.
pub fn scripted_peer(replies: &'static [&'static str]) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let peer = thread::spawn(move || {
        let (socket, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(&socket).lines();
        for reply in replies {
            lines.next();
            (&socket).write_all(reply.as_bytes()).unwrap();
        }
        lines.next().and_then(Result::ok).unwrap_or_default()
    });
    (address, peer)
}

#[test]
fn any_bytes_and_options_come_back() {
    let server = Server::start();
    let mut client = connect(&server);
    client.use_queue("two words 100%").unwrap();
    let body: Vec<u8> = (0..=255).chain(*b"\nPURGE\nERR no\n").collect();
    let content_type = Some("text/x+y; a=100%".to_owned());
    let options =
        PushOptions { priority: Some(10.5), content_type, dedup: Some("a b".into()), ..Default::default() };
    client.push("").unwrap();
    let id = client.push_with(&body, &options).unwrap();
    assert_eq!(client.push_with("again", &options).unwrap(), id);
    assert_eq!(client.queues().unwrap(), ["two words 100%"]);
    assert_eq!(client.peek().unwrap().unwrap().body, body);

    let message = client.take(NOW, LONG).unwrap().unwrap();
    assert_eq!((message.id, message.attempts, message.priority), (id, 1, 10.5));
    assert_eq!((message.body, message.content_type), (body, options.content_type));
    assert_eq!(drain(&mut client), [""]);
}

#[test]
fn a_lease_is_released_retried_dead_lettered_and_replayed() {
    let server = Server::start();
    let mut client = connect(&server);
    client.push("job").unwrap();
    let first = client.take(NOW, LONG).unwrap().unwrap();
    client.touch(&first.receipt, LONG).unwrap();
    client.release(&first.receipt).unwrap();
    assert_eq!(client.done(&first.receipt).unwrap_err().code(), Some("STALE_RECEIPT"));

    for attempt in 1..=2 {
        let message = client.take(LONG, LONG).unwrap().unwrap();
        assert_eq!(message.attempts, attempt);
        client.retry(&message.receipt, RetryOptions { delay: Some(NOW), max_attempts: Some(2) }).unwrap();
    }
    assert_eq!(client.stats().unwrap().total(), 0);
    client.use_queue("default.dead").unwrap();
    assert_eq!(client.move_all("try again").unwrap(), 1);
    client.use_queue("try again").unwrap();
    assert_eq!(drain(&mut client), ["job"]);
}

#[test]
fn a_queue_is_listed_limited_and_emptied() {
    let server = Server::start();
    let mut client = connect(&server);
    let changes =
        [Setting::MaxLength(Some(3)), Setting::Ttl(Some(LONG)), Setting::DeadLetter(Some("a b".into()))];
    let settings = client.change_settings(&changes).unwrap();
    assert_eq!((settings.max_length, settings.ttl, &*settings.dead_letter), (Some(3), Some(LONG), "a b"));

    let batch = client.push_all(["a", "b", "c", "d"], &PushOptions::default());
    assert_eq!(batch.replies[3].as_ref().unwrap_err().code, "QUEUE_FULL");
    client.take(NOW, LONG).unwrap();
    let page = client.list(None, 2).unwrap();
    let states: Vec<State> = page.messages.iter().map(|message| message.state).collect();
    assert_eq!(states, [State::Leased, State::Ready]);
    let last = client.list(page.next, 2).unwrap().messages.pop().unwrap();
    assert_eq!(last.body, b"c");

    assert_eq!([client.cancel(last.id).unwrap(), client.cancel(last.id).unwrap()], [true, false]);
    assert_eq!(client.ready_count().unwrap(), 1);
    client.purge().unwrap();
    assert_eq!(client.stats().unwrap().total(), 0);
    assert_eq!(client.change_settings(&[Setting::Ttl(None)]).unwrap().ttl, None);
    client.drop_queue().unwrap();
    assert_eq!(client.settings().unwrap().max_length, None);
}

#[test]
fn a_pipeline_larger_than_every_buffer_does_not_deadlock() {
    let server = Server::start();
    let mut connection = Connection::open(&Config { hosts: address(&server), ..Config::default() }).unwrap();
    let body = |index: usize| format!("{index:05}").repeat(10_000);
    for index in 0..1000 {
        connection.send(format_args!("PUSH {}", body(index))).unwrap();
        connection.send("POP").unwrap();
    }
    for index in 0..1000 {
        assert_eq!(connection.read_line().unwrap(), b"ACK");
        assert!(connection.read_line().unwrap() == body(index).as_bytes(), "reply {index}");
    }
}

#[test]
fn a_line_break_never_makes_a_second_statement() {
    let server = Server::start();
    let mut client = connect(&server);
    client.push("kept").unwrap();
    for text in ["x\nPURGE", "x\rPURGE", "x\r"] {
        assert!(matches!(client.move_all(text), Err(Error::Invalid(_))));
        assert!(matches!(client.bloom_add(text), Err(Error::Invalid(_))));
        assert!(matches!(client.done(text), Err(Error::Invalid(_))));
        assert!(matches!(client.use_queue(text), Err(Error::Invalid(_))));
        assert!(client.purge().is_err(), "a failed selection must not fall back to the earlier queue");
        client.use_queue("default").unwrap();
    }
    assert_eq!(drain(&mut client), ["kept"]);
}

#[test]
fn the_queue_is_selected_again_after_a_restart() {
    let mut server = Server::start();
    let mut client = connect(&server);
    client.use_queue("jobs").unwrap();
    client.push("before").unwrap();
    server.restart();
    assert!(matches!(client.push("unknown"), Err(Error::Interrupted(_))));
    client.push("after").unwrap();
    assert_eq!(drain(&mut client), ["before", "after"]);
}

#[test]
fn fail_over_skips_a_silent_host_and_resends_nothing() {
    let server = Server::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (dying, peer) = scripted_peer(&["PONG\n"]);
    let hosts = format!("{}, {dying}, {}", silent.local_addr().unwrap(), address(&server));
    let connect_timeout = Duration::from_secs(1);
    let mut client = Client::open(Config { hosts, connect_timeout, ..Config::default() }).unwrap();

    assert!(matches!(client.push("lost"), Err(Error::Interrupted(_))));
    assert_eq!(peer.join().unwrap(), "SEND 4");
    client.push("next").unwrap();
    assert_eq!(drain(&mut client), ["next"]);
}

#[test]
fn a_late_reply_is_not_taken_for_the_next() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = listener.local_addr().unwrap().to_string();
    let mut connection =
        Connection::open(&Config { hosts, timeout: Duration::from_millis(20), ..Config::default() }).unwrap();
    connection.send("LEN").unwrap();
    assert_eq!(connection.read_line().unwrap_err().to_string(), "lost the connection: no answer in 20ms");
    listener.accept().unwrap().0.write_all(b"7\n").unwrap();
    assert!(matches!(connection.read_line(), Err(Error::Interrupted(_))));
}

#[test]
fn filters_are_separate_and_count() {
    let server = Server::start();
    let mut client = connect(&server);
    client.use_filter("seen urls", BloomOptions { capacity: Some(1234), error_rate: Some(0.0001) }).unwrap();
    let items: [&[u8]; 3] = [b"a b", b"\xff", b"a b"];
    assert_eq!(client.bloom_all(BloomAction::Add, items).into_result().unwrap(), [true, true, false]);
    assert_eq!(client.bloom_info().unwrap()["capacity"], 1234);
    assert!(client.bloom_delete(b"\xff").unwrap());
    assert_eq!(client.bloom_all(BloomAction::Check, items).into_result().unwrap(), [true, false, true]);
    assert!(!connect(&server).bloom_check("a b").unwrap());
    client.drop_filter().unwrap();
    assert!(!client.bloom_check("a b").unwrap());
}

#[test]
fn a_closure_serves_calls() {
    let server = Server::start();
    let (mut caller, mut subscriber) = (connect(&server), connect(&server));
    let options = CallOptions { timeout: LONG, no_wait: true };
    assert_eq!(caller.call_with("to upper", "a", options).unwrap_err().code(), Some("NO_SUBSCRIBERS"));

    let serving = thread::spawn(move || {
        subscriber.serve("to upper", |job| str::from_utf8(&job.body).map(str::to_uppercase))
    });
    assert_eq!(caller.call("to upper", "a\nb").unwrap(), b"A\nB");
    assert_eq!(caller.call("to upper", b"\xff").unwrap_err().code(), Some("FAILED"));
    assert_eq!(caller.subscribers("to upper").unwrap(), 1);
    drop(server);
    assert!(serving.join().unwrap().unwrap_err().is_outage());
}

#[test]
fn a_window_of_calls_is_answered_while_more_arrive() {
    let server = Server::start();
    let mut subscription = connect(&server).subscribe("echo", 4).unwrap();
    thread::scope(|scope| {
        for caller in 0..8 {
            let mut client = connect(&server);
            scope.spawn(move || {
                for body in (0..50).map(|call| format!("{caller} {call}")) {
                    assert_eq!(client.call("echo", &body).unwrap(), body.as_bytes());
                }
            });
        }
        for _ in 0..400 {
            let job = subscription.next_job(LONG).unwrap().unwrap();
            subscription.reply(&job, &job.body).unwrap();
        }
    });
    assert_eq!(subscription.next_job(NOW).unwrap(), None);
}
