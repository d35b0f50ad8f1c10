//! Random statements, time and restarts, after each of which the queues must match the reference.

use std::fmt::Display;

use hopperq_router::queues::Config;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::bench::Bench;
use crate::reference::{QUEUES, Reference, Send, Settings, State, body, dead_letter};

#[derive(Clone, Debug)]
enum Action {
    Send(Send),
    Pop,
    /// Up to this many of the pops under way arrive, or never will.
    Settle(Index, usize, bool),
    Take(u64),
    /// On the receipt that was given this many before the latest.
    Conclude(usize, Verdict),
    Configure(Settings),
    Cancel(Index),
    Move(usize),
    Purge,
    Drop,
    Pass(u64),
    Snapshot,
    Restart,
    DumpAndRestore,
}

#[derive(Clone, Copy, Debug)]
enum Verdict {
    Done,
    Release,
    Retry(Option<u64>),
    Touch(u64),
}

fn action() -> impl Strategy<Value = Action> {
    // Few and close together, so that deadlines often meet the clock and each other exactly.
    let millis = || select(&[1, 2, 999, 1000, 2000, 4000, 299_000, 300_000][..]);
    let send =
        (weighted(0.3, -1..12), weighted(0.2, millis()), weighted(0.2, millis()), weighted(0.2, 0..2_u8));
    let settings = (weighted(0.7, 1..4_u32), weighted(0.3, 1..6_usize), weighted(0.2, millis()));
    let verdict = prop_oneof![
        Just(Verdict::Done),
        Just(Verdict::Release),
        Just(Verdict::Retry(None)),
        prop_oneof![Just(0), millis()].prop_map(|delay| Verdict::Retry(Some(delay))),
        millis().prop_map(Verdict::Touch),
    ];
    prop_oneof![
        24 => send.prop_map(|(priority, delay, ttl, dedup)| Action::Send(Send { priority, delay, ttl, dedup })),
        12 => Just(Action::Pop),
        5 => (any::<(Index, bool)>(), 1..4_usize).prop_map(|((first, arrived), count)| Action::Settle(first, count, arrived)),
        18 => millis().prop_map(Action::Take),
        16 => (0..3_usize, verdict).prop_map(|(age, verdict)| Action::Conclude(age, verdict)),
        4 => settings.prop_map(|(max_attempts, max_length, ttl)| Action::Configure(Settings { max_attempts, max_length, ttl })),
        2 => any::<Index>().prop_map(Action::Cancel),
        2 => (0..QUEUES.len()).prop_map(Action::Move),
        1 => prop_oneof![Just(Action::Purge), Just(Action::Drop)],
        10 => millis().prop_map(Action::Pass),
        6 => prop_oneof![Just(Action::Snapshot), Just(Action::Restart), Just(Action::DumpAndRestore)],
    ]
}

struct Trial {
    bench: Bench,
    reference: Reference,
    /// Every receipt so far, and the pops under way, each with its message.
    receipts: Vec<(String, u64)>,
    popped: Vec<u64>,
}

fn option(name: &str, value: Option<impl Display>, unit: &str) -> String {
    value.map_or_else(String::new, |value| format!(" {name}={value}{unit}"))
}

fn acknowledged(outcome: Result<u64, &str>) -> String {
    outcome.map_or_else(|code| format!("ERR {code}"), |number| format!("ACK {number}"))
}

impl Trial {
    /// Errors are compared by their codes.
    fn expect(&mut self, queue: usize, statement: &str, expected: &str) {
        let reply = self.bench.ask(QUEUES[queue], statement);
        assert!(
            reply == expected || expected.starts_with("ERR") && reply.starts_with(expected),
            "{statement}: {reply}, not {expected}"
        );
    }

    fn act(&mut self, queue: usize, action: Action) {
        let reference = &mut self.reference;
        match action {
            Action::Send(send) => {
                let body = body(reference.last_id + 1);
                let options = option("priority", send.priority, "")
                    + &option("delay", send.delay, "ms")
                    + &option("ttl", send.ttl, "ms")
                    + &option("dedup", send.dedup, "");
                let reply = acknowledged(reference.send(queue, send));
                self.expect(queue, &format!("SEND {}{options}\n{body}", body.len()), &reply);
            }
            Action::Pop => {
                let front =
                    reference.front(queue).inspect(|&id| reference.find(id).unwrap().state = State::Popped);
                self.popped.extend(front);
                self.expect(queue, "POP", &front.map(body).unwrap_or_default());
            }
            Action::Settle(..) if self.popped.is_empty() => {}
            Action::Settle(first, count, arrived) => {
                let first = first.index(self.popped.len());
                let run = first..self.popped.len().min(first + count);
                self.bench.settle(run.clone(), arrived);
                run.for_each(|_| self.settle(first, arrived));
            }
            Action::Take(lease) => self.take(queue, lease),
            Action::Conclude(age, verdict) => self.conclude(queue, age, verdict),
            Action::Configure(settings) => {
                reference.settings[queue] = settings;
                let or_none = |value: Option<String>| value.unwrap_or("none".into());
                let statement = format!(
                    "SETTINGS max_attempts={} max_length={} ttl={} dead_letter={}",
                    or_none(settings.max_attempts.map(|count| count.to_string())),
                    or_none(settings.max_length.map(|count| count.to_string())),
                    or_none(settings.ttl.map(|ttl| format!("{ttl}ms"))),
                    QUEUES[dead_letter(queue)],
                );
                assert!(self.bench.ask(QUEUES[queue], &statement).starts_with('{'));
            }
            Action::Cancel(which) => {
                let id = which.index(reference.last_id as usize + 1) as u64;
                let is_there = reference.find(id).is_some_and(|message| message.queue == queue);
                reference.messages.retain(|message| (message.id, message.queue) != (id, queue));
                self.expect(queue, &format!("CANCEL {id}"), if is_there { "ACK" } else { "ERR NOT_FOUND" });
            }
            Action::Move(to) => {
                let reply = acknowledged(reference.move_all(queue, to));
                self.expect(queue, &format!("MOVE {}", QUEUES[to]), &reply);
            }
            Action::Purge => {
                reference.messages.retain(|message| message.queue != queue);
                self.expect(queue, "PURGE", "ACK");
            }
            Action::Drop => {
                reference.messages.retain(|message| message.queue != queue);
                reference.keys.retain(|key| key.0 != queue);
                reference.settings[queue] = Settings::default();
                self.expect(queue, "DROP", "ACK");
            }
            Action::Pass(millis) => {
                reference.pass(millis);
                self.bench.pass(millis);
            }
            Action::Snapshot => self.bench.snapshot(),
            Action::Restart => self.recover(Bench::restart),
            Action::DumpAndRestore => self.recover(Bench::dump_and_restore),
        }
        self.reference.pass(0);
        self.bench.pass(0);
    }

    fn settle(&mut self, position: usize, arrived: bool) {
        let id = self.popped.remove(position);
        if arrived {
            self.reference.remove(id);
        } else if let Some(message) = self.reference.find(id) {
            message.state = State::Ready;
        }
    }

    fn recover(&mut self, how: fn(&mut Bench)) {
        how(&mut self.bench);
        (0..self.popped.len()).for_each(|_| self.settle(0, false));
    }

    fn take(&mut self, queue: usize, lease: u64) {
        let reply = self.bench.ask(QUEUES[queue], &format!("TAKE lease={lease}ms"));
        let Some(id) = self.reference.front(queue) else { return assert_eq!(reply, "EMPTY") };
        let state = State::Leased(self.reference.now + lease, self.receipts.len());
        let message = self.reference.find(id).unwrap();
        (message.state, message.attempts) = (state, message.attempts + 1);
        let receipt = reply.split(' ').find_map(|word| word.strip_prefix("receipt=")).expect(&reply);
        let (body, attempts, priority) = (body(id), message.attempts, message.priority);
        let head =
            format!("MSG {id} {} receipt={receipt} attempts={attempts} priority={priority}", body.len());
        assert_eq!(reply, format!("{head}\n{body}"));
        assert!(self.receipts.iter().all(|(earlier, _)| earlier != receipt));
        self.receipts.push((receipt.into(), id));
    }

    fn conclude(&mut self, queue: usize, age: usize, verdict: Verdict) {
        let Some(lease) = self.receipts.len().checked_sub(age + 1) else { return };
        let ((receipt, id), now) = (self.receipts[lease].clone(), self.reference.now);
        let statement = match verdict {
            Verdict::Done => format!("DONE {receipt}"),
            Verdict::Release => format!("RELEASE {receipt}"),
            Verdict::Retry(delay) => format!("RETRY {receipt}{}", option("delay", delay, "ms")),
            Verdict::Touch(length) => format!("TOUCH {receipt} lease={length}ms"),
        };
        let held =
            self.reference.find(id).filter(|it| matches!(it.state, State::Leased(_, it) if it == lease));
        let Some(message) = held else { return self.expect(queue, &statement, "ERR STALE_RECEIPT") };
        match verdict {
            Verdict::Done => self.reference.remove(id),
            Verdict::Release => (message.state, message.attempts) = (State::Ready, message.attempts - 1),
            Verdict::Retry(delay) => self.reference.fail(id, delay),
            Verdict::Touch(length) => message.state = State::Leased(now + length, lease),
        }
        self.expect(queue, &statement, "ACK");
    }

    fn compare(&mut self, queue: usize) {
        let mut ask = |statement: &str| self.bench.ask(QUEUES[queue], statement).parse::<Value>().unwrap();
        let (mut listed, mut after) = (Vec::new(), Some(String::new()));
        while let Some(start) = after {
            let page = ask(&format!("LIST max=4{start}"));
            listed.extend_from_slice(page["messages"].as_array().unwrap());
            after = page["next"].as_u64().map(|id| format!(" after={id}"));
        }
        assert_eq!((ask("STATS"), listed), self.reference.view(queue), "{}", QUEUES[queue]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn queues_behave_as_the_reference_does(
        actions in prop::collection::vec((select(&[0, 0, 0, 1, 1, 2][..]), action()), 1..200)
    ) {
        let reference = Reference { now: Bench::START.0, ..Reference::default() };
        let mut trial = Trial { bench: Bench::new(Config::default()), reference, receipts: Vec::new(), popped: Vec::new() };
        for (queue, action) in actions {
            trial.act(queue, action);
            (0..QUEUES.len()).for_each(|queue| trial.compare(queue));
        }
        (0..QUEUES.len()).for_each(|queue| trial.act(queue, Action::Drop));
        assert!(trial.bench.is_empty(), "the footprint has drifted");
    }
}
