//! HTTP and streams on a virtual clock: long waits, expiry, and what is stored.

mod support;

use std::time::Duration;

use hopperq_router::host::{Bodies, Peer, Store, Structures};
use hopperq_router::http::{self, Http};
use hopperq_router::queues::Queues;
use hopperq_router::streams::{self, Streams};
use hopperq_router::{Footprint, Handler, Input, Step, Time};

use crate::support::{commit, saved};

const DAY: Duration = Duration::from_secs(86_400);

/// The batch is never sealed, so every body is still in it.
struct NoFiles;

impl Bodies for NoFiles {
    fn fetch(&mut self, _: u64, _: usize) -> std::io::Result<bytes::Bytes> {
        unreachable!()
    }

    fn locate(&self, _: u64) -> String {
        unreachable!()
    }
}

fn structures(config: streams::Config) -> Structures {
    Structures::default().with(Queues::default()).with(Streams::new(config))
}

fn store() -> Store {
    Store::new(structures(streams::Config::default()), 0)
}

fn pass(store: &mut Store, time: Duration) {
    store.ledger.now = store.ledger.now + time;
    store.tick(&mut NoFiles);
}

struct Client {
    http: Http,
    peer: Peer,
    input: Input,
}

impl Client {
    fn sending(request_line: &str) -> Client {
        Client::uploading(request_line, "")
    }

    fn uploading(request_line: &str, body: &str) -> Client {
        let mut input = Input::default();
        input.append(
            format!("{request_line} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        );
        Client { http: Http::new(http::Config::default()), peer: Peer::default(), input }
    }

    fn step(&mut self, store: &mut Store) -> Step {
        self.http.handle(&self.input, &mut store.context(&mut NoFiles, &mut self.peer))
    }

    /// Runs it until it waits or ends, and gives what it wrote.
    fn run(&mut self, store: &mut Store) -> String {
        loop {
            match self.step(store) {
                Step::Next(count) => {
                    self.input.consume(count);
                    self.peer.request = Default::default();
                }
                Step::Yield => {}
                _ => return String::from_utf8(std::mem::take(&mut self.peer.output)).unwrap(),
            }
        }
    }
}

fn post(store: &mut Store, key: impl std::fmt::Display) -> String {
    let reply = Client::sending(&format!("POST /stream/{key}?a=1")).run(store);
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    reply
}

#[test]
fn a_queue_is_polled_for_thirty_seconds_and_items_for_ever() {
    let store = &mut store();
    let mut clients = ["GET /queue/a", "GET /queue/a?jsonp=callbackName", "GET /a"].map(Client::sending);
    for time in [0, 29_999] {
        pass(store, Duration::from_millis(time));
        assert_eq!(clients.each_mut().map(|client| client.run(store)), [""; 3]);
    }
    pass(store, Duration::from_millis(1));
    assert!(clients[0].run(store).starts_with("HTTP/1.1 404"));
    assert!(clients[1].run(store).ends_with("\r\ncallbackName();"));
    pass(store, 1000 * DAY);
    assert_eq!(clients[2].run(store), "");
}

#[test]
fn a_reader_gets_a_newline_every_thirty_seconds_and_outlives_its_stream() {
    let store = &mut store();
    post(store, "k");
    let mut reader = Client::sending("GET /stream/k?streaming=1");
    assert!(reader.run(store).ends_with("chunked\r\n\r\n"));
    for (millis, expected) in [(29_999, ""), (1, "1\r\n\n\r\n"), (29_999, ""), (1, "1\r\n\n\r\n")] {
        pass(store, Duration::from_millis(millis));
        assert_eq!(reader.run(store), expected);
    }
    pass(store, 5 * DAY);
    post(store, "k");
    assert!(reader.run(store).contains(r#"{"id":2,"#));
}

#[test]
fn created_is_the_wall_clock() {
    let store = &mut store();
    store.wall_clock = Time(1_709_210_096_007);
    assert!(post(store, "k").contains(r#""created":"2024-02-29T12:34:56.007Z""#));
}

#[test]
fn a_stream_lives_five_days_from_its_last_post() {
    let store = &mut store();
    let kept = |store: &mut Store| Client::sending("GET /stream/k").run(store).matches("created").count();
    post(store, "k");
    pass(store, 4 * DAY);
    post(store, "k");
    pass(store, 5 * DAY - Duration::from_millis(1));
    assert_eq!(kept(store), 2);
    pass(store, Duration::from_millis(1));
    assert_eq!(kept(store), 0);
}

#[test]
fn streams_that_expire_together_go_in_shares_and_leave_nothing() {
    let store = &mut store();
    (0..1000).for_each(|key| _ = post(store, key));
    pass(store, 5 * DAY);
    assert!(store.structures.footprint().body_bytes > 0, "one turn does only a share");
    for key in 0..1000 {
        assert!(Client::sending(&format!("GET /stream/{key}")).run(store).ends_with("[]}"));
    }
    (0..3).for_each(|_| pass(store, Duration::ZERO));
    assert_eq!(
        (store.structures.footprint(), store.structures.next_due()),
        (Footprint::default(), Time::NEVER)
    );
    assert_eq!(saved(&store.structures).len(), 1);
}

#[test]
fn a_list_that_is_overtaken_ends_short_rather_than_wrong() {
    let store = &mut Store::new(structures(streams::Config { length: 40, ..Default::default() }), 0);
    let long_post = format!("POST /stream/k?a={}", "x".repeat(15_000));
    let fill = |store: &mut Store| (0..40).for_each(|_| _ = Client::sending(&long_post).run(store));
    fill(store);
    let Client { mut http, mut peer, input } = Client::sending("GET /stream/k");
    assert_eq!(http.handle(&input, &mut store.context(&mut NoFiles, &mut peer)), Step::Yield);
    let written = peer.output.len();
    fill(store);
    assert_eq!(http.handle(&input, &mut store.context(&mut NoFiles, &mut peer)), Step::Close);
    assert_eq!(peer.output.len(), written);
}

#[test]
fn the_state_follows_from_the_log_alone_and_from_its_own_json() {
    let live = &mut Store::new(structures(streams::Config { length: 3, ..Default::default() }), 0);
    for day in 0..40_u32 {
        post(live, "daily");
        post(live, day * day % 11);
        pass(live, DAY);
    }
    let expected = saved(&live.structures);
    assert!(expected.len() > 5 && expected.last().unwrap().0.contains("last_expired_id"));

    let mut replayed = structures(streams::Config { length: 1, ttl: DAY, max_streams: 1 });
    replayed.replay(live.ledger.batch.records(), 0).unwrap();
    assert_eq!((&saved(&replayed), replayed.footprint()), (&expected, live.structures.footprint()));

    let restored = &mut store();
    for (change, body) in &expected {
        commit(restored, &mut NoFiles, "streams", change, body.map(|_| (&b""[..], &b"{}"[..])));
    }
    assert!(saved(&restored.structures).iter().map(|it| &it.0).eq(expected.iter().map(|it| &it.0)));
}

fn long_array() -> String {
    format!("[{}]", (0..3000).map(|key| format!(r#"{{"key":{key}}}"#)).collect::<Vec<_>>().join(","))
}

#[test]
fn a_push_between_the_steps_of_a_long_post_or_move_cannot_overfill_a_queue() {
    for (request, body) in [("POST /a", long_array()), ("POST /queue/full/move?to=a", String::new())] {
        for steps_before in 0..10 {
            let store = &mut store();
            Client::uploading("POST /full", &long_array()).run(store);
            Client::sending("PUT /queue/a/settings?max_length=3000").run(store);
            let mut long = Client::uploading(request, &body);
            let is_unfinished = (0..steps_before).all(|_| long.step(store) == Step::Yield);
            Client::uploading("POST /queue/a", "x").run(store);
            if is_unfinished {
                long.run(store);
            }
            let stats = Client::sending("GET /queue/a/stats").run(store);
            assert!(
                stats.contains(r#""ready":3000,"#) || stats.contains(r#""ready":1,"#),
                "{request}: {stats}"
            );
        }
    }
}

#[test]
fn the_room_for_a_long_post_is_kept_until_it_ends() {
    let (store, array) = (&mut store(), long_array());
    let mut poster = Client::uploading("POST /a", &array);
    let room_in_a_new_turn = |store: &mut Store| {
        store.ledger.room.disk_bytes = 10_000_000;
        pass(store, Duration::from_millis(1));
        store.ledger.room.disk_bytes
    };
    while store.ledger.batch.records().is_empty() {
        assert_eq!(room_in_a_new_turn(store), 10_000_000);
        assert_eq!(poster.step(store), Step::Yield);
    }
    assert!(room_in_a_new_turn(store) < 10_000_000 - array.len() as u64);
    assert!(poster.run(store).starts_with("HTTP/1.1 200"));
    assert_eq!(room_in_a_new_turn(store), 10_000_000);
}
