//! Feeding input to handlers, and waking those that wait.

use hopperq_router::host::{Request, Signal};
use hopperq_router::{Handler, Input, Key, Step};

use super::connection::{Phase, Socket};
use super::{Engine, GRACE, HAND_OFF_SPELL};

pub const READ_BYTES: usize = 128 << 10;
/// What is read at a time when buffers are scarce, and ahead of a request that waits.
const SMALL_READ_BYTES: usize = 8 << 10;
/// One connection's budget for a turn.
const STEPS_PER_TURN: usize = 512;
const BYTES_PER_TURN: usize = 256 << 10;
/// Past these the rest wait for the next turn, so that the disk and the clients need not wait for them.
const STEPS_FOR_ALL: usize = 2048;
pub const OUTPUT_BYTES_FOR_ALL: usize = 4 << 20;
/// So that a post to thousands of live readers keeps nobody waiting for thousands of writes.
const YIELDED_PER_TURN: usize = 64;
/// A handler is not called while this much of its output is unsent.
const OUTPUT_BYTES: usize = 256 << 10;
/// When this much of the log is unsynced, those who already wait for it are paused; at the second, everyone.
const BACKLOG_BYTES: u64 = 8 << 20;
const FULL_BACKLOG_BYTES: u64 = 32 << 20;

impl<H: Handler, S: Socket> Engine<H, S> {
    pub(super) fn run_scheduled(&mut self) {
        let resumable = self.yielded.len().min(YIELDED_PER_TURN);
        let mut slots = std::mem::take(&mut self.stalled);
        slots.append(&mut self.scheduled);
        let unserved = self.run_within_budget(slots);
        self.scheduled.splice(..0, unserved);
        let slots = self.yielded.drain(..resumable).collect();
        self.run_within_budget(slots).rev().for_each(|slot| self.yielded.push_front(slot));
    }

    /// Gives back those that must wait for the next turn.
    fn run_within_budget(&mut self, slots: Vec<usize>) -> std::vec::IntoIter<usize> {
        let (mut slots, mut steps, output_limit) =
            (slots.into_iter(), 0, self.output_bytes + OUTPUT_BYTES_FOR_ALL);
        while steps < STEPS_FOR_ALL
            && self.output_bytes < output_limit
            && let Some(slot) = slots.next()
        {
            steps += self.run(slot);
        }
        slots
    }

    /// Gives the number of steps taken.
    fn run(&mut self, slot: usize) -> usize {
        // A connection that closed after it was scheduled may have left its slot to another.
        let Some(connection) = self.connections.get_mut(slot).filter(|it| it.is_scheduled) else { return 0 };
        connection.is_scheduled = false;
        self.touch(slot);
        let steps = self.serve(slot);
        self.follow_signals();
        steps
    }

    fn serve(&mut self, slot: usize) -> usize {
        let now = self.now();
        // A request that was sent after a reply arrived carries the acknowledgement of that reply.
        let (mut steps, mut bytes, mut is_settled) = (0, 0, false);
        while steps < STEPS_PER_TURN && bytes < BYTES_PER_TURN {
            self.store.crowded = self.input_bytes > self.limits.max_buffered_bytes / 2;
            let connection = &mut self.connections[slot];
            let wants_input = match connection.phase {
                Phase::Runnable => connection.input.is_empty(),
                Phase::Waiting(..) => {
                    connection.readiness.hung_up || connection.input.len() < SMALL_READ_BYTES
                }
                _ => true,
            };
            let mut has_news = connection.phase == Phase::Runnable || connection.peer.notified;
            if wants_input
                && connection.can_read()
                && (connection.unsent() < OUTPUT_BYTES || !connection.is_open())
            {
                let is_sparing = self.store.crowded || matches!(connection.phase, Phase::Waiting(..));
                let count = connection
                    .read(&mut self.scratch[..if is_sparing { SMALL_READ_BYTES } else { READ_BYTES }], now);
                (bytes, is_settled) = (bytes + count, false);
                has_news |= count > 0 || connection.peer.input_ended;
                self.count_buffers(slot);
            } else if !has_news {
                break;
            }
            if !std::mem::replace(&mut is_settled, true) {
                self.settle_deliveries(slot);
            }
            if !self.connections[slot].is_open() {
                self.connections[slot].peer.notified = false;
            } else if has_news {
                if !self.may_step(slot) {
                    return steps;
                }
                steps += 1;
                if self.step(slot) == Step::Yield {
                    self.schedule_yielded(slot);
                    return steps;
                }
                self.follow_signals();
            }
        }
        if steps == STEPS_PER_TURN || bytes >= BYTES_PER_TURN {
            self.schedule(slot);
        }
        if !is_settled {
            self.settle_deliveries(slot);
        }
        let patience_is_over = self.stopping_since.is_some_and(|since| now >= since + GRACE);
        match self.connections[slot].phase {
            Phase::Idle if self.store.stopping => self.finish(slot),
            Phase::Runnable | Phase::Partial | Phase::Waiting(..) if patience_is_over => self.finish(slot),
            _ => {}
        }
        steps
    }

    /// Back-pressure. A connection that may not go on is left so that it runs again once it may.
    #[inline]
    fn may_step(&mut self, slot: usize) -> bool {
        let connection = &self.connections[slot];
        let logged = self.store.ledger.batch.records().len() as u64;
        let backlog = self.journal.unwritten_bytes() + logged;
        let is_congested = backlog > if connection.is_held() { BACKLOG_BYTES } else { FULL_BACKLOG_BYTES }
            || logged >= self.journal.allowance()
            || self.output_bytes > self.limits.max_buffered_bytes / 2;
        let has_room = connection.unsent() < OUTPUT_BYTES;
        if has_room && !is_congested {
            return true;
        }
        self.set_phase(slot, Phase::Runnable);
        if has_room && !std::mem::replace(&mut self.connections[slot].is_scheduled, true) {
            self.stalled.push(slot);
        }
        false
    }

    /// Calls the handler once.
    #[inline]
    pub(super) fn step(&mut self, slot: usize) -> Step {
        let connection = &mut self.connections[slot];
        if connection.readiness.broken {
            // No reply can arrive, so not even a wait that outlasts a half-close goes on.
            connection.peer.request.deadline = Some(self.store.ledger.now);
        }
        if connection.peer.output.capacity() == 0 {
            connection.peer.output = self.spares.take();
        }
        let logged = self.store.ledger.batch.records().len();
        let context = &mut self.store.context(&mut self.journal.bodies, &mut connection.peer);
        let step = connection.handler.handle(&connection.input, context);
        connection.peer.notified = false;
        if connection.readiness.broken {
            // A wait that goes on regardless, as for a snapshot, must not come due in every turn.
            connection.peer.request.deadline.take_if(|deadline| *deadline == self.store.ledger.now);
        }
        let reach = std::mem::take(&mut connection.peer.reach);
        // A stream's live reader also looks at memory alone, but only to yield.
        if reach.memory && !reach.stored && step != Step::Yield {
            self.hands_off_until = self.store.ledger.now + HAND_OFF_SPELL;
        }
        self.transactions += u64::from(self.store.ledger.batch.records().len() > logged);
        if !self.store.ledger.deliveries.is_empty() {
            let (end, deliveries) = (connection.output_end(), &mut self.store.ledger.deliveries);
            deliveries.iter().for_each(|&delivery| connection.deliveries.push_back((end, delivery)));
            deliveries.clear();
        }
        let peer = &mut connection.peer;
        let is_over = peer.input_ended || peer.input_stalled;
        let is_refused = peer.surplus && !peer.output.is_empty();
        match (step, connection.phase) {
            _ if is_refused => self.finish(slot),
            (Step::Next(count), _) => {
                connection.input.consume(count);
                (peer.request, connection.has_consumed) = (Request::default(), true);
                self.set_phase(slot, Phase::Runnable);
            }
            (Step::Close, _) => self.finish(slot),
            (Step::Idle | Step::More, _) if is_over => self.finish(slot),
            (Step::Idle, _) => self.set_phase(slot, Phase::Idle),
            (Step::More, Phase::Partial) => {}
            (Step::More, _) => {
                // The time that the request spent behind others is not the sender's delay.
                connection.read_at = self.store.ledger.now;
                self.set_phase(slot, Phase::Partial);
            }
            (Step::Yield, _) => self.set_phase(slot, Phase::Runnable),
            (Step::Wait(key), Phase::Waiting(same, _)) if key == same => {}
            (Step::Wait(key), _) => {
                self.last_waiter += 1;
                self.set_phase(slot, Phase::Waiting(key, self.last_waiter));
            }
        }
        self.count_buffers(slot);
        step
    }

    /// Ends the handler's part.
    pub(super) fn finish(&mut self, slot: usize) {
        self.set_phase(slot, Phase::Closing);
        let connection = &mut self.connections[slot];
        connection.input = Input::default();
        connection.handler.closed(&mut self.store.context(&mut self.journal.bodies, &mut connection.peer));
        connection.peer.request = Request::default();
    }

    #[inline]
    pub(super) fn count_buffers(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        let (input, output) =
            (connection.input.len() + connection.socket.unread_bytes(), connection.peer.output.len());
        self.input_bytes = self.input_bytes + input - std::mem::replace(&mut connection.counted_input, input);
        self.output_bytes =
            self.output_bytes + output - std::mem::replace(&mut connection.counted_output, output);
    }

    /// Runs right after the call that signalled, so that no later request gets ahead of a waiter.
    #[inline]
    pub(super) fn follow_signals(&mut self) {
        let mut position = 0;
        while let Some(&signal) = self.store.ledger.signals.get(position) {
            position += 1;
            match signal {
                Signal::Wake(key) => self.wake(key, false),
                Signal::EndWaits(key) => self.wake(key, true),
                Signal::Notify(id) => {
                    let Some(slot) = self.slot_of(id).filter(|&slot| self.connections[slot].is_open()) else {
                        continue;
                    };
                    self.connections[slot].peer.notified = true;
                    self.step_aside(slot);
                }
            }
        }
        self.store.ledger.signals.clear();
    }

    fn wake(&mut self, key: Key, ends_waits: bool) {
        let (mut next, last, mut at_once) = (0, self.last_waiter, 0..YIELDED_PER_TURN);
        while next <= last
            && let Some((&(_, place), &slot)) = self.waiters.range((key, next)..=(key, last)).next()
        {
            next = place + 1;
            let connection = &mut self.connections[slot];
            if ends_waits {
                connection.peer.request.deadline = Some(self.store.ledger.now);
                if at_once.next().is_none() {
                    self.set_phase(slot, Phase::Runnable);
                    self.schedule_yielded(slot);
                    continue;
                }
            }
            let written = connection.output_end();
            let waits_again = self.step_aside(slot) == Some(Step::Wait(key));
            if waits_again && !ends_waits && self.connections[slot].output_end() == written {
                break;
            }
        }
    }

    /// One step for a connection whose turn it is not. Whatever follows waits for its turn.
    fn step_aside(&mut self, slot: usize) -> Option<Step> {
        self.touch(slot);
        let step = self.may_step(slot).then(|| self.step(slot))?;
        if step == Step::Yield {
            self.schedule_yielded(slot);
        } else if self.connections[slot].phase == Phase::Runnable {
            self.schedule(slot);
        }
        Some(step)
    }
}
