//! Leading a cluster, and ceasing to.

use hopperq_router::host::Standing;
use hopperq_router::{ConnectionId, Handler, Time};

use super::{Engine, Socket};

impl<H: Handler, S: Socket> Engine<H, S> {
    /// From now on requests may use stored data. The journal must hold all of the earlier leaders' frames.
    pub fn lead(&mut self) {
        // The last leader's clock may have been ahead of ours, and time in the log never goes back.
        let behind = self.journal.time().0.saturating_sub(self.now().0);
        self.epoch = Time(self.epoch.0 + behind);
        self.store.ledger.now = Time(self.now().0 + behind);
        (self.store.standing, self.is_paused) = (Standing::Leading, false);
        self.rouse_all();
    }

    /// Runs no request and makes no frame until the next [`Engine::lead`] or [`Engine::resign`].
    pub fn pause(&mut self) {
        self.journal.seal(&mut self.store, 0);
        self.is_paused = true;
    }

    /// Cuts off the connections that have used stored data: what they were to be told may never be safe.
    /// The structures must then be recovered afresh.
    pub fn resign(&mut self) {
        (self.store.standing, self.is_paused) = (Standing::Following, false);
        self.held.clear();
        let users = self.connections.iter().filter(|(_, it)| it.awaited_index > 0 || it.peer.saw_state);
        for slot in users.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.cut_off(slot);
            let connection = &mut self.connections[slot];
            connection.deliveries.clear();
            connection.discard_output();
            (connection.awaited_index, connection.peer.saw_state) = (0, false);
        }
        self.rouse_all();
    }

    pub fn connection(&mut self, id: ConnectionId) -> Option<(&mut H, &mut S)> {
        let slot = self.slot_of(id)?;
        self.connections.get_mut(slot).map(|it| (&mut it.handler, &mut it.socket))
    }

    pub(super) fn is_leading(&self) -> bool {
        self.store.standing == Standing::Leading
    }

    /// A node can have lost the lead without knowing it, so a reply that shows stored data waits for a
    /// majority to take a frame made after it, if only an empty one.
    pub(super) fn needs_confirmation(&self) -> bool {
        let shows_state = |&slot: &usize| {
            let connection = &self.connections[slot];
            connection.peer.saw_state && connection.output_end() > connection.sorted
        };
        self.journal.replication.is_some() && self.is_leading() && self.touched.iter().any(shows_state)
    }
}
