//! More clients than the server has descriptors for.

use std::process::Command;
use std::time::Duration;

use crate::support::Server;

#[test]
fn with_few_descriptors_storage_works_and_clients_wait_their_turn() {
    let limited = || {
        let mut command = Command::new("prlimit");
        command.args(["--nofile=64", env!("CARGO_BIN_EXE_hopperq")]);
        command
    };
    let mut server = Server::prepare(limited, &["--max-disk", "4MiB"]);
    server.restart();
    let mut first = server.connect();
    assert_eq!(first.ask("PING"), "PONG");
    let mut crowd: Vec<_> = (0..100).map(|_| server.connect()).collect();
    crowd.iter_mut().for_each(|wire| _ = wire.send("PING\n"));

    // Twenty queues, whose bodies fill as many segments, are read in turn while snapshots compact them.
    let body = "x".repeat(10_000);
    let mut ask_each = |queues: &mut dyn Iterator<Item = usize>, statement: &str, reply: &str| {
        for queue in queues {
            assert_eq!(first.ask(&format!("USE {queue}\n{statement}")), "ACK");
            assert!(first.line() == reply);
        }
        assert_eq!(first.ask("SAVE"), "ACK");
    };
    ask_each(&mut (0..240).map(|push| push / 12), &format!("PUSH {body}"), "ACK");
    (0..12).for_each(|_| ask_each(&mut (0..20), "POP", &body));

    let cpu_time = server.cpu_time();
    std::thread::sleep(Duration::from_millis(500));
    assert!(server.cpu_time() - cpu_time < Duration::from_millis(100), "it spins");
    assert!(server.log().lines().count() < 5, "{}", server.log());
    crowd.into_iter().for_each(|mut wire| assert_eq!(wire.line(), "PONG"));
}
