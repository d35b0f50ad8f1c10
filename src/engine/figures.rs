//! The engine's part of `/metrics` and `/stats`.

use hopperq_router::Handler;

use super::{Engine, Socket};

impl<H: Handler, S: Socket> Engine<H, S> {
    /// Call it before a turn if `store.figures.wanted` is set.
    pub fn publish_figures(&mut self) {
        let index_bytes = self.store.structures.footprint().memory_bytes;
        let (limits, figures) = (&self.limits, &mut self.store.figures);
        for (name, help, count) in [
            ("connections", "Open client connections.", self.connections.len()),
            ("connections_limit", "The value of --max-connections.", limits.max_connections),
            ("waiting_connections", "Connections that wait, as in a long poll.", self.waiters.len()),
            (
                "buffered_bytes",
                "Unfinished requests and unsent replies.",
                self.input_bytes + self.output_bytes,
            ),
            ("buffered_limit_bytes", "The value of --max-buffered.", limits.max_buffered_bytes),
        ] {
            figures.set(name, help, count as u64);
        }
        figures.set("index_bytes", "Memory for indexes and filters, as --max-memory counts it.", index_bytes);
        figures.set("index_limit_bytes", "The value of --max-memory.", limits.max_memory_bytes);
        figures.set("disk_bytes", "The log and the last snapshot.", self.journal.stored_bytes());
        let room = self.store.ledger.room.disk_bytes;
        figures.set("disk_room_bytes", "What may still be written before pushes are refused.", room);
    }
}
