//! Nothing acknowledged is lost, a client that has left swallows nothing, and every door leads to one queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use hopperq_client::{Config, Connection, Error};

use crate::client::{NOW, address, connect};
use crate::lines::play;
use crate::support::{Server, eventually};

const PIPELINE: usize = 8;

/// What one connection saw before the server died.
#[derive(Default)]
struct Seen {
    sent: Vec<String>,
    acknowledged: Vec<String>,
    delivered: Vec<String>,
    /// How many of the deliveries were followed by a reply that vouches for their removal.
    confirmed: usize,
}

type Role = fn(&mut Connection, &str, &mut Seen) -> Result<(), Error>;

fn text(connection: &mut Connection) -> Result<String, Error> {
    Ok(String::from_utf8(connection.read_line()?.to_vec()).unwrap())
}

fn push(connection: &mut Connection, name: &str, seen: &mut Seen) -> Result<(), Error> {
    for _ in 0..PIPELINE {
        let body = format!("{name} {:06}", seen.sent.len());
        seen.sent.push(body.clone());
        connection.send(format_args!("PUSH {body}"))?;
    }
    for _ in 0..PIPELINE {
        assert_eq!(text(connection)?, "ACK");
        seen.acknowledged.push(seen.sent[seen.acknowledged.len()].clone());
    }
    Ok(())
}

fn pop(connection: &mut Connection, _: &str, seen: &mut Seen) -> Result<(), Error> {
    connection.send("POP 1")?;
    let body = text(connection)?;
    seen.confirmed = seen.delivered.len();
    seen.delivered.extend(Some(body).filter(|body| !body.is_empty()));
    Ok(())
}

fn lease(connection: &mut Connection, _: &str, seen: &mut Seen) -> Result<(), Error> {
    connection.send("TAKE wait=1 lease=2")?;
    let head = text(connection)?;
    let Some(receipt) = head.split(' ').find_map(|word| word.strip_prefix("receipt=")) else { return Ok(()) };
    let body = text(connection)?;
    seen.delivered.push(body);
    connection.send(format_args!("DONE {receipt}"))?;
    if text(connection)? == "ACK" {
        seen.confirmed = seen.delivered.len();
    } else {
        seen.delivered.pop();
    }
    Ok(())
}

fn run_until_killed(server: &mut Server, round: usize) -> Vec<Seen> {
    let roles: [Role; 7] = [push, push, push, pop, pop, lease, lease];
    let (config, steps) = (Config { hosts: address(server), ..Config::default() }, &AtomicUsize::new(0));
    thread::scope(|scope| {
        let start = |(number, role): (usize, Role)| {
            let mut connection = Connection::open(&config).unwrap();
            scope.spawn(move || {
                let mut seen = Seen::default();
                while role(&mut connection, &format!("{round}.{number}"), &mut seen).is_ok() {
                    steps.fetch_add(1, Relaxed);
                }
                seen
            })
        };
        let clients: Vec<_> = roles.into_iter().enumerate().map(start).collect();
        eventually("the clients make progress", || steps.load(Relaxed) > 100 + 20 * round);
        server.kill();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_in_each_senders_order(bodies: &[String]) {
    let mut latest = BTreeMap::new();
    for (sender, number) in bodies.iter().map(|body| body.split_once(' ').unwrap()) {
        assert!(latest.insert(sender, number) < Some(number), "{sender} {number} is out of order");
    }
}

#[test]
fn kill_9_loses_nothing_and_repeats_only_what_was_in_flight() {
    let mut server = Server::start();
    let mut history = Vec::new();
    for round in 0..8 {
        history.extend(run_until_killed(&mut server, round));
        server.arguments = if round % 2 == 0 { vec!["--snapshot-every=50".into()] } else { vec![] };
        server.restart();
    }
    let mut client = connect(&server);
    eventually("the orphaned leases run out", || client.stats().unwrap().leased == 0);
    let count = client.ready_count().unwrap() as usize;
    let left: Vec<String> = server.exchange("POP\n".repeat(count)).lines().map(String::from).collect();
    assert_in_each_senders_order(&left);
    assert_eq!(client.pop(NOW).unwrap(), None);
    history.push(Seen { confirmed: left.len(), delivered: left, ..Seen::default() });

    let all = |part: fn(&Seen) -> &[String]| history.iter().flat_map(part).collect::<BTreeSet<_>>();
    let (sent, delivered) = (all(|seen| &seen.sent), all(|seen| &seen.delivered));
    assert_eq!(all(|seen| &seen.acknowledged).difference(&delivered).next(), None, "lost");
    assert_eq!(delivered.difference(&sent).next(), None, "invented");
    let mut removed = BTreeSet::new();
    for seen in &history {
        assert_eq!(seen.delivered.iter().find(|body| removed.contains(body)), None, "repeated");
        removed.extend(&seen.delivered[..seen.confirmed]);
    }
}

#[test]
fn a_pop_is_on_disk_by_the_next_reply_or_the_close() {
    let mut server = Server::start();
    play(&server, &[("PUSH a", "ACK"), ("PUSH b", "ACK"), ("PUSH c", "ACK"), ("POP", "a")]);
    server.restart();
    let mut wire = server.connect();
    assert_eq!([wire.ask("POP"), wire.ask("PING")], ["b", "PONG"]);
    server.restart();
    play(&server, &[("POP", "c"), ("POP", "")]);
}

#[test]
fn the_end_of_input_ends_a_wait_and_what_follows_still_runs() {
    let server = Server::start();
    let mut waiter = server.connect();
    waiter.begin("POP 1h\nTAKE wait=1h\nPEEK 1h\nPUSH late\nLEN");
    assert_eq!(waiter.half_close().rest(), "\nEMPTY\n\nACK\n1\n");
    assert_eq!([server.connect().ask("POP 10ms"), server.connect().ask("POP 10ms")], ["late", ""]);
}

#[test]
fn a_waiter_that_leaves_swallows_nothing_even_as_a_push_arrives() {
    let server = Server::start();
    let (mut pusher, mut next) = (server.connect(), server.connect());
    for round in 0..120 {
        let mut waiter = server.connect();
        match round % 3 {
            0 => waiter.begin("POP 1h"),
            1 => waiter.send("GET /queue/default?wait=1h HTTP/1.1\r\n\r\n"),
            _ => waiter.send("GET /default HTTP/1.1\r\n\r\n"),
        };
        assert_eq!(pusher.ask("PING"), "PONG");
        let leave = || if round % 2 == 0 { waiter.close() } else { waiter.reset() };
        // Stopped, the server finds the push first and learns only afterwards that the waiter has gone.
        let is_racing = round % 4 < 2;
        if is_racing {
            server.signal(rustix::process::Signal::STOP);
            let status = format!("/proc/{}/status", server.pid());
            eventually("it stops", || std::fs::read_to_string(&status).unwrap().contains("T (stopped)"));
            pusher.send(format!("PUSH {round}\n"));
            leave();
            server.signal(rustix::process::Signal::CONT);
        } else {
            leave();
            pusher.send(format!("PUSH {round}\n"));
        }
        assert_eq!(pusher.line(), "ACK");
        assert_eq!(next.ask("POP 20"), round.to_string());
    }
}

#[test]
fn pipelined_pops_that_are_never_read_come_back_in_order() {
    const COUNT: usize = 200;
    let server = Server::start();
    let body = |number: usize| format!("{number:04}").repeat(16 << 10);
    server.exchange((0..COUNT).map(|number| format!("PUSH {}\n", body(number))).collect::<String>());
    let (mut glutton, mut client) = (server.connect(), connect(&server));
    glutton.send("POP\n".repeat(COUNT));
    eventually("it has taken far more than its TCP holds", || {
        client.ready_count().unwrap() < COUNT as u64 - 10
    });
    // What its TCP has acknowledged counts as delivered, and one more may be arriving.
    let received = rustix::io::ioctl_fionread(glutton.stream()).unwrap() as usize / body(0).len() + 1;
    assert!(received < 10);
    glutton.reset();
    eventually("the rest are back", || client.ready_count().unwrap() as usize >= COUNT - received);
    let left = client.ready_count().unwrap() as usize;
    let expected: String = (COUNT - left..COUNT).map(|number| body(number) + "\n").collect();
    assert!(server.exchange("POP\n".repeat(left)) == expected);
}

/// Sends a request that waits, and returns once the server has begun it.
#[test]
fn every_door_leads_to_one_queue_and_the_oldest_waiter_goes_first() {
    let server = Server::start();
    let (mut first, mut third) = (server.connect(), server.connect());
    first.begin("POP 1h");
    let mut second = server.begin_get("/queue/default?wait=1h");
    third.begin("TAKE wait=1h");
    let mut fourth = server.begin_get("/default");

    server.http("POST", "/queue/default", "one");
    assert_eq!(first.line(), "one");
    server.http("POST", "/default", r#"{"key":"two","priority":1}"#);
    assert_eq!(second.response().text(), r#"{"key":"two","priority":1}"#);
    play(&server, &[("PUSH three", "ACK"), ("PUSH four", "ACK"), ("POP", "")]);
    assert!(third.line().starts_with("MSG 3 5 "));
    assert_eq!([&third.line(), fourth.response().text()], ["three", "four"]);
}

#[test]
fn the_order_is_priority_then_arrival_through_any_door_and_a_restart() {
    let mut server = Server::start();
    play(
        &server,
        &[("SEND 1 priority=-1\nf", "ACK 1"), ("PUSH c", "ACK"), ("SEND 1 priority=10.5\nb", "ACK 3")],
    );
    server.http("POST", "/queue/default?priority=10&ttl=1h", "d");
    server.http("POST", "/queue/default?priority=1e3", "a");
    server.http("POST", "/queue/default", "e");
    server.restart();
    assert_eq!(server.exchange("POP\n".repeat(7)), "a\nb\nc\nd\ne\nf\n\n");
}

#[test]
fn a_full_disk_refuses_pushes_and_still_serves_pops() {
    let server = Server::start_with(&["--max-disk", "2MiB"]);
    let statement = format!("PUSH {}\n", "x".repeat(10_000));
    let replies = server.exchange(statement.repeat(300));
    let stored = replies.lines().filter(|reply| *reply == "ACK").count();
    assert_eq!(replies.matches("ERR DISK_FULL").count(), 300 - stored);
    assert!((50..210).contains(&stored), "{stored}");
    assert!(server.exchange("POP\n".repeat(stored + 1)) == statement[5..].repeat(stored) + "\n");
    eventually("pushes resume", || server.exchange(&statement) == "ACK\n");
}
