//! The engine on a virtual clock, while the wall clock steps.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hopperq::Structures;
use hopperq::engine::{Clock, Engine, Limits, Readiness, Socket};
use hopperq::journal::disk::Directory;
use hopperq::journal::{Config, Journal};
use hopperq_router::Time;
use hopperq_router::host::Store;
use hopperq_router::lines::Lines;
use hopperq_router::mq::Mq;
use hopperq_router::queues::Queues;

const NOON: u64 = 1_800_000_000_000;
const DAY: u64 = 86_400_000;

struct Local(UnixStream);

impl std::io::Read for Local {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Local {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Socket for Local {
    fn unacknowledged(&mut self) -> usize {
        0
    }

    fn shut_down_writes(&mut self) {}

    fn abort(&mut self) {}
}

/// An engine with one client.
struct Run {
    engine: Engine<Lines, Local>,
    client: UnixStream,
    clock: Clock,
}

impl Run {
    fn start(directory: &Path, wall: u64) -> Run {
        let mut store = Store::new(Structures::default().with(Queues::default()), 0);
        let disk = Arc::new(Directory::create(directory).unwrap());
        let journal = Journal::open(disk, Config::default(), &mut store, 1).unwrap();
        let handler = Lines::default().with(Mq::default());
        let mut engine = Engine::new(store, journal, handler, Limits::default(), Time(wall));
        let (client, served) = UnixStream::pair().unwrap();
        [&client, &served].map(|end| end.set_nonblocking(true)).into_iter().for_each(Result::unwrap);
        engine.accept(Local(served));
        Run { engine, client, clock: Clock { elapsed: Duration::ZERO, wall: Time(wall) } }
    }

    fn ask(&mut self, statements: &str) -> String {
        self.client.write_all(statements.as_bytes()).unwrap();
        self.engine.ready(0, Readiness { readable: true, ..Readiness::default() });
        self.pass(0)
    }

    /// Gives what the client has received by then.
    fn pass(&mut self, millis: u64) -> String {
        let time = Duration::from_millis(millis);
        self.clock = Clock { elapsed: self.clock.elapsed + time, wall: self.clock.wall + time };
        self.engine.turn(self.clock).unwrap();
        while self.engine.journal.write_here() || self.engine.patience() == Some(Duration::ZERO) {
            self.engine.turn(self.clock).unwrap();
        }
        let mut received = String::new();
        std::io::Read::read_to_string(&mut self.client, &mut received).expect_err("it stays open");
        received
    }
}

#[test]
fn waits_leases_delays_and_ttls_do_not_move_with_the_wall_clock() {
    for stepped in [NOON - DAY, NOON + DAY] {
        let directory = tempfile::tempdir().unwrap();
        let mut run = Run::start(directory.path(), NOON);
        run.ask("PUSH leased\nTAKE lease=20\nSEND 7 delay=30 ttl=40\ndelayed\n");
        assert_eq!(run.ask("POP 10\nPOP 1h\nPEEK 1h\n"), "");
        run.clock.wall = Time(stepped);
        for reply in ["\n", "leased\n", "delayed\n"] {
            assert_eq!([run.pass(9999), run.pass(1)], ["", reply]);
        }
        assert_eq!([run.pass(9999), run.ask("LEN\n"), run.pass(1), run.ask("LEN\n")], ["", "1\n", "", "0\n"]);
        assert_eq!(run.engine.journal.time(), Time(NOON + 40_000));
    }
}

#[test]
fn time_in_the_log_never_goes_back_between_runs() {
    let directory = tempfile::tempdir().unwrap();
    let times =
        [(NOON, NOON), (NOON - DAY, NOON + 10_000), (NOON + DAY, NOON + DAY), (NOON, NOON + DAY + 10_000)];
    for (round, (wall, logged)) in times.into_iter().enumerate() {
        let mut run = Run::start(directory.path(), wall);
        assert_eq!(run.ask("SEND 1 delay=10\na\nPOP 1h\n"), format!("ACK {}\n", round + 1));
        assert_eq!(run.engine.journal.time(), Time(logged));
        assert_eq!([run.pass(9999), run.pass(1), run.ask("PING\n")], ["", "a\n", "PONG\n"]);
    }
}
