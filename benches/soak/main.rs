//! Every feature at once, for a long time: `cargo bench --bench soak -- MINUTES`.
//!
//! Two servers get the same traffic. One is killed every few seconds. The other never is, since a restart
//! would hide a leak. The run fails if a promise is broken, or if memory, descriptors or disk keep growing.

#[path = "../../tests/support/mod.rs"]
mod support;

mod links;
mod traffic;

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use links::Links;
use support::Server;
use traffic::Traffic;

const ROUND: Duration = Duration::from_millis(20);
const LONGEST_LIFE_MS: u64 = 10_000;
const PERIODS: usize = 6;

/// The most that was seen in one period.
#[derive(Clone, Copy, Default)]
struct Peaks {
    memory_bytes: u64,
    descriptors: u64,
    disk_bytes: u64,
}

struct Outcome {
    periods: [Peaks; PERIODS],
    kills: usize,
    traffic: Traffic,
}

fn main() -> ExitCode {
    let minutes = std::env::args().skip(1).find(|argument| argument != "--bench");
    let length =
        Duration::from_secs_f64(60.0 * minutes.map_or(20.0, |it| it.parse().expect("a number of minutes")));
    let outcomes = [("steady", false), ("killed", true)]
        .map(|(name, kills)| (name, thread::spawn(move || soak(length, kills))))
        .map(|(name, thread)| (name, thread.join().expect("the promises hold")));

    println!("| Server | Up to minute | Memory (MiB) | Descriptors | Disk (MiB) |\n|---|--:|--:|--:|--:|");
    for (name, outcome) in &outcomes {
        for (number, peaks) in (1..).zip(outcome.periods) {
            let minute = (length * number / PERIODS as u32).as_secs_f64() / 60.0;
            let [memory, disk] =
                [peaks.memory_bytes, peaks.disk_bytes].map(|it| it as f64 / f64::from(1 << 20));
            println!("| {name} | {minute:.1} | {memory:.1} | {} | {disk:.1} |", peaks.descriptors);
        }
    }
    println!();
    for (name, Outcome { periods, kills, traffic }) in &outcomes {
        let verdict = if is_flat(periods) { "flat" } else { "NOT FLAT" };
        let Traffic { acknowledged, repeated, .. } = traffic;
        println!(
            "{name}: {kills} kills, {acknowledged} pushes acknowledged, none lost, {repeated} repeated; {verdict}"
        );
    }
    if outcomes.iter().all(|(_, it)| is_flat(&it.periods)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The first period builds up the backlog. The last three must peak no higher than the two after that, but
/// for what depends on where in a snapshot's cycle a sample falls.
fn is_flat(periods: &[Peaks; PERIODS]) -> bool {
    let holds = |of: fn(&Peaks) -> u64, margin: u64| {
        let peak = |periods: &[Peaks]| periods.iter().map(of).max().unwrap_or(0);
        peak(&periods[3..]) <= peak(&periods[1..3]) * 11 / 10 + margin
    };
    holds(|it| it.memory_bytes, 1 << 20)
        && holds(|it| it.descriptors, 4)
        && holds(|it| it.disk_bytes, 2 << 20)
}

fn soak(length: Duration, has_kills: bool) -> Outcome {
    let (mut server, started) = (links::prepare_server(), Instant::now());
    let mut outcome = Outcome { periods: Default::default(), kills: 0, traffic: Traffic::default() };
    loop {
        server.restart();
        let mut links = Links::open(&server);
        let (spare, killer) = has_kills.then(|| kill_soon(&server)).unzip();
        let served = serve(&server, &mut links, &mut outcome, started, length);
        drop(spare);
        if killer.is_some_and(|killer| killer.join().unwrap()) {
            outcome.kills += 1;
        } else {
            served
                .and_then(|()| outcome.traffic.drain(&mut links))
                .expect("a server that is not killed answers");
            server.stop();
            return outcome;
        }
    }
}

/// Kills at a random moment, unless the sender is dropped first. The thread says whether it did.
fn kill_soon(server: &Server) -> (mpsc::Sender<()>, thread::JoinHandle<bool>) {
    let ((spare, spared), pid) = (mpsc::channel(), Pid::from_raw(server.pid() as i32).unwrap());
    let life = Duration::from_millis(RandomState::new().hash_one(()) % LONGEST_LIFE_MS);
    let kill = move || {
        spared.recv_timeout(life) == Err(mpsc::RecvTimeoutError::Timeout)
            && kill_process(pid, Signal::KILL).is_ok()
    };
    (spare, thread::spawn(kill))
}

fn serve(
    server: &Server,
    links: &mut Links,
    outcome: &mut Outcome,
    started: Instant,
    length: Duration,
) -> links::Result<()> {
    while let Some(peaks) =
        outcome.periods.get_mut((started.elapsed().div_duration_f64(length) * PERIODS as f64) as usize)
    {
        let next_round = Instant::now() + ROUND;
        peaks.memory_bytes = peaks.memory_bytes.max(server.memory_bytes());
        peaks.descriptors = peaks.descriptors.max(server.descriptors() as u64);
        peaks.disk_bytes = peaks.disk_bytes.max(server.disk_bytes());
        outcome.traffic.round(links)?;
        thread::sleep(next_round.saturating_duration_since(Instant::now()));
    }
    Ok(())
}
