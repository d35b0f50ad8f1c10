//! A wall clock that steps by a day, by way of libfaketime.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::{Server, hopperq};

struct WallClock(TempDir);

impl WallClock {
    fn start() -> (WallClock, Server) {
        let clock = WallClock(TempDir::new().unwrap());
        clock.set("+0");
        let file = clock.file();
        let command = move || {
            let mut command = hopperq();
            command
                .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
                .env("FAKETIME_TIMESTAMP_FILE", &file)
                .envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
            command
        };
        let mut server = Server::prepare(command, &[]);
        server.restart();
        (clock, server)
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("offset")
    }

    fn set(&self, offset: &str) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, offset).and_then(|()| std::fs::rename(draft, self.file())).unwrap();
    }
}

/// The date by the server's wall clock.
fn today(server: &Server) -> String {
    server.http("POST", "/stream/clock", "a=1").json()["message"]["created"].as_str().unwrap()[..10].into()
}

#[test]
fn a_step_moves_no_wait_lease_or_delay_of_a_running_server() {
    for offset in ["+1d", "-1d"] {
        let ((clock, server), started) = (WallClock::start(), Instant::now());
        let date = today(&server);
        server.exchange("PUSH long\nTAKE lease=1h\nSEND 4 delay=1h ttl=2h\nlate\nSEND 4 delay=1\nsoon\n");
        let mut waiter = server.connect();
        waiter.begin("POP 10m");
        clock.set(offset);
        assert_ne!(today(&server), date, "the clock has not stepped");

        assert_eq!(waiter.line(), "soon");
        assert!(started.elapsed() >= Duration::from_secs(1));
        let stats = server.http("GET", "/queue/default/stats", "").json();
        assert_eq!([&stats["ready"], &stats["leased"], &stats["delayed"]], [0, 1, 1]);
    }
}

#[test]
fn between_runs_a_step_back_delays_nothing_and_a_step_forward_counts_as_time_passed() {
    let (clock, mut server) = WallClock::start();
    server.exchange("PUSH leased\nTAKE lease=1h\nSEND 4 delay=500ms\nsoon\n");
    server.stop();
    clock.set("-1d");
    server.restart();
    let mut wire = server.connect();
    assert_eq!([wire.ask("POP 20"), wire.ask("POP")], ["soon", ""]);

    server.kill();
    clock.set("+1d");
    server.restart();
    assert_eq!(server.exchange("POP\nPOP\n"), "leased\n\n");
}
