//! Real file systems that fill up or lose power.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, Write};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::TempDir;

use crate::support::{Server, Wire, eventually, hopperq, succeed};

pub struct Mount(TempDir);

impl Mount {
    fn new(kind: &str, options: &str, source: impl AsRef<Path>) -> Mount {
        let point = TempDir::new().unwrap();
        succeed(
            Command::new("mount").args(["-t", kind, "-o", options]).args([source.as_ref(), point.path()]),
        );
        Mount(point)
    }

    /// The file system in an image. It writes what was not synced only after minutes.
    pub fn image(image: &Path) -> Mount {
        Mount::new("ext4", "loop,commit=600", image)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn serve(&self, arguments: &[&str]) -> Server {
        let mut server = Server::prepare(hopperq, arguments);
        server.data_dir = self.0.path().join("data");
        server.restart();
        server
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

pub fn make_image(image: &Path, bytes: u64) {
    File::create(image).unwrap().set_len(bytes).unwrap();
    succeed(
        Command::new("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"]).arg(image),
    );
}

/// Pushes numbered messages until they are refused, and gives those that were taken.
fn fill(server: &Server, body_bytes: usize) -> Vec<String> {
    let mut taken = Vec::new();
    for batch in 0.. {
        let bodies: Vec<_> =
            (0..500).map(|number| format!("{:0body_bytes$}", batch * 500 + number)).collect();
        let replies = server.exchange(bodies.iter().map(|body| format!("PUSH {body}\n")).collect::<String>());
        assert!(replies.lines().all(|it| it == "ACK" || it.starts_with("ERR DISK_FULL")), "{replies}");
        taken.extend(bodies.into_iter().zip(replies.lines()).filter(|(_, it)| *it == "ACK").map(|it| it.0));
        if !replies.contains("ACK") {
            break;
        }
    }
    taken
}

fn pop(server: &Server, count: usize) -> Vec<String> {
    server.exchange("POP\n".repeat(count)).lines().filter(|body| !body.is_empty()).map(String::from).collect()
}

fn receipt(head: &str) -> Option<&str> {
    head.split(' ').find_map(|word| word.strip_prefix("receipt="))
}

#[test]
fn a_full_disk_refuses_pushes_serves_pops_and_recovers_without_a_restart() {
    let mount = Mount::new("tmpfs", "size=4m", "tmpfs");
    let mut server = mount.serve(&[]);
    let taken = fill(&server, 1000);
    assert!(taken.len() > 3000, "only {} fit", taken.len());
    assert_eq!(server.http("GET", "/health", "").status, 503);
    assert_eq!(server.http("POST", "/queue/default", "refused").status, 507);

    server.restart();
    let mut wire = server.connect();
    let head = wire.ask("TAKE");
    assert_eq!(wire.line(), taken[0]);
    assert_eq!(wire.ask(&format!("DONE {}", receipt(&head).unwrap())), "ACK");
    assert!(pop(&server, taken.len()) == taken[1..]);
    eventually("the server is healthy", || server.http("GET", "/health", "").status == 200);
    eventually("the space comes back", || server.disk_bytes() < 1 << 20);
    // The server measures the disk only now and then, so the room may come back in steps.
    let mut refilled = 0;
    eventually("as many fit again", || {
        refilled += fill(&server, 1000).len();
        refilled > 3000
    });
}

#[test]
fn a_backlog_drains_from_a_disk_that_another_program_has_filled() {
    let mount = Mount::new("tmpfs", "size=4m", "tmpfs");
    let mut server = mount.serve(&[]);
    let bodies: Vec<_> = (0..20_000).map(|number| number.to_string()).collect();
    let pushes: String = bodies.iter().map(|body| format!("PUSH {body}\n")).collect();
    assert!(server.exchange(pushes) == "ACK\n".repeat(bodies.len()));
    let filler = mount.path().join("filler");
    fs::write(&filler, vec![1; 4 << 20]).unwrap_err();
    eventually("the server notices", || server.http("GET", "/health", "").status == 503);

    server.restart();
    assert!(server.exchange("PUSH refused\n").starts_with("ERR DISK_FULL"));
    assert!(pop(&server, bodies.len() + 1) == bodies);
    fs::remove_file(filler).unwrap();
    eventually("pushes resume", || server.exchange("PUSH taken\n") == "ACK\n");
}

#[test]
fn leases_and_renewals_cannot_use_up_a_full_disk() {
    let mount = Mount::new("tmpfs", "size=1m", "tmpfs");
    let server = mount.serve(&[]);
    let taken = fill(&server, 5);
    let leases = server.exchange("TAKE lease=1h\n".repeat(taken.len()));
    let receipts: Vec<_> = leases.lines().filter_map(receipt).collect();
    assert_eq!(leases.matches("ERR DISK_FULL").count(), taken.len() - receipts.len());
    for verb in ["TOUCH", "TOUCH", "RELEASE"] {
        let statements: String = receipts.iter().map(|receipt| format!("{verb} {receipt}\n")).collect();
        assert!(server.exchange(statements) == "ACK\n".repeat(receipts.len()));
    }
    assert!(pop(&server, taken.len()) == taken);
}

/// Pushes and pops until the server is gone. Gives what was acknowledged, and what was delivered.
fn work(mut wire: Wire, progress: &AtomicUsize) -> (Vec<String>, Vec<String>) {
    let (mut acknowledged, mut delivered) = (Vec::new(), Vec::new());
    let mut ask = |statement: &str| {
        let mut reply = String::new();
        wire.stream().write_all(statement.as_bytes()).and_then(|()| wire.0.read_line(&mut reply)).ok()?;
        reply.strip_suffix('\n').map(String::from)
    };
    loop {
        let number = progress.fetch_add(1, Relaxed);
        let body = format!("{number:01000}");
        let Some(reply) = ask(&format!("PUSH {body}\n")) else { break };
        assert_eq!(reply, "ACK");
        acknowledged.push(body);
        if !number.is_multiple_of(4) {
            delivered.extend(ask("POP\n"));
        }
    }
    (acknowledged, delivered)
}

/// The file behind a loop device holds only what was written to the device, which a copy of it then shows.
#[test]
fn a_power_cut_loses_nothing_that_was_acknowledged() {
    const CLIENTS: usize = 4;
    let (images, progress) = (TempDir::new().unwrap(), AtomicUsize::new(0));
    let image = |round: usize| images.path().join(round.to_string());
    make_image(&image(0), 16 << 20);
    let (mut owed, mut delivered, mut has_lost_unsynced) = (BTreeSet::new(), BTreeSet::new(), false);
    for round in 0..5 {
        let mount = Mount::image(&image(round));
        let unsynced = mount.path().join("unsynced");
        has_lost_unsynced |= round > 0 && fs::read(&unsynced).ok() != Some(vec![round as u8]);
        let mut server = mount.serve(&["--max-disk", "2MiB"]);
        let held = pop(&server, owed.len() + CLIENTS + 1);
        let repeats = held.iter().filter(|body| delivered.contains(*body)).count();
        assert!(repeats <= CLIENTS, "{repeats} messages were delivered again");
        held.iter().for_each(|body| _ = owed.remove(body));
        assert!(owed.is_empty(), "{} messages were lost", owed.len());
        delivered.extend(held);

        let goal = progress.load(Relaxed) + 400 + 70 * round;
        let outcomes = std::thread::scope(|scope| {
            let clients =
                [(); CLIENTS].map(|()| server.connect()).map(|wire| scope.spawn(|| work(wire, &progress)));
            eventually("the clients make progress", || progress.load(Relaxed) > goal);
            server.kill();
            clients.map(|client| client.join().unwrap())
        });
        for (acknowledged, received) in outcomes {
            owed.extend(acknowledged);
            delivered.extend(received);
        }
        owed.retain(|body| !delivered.contains(body));
        fs::write(unsynced, [round as u8 + 1]).unwrap();
        fs::copy(image(round), image(round + 1)).unwrap();
    }
    assert!(has_lost_unsynced, "the cut loses nothing, and so proves nothing");
}
