//! Which connections have something to write, and what follows from a write.

use super::connection::Stage;
use super::pause::Pause;
use super::{ConnectionKey, Effect, Shard};
use crate::model::SyncPoint;
use crate::session::{Outbox, Output};
use std::collections::VecDeque;
use std::mem;

/// After this much work the output is written before more is read, while it is still in the cache.
const FLUSH_WORK: usize = 512 << 10;
/// How long a connection that has ended may take over its last packets.
const CLOSE_TIMEOUT_MS: u64 = 2000;
const LINGER_MS: u64 = 1000;

#[derive(Default)]
pub struct Transmit {
    dirty: VecDeque<ConnectionKey>,
    /// Those with packets that wait for a sync.
    holding: VecDeque<ConnectionKey>,
    /// What else waits for one.
    awaited: Vec<(SyncPoint, Box<dyn FnOnce() + Send>)>,
    pub flushed_at_work: usize,
}

impl Transmit {
    pub fn shrink(&mut self) {
        self.dirty.shrink_to(1024);
        self.holding.shrink_to(1024);
    }

    pub fn awaits_sync(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn holding(&self) -> Vec<ConnectionKey> {
        self.holding.iter().copied().collect()
    }

    pub fn is_due(&self) -> bool {
        !self.dirty.is_empty()
    }
}

impl Shard {
    /// The outbox of a connection, which is listed for a write.
    #[inline(always)]
    pub(super) fn outbox_of(&mut self, slot: u32) -> &mut Outbox {
        let connection = &mut self.connections[slot];
        let handle = *connection.outbox.get_or_insert_with(|| self.outboxes.lend());
        if !connection.dirty {
            connection.dirty = true;
            self.transmit.dirty.push_back(self.connections.key(slot));
        }
        &mut self.outboxes[handle]
    }

    /// Whether the driver should end the turn's first part and write, before it reads more.
    #[inline]
    pub fn wants_flush(&self) -> bool {
        self.work - self.transmit.flushed_at_work > FLUSH_WORK
    }

    /// The next connection to write to. The driver answers with [`Shard::handle_written`], also if
    /// it writes nothing.
    pub fn poll_transmit(&mut self) -> Option<(ConnectionKey, &Output)> {
        loop {
            let key = self.transmit.dirty.pop_front()?;
            let Some(slot) = self.connections.slot(key) else { continue };
            let connection = &mut self.connections[slot];
            connection.dirty = false;
            let Some(handle) = connection.outbox else { continue };
            let outbox = &mut self.outboxes[handle];
            if outbox.is_holding() {
                let was_full = !outbox.has_room();
                let synced = self.accounting.wal.synced();
                outbox.release(synced);
                if connection.connack != SyncPoint::default() && connection.connack <= synced {
                    // A client need not ping before it has its CONNACK.
                    (connection.connack, connection.heard_at_ms) =
                        (SyncPoint::default(), self.now.ms);
                }
                if let Some(session) =
                    connection.session().filter(|_| was_full && outbox.has_room())
                {
                    self.mark_hungry(session);
                }
            }
            return Some((key, &self.outboxes[handle].ready));
        }
    }

    pub fn handle_written(&mut self, key: ConnectionKey, bytes: usize) {
        let Some(slot) = self.connections.slot(key) else { return };
        self.counters.bytes_sent.add(bytes as u64);
        if !self.traces.is_empty() {
            self.trace_output(key, bytes);
        }
        let connection = &mut self.connections[slot];
        let Some(handle) = connection.outbox else { return };
        let (large_bytes, outbox) = (self.outboxes.large_bytes(), &mut self.outboxes[handle]);
        let was_full = !outbox.has_room();
        outbox.ready.advance(bytes);
        if outbox.is_holding() && !mem::replace(&mut connection.holding, true) {
            self.transmit.holding.push_back(key);
        }
        let (has_room, is_clogged, is_empty) =
            (outbox.has_room(), outbox.is_clogged(), outbox.is_empty());
        if is_empty {
            outbox.clear(large_bytes);
            self.outboxes.take_back(handle);
            connection.outbox = None;
        }
        match connection.stage {
            Stage::Open { session } => {
                if connection.pause == Some(Pause::Output) && !is_clogged {
                    self.release(key, Pause::Output);
                }
                if was_full && has_room {
                    self.mark_hungry(session);
                }
            }
            Stage::Closing { linger: false } if is_empty => self.close(slot),
            Stage::Closing { linger: true } if is_empty => {
                connection.stage = Stage::Lingering;
                self.effects.push_back(Effect::Linger(key));
                let until_ms = connection.deadline_ms.max(self.now.ms + LINGER_MS);
                self.set_connection_timer(slot, Some(until_ms));
            }
            // The embedding program reads when it likes, and has to find the reason at the end.
            Stage::Closing { .. } if connection.peer.is_embedded() && self.drain.is_none() => {}
            Stage::Closing { .. } if connection.deadline_ms == 0 => {
                self.set_connection_timer(slot, Some(self.now.ms + CLOSE_TIMEOUT_MS));
            }
            _ => {}
        }
    }

    /// A socket that was full takes bytes again.
    pub fn handle_writable(&mut self, key: ConnectionKey) {
        if self.connections.slot(key).is_some_and(|slot| self.connections[slot].outbox.is_some()) {
            self.outbox_of(key.slot);
        }
    }

    /// Calls `then` once all that has been logged so far is on disk.
    pub fn when_synced(&mut self, then: impl FnOnce() + Send + 'static) {
        let sync_point = self.accounting.wal.sync_point();
        self.when_reached(sync_point, then);
    }

    pub(super) fn when_reached(
        &mut self,
        sync_point: SyncPoint,
        then: impl FnOnce() + Send + 'static,
    ) {
        if sync_point > self.accounting.wal.synced() {
            self.transmit.awaited.push((sync_point, Box::new(then)));
        } else {
            then();
        }
    }

    /// What waited for `ticket` is released by the next write.
    pub(super) fn handle_synced(&mut self, sync_point: SyncPoint) {
        self.accounting.wal.set_synced(sync_point);
        self.sync_watch.note_sync();
        self.transmit
            .awaited
            .extract_if(.., |awaited| awaited.0 <= sync_point)
            .for_each(|(_, then)| then());
        while let Some(key) = self.transmit.holding.pop_front() {
            if let Some(slot) = self.connections.slot(key) {
                self.connections[slot].holding = false;
                self.outbox_of(slot);
            }
        }
    }
}
