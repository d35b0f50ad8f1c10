//! The rows. A shape such as 50x16 is 50 connections with 16 operations in flight on each.

mod scale;
mod stalls;

use crate::generator::{Load, Pace, Shape};
use crate::protocols::Work::{self, *};
use crate::report::Figure;
use crate::row::Target::{Times, TimesThatOf};
use crate::row::Unit::{Bytes, Seconds};
use crate::row::{Row, Target};
use crate::servers::Kind::{self, *};
use crate::servers::Server;
use crate::template::MOST_KEYS;
use crate::trials::*;
use crate::{Result, client_crate, cluster, programs, wrk};
use scale::{footprint, growth, latency};
use stalls::stalls;

const MILLION: u64 = 1_000_000;
/// hopperq writes a smaller batch to blocks that were written before, and a larger one to fresh blocks.
const ZEROED_AHEAD_BELOW_BYTES: usize = 48 << 10;
const REDISES: &[Kind] = &[Redis, Valkey];
const QUEUES: &[Kind] = &[Redis, Valkey, Beanstalkd];

pub fn all() -> Vec<Row> {
    [
        push_and_pop(),
        http(),
        by_wrk(),
        tls(),
        features(),
        replicated(),
        latency(),
        stalls(),
        footprint(),
        growth(),
        tools(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn rate_of(work: Work, shape: Shape) -> impl Fn(&mut Server) -> Result<Figure> + Clone {
    move |server| rate(server, Load::new(work, shape))
}

fn drain_of(supply: Work, work: Work, shape: Shape) -> impl Fn(&mut Server) -> Result<Figure> + Clone {
    move |server| drain_rate(server, supply, work, shape)
}

fn push_and_pop() -> Vec<Row> {
    let sized = |body_bytes| Shape { body_bytes, ..shape(8, 1) };
    let shapes: [(&str, Shape, &[Kind], &[Target]); 9] = [
        ("1x1", shape(1, 1), QUEUES, &[Times(1.0), TimesThatOf(Redis, 1.4)]),
        ("50x1", shape(50, 1), QUEUES, &[Times(1.5)]),
        ("50x16", shape(50, 16), QUEUES, &[Times(3.0)]),
        // beanstalkd syncs each message alone, so one such window would take it seconds.
        ("50x128", shape(50, 128), REDISES, &[Times(5.0)]),
        ("500x1", shape(500, 1), REDISES, &[]),
        ("8x1-64KiB", sized(64 << 10), QUEUES, &[Times(2.0)]),
        ("8x1-10B", sized(10), REDISES, &[]),
        ("8x1-4KiB", sized(4 << 10), REDISES, &[]),
        ("8x1-1MiB", sized(1 << 20), REDISES, &[]),
    ];
    let pushes = shapes.map(|(name, shape, peers, targets)| {
        let is_large = shape.connections * shape.depth * shape.body_bytes >= ZEROED_AHEAD_BELOW_BYTES;
        let others = [peers, if is_large { &[BareFresh] } else { &[Bare] }].concat();
        Row::new(format!("push-{name}"), "PUSH; RPUSH; put", &others, rate_of(Push, shape))
            .targets(targets.to_vec())
    });
    let pops = shapes.map(|(name, shape, peers, targets)| {
        let about = "POP, which syncs the removal after the reply; LPOP; reserve and delete";
        Row::new(format!("pop-{name}"), about, &[peers, &[Bare]].concat(), drain_of(Push, Pop, shape))
            .targets(targets.to_vec())
    });
    let mixed = Row::new("mixed", "25x1 pushes to 25 waiting consumers: deliveries", QUEUES, |server| {
        delivery_rate(server, Load::new(Push, shape(25, 1)).followed_by(WaitingPop, 25))
    });
    pushes.into_iter().chain(pops).chain([mixed]).collect()
}

fn http() -> Vec<Row> {
    let (single, deep) = (shape(50, 1), shape(50, 16));
    let push = "POST /queue/NAME; nchan stores in memory only";
    let pop = "GET /queue/NAME; nchan reads its oldest message and removes nothing";
    let like_a_push = |row: Row| row.beside("HTTP push", rate_of(HttpPush, single)).times(0.85);
    let fan_out = |depth| {
        let about = "one poster, 1,000 readers of server-sent events: deliveries";
        let load = Load::new(StreamPost, shape(1, depth)).followed_by(StreamRead, 1000);
        Row::new(format!("fan-out-1x{depth}"), about, &[Nchan], move |server| delivery_rate(server, load))
            .times(2.0)
    };
    vec![
        Row::new("http-push-50x1", push, &[Nchan, Bare], rate_of(HttpPush, single)).times(1.0),
        Row::new("http-push-50x16", push, &[Nchan], rate_of(HttpPush, deep)).times(4.0),
        Row::new("http-push-500x1", push, &[Nchan], rate_of(HttpPush, shape(500, 1))),
        Row::new("http-pop-50x1", pop, &[Nchan, Bare], drain_of(Push, HttpPop, single)).times(1.0),
        Row::new("http-pop-50x16", pop, &[Nchan], drain_of(Push, HttpPop, deep)).times(4.0),
        Row::new("http-reconnect", "50x1 pushes, each on a new connection", &[Nchan], move |server| {
            // Each closed connection holds one of about 28,000 ports for a while.
            rate(server, Load::new(HttpPushAndClose, single).paced(Pace::Reconnecting).at_most(12_000))
        }),
        Row::new("http-lease", "50x16 leases, each then done", &[], drain_of(Push, HttpLeaseThenDone, deep))
            .beside("lines", drain_of(Push, LeaseThenDone, deep)),
        like_a_push(Row::new("stream-post", "50x1", &[], rate_of(StreamPost, single))),
        Row::new("stream-latest", "50x1 reads of the newest message", &[], move |server| {
            fill(server, StreamPost, 100)?;
            rate(server, Load::new(StreamLatest, single))
        }),
        like_a_push(Row::new(
            "priority-post",
            "50x1, to 1,000 keys",
            &[],
            rate_of(PriorityPost(1000), single),
        )),
        like_a_push(Row::new("priority-post-1M", "50x1, to a million distinct keys and priorities", &[], {
            move |server| {
                fill(server, PriorityPost(MILLION), MILLION)?;
                rate(server, Load::new(PriorityPost(MILLION), single))
            }
        })),
        Row::new("priority-pop", "50x1", &[], drain_of(PriorityPost(MOST_KEYS), PriorityPop, single))
            .beside("HTTP pop", drain_of(Push, HttpPop, single)),
        fan_out(1),
        fan_out(16),
    ]
}

fn by_wrk() -> Vec<Row> {
    let rows = [
        Row::new("wrk-push", "http-push-50x1 by wrk, with one body", &[Nchan], wrk::push_rate),
        Row::new("wrk-pop", "http-pop-50x1 by wrk", &[Nchan], wrk::pop_rate),
    ];
    if wrk::is_installed() { rows.map(|row| row.times(1.0)).into() } else { Vec::new() }
}

fn tls() -> Vec<Row> {
    let push = |depth| {
        let load = Load::new(Push, shape(50, depth));
        let about = "PUSH over TLS; the generator's share of the encryption counts too";
        Row::new(format!("tls-push-50x{depth}"), about, &[], move |server| tls_rate(server, load))
            .beside("plain", rate_of(Push, load.shape))
    };
    let deep = shape(50, 16);
    let over_tls = |name, about, trial: fn(&mut Server, Shape) -> Result<Figure>| {
        Row::new(name, about, &[], move |server| server.switch_to_tls().and_then(|()| trial(server, deep)))
            .beside("plain", move |server| trial(server, deep))
    };
    vec![
        push(1),
        push(16),
        over_tls("tls-pop", "50x16 POP", |server, shape| drain_rate(server, Push, Pop, shape)),
        over_tls("tls-http-push", "50x16 POST", |server, shape| rate(server, Load::new(HttpPush, shape))),
    ]
}

fn replicated() -> Vec<Row> {
    let push = |depth| {
        let about = "three nodes, clients on the leader. hopperq syncs on a majority before it answers; \
            JetStream (three replicas, file storage) answers without a sync";
        let trial = cluster::on_leader(rate_of(Push, shape(50, depth)));
        Row::new(format!("cluster-push-50x{depth}"), about, &[Nats], trial).times(2.0)
    };
    fn forwarded(name: &str, trial: impl Fn(&mut Server) -> Result<Figure> + Clone + 'static) -> Row {
        let about = "three nodes, clients on a follower";
        Row::new(format!("follower-{name}"), about, &[], cluster::on_follower(trial.clone()))
            .beside("one node", trial)
    }
    let calls = Load::new(Call, shape(50, 1)).followed_by(Serve, 4);
    let catch_up = |server: &mut Server| cluster::catch_up(server, 1 << 19, 4 << 10);
    let newcomer = |what| format!("{what} of a node that joins a 2 GiB backlog of 4 KiB messages");
    vec![
        push(1),
        push(16),
        forwarded("push-50x1", rate_of(Push, shape(50, 1))),
        forwarded("push-50x16", rate_of(Push, shape(50, 16))),
        forwarded("pop-50x16", drain_of(Push, Pop, shape(50, 16))),
        forwarded("lease-50x16", drain_of(Push, LeaseThenDone, shape(50, 16))),
        Row::new(
            "cluster-hand-off",
            "50 callers on one node, 4 subscribers on another",
            &[],
            move |server| cluster::rate_across(server, calls),
        )
        .beside("one node", move |server| rate(server, calls)),
        Row::new(
            "cluster-failover",
            "from kill -9 of the leader to a push acknowledged by a survivor",
            &[],
            cluster::failover_time,
        )
        .unit(Seconds)
        .under(2.0),
        Row::new("newcomer-time", newcomer("time to catch up"), &[], move |server| {
            Ok(catch_up(server)?.0.into())
        })
        .unit(Seconds)
        .once(),
        Row::new("newcomer-memory", newcomer("peak resident memory"), &[], move |server| {
            Ok(catch_up(server)?.1.into())
        })
        .unit(Bytes)
        .once(),
    ]
}

fn features() -> Vec<Row> {
    const ITEMS: u64 = 200_000;
    let lease = |depth| {
        let about = "TAKE and DONE; XREADGROUP and XACK; reserve and delete";
        Row::new(
            format!("lease-50x{depth}"),
            about,
            &[QUEUES, &[Bare]].concat(),
            drain_of(PushJob, LeaseThenDone, shape(50, depth)),
        )
    };
    let check = |work| {
        move |server: &mut Server| {
            fill(server, BloomAdd, ITEMS)?;
            rate(server, Load::new(work, shape(50, 16)))
        }
    };
    let hand_off =
        |call| move |server: &mut Server| rate(server, Load::new(call, shape(50, 1)).followed_by(Serve, 4));
    vec![
        lease(1).times(2.0),
        lease(16).times(2.0),
        Row::new(
            "bloom-add",
            "50x16 BLOOM_ADD; SADD",
            &[Redis, Valkey, Bare],
            rate_of(BloomAdd, shape(50, 16)),
        )
        .times(3.0),
        Row::new("bloom-check", "50x16 BLOOM_CHECK; SISMEMBER", REDISES, check(BloomCheck(ITEMS))).times(3.0),
        Row::new("ping", "50x16 PING, which bounds a check", REDISES, rate_of(Ping, shape(50, 16))),
        Row::new("bloom-http-add", "50x16 adds over HTTP", &[], rate_of(HttpBloomAdd, shape(50, 16)))
            .beside("lines", rate_of(BloomAdd, shape(50, 16))),
        Row::new("bloom-http-check", "50x16 checks over HTTP", &[], check(HttpBloomCheck(ITEMS)))
            .beside("lines", check(BloomCheck(ITEMS))),
        Row::new("hand-off", "50 callers and 4 subscribers: round trips", &[Nats], hand_off(Call)).times(2.0),
        Row::new("hand-off-http", "the same with HTTP callers", &[], hand_off(HttpCall))
            .beside("lines", hand_off(Call)),
    ]
}

fn tools() -> Vec<Row> {
    let push = |batch| {
        let trial = move |server: &mut Server| client_crate::push_rate(server, batch);
        Row::new(format!("client-push-1x{batch}"), "the client crate's push_all", &[], trial)
            .beside("generator", rate_of(Push, shape(1, batch)))
    };
    let lease = |batch| {
        let trial = move |server: &mut Server| client_crate::lease_rate(server, batch);
        Row::new(format!("client-lease-1x{batch}"), "the client crate's take_up_to and done_all", &[], trial)
            .beside("generator", drain_of(Push, LeaseThenDone, shape(1, batch)))
    };
    vec![
        push(1),
        push(256),
        lease(1),
        lease(256),
        Row::new(
            "client-bloom",
            "the client crate's bloom_all, 256 adds at a time",
            &[],
            client_crate::bloom_rate,
        )
        .beside("generator", rate_of(BloomAdd, shape(1, 256))),
        Row::new(
            "client-call",
            "the client crate's call and subscribe, one of each",
            &[],
            client_crate::call_rate,
        )
        .beside("generator", |server| rate(server, Load::new(Call, shape(1, 1)).followed_by(Serve, 1))),
        Row::new("cmd-start", "one run of cmd -u; redis-cli RPUSH", &[Redis], programs::start_up_time)
            .unit(Seconds),
        Row::new("cmd-push", "cmd -u - --lines; redis-cli --pipe", &[Redis], programs::bulk_push_rate),
        Row::new("cmd-follow", "cmd -o --follow", &[], programs::follow_rate),
        Row::new("cmd-drain", "cmd -o --drain into a file", &[], programs::drain_rate),
        Row::new("cmd-exec", "cmd -o --drain --exec cat", &[], programs::worker_rate),
        Row::new("cmd-bloom", "cmd --bloom-add -", &[], programs::bloom_rate),
        Row::new("dump", "hopperq dump of a million messages", &[], programs::dump_rate).once(),
        Row::new("restore", "hopperq restore of a million messages", &[], programs::restore_rate).once(),
    ]
}
