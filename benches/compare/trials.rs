//! The measurements. Each is given a server that has just started, and returns one figure.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use crate::Result;
use crate::console::Console;
use crate::generator::{Load, Outcome, Pace, Shape};
use crate::protocols::{Work, script};
use crate::report::{Figure, median};
use crate::servers::{Server, wait_until};
use crate::template::Values;

pub const OK: &str = "HTTP/1.1 200";
pub const USUAL_BODY_BYTES: usize = 100;
/// More than any one connection's operation in flight completes in a second.
const MOST_ROUND_TRIPS_PER_SECOND: f64 = 50_000.0;
const MOST_PREFILLED_BYTES: u64 = 1 << 30;
const FILL_WINDOW_BYTES: usize = 256 << 10;
/// Long enough for a server to accept, read and allocate for all that it was sent.
const SETTLING: Duration = Duration::from_millis(500);

pub const fn shape(connections: usize, depth: usize) -> Shape {
    Shape { connections, depth, body_bytes: USUAL_BODY_BYTES }
}

fn per_second(count: u64, outcome: &Outcome) -> Figure {
    Figure::with_latency(count as f64 / outcome.elapsed.as_secs_f64(), &outcome.driven.latency)
}

/// Deep pipelining, to get a server into a state quickly.
pub fn filling(work: Work, body_bytes: usize) -> Load<'static> {
    Load::new(
        work,
        Shape { connections: 8, depth: (FILL_WINDOW_BYTES / body_bytes).clamp(1, 256), body_bytes },
    )
}

pub fn fill(server: &mut Server, work: Work, count: u64) -> Result<()> {
    filling(work, USUAL_BODY_BYTES).at_most(count).run(server).map(drop)
}

/// Operations a second.
pub fn rate(server: &mut Server, load: Load) -> Result<Figure> {
    let outcome = load.lasting(server.duration).run(server)?;
    Ok(per_second(outcome.driven.operations, &outcome))
}

/// The same over TLS, without the handshakes.
pub fn tls_rate(server: &mut Server, load: Load) -> Result<Figure> {
    server.switch_to_tls()?;
    rate(server, load)
}

/// Messages that reach the followers in a second. The latencies are the producers'.
pub fn delivery_rate(server: &mut Server, load: Load) -> Result<Figure> {
    let outcome = load.lasting(server.duration).run(server)?;
    Ok(per_second(outcome.followed.operations + outcome.followed.unasked_bodies, &outcome))
}

/// Stores about as much as a measurement of this shape can use up. Returns how many.
pub fn stock(server: &mut Server, supply: Work, shape: Shape) -> Result<u64> {
    let in_flight = (shape.connections * shape.depth) as f64;
    let enough = (in_flight * MOST_ROUND_TRIPS_PER_SECOND * server.duration.as_secs_f64()) as u64;
    let count = enough.min(MOST_PREFILLED_BYTES / shape.body_bytes as u64);
    let stored = filling(supply, shape.body_bytes).at_most(count).lasting(server.duration).run(server)?;
    Ok(stored.driven.operations)
}

/// The rate of work that uses up what `supply` stored. It ends early if that runs out.
pub fn drain_rate(server: &mut Server, supply: Work, work: Work, shape: Shape) -> Result<Figure> {
    let stored = stock(server, supply, shape)?;
    rate(server, Load::new(work, shape).at_most(stored))
}

/// The rate at which a backlog of `count` is popped to its end.
pub fn backlog_rate(server: &mut Server, count: u64, is_cold: bool) -> Result<Figure> {
    fill(server, Work::Push, count)?;
    if is_cold {
        evict(server.directory())?;
    }
    let outcome = Load::new(Work::Pop, shape(50, 16)).at_most(count).run(server)?;
    Ok(per_second(count, &outcome))
}

fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    let file = File::open(path)?;
    file.sync_all()?; // Only clean pages are dropped.
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

/// The 99th percentile of pushes that arrive at a fixed rate.
pub fn open_loop_p99(server: &mut Server, per_second: u32) -> Result<Figure> {
    let load = Load::new(Work::Push, shape(50, 1)).paced(Pace::PerSecond(per_second));
    let latency = load.lasting(server.duration).run(server)?.driven.latency;
    Ok(Figure::with_latency(latency.quantile(0.99), &latency))
}

/// A quantile of the load's latency for as long as `event` runs on another connection.
fn latency_during(
    server: &mut Server,
    load: Load,
    share: f64,
    event: impl FnOnce(&mut Console) -> Result<()> + Send,
) -> Result<Figure> {
    let mut console = server.console()?;
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let event = scope.spawn(|| {
            thread::sleep(Duration::from_millis(20)); // The load connects first.
            let result = event(&mut console);
            stop.store(true, Ordering::Relaxed);
            result
        });
        let latency = Load { stop: Some(&stop), ..load }.run(server)?.driven.latency;
        event.join().expect("the event does not panic")?;
        Ok(Figure::with_latency(latency.quantile(share), &latency))
    })
}

/// The 99th percentile of pushes while snapshots of a backlog are taken, one after another.
pub fn snapshot_p99(server: &mut Server, count: u64) -> Result<Figure> {
    fill(server, Work::Push, count)?;
    server.console()?.await_rewrite()?;
    let until = Instant::now() + server.duration;
    latency_during(server, Load::new(Work::Push, shape(50, 1)), 0.99, |console| {
        console.snapshot()?;
        while Instant::now() < until {
            console.snapshot()?;
        }
        Ok(())
    })
}

fn worst_stall(server: &mut Server, event: impl FnOnce(&mut Console) -> Result<()> + Send) -> Result<Figure> {
    latency_during(server, Load::new(Work::Ping, shape(1, 1)), 1.0, event)
}

/// `reply` is how the answer must start.
pub fn request_stall(server: &mut Server, request: String, reply: &str) -> Result<Figure> {
    worst_stall(server, |console| console.converse(&request, reply))
}

pub fn readers_stall(server: &mut Server, count: usize, post: String) -> Result<Figure> {
    let follow = |_| {
        let mut reader = server.console()?;
        reader.demand("GET /stream/s?streaming=1 HTTP/1.1\r\n", OK).map(|()| reader)
    };
    let mut readers = (0..count).map(follow).collect::<Result<Vec<_>>>()?;
    let figure = worst_stall(server, |console| console.converse(&post, OK).map(|()| thread::sleep(SETTLING)));
    readers.iter_mut().try_for_each(|reader| reader.await_line(r#"{"id":1,"#)).and(figure)
}

pub fn purge_stall(server: &mut Server, count: u64) -> Result<Figure> {
    fill(server, Work::Push, count)?;
    server.console()?.await_rewrite()?;
    worst_stall(server, |console| {
        console.purge()?;
        thread::sleep(SETTLING); // Work that the server put off counts too.
        console.expect_length(0)
    })
}

pub fn due_together_stall(server: &mut Server, count: u64) -> Result<Figure> {
    const BATCHES: u64 = 100;
    let due = Instant::now() + Duration::from_secs(4);
    let remaining = || due.checked_duration_since(Instant::now()).ok_or("they came due before all were sent");
    for _ in 0..BATCHES {
        fill(server, Work::Delay(remaining()?), count / BATCHES)?;
    }
    thread::sleep(remaining()?.saturating_sub(Duration::from_millis(100)));
    worst_stall(server, |console| wait_until("all are due", || Ok(console.length()? == Some(count))))
}

pub fn idle_memory(server: &mut Server) -> Result<Figure> {
    thread::sleep(SETTLING);
    server.memory_bytes("VmRSS").map(Figure::from)
}

pub fn backlog_memory(server: &mut Server, count: u64, body_bytes: usize, field: &str) -> Result<Figure> {
    filling(Work::Push, body_bytes).at_most(count).run(server)?;
    server.console()?.expect_length(count)?;
    server.memory_bytes(field).map(Figure::from)
}

/// Opens connections that each send the first request of `work`, if any, and then hear nothing.
pub fn park(server: &mut Server, work: Option<Work>, count: usize) -> Result<Vec<TcpStream>> {
    let mut request = Vec::new();
    if let Some(work) = work {
        let script = script(server.kind, work, USUAL_BODY_BYTES);
        script.steps[0].request.write(&Values::default(), &mut server.ledger, &mut request);
    }
    let open = |index| {
        if index % 64 == 0 {
            thread::sleep(Duration::from_millis(1)); // A full accept queue would cost a second.
        }
        let mut socket = TcpStream::connect(server.address)?;
        socket.write_all(&request)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    let sockets = (0..count).map(open).collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);
    let is_parked =
        |socket: &TcpStream| socket.peek(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
    if !sockets.iter().all(is_parked) {
        return Err("a connection that should wait was answered or closed".into());
    }
    Ok(sockets)
}

pub fn memory_per_waiter(server: &mut Server, work: Work, count: usize) -> Result<Figure> {
    let before = idle_memory(server)?.value;
    let _waiters = park(server, Some(work), count)?;
    Ok(Figure::from((server.memory_bytes("VmRSS")? - before) / count as f64))
}

/// Seconds from starting a killed server until it serves its whole backlog: the median of three.
pub fn restart_time(server: &mut Server, count: u64) -> Result<Figure> {
    fill(server, Work::Push, count)?;
    let mut restart = || {
        server.console()?.await_rewrite()?;
        server.kill()?;
        let started = Instant::now();
        server.revive()?;
        let mut console = server.console()?;
        wait_until("the backlog is loaded", || Ok(console.length()?.is_some()))?;
        let seconds = started.elapsed().as_secs_f64();
        console.expect_length(count).map(|()| seconds)
    };
    let seconds = [restart()?, restart()?, restart()?];
    Load::new(Work::Pop, shape(1, 100)).at_most(100).run(server)?;
    Ok(Figure::from(median(seconds)))
}
