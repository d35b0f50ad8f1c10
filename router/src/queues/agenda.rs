//! What happens to queues as time passes.

use std::time::Duration;

use super::change::{Change, Settings, State};
use super::queue::Queue;
use super::{Open, items, leases};
use crate::{Name, Time};

/// About a quarter of a millisecond of work, so that a million timers due together do not freeze the loop.
const STEPS_PER_TICK: usize = 1000;

pub(super) fn tick(queues: &mut Open<'_>) {
    let now = queues.now();
    queues.volatile().turn_time = now;
    let mut steps = 0..STEPS_PER_TICK;
    while steps.next().is_some()
        && let Some(((_, name), ())) = queues.agenda.first().filter(|((time, _), ())| *time <= now)
    {
        let name = name.clone();
        let mut busy = run_one_timer(queues, &name);
        while busy && steps.next().is_some() {
            busy = run_one_timer(queues, &name);
        }
        if busy {
            // To the back of what is due, so that other queues' timers do not wait for all of this one's.
            queues.volatile().book(&name, now);
        } else {
            retire_or_book(queues, &name);
        }
    }
}

/// False if none is due.
fn run_one_timer(queues: &mut Open<'_>, name: &Name<'_>) -> bool {
    let (Some(queue), now) = (queues.get(name), queues.now()) else { return false };
    if let Some((_, id)) = queue.detailed().first_timer().filter(|(time, _)| *time <= now) {
        let details = queue.get(id).expect("a timer has its message").details;
        match details.state {
            State::Leased { .. } => leases::fail(queues, name, id, details, Duration::ZERO, None),
            _ => leases::requeue(queues, name, id, details, Duration::ZERO),
        }
    } else if let Some((_, key)) = queue.extras().dedup.first_timer().filter(|(time, _)| *time <= now) {
        queues.commit(Change::Forget { queue: name.borrowed(), key });
    } else {
        return items::merge_twins(queues, name);
    }
    true
}

fn retire_or_book(queues: &mut Open<'_>, name: &Name<'_>) {
    let now = queues.now();
    if queues.get(name).is_some_and(|queue| queue.used_at == Time::default()) {
        // Recovered from disk. The time that the server was down does not count as idle.
        queues.volatile().mark_used(name);
    }
    let Some(queue) = queues.get(name) else { return };
    let (expire_idle, forget_after) = (queues.config.expire_idle, queues.config.forget_after());
    let (forget_at, expire_at) =
        (queue.used_at + forget_after, expire_idle.map_or(Time::NEVER, |limit| queue.used_at + limit));
    let looks = [forget_at, expire_at, now + forget_after].into_iter().filter(|look| *look > now);
    let next_look = looks.fold(queue.next_due(), Time::min);
    let is_bare = *queue.settings() == Settings::default() && queue.extras().dedup.len() == 0;
    if queue.held() > 0 && expire_at <= now && is_at_rest(queue) {
        log::info!("dropping {} messages of the idle queue {:?} (--expire-idle)", queue.held(), &**name);
        let queue = name.borrowed();
        queues.commit(if is_bare { Change::Delete { queue } } else { Change::Purge { queue } });
    } else if queue.held() == 0 && forget_at <= now && is_bare {
        queues.commit(Change::Delete { queue: name.borrowed() });
    }
    queues.volatile().book(name, next_look);
}

/// A queue with a lease, a delay or a delivery under way is still in use.
fn is_at_rest(queue: &Queue) -> bool {
    queue.held() == queue.ready()
}
