//! Which connections have something to write, and what follows from a write.

use super::{Connections, Pause, Stage};
use crate::model::SyncPoint;
use crate::session::{Outbox, Output, SessionKey};
use crate::shard::context::Context;
use crate::shard::keys::{ConnectionKey, ConnectionSlot};
use std::mem;

/// Once a turn has written this much, only small outputs go on. It is what its reading may cause.
const TURN_BYTES: usize = 16 << 20;
const SMALL_OUTPUT_BYTES: usize = 16 << 10;

impl Connections {
    /// Returns the outbox of a connection, and lists the connection for a write.
    #[inline(always)]
    pub(super) fn outbox(&mut self, slot: ConnectionSlot) -> &mut Outbox {
        let connection = &mut self.slab[slot.index()];
        let handle = *connection.outbox.get_or_insert_with(|| self.outboxes.lend());
        if !connection.is_unwritten {
            connection.is_unwritten = true;
            self.unwritten.push_back(ConnectionKey { slot, generation: connection.generation });
        }
        &mut self.outboxes[handle]
    }

    pub fn has_unwritten(&self) -> bool {
        !(self.unwritten.is_empty() && self.deferred.is_empty())
    }

    /// Gives a new turn its share of writing, for which those come first that the last has deferred.
    #[inline]
    pub(super) fn begin_writing(&mut self) {
        self.written_bytes = 0;
        while let Some(key) = self.deferred.pop_back() {
            self.unwritten.push_front(key);
        }
    }

    /// Returns whether a connection has packets that wait for a sync.
    pub fn awaits_sync(&self, slot: ConnectionSlot) -> bool {
        self[slot].outbox.is_some_and(|outbox| self.outboxes[outbox].is_holding())
    }

    /// Returns the next connection to write to, with what it may be sent now. `has_room` is told of a
    /// session whose outbox was full and no longer is.
    #[inline]
    pub fn next_to_write(
        &mut self,
        cx: &Context,
        mut has_room: impl FnMut(SessionKey),
    ) -> Option<(ConnectionKey, &Output)> {
        loop {
            let key = self.unwritten.pop_front()?;
            let Some(slot) = self.slot(key) else { continue };
            let connection = &mut self.slab[slot.index()];
            connection.is_unwritten = false;
            let Some(handle) = connection.outbox else { continue };
            let outbox = &mut self.outboxes[handle];
            if outbox.is_holding() {
                let was_full = !outbox.has_room();
                let synced = cx.accounting.wal.synced();
                outbox.release(synced);
                if connection.connack != SyncPoint::NONE && connection.connack <= synced {
                    connection.connack = SyncPoint::NONE;
                    // A client need not ping before it has its CONNACK.
                    connection.heard_at_ms = cx.now.ms;
                }
                if let Some(session) =
                    connection.session().filter(|_| was_full && outbox.has_room())
                {
                    has_room(session);
                }
            }
            if self.written_bytes >= TURN_BYTES && outbox.ready.len() > SMALL_OUTPUT_BYTES {
                connection.is_unwritten = true;
                self.deferred.push_back(key);
                continue;
            }
            return Some((key, &self.outboxes[handle].ready));
        }
    }

    /// Notes that `bytes` have been written. Returns the session, if its outbox was full and no
    /// longer is.
    #[inline]
    pub fn handle_written(
        &mut self,
        cx: &mut Context,
        key: ConnectionKey,
        bytes: usize,
    ) -> Option<SessionKey> {
        let slot = self.slot(key)?;
        cx.counters.bytes_sent.add(bytes as u64);
        self.written_bytes += bytes;
        let connection = &mut self.slab[slot.index()];
        let handle = connection.outbox?;

        let outbox = &mut self.outboxes[handle];
        if cx.monitor.traces.is_active() {
            cx.monitor.traces.copy_output(key, &outbox.ready, bytes, cx.now.wall_ms());
        }
        let was_full = !outbox.has_room();
        outbox.ready.advance(bytes, &mut cx.accounting.memory);
        if outbox.is_holding() && !mem::replace(&mut connection.is_holding, true) {
            self.holding.push_back(key);
        }
        let has_new_room = was_full && outbox.has_room();
        let is_unclogged = connection.pause == Some(Pause::Output) && !outbox.is_clogged();
        if outbox.is_empty() {
            connection.outbox = None;
            self.take_back_outbox(cx, handle);
        } else {
            let earlier_ms = outbox.blocked_since_ms.filter(|_| bytes == 0);
            outbox.blocked_since_ms =
                (!outbox.ready.is_empty()).then(|| earlier_ms.unwrap_or(cx.now.ms));
            self.charge_outbox(cx, slot, handle);
        }
        match self[slot].stage {
            Stage::Open(session) => {
                if is_unclogged {
                    self.pause(slot, Pause::Turn);
                }
                return has_new_room.then_some(session);
            }
            Stage::Closing { linger } => self.continue_close(cx, slot, linger),
            Stage::Connecting | Stage::Lingering => {}
        }
        None
    }

    /// Lists a connection for a write, now that its socket takes bytes again.
    pub fn handle_writable(&mut self, key: ConnectionKey) {
        if let Some(slot) = self.slot(key).filter(|&slot| self[slot].has_output()) {
            self.outbox(slot);
        }
    }

    /// Lists for a write all that have packets which waited for a sync.
    pub fn handle_synced(&mut self) {
        self.sync_watch.note_sync();
        while let Some(key) = self.holding.pop_front() {
            if let Some(slot) = self.slot(key) {
                self.get_mut(slot).is_holding = false;
                self.outbox(slot);
            }
        }
    }
}
