//! What happens in a run: a time of troubles, and then a calm in which every message must come out.

use std::time::Duration;

use crate::random::Random;
use crate::tally::Tally;
use crate::workload::{Author, Intent, ORDERED, SHARED};
use crate::world::{SEATS, World};

const SPELLS: usize = 6;
const EVENTS_PER_SPELL: usize = 400;
/// The seat of the ordered queue's consumer.
const FIRST: usize = 0;
/// Longer than any lease, even one of `200ms` that a half-close has cut to `200m`.
const LONG_TIME: Duration = Duration::from_secs(4 * 3600);

/// Conditions that last for a while, since some faults need a backlog or a stall to build up.
struct Spell {
    seats: usize,
    pushes: usize,
    /// One chance in this many is taken to write the log, or a snapshot. Large numbers are stalls.
    log_delay: usize,
    snapshot_delay: usize,
}

pub fn run(seed: u64) -> Tally {
    let mut world = World::new(seed);
    for _ in 0..SPELLS {
        let random = &world.random;
        let spell = Spell {
            seats: random.pick(&[1, 2, SEATS, SEATS]),
            pushes: random.pick(&[1, 4, 4, 9]),
            log_delay: random.pick(&[1, 1, 3, 40]),
            snapshot_delay: random.pick(&[1, 1, 5, 40]),
        };
        let mut disk = world.disk.state();
        disk.foreign_bytes = 0;
        if random.one_in(8) {
            disk.foreign_bytes = disk.free_bytes();
        }
        drop(disk);
        for _ in 0..EVENTS_PER_SPELL {
            happen(&mut world, &spell);
        }
    }
    drain(&mut world);
    world.examiner.tally
}

fn happen(world: &mut World, spell: &Spell) {
    let seat = world.random.within(0..spell.seats);
    match world.random.within(0..100) {
        0..25 => ask(world, seat, spell),
        25..45 => world.act(seat, |client, _, random| client.send(|count| random.share_of(count))),
        45..70 => world.act(seat, |client, ledger, random| {
            client.receive(ledger, |count| random.share_of(count));
            if random.one_in(4) { None } else { client.acknowledge() }
        }),
        70..82 if world.random.one_in(spell.log_delay) => world.write_log(),
        82..90 if world.random.one_in(spell.snapshot_delay) => world.write_snapshot(),
        90..97 => world.pass(Duration::from_millis(world.random.pick(&[1, 1, 20, 20, 300, 1500]))),
        97.. => trouble(world, seat),
        _ => {}
    }
    if !world.random.one_in(3) {
        world.turn_if_due();
    }
}

fn ask(world: &mut World, seat: usize, spell: &Spell) {
    if world.seats[seat].is_none() && !world.engine.store.stopping {
        world.connect(seat, world.random.one_in(2), world.random.pick(&[100, 2000, 1 << 20]));
    }
    world.act(seat, |client, ledger, random| {
        if client.has_vanished && random.one_in(8) {
            return client.break_off();
        }
        for _ in 0..random.pick(&[1, 1, 2, 8]) {
            if client.unanswered.len() < 30 {
                Author { client, ledger, random }.ask_anything(spell.pushes, seat == FIRST);
            }
        }
        client.send(|count| random.share_of(count))
    });
}

fn trouble(world: &mut World, seat: usize) {
    match world.random.within(0..64) {
        0..8 => world.act(seat, |client, _, _| client.half_close()),
        8..14 => world.act(seat, |client, _, _| client.break_off()),
        14..20 => world.seats[seat].iter_mut().for_each(|client| client.has_vanished = true),
        20 => world.disk.state().coming_failure = Some(Random::new(world.random.number())),
        21 => {
            world.engine.stop();
            world.wake();
        }
        22 => world.pass(LONG_TIME),
        23..26 => world.step_wall_clock(),
        26..36 => world.examiner.check(&world.engine.store, &mut world.engine.journal),
        _ => world.flip_bit(),
    }
}

/// With the troubles over and no restart, every request is answered, and the space comes back.
fn drain(world: &mut World) {
    world.steps_per_crash = None;
    let mut disk = world.disk.state();
    (disk.foreign_bytes, disk.coming_failure) = (0, None);
    drop(disk);
    for seat in 0..SEATS {
        world.act(
            seat,
            |client, _, _| if client.has_vanished { client.break_off() } else { client.half_close() },
        );
    }
    settle(world, "every connection ends", |world| {
        world.seats.iter().all(Option::is_none)
            && !world.engine.store.stopping
            && !world.disk.state().has_failed
    });
    world.pass(LONG_TIME);
    world.connect(FIRST, false, 1 << 20);
    for queue in [ORDERED, SHARED[0], SHARED[1]] {
        while converse(world, |author| (0..10).for_each(|_| author.pop(queue, 0))) {}
    }
    converse(world, |author| author.line(Intent::Stateless, "PING"));
    world.examiner.ledger.check_holdings(std::iter::empty());

    converse(world, |author| author.clear_the_rest());
    settle(world, "the space comes back", |world| {
        let disk = world.disk.state();
        disk.used_bytes() < disk.total_bytes / 2 && world.engine.store.ledger.room.disk_bytes > 0
    });
    let pushed_and_popped = converse(world, |author| {
        author.push(ORDERED);
        author.pop(ORDERED, 0);
    });
    assert!(pushed_and_popped, "stuck: an empty server refuses a push");
    converse(world, |author| author.line(Intent::Stateless, "PING"));
    let image = world.disk.state().image.clone();
    world.examiner.cut_power(&image);
}

/// Makes requests and takes their replies. True if those held any message.
fn converse(world: &mut World, write: impl FnOnce(&mut Author<'_>)) -> bool {
    let deliveries = world.examiner.ledger.deliveries;
    world.act(FIRST, |client, ledger, random| {
        write(&mut Author { client, ledger, random });
        client.send(|count| count)
    });
    settle(world, "every request is answered", |world| {
        world.seats[FIRST].as_ref().unwrap().unanswered.is_empty()
    });
    world.examiner.ledger.deliveries > deliveries
}

/// Runs with a sound disk and network until something holds.
fn settle(world: &mut World, what: &str, holds: impl Fn(&World) -> bool) {
    for _ in 0..2000 {
        for seat in 0..SEATS {
            world.act(seat, |client, ledger, _| {
                client.receive(ledger, |count| count);
                client.acknowledge()
            });
        }
        if holds(world) {
            return;
        }
        world.write_log();
        world.write_snapshot();
        let Some(next_turn) = world.next_turn else { break };
        world.pass(next_turn.saturating_sub(world.clock.elapsed));
        world.turn_if_due();
    }
    panic!("stuck: waiting until {what}");
}
