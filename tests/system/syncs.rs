//! Syncs that fail or stall, by way of strace.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{PATIENCE, Server};

/// Tampers with a running server's system calls until it is dropped.
struct Tracer(Child, BufReader<ChildStderr>);

impl Tracer {
    fn attach(server: &Server, call: &str, tampering: &str) -> Tracer {
        let mut child = Command::new("strace")
            .args(["-f", "-p", &server.pid().to_string()])
            .args([format!("--trace={call}"), format!("--inject={call}:{tampering}")])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut output, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        assert!(line.contains("attached"), "{line}");
        Tracer(child, output)
    }

    /// Once the server has exited.
    fn trace(mut self) -> String {
        std::io::read_to_string(&mut self.1).unwrap()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::KILL).unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_failed_sync_is_neither_acknowledged_nor_tried_again() {
    // A lone client's twentieth push is synced on another thread than its first.
    for (pushes, call, statement) in
        [(1, "fdatasync", "PUSH doubtful\n"), (20, "fdatasync", "PUSH doubtful\n"), (1, "fsync", "SAVE\n")]
    {
        let mut server = Server::start();
        let mut wire = server.connect();
        (0..pushes).for_each(|_| assert_eq!(wire.ask("PUSH safe"), "ACK"));
        let tracer = Tracer::attach(&server, call, "error=EIO:when=1");
        let mut reply = String::new();
        _ = wire.stream().write_all(statement.as_bytes()).and_then(|()| wire.0.read_to_string(&mut reply));
        assert_eq!(reply, "");
        assert_eq!(server.wait().code(), Some(2));
        assert!(server.log().contains("Input/output error"), "{}", server.log());
        let trace = tracer.trace();
        assert_eq!(trace.matches("sync(").count(), 1, "{trace}");

        server.restart();
        assert_eq!(server.exchange("POP\n".repeat(pushes)), "safe\n".repeat(pushes));
    }
}

#[test]
fn a_stalled_sync_holds_senders_back_and_drops_nobody() {
    const PUSHES: usize = 640;
    let server = Server::start_with(&["--request-timeout", "1s", "--peer-timeout", "1s"]);
    let (mut sender, mut waiter) = (server.connect(), server.connect());
    assert_eq!(waiter.ask("USE other"), "ACK");
    waiter.begin("POP 600");
    let memory_bytes = server.memory_bytes();
    let stall = Tracer::attach(&server, "fdatasync", "delay_enter=600s");
    let mut pusher = server.connect();
    assert_eq!(pusher.ask("USE other"), "ACK");
    pusher.send("PUSH held\n");

    // The sender is held back for longer than either timeout.
    let flood = format!("PUSH {}\n", "x".repeat(64 << 10)).repeat(PUSHES);
    let mut unsent = flood.as_bytes();
    sender.stream().set_write_timeout(Some(Duration::from_millis(1200))).unwrap();
    while let Ok(count) = sender.stream().write(unsent) {
        unsent = &unsent[count..];
        assert!(!unsent.is_empty(), "the server took it all");
    }
    assert!(server.memory_bytes() < memory_bytes + (32 << 20), "{}", server.memory_bytes());
    assert_eq!(server.exchange("PING\n"), "PONG\n");
    for wire in [&sender, &waiter, &pusher] {
        let peeked = rustix::net::recv(wire.stream(), &mut [0; 1], rustix::net::RecvFlags::DONTWAIT);
        assert_eq!(peeked.unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    drop(stall);
    sender.stream().set_write_timeout(Some(PATIENCE)).unwrap();
    assert_eq!([pusher.line(), waiter.line()], ["ACK", "held"]);
    assert_eq!(sender.send(unsent).half_close().rest(), "ACK\n".repeat(PUSHES));
    assert_eq!(server.exchange("LEN\n"), format!("{PUSHES}\n"));
}

#[test]
fn a_hand_off_waits_for_no_sync_even_on_connections_that_have_used_queues() {
    let server = Server::start();
    let [mut caller, mut subscriber, mut pusher] = [(); 3].map(|()| server.connect());
    (0..20).for_each(|_| assert_eq!([caller.ask("PUSH a"), subscriber.ask("PUSH b")], ["ACK"; 2]));
    assert_eq!(subscriber.ask("SUBSCRIBE t"), "ACK");
    let _stall = Tracer::attach(&server, "fdatasync", "delay_enter=600s");
    pusher.send("PUSH held\n");
    for _ in 0..3 {
        assert_eq!(caller.ask("SUBSCRIBERS t"), "1");
    }
}
