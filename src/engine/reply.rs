//! Sending replies once they are safe, learning whether they arrived, timeouts, and closing.

use std::io;
use std::time::Duration;

use hopperq_router::{Handler, Time};

use super::connection::{Connection, Phase, Socket};
use super::run::OUTPUT_BYTES_FOR_ALL;
use super::{Engine, GRACE};

/// No event tells of a TCP acknowledgement, so it is polled for: soon at first, then ever less often.
const SOONEST_CHECK: Duration = Duration::from_millis(2);
const LATEST_CHECK: Duration = Duration::from_millis(250);
/// How long a peer gets to close after we have.
const LINGER: Duration = Duration::from_secs(5);
/// How long a connection over the limit gets to say something, so that it can be refused in its own protocol.
const SURPLUS_PATIENCE: Duration = Duration::from_secs(1);
/// About a millisecond of writes.
const RELEASES_PER_CALL: usize = 256;
/// About half a millisecond of work. A client that never read can leave hundreds of thousands.
const RETURNS_PER_CALL: usize = 2000;

impl<H: Handler, S: Socket> Engine<H, S> {
    pub(super) fn release_synced(&mut self) -> io::Result<()> {
        self.journal.collect(&mut self.store)?;
        let (safe, now) = (self.journal.safe(), self.now());
        let (mut due, mut bytes) = (0, 0);
        while let Some(&(_, id, end)) = self.held.get(due).filter(|(index, ..)| *index <= safe)
            && due < RELEASES_PER_CALL
            && bytes < OUTPUT_BYTES_FOR_ALL as u64
        {
            due += 1;
            let Some(slot) = self.slot_of(id) else { continue };
            let connection = &mut self.connections[slot];
            bytes += end.saturating_sub(connection.released);
            connection.released = connection.released.max(end);
        }
        for _ in 0..due {
            let Some(slot) = self.held.pop_front().and_then(|(_, id, _)| self.slot_of(id)) else { continue };
            self.connections[slot].flush(now, &mut self.spares);
            self.count_buffers(slot);
            if !self.connections[slot].is_touched {
                self.follow_up(slot);
            }
        }
        Ok(())
    }

    pub(super) fn reply_to_touched(&mut self) {
        let (index, safe, now) = (self.journal.index(), self.journal.safe(), self.now());
        let mut touched = std::mem::take(&mut self.touched);
        for slot in touched.drain(..) {
            let connection = &mut self.connections[slot];
            connection.is_touched = false;
            if std::mem::take(&mut connection.peer.saw_state) {
                connection.awaited_index = index;
            }
            let end = connection.output_end();
            if connection.awaited_index <= safe {
                connection.released = end;
            } else if end > connection.sorted || !connection.is_open() {
                self.held.push_back((index, connection.peer.id, end));
            }
            connection.sorted = end;
            connection.flush(now, &mut self.spares);
            if connection.phase != Phase::Runnable && std::mem::take(&mut connection.has_consumed) {
                connection.input.shrink();
            }
            self.count_buffers(slot);
            self.follow_up(slot);
        }
        self.touched = touched;
        self.shed_blocked();
        self.shed_input();
        if !self.stalled.is_empty() && self.held.is_empty() && safe == index && self.journal.allowance() > 0 {
            self.scheduled.append(&mut self.stalled);
        }
    }

    /// Decides what a connection needs next, after its output has been flushed.
    fn follow_up(&mut self, slot: usize) {
        let (now, safe) = (self.now(), self.journal.safe());
        let connection = &mut self.connections[slot];
        let is_overdue = self.stopping_since.is_some_and(|since| now >= since + 2 * GRACE);
        if is_overdue && !connection.readiness.broken {
            self.cut_off(slot);
            return;
        }
        let is_flushed = connection.unsent() == 0 && connection.deliveries.is_empty();
        if connection.phase == Phase::Closing && is_flushed && connection.awaited_index <= safe {
            if !connection.peer.input_ended {
                connection.socket.shut_down_writes();
            }
            (connection.phase, connection.wrote_at) = (Phase::Draining, now);
        }
        if connection.phase == Phase::Draining {
            // Our end of output counts as one unacknowledged byte.
            let is_impatient =
                (self.store.stopping || connection.peer.surplus) && connection.socket.unacknowledged() <= 1;
            if connection.peer.input_ended || is_impatient || now >= connection.wrote_at + LINGER {
                return self.remove(slot);
            }
        }
        let has_work =
            (connection.phase == Phase::Runnable && !connection.is_held() && !connection.is_blocked())
                || (connection.readiness.broken && (!is_flushed || connection.can_read()))
                || (connection.can_read()
                    && matches!(connection.phase, Phase::Idle | Phase::Partial)
                    && connection.unsent() == 0);
        let deadline = self.deadline(&self.connections[slot]);
        if has_work {
            self.schedule(slot);
        }
        // A timer that is too early is left to fire, which is cheaper than moving it for every request.
        let timer = &mut self.connections[slot].timer;
        if deadline < *timer {
            self.timers.remove(&(std::mem::replace(timer, deadline), slot));
            self.timers.insert((deadline, slot));
        }
    }

    fn deadline(&self, connection: &Connection<H, S>) -> Time {
        let now = self.now();
        let next_check = now + now.since(connection.wrote_at).clamp(SOONEST_CHECK, LATEST_CHECK);
        let own = match connection.phase {
            Phase::Waiting(..) => connection.peer.request.deadline.unwrap_or(Time::NEVER),
            Phase::Idle | Phase::Partial => self.input_deadline(connection),
            Phase::Draining if self.store.stopping || connection.peer.surplus => next_check,
            Phase::Draining => connection.wrote_at + LINGER,
            Phase::Runnable | Phase::Closing => Time::NEVER,
        };
        let must_check = connection.awaits_acknowledgement() || self.store.stopping;
        if must_check { own.min(next_check) } else { own }
    }

    fn input_deadline(&self, connection: &Connection<H, S>) -> Time {
        match connection.phase {
            _ if connection.peer.surplus => connection.read_at + SURPLUS_PATIENCE,
            Phase::Partial => connection.read_at + self.limits.request_timeout,
            Phase::Idle if connection.socket.is_opening() => connection.read_at + self.limits.request_timeout,
            _ => Time::NEVER,
        }
    }

    pub(super) fn fire_timers(&mut self) {
        let now = self.now();
        while let Some(&(_, slot)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.timers.pop_first();
            let input_deadline = self.input_deadline(&self.connections[slot]);
            let connection = &mut self.connections[slot];
            connection.timer = Time::NEVER;
            match connection.phase {
                Phase::Waiting(..)
                    if connection.peer.request.deadline.is_some_and(|deadline| deadline <= now) =>
                {
                    self.set_phase(slot, Phase::Runnable);
                }
                // Input that waits unread is our delay, not the sender's.
                Phase::Idle | Phase::Partial if input_deadline <= now && connection.can_read() => {
                    connection.read_at = now
                }
                Phase::Idle | Phase::Partial if input_deadline <= now => {
                    connection.peer.input_stalled = true;
                    self.set_phase(slot, Phase::Runnable);
                }
                _ => {}
            }
            self.schedule(slot);
        }
    }

    /// Tells the structures which deliveries have arrived, and on a broken connection, that the rest never will.
    pub(super) fn settle_deliveries(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        if connection.awaits_acknowledgement() {
            let (arrived, logged) = (connection.arrived(), self.store.ledger.batch.records().len());
            let count = connection.deliveries.partition_point(|(end, _)| *end <= arrived);
            self.store.settle(&mut self.journal.bodies, connection.take_deliveries(count), true);
            if self.store.ledger.batch.records().len() > logged {
                // The removal must be on disk before this connection's next reply or its close.
                connection.peer.saw_state = true;
                self.transactions += count as u64;
            }
        }
        if connection.readiness.broken {
            let count = connection.deliveries.len().min(RETURNS_PER_CALL);
            self.store.settle(&mut self.journal.bodies, connection.take_deliveries(count), false);
            if connection.deliveries.is_empty() {
                connection.discard_output();
            }
        }
        if connection.deliveries.is_empty()
            && connection.deliveries.capacity() > 4
            && connection.input.is_empty()
        {
            connection.deliveries.shrink_to(4);
        }
    }

    /// When output fills its share of the buffers, the clients that have not read for longest lose their connections.
    fn shed_blocked(&mut self) {
        let limit = self.limits.max_buffered_bytes / 2;
        if self.output_bytes <= limit {
            return;
        }
        let blocked = self.connections.iter().filter(|(_, it)| it.is_blocked() && !it.readiness.broken);
        let mut blocked: Vec<_> = blocked.map(|(slot, it)| (it.wrote_at, slot, it.counted_output)).collect();
        blocked.sort_unstable();
        let mut excess = self.output_bytes - limit * 3 / 4;
        for (_, slot, bytes) in blocked {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(bytes);
            log::debug!("closing a connection that does not read its replies (--max-buffered)");
            self.cut_off(slot);
        }
    }

    /// Small requests are let in even when input has filled its share. If they then fill all the buffers,
    /// the connections that hold most are closed.
    fn shed_input(&mut self) {
        let limit =
            self.limits.max_buffered_bytes - self.output_bytes.min(self.limits.max_buffered_bytes / 2);
        if self.input_bytes <= limit {
            return;
        }
        let mut holders: Vec<_> =
            self.connections.iter().map(|(slot, it)| (it.counted_input, slot)).collect();
        holders.sort_unstable();
        let mut excess = self.input_bytes - limit / 4 * 3;
        while excess > 0
            && let Some((bytes, slot)) = holders.pop()
        {
            excess = excess.saturating_sub(bytes);
            log::debug!("closing a connection that holds unfinished input (--max-buffered)");
            if self.connections[slot].phase == Phase::Partial {
                self.connections[slot].peer.input_stalled = true;
                self.set_phase(slot, Phase::Runnable);
                self.schedule(slot);
            } else {
                self.cut_off(slot);
            }
        }
    }

    /// Gives up on a connection. Its next run returns what it has not received.
    pub(super) fn cut_off(&mut self, slot: usize) {
        if self.connections[slot].is_open() {
            self.finish(slot);
        }
        let connection = &mut self.connections[slot];
        connection.socket.abort();
        (connection.readiness.broken, connection.peer.input_ended, connection.is_scheduled) =
            (true, true, false);
        self.schedule(slot);
    }

    fn remove(&mut self, slot: usize) {
        let connection = self.connections.remove(slot);
        self.timers.remove(&(connection.timer, slot));
        self.input_bytes -= connection.counted_input;
        self.output_bytes -= connection.counted_output;
        if self.connections.is_empty() {
            self.connections.shrink_to_fit();
        }
    }
}
