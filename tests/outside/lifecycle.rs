//! Starting, stopping, snapshots and disk space.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;

use crate::lines::play;
use crate::support::{Server, eventually, hopperq, refusal};

#[track_caller]
fn refuses(command: &mut Command, phrases: &[&str]) {
    let said = refusal(command);
    assert!(said.lines().count() == 1 && phrases.iter().all(|phrase| said.contains(phrase)), "{said}");
}

#[test]
fn a_port_in_use_is_named() {
    let (mut server, other) = (Server::prepare(hopperq, &[]), TcpListener::bind("127.0.0.1:0").unwrap());
    server.port = other.local_addr().unwrap().port();
    refuses(&mut server.command(), &[&format!(":{} is already in use", server.port), "--port"]);
    assert!(!server.data_dir.exists());
}

#[test]
fn a_second_server_leaves_the_directory_to_the_first() {
    let mut server = Server::start();
    play(&server, &[("PUSH a", "ACK")]);
    refuses(server.command().args(["--port", "0"]), &[server.data_dir.to_str().unwrap(), "another"]);
    play(&server, &[("PUSH b", "ACK")]);
    server.restart();
    play(&server, &[("POP", "a"), ("POP", "b")]);
}

#[test]
fn a_directory_that_cannot_be_written_is_named() {
    const NOBODY: u32 = 65534;
    let scratch = tempfile::tempdir().unwrap();
    // Root may write anywhere, so it runs the server as another user, from a place that user can reach.
    let (program, locked) = (scratch.path().join("hopperq"), scratch.path().join("locked"));
    assert!(Command::new("cp").arg(hopperq().get_program()).arg(&program).status().unwrap().success());
    fs::create_dir(&locked).unwrap();
    for (path, mode) in [(scratch.path(), 0o755), (&program, 0o755), (&locked, 0o555)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    for (directory, cause) in
        [(&locked, "denied"), (&locked.join("new"), "denied"), (&program.join("new"), "Not a directory")]
    {
        let mut command = Command::new(&program);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(["--port", "0", "--data-dir"]).arg(directory);
        refuses(&mut command, &[directory.to_str().unwrap(), cause, "--data-dir"]);
    }
}

#[test]
fn a_bad_option_is_named() {
    for (arguments, phrase) in [
        (&["--prot", "1"][..], "did you mean --port?"),
        (&["--port", "65536"], "not a port"),
        (&["--port"], "port"),
        (&["--bind", "127.0.0.1:80"], "a port goes in --port"),
        (&["--max-message", "big"], "--max-message: \"big\" is not a size"),
        (&["--snapshot-every", "0"], "--snapshot-every"),
        (&["--expire-idle", "5 weeks"], "not a duration"),
        (&["--routers", "mq,redis"], "no router \"redis\""),
        (&["3443"], "\"3443\""),
    ] {
        let server = Server::prepare(hopperq, arguments);
        refuses(&mut server.command(), &[phrase]);
        assert!(!server.data_dir.exists());
    }
    refuses(Server::prepare(hopperq, &[]).command().env("HOPPERQ_MAX_QUEUES", "many"), &["\"many\""]);
}

#[test]
fn a_signal_answers_the_waiters_and_finishes_what_is_in_flight() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        assert_eq!(server.data_dir.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        let [mut popper, mut waiter, mut taker, mut sender, mut idler] = [(); 5].map(|()| server.connect());
        assert_eq!([popper.ask("PUSH gone"), popper.ask("POP")], ["ACK", "gone"]);
        waiter.begin("POP 1h");
        taker.begin("TAKE wait=1h");
        assert_eq!(sender.send("PING\nPUSH in fl").line(), "PONG");
        server.signal(signal);
        assert_eq!([waiter.rest(), taker.rest(), idler.rest()], ["\n", "EMPTY\n", ""]);
        assert_eq!(sender.send("ight\n").rest(), "ACK\n");
        assert!(server.wait().success());
        server.restart();
        play(&server, &[("POP", "in flight"), ("POP", "")]);
    }
}

/// The bytes of the snapshots in the data directory.
fn snapshots(server: &Server) -> Vec<u8> {
    let paths = fs::read_dir(&server.data_dir).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_name().unwrap().to_str().unwrap().contains("snapshot"));
    paths.flat_map(|path| fs::read(path).unwrap_or_default()).collect()
}

fn is_in_a_snapshot(server: &Server, queue: &str) -> bool {
    memchr::memmem::find(&snapshots(server), queue.as_bytes()).is_some()
}

#[test]
fn save_answers_once_the_snapshot_is_written() {
    let mut server = Server::start();
    play(&server, &[("SAVE", "ACK"), ("USE saved", "ACK"), ("PUSH a", "ACK"), ("PUSH b", "ACK")]);
    assert!(!is_in_a_snapshot(&server, "saved"));
    play(&server, &[("SAVE", "ACK")]);
    assert!(is_in_a_snapshot(&server, "saved"));
    play(&server, &[("USE saved", "ACK"), ("POP", "a"), ("PUSH c", "ACK")]);
    server.restart();
    play(&server, &[("USE saved", "ACK"), ("POP", "b"), ("POP", "c"), ("POP", "")]);
}

#[test]
fn snapshot_every_counts_transactions() {
    for every in [1, 3] {
        let server = Server::start_with(&["--snapshot-every", &every.to_string()]);
        for number in 1..=6 {
            let queue = format!("queue-{number}");
            play(&server, &[(&format!("USE {queue}"), "ACK"), ("PUSH a", "ACK")]);
            if number % every == 0 {
                eventually("a snapshot holds it", || is_in_a_snapshot(&server, &queue));
            } else {
                assert!(!is_in_a_snapshot(&server, &queue));
            }
        }
    }
}

#[test]
fn disk_space_returns_as_a_backlog_drains() {
    const MIB: u64 = 1 << 20;
    // A small disk has small segments, so a small backlog fills many.
    let mut server = Server::start_with(&["--max-disk", "64MiB"]);
    play(&server, &[("USE other", "ACK"), ("PUSH survivor", "ACK")]);
    let line = "x".repeat(32 << 10) + "\n";
    assert_eq!(server.exchange(format!("PUSH {line}").repeat(1024)), "ACK\n".repeat(1024));
    assert!(server.disk_bytes() > 32 * MIB);
    for most_bytes in [28 * MIB, 12 * MIB] {
        assert!(server.exchange("POP\n".repeat(512)) == line.repeat(512));
        eventually("space comes back", || server.disk_bytes() < most_bytes);
    }
    server.restart();
    play(&server, &[("POP", ""), ("USE other", "ACK"), ("POP", "survivor")]);
}
