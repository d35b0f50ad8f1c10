//! Each limit's refusal, and floods under a cap on memory, past which the server would abort.

use std::io::Write;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Server, Wire, eventually};

const MIB: usize = 1 << 20;

/// A server that may allocate 48 MiB in all, its threads' stacks included.
fn capped(arguments: &[&str]) -> Server {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let command = || {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -d 49152 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_hopperq")]);
        command
    };
    let mut server =
        Server::prepare(command, &[&["--max-buffered", "4MiB", "--max-memory", "8MiB"], arguments].concat());
    server.restart();
    server
}

fn figure(server: &Server, name: &str) -> usize {
    server.http("GET", "/stats?match=none", "").json()["server"][name].as_u64().unwrap() as usize
}

#[track_caller]
fn serves_others(server: &Server) {
    assert_eq!(server.exchange("PUSH a\nPOP\n"), "ACK\na\n");
    assert_eq!(server.http("POST", "/queue/default", "b").status, 200);
    assert_eq!(server.http("GET", "/queue/default", "").text(), "b");
}

/// Connections that each send this, as far as the server takes it, and read nothing.
fn crowd(server: &Server, count: usize, input: impl Fn(usize) -> String) -> Vec<Wire> {
    let send = |number| {
        let wire = server.connect();
        wire.stream().set_nonblocking(true).unwrap();
        _ = wire.stream().write_all(input(number).as_bytes());
        wire.stream().set_nonblocking(false).unwrap();
        wire
    };
    (0..count).map(send).collect()
}

#[test]
fn an_oversized_request_is_refused_before_it_has_all_come() {
    let server = capped(&[]);
    assert!(server.connect().ask(&format!("SEND {}", MIB + 1)).starts_with("ERR TOO_LARGE"));
    let status = |start: String| server.connect().send(start).response().status;
    assert_eq!(status(format!("POST /queue/a HTTP/1.1\r\nContent-Length: {}\r\n\r\n", MIB + 1)), 413);
    assert_eq!(
        status(format!("POST /queue/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n", MIB + 1)),
        413
    );
    assert_eq!(status(format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(16 << 10))), 431);

    let (mut endless, mebibyte) = (server.connect(), "a".repeat(MIB));
    assert!(endless.send(format!("PUSH {mebibyte}{mebibyte}")).line().starts_with("ERR TOO_LARGE"));
    (0..64).for_each(|_| _ = endless.send(&mebibyte));
    assert_eq!([endless.ask("\nLEN"), endless.ask(&format!("PUSH {mebibyte}"))], ["0", "ACK"]);
}

#[test]
fn names_and_nesting_are_taken_up_to_their_limits() {
    let server = capped(&[]);
    for (length, reply, status) in [(255, "ACK", 200), (256, "ERR BAD_NAME", 400)] {
        let name = "n".repeat(length);
        assert!(server.connect().ask(&format!("USE {name}")).starts_with(reply));
        assert_eq!(server.http("POST", &format!("/queue/{name}"), "a").status, status);
    }
    for (depth, status) in [(120, 200), (129, 400), (400_000, 400)] {
        let body = format!(r#"{{"key":1,"value":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(
            ["/items", "/stream/k"].map(|path| server.http("POST", path, &body).status),
            [status; 2],
            "{depth}"
        );
    }
}

#[test]
fn a_request_left_half_sent_is_closed_and_an_idle_connection_is_not() {
    let server = capped(&["--request-timeout", "200ms"]);
    let [mut idle, mut line, mut http] = [(); 3].map(|()| server.connect());
    line.send("PUSH a");
    http.send("POST /queue/default HTTP/1.1\r\nContent-Length: 2\r\n\r\na");
    assert!(line.rest().starts_with("ERR TIMEOUT") && http.rest().starts_with("HTTP/1.1 408"));
    assert_eq!(idle.ask("LEN"), "0");
}

#[test]
fn a_connection_too_many_is_refused_in_its_own_protocol() {
    let server = capped(&["--max-connections", "2"]);
    let [mut first, mut second] = [(); 2].map(|()| server.connect());
    assert_eq!([first.ask("PING"), second.ask("PING")], ["PONG"; 2]);
    let refusal = server.connect().send("PUSH a\n").rest();
    assert!(refusal.starts_with("ERR BUSY") && refusal.contains("--max-connections"), "{refusal}");
    assert_eq!(server.http("POST", "/queue/default", "a").status, 503);
    assert!(!server.connect().rest().contains("ACK"), "a silent one is closed too");
    assert_eq!(first.ask("LEN"), "0");
    drop(second);
    eventually("there is room again", || server.connect().ask("PING") == "PONG");
}

#[test]
fn slow_senders_of_large_bodies_are_refused_and_small_requests_go_on() {
    let (server, most) = (capped(&[]), "a".repeat(MIB - 1000));
    let senders = crowd(&server, 120, |number| match number % 4 {
        0 => format!("SEND {MIB}\n{most}"),
        1 => format!("PUSH {most}"),
        2 => format!("POST /queue/a HTTP/1.1\r\nContent-Length: {MIB}\r\n\r\n{most}"),
        _ => format!("POST /queue/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{MIB:x}\r\n{most}"),
    });
    serves_others(&server);
    let replies: Vec<_> = senders.into_iter().map(|mut sender| sender.half_close().rest()).collect();
    assert!(replies.iter().filter(|reply| reply.contains("--max-buffered")).count() > 100);
    assert_eq!(server.exchange(format!("PUSH {most}\nLEN\n")), "ACK\n1\n");
}

#[test]
fn thousands_of_small_unfinished_requests_stay_within_the_buffers() {
    let (server, part) = (capped(&[]), "a".repeat(16_000));
    let _senders = crowd(&server, 2000, |_| {
        format!("POST /queue/a HTTP/1.1\r\nCookie: {part}\r\nContent-Length: 16001\r\n\r\n{part}")
    });
    serves_others(&server);
    assert!(figure(&server, "buffered_bytes") < 5 * MIB);
}

#[test]
fn clients_that_never_read_hold_bounded_memory_and_lose_no_message() {
    let (server, body) = (capped(&["--peer-timeout", "1h"]), "a".repeat(200_000));
    let pushes = format!("USE full\n{}", format!("PUSH {body}\n").repeat(20));
    assert_eq!(server.exchange(pushes), "ACK\n".repeat(21));
    assert_eq!(server.http("POST", "/stream/k", format!("a={body}")).status, 200);
    let deaf = crowd(&server, 25, |number| match number % 5 {
        0 => format!("USE full\n{}", "PEEK\n".repeat(20_000)),
        1 => "USE full\nPEEK\nHELP\n".repeat(20_000),
        2 => "GET /queue/full?lease=0.001 HTTP/1.1\r\n\r\n".repeat(5000),
        3 => "GET /stream/k HTTP/1.1\r\n\r\n".repeat(5000),
        _ => "GET / HTTP/1.1\r\n\r\n".repeat(5000),
    });
    serves_others(&server);
    eventually("some are closed", || figure(&server, "connections") < deaf.len() / 2);
    assert!(figure(&server, "buffered_bytes") < 5 * MIB);
    serves_others(&server);
    drop(deaf);
    eventually("every message is ready", || server.exchange("USE full\nLEN\n") == "ACK\n20\n");
}

/// Requests for ever more names, each as long as a name can be, must end in a refusal that names `option`.
#[track_caller]
fn flood(server: &Server, count: usize, option: &str, request: impl Fn(&str) -> String) {
    let replies =
        server.exchange((0..count).map(|number| request(&format!("{number:0255}"))).collect::<String>());
    assert!(replies.contains(option), "{}", &replies[replies.len() - 300..]);
}

fn post_to_stream(key: &str) -> String {
    format!("GET /stream/{key}/push?a=1 HTTP/1.1\r\n\r\n")
}

#[test]
fn each_kind_of_name_has_a_limit_and_those_that_exist_still_work() {
    let server = capped(&["--max-queues", "3", "--max-filters", "3", "--max-streams", "3"]);
    let existing = || {
        serves_others(&server);
        assert_eq!(server.exchange("BLOOM_ADD a\nBLOOM_DELETE a\n"), "1\n1\n");
        assert_eq!(server.http("POST", "/stream/k", "a=1").status, 200);
    };
    existing();
    flood(&server, 3, "--max-queues", |name| format!("USE {name}\nPUSH a\n"));
    flood(&server, 3, "--max-filters", |name| format!("BLOOM_USE {name}\nBLOOM_ADD a\n"));
    flood(&server, 3, "--max-streams", post_to_stream);
    existing();
}

#[test]
fn floods_of_queues_filters_and_streams_stop_at_the_limit_on_memory() {
    let requests: [fn(&str) -> String; 3] = [
        |name| format!("USE {name}\nPUSH a\n"),
        |name| format!("BLOOM_USE {name}\nBLOOM_ADD a\n"),
        post_to_stream,
    ];
    for request in requests {
        let server = capped(&["--max-memory", "1MiB"]);
        assert_eq!(server.exchange("PUSH a\n"), "ACK\n");
        let before = server.memory_bytes();
        flood(&server, 10_000, "--max-memory", request);
        assert!(server.memory_bytes() < before + 6 * MIB as u64, "{} from {before}", server.memory_bytes());
        assert_eq!(server.exchange("POP\n"), "a\n");
    }
}

#[test]
fn a_flood_of_topics_stops_at_the_limit_on_memory() {
    let server = capped(&["--max-memory", "2MiB"]);
    let mut subscribers: Vec<_> = (0..4).map(|_| server.connect()).collect();
    let mut last = String::new();
    for (number, subscriber) in subscribers.iter_mut().enumerate() {
        subscriber
            .send((0..1000).map(|topic| format!("SUBSCRIBE {number}-{topic:0250}\n")).collect::<String>());
        (0..1000).for_each(|_| last = subscriber.line());
    }
    assert!(last.starts_with("ERR LIMIT") && last.contains("--max-memory"), "{last}");
    serves_others(&server);
    drop(subscribers);
    eventually("there is room again", || server.connect().ask("SUBSCRIBE a") == "ACK");
}
