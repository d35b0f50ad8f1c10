//! The rows on what a large state costs: in latency, memory, start-up time and speed.

use std::time::Duration;

use super::*;

/// "As fast as", allowing for noise.
const AS_FAST: f64 = 0.9;

pub fn latency() -> Vec<Row> {
    let rows = [
        Row::new("open-loop", "p99 of pushes at a fixed 10,000 a second", &[Redis, Valkey, Bare], |server| {
            open_loop_p99(server, 10_000)
        }),
        Row::new("snapshot-p99", "p99 of 50x1 pushes during SAVE; BGREWRITEAOF, of a million", &[Redis], {
            |server| snapshot_p99(server, MILLION)
        })
        .times(0.5),
    ];
    rows.map(|row| row.unit(Seconds)).into()
}

pub fn footprint() -> Vec<Row> {
    let memory = [
        Row::new("memory-idle", "resident, with nothing stored", QUEUES, idle_memory).under(8e6),
        Row::new("memory-5M", "resident, with 5 million queued", &[Redis], |server| {
            backlog_memory(server, 5 * MILLION, USUAL_BODY_BYTES, "VmRSS")
        })
        .times(1.0 / 3.0),
        Row::new("memory-4GiB", "peak resident, with a 4 GiB backlog of 4 KiB messages", &[], |server| {
            backlog_memory(server, 1 << 20, 4 << 10, "VmHWM")
        })
        .under((128 << 20) as f64),
        Row::new("memory-waiter", "resident, for each of 10,000 waiting pops", QUEUES, |server| {
            memory_per_waiter(server, WaitingPop, 10_000)
        })
        .under(1e3),
        Row::new("memory-long-poll", "resident, for each of 10,000 HTTP long polls", &[Nchan], |server| {
            memory_per_waiter(server, HttpWaitingPop, 10_000)
        })
        .under(1e3),
    ];
    let restart = Row::new("restart-5M", "after kill -9 with 5 million queued: median of three", &[Redis], {
        |server| restart_time(server, 5 * MILLION)
    });
    let restart = restart.unit(Seconds).times(1.0 / 3.0);
    memory.map(|row| row.unit(Bytes).once()).into_iter().chain([restart]).collect()
}

/// Cost must not grow with what is stored, so these rows set hopperq beside itself when nearly empty.
pub fn growth() -> Vec<Row> {
    let cycle = |server: &mut Server| rate(server, Load::new(PushThenPop, shape(50, 16)));
    let after = |stages: &'static [(Work, u64)]| {
        move |server: &mut Server| {
            stages.iter().try_for_each(|&(work, count)| fill(server, work, count))?;
            cycle(server)
        }
    };
    let spread = |queues, depth| {
        move |server: &mut Server| {
            fill(server, PushToEach(queues), queues)?;
            rate(server, Load::new(Spread(queues), shape(50, depth)))
        }
    };
    let post = |streams| {
        move |server: &mut Server| {
            fill(server, StreamPostToEach(streams), streams)?;
            rate(server, Load::new(StreamPostToEach(streams), shape(50, 16)))
        }
    };
    let about = |state| format!("50x16 pushes each followed by a pop, with {state}");
    const LATER: Work = Delay(Duration::from_secs(3600));
    let loaded = [
        Row::new("grow-queued", about("10 million queued"), &[], after(&[(Push, 10 * MILLION)])),
        Row::new("grow-delays", about("a million delays pending"), &[], after(&[(LATER, MILLION)])),
        Row::new(
            "grow-leases",
            about("a million leases held"),
            &[],
            after(&[(Push, MILLION), (Lease, MILLION)]),
        ),
        Row::new("grow-connections", about("10,000 idle connections"), &[], move |server| {
            let _idle = park(server, None, 10_000)?;
            cycle(server)
        }),
    ];
    let mut rows = Vec::from(loaded.map(|row| row.beside("ten queued", after(&[(Push, 10)])).times(AS_FAST)));
    rows.extend([
        Row::new(
            "grow-queues-50x1",
            "50x1 pushes each followed by a pop, with 100,000 queues in turn",
            &[],
            spread(100_000, 1),
        )
        .beside("one queue", spread(1, 1))
        .times(AS_FAST),
        Row::new("grow-queues", about("100,000 queues in turn"), &[], spread(100_000, 16))
            .beside("one queue", spread(1, 16))
            .times(AS_FAST),
        Row::new("grow-queues-1M", about("a million queues in turn"), &[], spread(MILLION, 16))
            .beside("one queue", spread(1, 16))
            .times(AS_FAST)
            .once(),
        Row::new("peers-queues", about("100,000 queues in turn"), REDISES, spread(100_000, 16)),
        Row::new("peers-queues-1M", about("a million queues in turn"), REDISES, spread(MILLION, 16)).once(),
        Row::new("grow-streams", "50x16 posts to 100,000 streams in turn", &[], post(100_000))
            .beside("one stream", post(1))
            .times(AS_FAST),
        Row::new("grow-streams-1M", "50x16 posts to a million streams in turn", &[], post(MILLION))
            .beside("one stream", post(1))
            .times(AS_FAST)
            .once(),
        Row::new("cold-drain", "50x16 pops of a million, with a cold page cache", &[], |server| {
            backlog_rate(server, MILLION, true)
        })
        .beside("warm", |server| backlog_rate(server, MILLION, false)),
    ]);
    rows
}
