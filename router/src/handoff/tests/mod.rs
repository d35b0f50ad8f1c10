//! The hand-off across nodes, on a virtual clock.

mod cluster;

use std::collections::{BTreeMap, BTreeSet};

use cluster::{Client, Cluster};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The ids and bodies of the jobs that a subscriber has been sent since it last looked.
fn jobs(cluster: &mut Cluster, subscriber: Client) -> Vec<(String, String)> {
    let text = cluster.read(subscriber).replace("ACK\n", "");
    let lines: Vec<_> = text.lines().collect();
    let job = |pair: &[&str]| {
        assert!(pair[0].starts_with("JOB "), "{text}");
        (pair[0].split(' ').nth(1).unwrap().to_owned(), pair[1].to_owned())
    };
    lines.chunks(2).map(job).collect()
}

#[track_caller]
fn only_job(cluster: &mut Cluster, subscriber: Client, body: &str) -> String {
    cluster.settle();
    let [(id, sent)] = jobs(cluster, subscriber).try_into().expect("one job");
    assert_eq!(sent, body);
    id
}

fn count(cluster: &mut Cluster, node: usize) -> String {
    cluster.settle();
    let asker = cluster.open(node, "SUBSCRIBERS t");
    cluster.read(asker)
}

#[test]
fn a_call_waits_for_a_subscriber_on_another_node_and_gives_it_the_time_that_remains() {
    let mut cluster = Cluster::joined(2);
    let caller = cluster.open(0, "CALL t hello");
    cluster.sleep(0, 1950);
    let subscriber = cluster.open(1, "SUBSCRIBE t");
    cluster.settle();
    assert_eq!(cluster.read(subscriber), "ACK\nJOB 2 5 timeout=3.050\nhello\n");
    cluster.send(subscriber, "REPLY 2 HELLO");
    cluster.settle();
    assert_eq!(cluster.read(caller), "HELLO\n");
    cluster.close(subscriber);
    cluster.settle();
    cluster.assert_nothing_is_kept();
}

#[test]
fn both_sides_of_a_split_work_and_the_views_merge() {
    let mut cluster = Cluster::joined(3);
    let [near, far] = [0, 2].map(|node| cluster.open(node, "SUBSCRIBE t"));
    assert_eq!(count(&mut cluster, 1), "2\n");
    cluster.split(0, 2);
    cluster.split(1, 2);
    let late = cluster.open(2, "SUBSCRIBE t");
    cluster.close(far);
    for (node, subscriber) in [(1, near), (2, late)] {
        assert_eq!(count(&mut cluster, node), "1\n");
        let caller = cluster.open(node, "CALL_BYTES t 1 no_wait=1\nx");
        let job = only_job(&mut cluster, subscriber, "x");
        cluster.send(subscriber, &format!("REPLY {job} y"));
        cluster.settle();
        assert_eq!(cluster.read(caller), "RESULT 1\ny\n");
    }
    cluster.split(0, 1);
    let alone = cluster.open(1, "CALL_BYTES t 1 no_wait=1\nx");
    assert!(cluster.read(alone).starts_with("ERR NO_SUBSCRIBERS"));
    [(0, 1), (0, 2), (1, 2)].into_iter().for_each(|(one, other)| cluster.join(one, other));
    assert_eq!([0, 1, 2].map(|node| count(&mut cluster, node)), ["2\n"; 3]);
}

#[test]
fn a_call_moves_on_when_its_subscriber_fails_leaves_or_is_cut_off() {
    for mishap in ["fails", "leaves", "is cut off"] {
        let mut cluster = Cluster::joined(3);
        let first = cluster.open(1, "SUBSCRIBE t");
        let caller = cluster.open(0, "CALL t x");
        let job = only_job(&mut cluster, first, "x");
        let second = cluster.open(2, "SUBSCRIBE t");
        cluster.settle();
        match mishap {
            "fails" => cluster.send(first, &format!("FAIL {job}")),
            "leaves" => cluster.close(first),
            _ => cluster.split(0, 1),
        }
        // One job, so the subscriber's node did not retry as well.
        let job = only_job(&mut cluster, second, "x");
        cluster.send(second, &format!("FAIL {job}"));
        cluster.settle();
        assert!(cluster.read(caller).starts_with("ERR FAILED"), "{mishap}");
    }
}

#[test]
fn an_abandoned_job_keeps_its_slot_and_its_reply_reaches_nobody() {
    let mut cluster = Cluster::joined(2);
    let subscriber = cluster.open(1, "SUBSCRIBE t");
    let caller = cluster.open(0, "CALL t x");
    let abandoned = only_job(&mut cluster, subscriber, "x");
    cluster.split(0, 1);
    cluster.join(0, 1);
    cluster.settle();
    assert_eq!(cluster.read(subscriber), "");
    cluster.send(subscriber, &format!("REPLY {abandoned} stale"));
    let job = only_job(&mut cluster, subscriber, "x");
    cluster.send(subscriber, &format!("REPLY {job} fresh"));
    cluster.settle();
    assert_eq!(cluster.read(caller), "fresh\n");
}

#[test]
fn a_slot_kept_for_a_caller_that_has_gone_is_given_back() {
    let mut cluster = Cluster::joined(2);
    let subscriber = cluster.open(1, "SUBSCRIBE t");
    cluster.open(1, "CALL t first");
    let job = only_job(&mut cluster, subscriber, "first");
    let remote = cluster.open(0, "CALL t second");
    cluster.settle();
    cluster.close(remote);
    cluster.send(subscriber, &format!("REPLY {job} done"));
    cluster.open(1, "CALL t third");
    only_job(&mut cluster, subscriber, "third");
}

#[test]
fn each_subscriber_has_the_same_chance_wherever_it_is() {
    let mut cluster = Cluster::joined(3);
    let subscribers = [0, 1, 1, 1, 2].map(|node| cluster.open(node, "SUBSCRIBE t window=1000"));
    cluster.settle();
    for _ in 0..500 {
        cluster.open(0, "CALL t x");
    }
    cluster.settle();
    let shares = subscribers.map(|subscriber| jobs(&mut cluster, subscriber).len());
    assert!(
        shares.iter().sum::<usize>() == 500 && shares.iter().all(|it| (70..130).contains(it)),
        "{shares:?}"
    );
}

#[test]
fn a_busy_subscriber_is_shared_between_its_own_node_and_the_others() {
    let mut cluster = Cluster::joined(3);
    let subscriber = cluster.open(0, "SUBSCRIBE t");
    let mut served = [0; 3];
    for node in [0, 0, 1, 1, 2, 2] {
        cluster.open(node, &format!("CALL t {node}"));
    }
    for _ in 0..300 {
        cluster.settle();
        let [(job, body)] = jobs(&mut cluster, subscriber).try_into().expect("a window of one");
        let node: usize = body.parse().unwrap();
        served[node] += 1;
        cluster.send(subscriber, &format!("REPLY {job} done"));
        cluster.open(node, &format!("CALL t {node}"));
    }
    assert!(served.iter().all(|&share| share > 50), "{served:?}");
}

#[test]
fn a_caller_that_shuns_the_free_subscriber_does_not_block_those_behind_it() {
    let mut cluster = Cluster::joined(1);
    let slow = cluster.open(0, "SUBSCRIBE t");
    cluster.open(0, "CALL t held");
    only_job(&mut cluster, slow, "held");
    let picky = cluster.open(0, "SUBSCRIBE t");
    let callers = ["a", "b", "c"].map(|body| cluster.open(0, &format!("CALL t {body}")));
    for body in ["a", "b", "c"] {
        let job = only_job(&mut cluster, picky, body);
        cluster.send(picky, &format!("FAIL {job}"));
    }
    cluster.close(slow);
    assert!(callers.iter().all(|&caller| cluster.read(caller).starts_with("ERR FAILED")));
}

#[test]
fn a_reply_that_comes_too_late_never_answers_the_next_call() {
    let mut cluster = Cluster::joined(1);
    let subscriber = cluster.open(0, "SUBSCRIBE t window=2");
    let caller = cluster.open(0, "CALL t first");
    let stale = only_job(&mut cluster, subscriber, "first");
    cluster.sleep(0, 5000);
    assert!(cluster.read(caller).starts_with("ERR TIMEOUT"));
    cluster.send(caller, "CALL t second");
    let fresh = only_job(&mut cluster, subscriber, "second");
    cluster.send(subscriber, &format!("REPLY {stale} one\nREPLY {fresh} two"));
    assert_eq!(cluster.read(caller), "two\n");
}

#[test]
fn a_waiting_call_outlasts_crowded_buffers() {
    let mut cluster = Cluster::joined(1);
    let (subscriber, body) = (cluster.open(0, "SUBSCRIBE t"), "x".repeat(40_000));
    let caller = cluster.open(0, &format!("CALL t {body}"));
    let job = only_job(&mut cluster, subscriber, &body);
    cluster.nodes[0].store.crowded = true;
    cluster.send(subscriber, &format!("REPLY {job} done"));
    assert_eq!(cluster.read(caller), "done\n");
}

#[test]
fn a_call_that_its_protocol_refused_while_it_waited_never_answers_the_next() {
    let mut cluster = Cluster::joined(1);
    let (subscriber, body) = (cluster.open(0, "SUBSCRIBE t"), "x".repeat(5000));
    let caller = cluster.open(0, &format!("CALL t {body}"));
    let job = only_job(&mut cluster, subscriber, &body);
    cluster.nodes[0].store.max_message = 100;
    cluster.send(subscriber, &format!("REPLY {job} stale"));
    assert!(cluster.read(caller).starts_with("ERR TOO_LARGE"));
    cluster.send(caller, "CALL t next");
    only_job(&mut cluster, subscriber, "next");
    assert_eq!(cluster.read(caller), "");
}

/// A subscriber, its window, and its unanswered jobs.
type Worker = (Client, usize, Vec<(String, String)>);

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_happens_each_call_gets_its_own_answer(events in prop::collection::vec((0..20, 0..60_usize), 0..300)) {
        let mut cluster = Cluster::joined(3);
        let (mut workers, mut callers) = (Vec::<Worker>::new(), BTreeMap::new());
        // The calls that some subscriber holds or has answered. Only a split may hand one out again.
        let (mut taken, mut has_split) = (BTreeSet::new(), false);
        for (number, (event, pick)) in events.into_iter().enumerate() {
            let (node, other, nth) = (pick % 3, (pick % 3 + 1 + pick / 3 % 2) % 3, pick % workers.len().max(1));
            match event {
                0 => {
                    let window = 1 + pick / 30;
                    workers.push((cluster.open(node, &format!("SUBSCRIBE t window={window}")), window, Vec::new()));
                }
                1 if !workers.is_empty() && pick < 40 => {
                    let (client, _, held) = workers.remove(nth);
                    held.iter().for_each(|(_, body)| _ = taken.remove(body));
                    cluster.close(client);
                }
                2 if pick < 12 && cluster.links.contains_key(&(node, other)) => {
                    cluster.split(node, other);
                    has_split = true;
                }
                2 if !cluster.links.contains_key(&(node, other)) => cluster.join(node, other),
                3 if pick < 20 => callers.pop_last().into_iter().for_each(|(_, client)| cluster.close(client)),
                4..=6 => _ = callers.insert(number, cluster.open(node, &format!("CALL t {number}"))),
                7..=10 => if let Some((client, _, held)) = workers.get_mut(nth) && let Some((job, body)) = held.pop() {
                    cluster.send(*client, &if event == 7 { format!("FAIL {job}") } else { format!("REPLY {job} {body}") });
                    if event == 7 {
                        taken.remove(&body);
                    }
                },
                _ => _ = cluster.deliver(node, other),
            }
            for (client, window, held) in &mut workers {
                for (job, body) in jobs(&mut cluster, *client) {
                    prop_assert!(taken.insert(body.clone()) || has_split, "{body} was handed out twice");
                    held.push((job, body));
                }
                prop_assert!(held.len() <= *window);
            }
        }

        // With the links back and everyone answering, no call may be left waiting.
        for (one, other) in [(0, 1), (0, 2), (1, 2)] {
            if !cluster.links.contains_key(&(one, other)) {
                cluster.join(one, other);
            }
        }
        workers.push((cluster.open(0, "SUBSCRIBE t"), 1, Vec::new()));
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            cluster.settle();
            for (client, _, held) in &mut workers {
                for (job, body) in held.drain(..).chain(jobs(&mut cluster, *client)) {
                    cluster.send(*client, &format!("REPLY {job} {body}"));
                    is_busy = true;
                }
            }
        }
        for (number, caller) in callers {
            let answer = cluster.read(caller);
            prop_assert!(answer == format!("{number}\n") || answer.starts_with("ERR FAILED"), "{number}: {answer:?}");
        }
        workers.into_iter().for_each(|(client, ..)| cluster.close(client));
        cluster.settle();
        cluster.assert_nothing_is_kept();
    }
}
