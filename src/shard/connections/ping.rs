//! PINGRESP takes its turn among the acknowledgements, unless those wait for a store that is stuck.
//! A client is then kept connected, also one that is not being read for that reason.

use super::connection::Connection;
use super::{Connections, Pause};
use crate::codec::{PINGREQ, remove_packets};
use crate::model::SyncPoint;
use crate::shard::context::{Context, PeriodicTask};
use crate::shard::effect::Effect;
use crate::shard::keys::{ConnectionKey, ConnectionSlot};

/// The store is stuck if it ends no sync in this time, though one is awaited.
const STUCK_MS: u64 = 400;
/// How far a paused connection is read in search of a PINGREQ.
const READ_AHEAD_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct SyncWatch {
    /// What was synced when the timer was set.
    watched: Option<SyncPoint>,
    /// For how long the store has been stuck.
    stuck_ms: u64,
}

impl SyncWatch {
    /// Makes sure that it is noticed if the store is stuck.
    pub fn watch(&mut self, cx: &mut Context) {
        if self.watched.is_none() {
            self.watched = Some(cx.accounting.wal.synced());
            cx.timers.schedule(PeriodicTask::AnswerPings, cx.now.ms + STUCK_MS);
        }
    }

    pub fn note_sync(&mut self) {
        self.stuck_ms = 0;
    }

    /// Returns whether a paused connection is read all the same, to find its pings.
    pub fn reads_ahead(&self, connection: &Connection) -> bool {
        self.stuck_ms > 0
            && connection.pause == Some(Pause::Store)
            && connection.session().is_some()
            && connection.unhandled_bytes() < READ_AHEAD_BYTES
    }
}

impl Connections {
    pub fn answer_ping(&mut self, cx: &mut Context, slot: ConnectionSlot) {
        let encoder = self[slot].encoder;
        let outbox = self.outbox(slot);
        encoder.pingresp(outbox.ack(SyncPoint::NONE, false));
        if outbox.is_holding() {
            self.sync_watch.watch(cx);
        }
    }

    /// Answers the pings that wait for the store, if it is stuck.
    pub fn answer_overdue_pings(&mut self, cx: &mut Context) {
        let is_stuck = self.sync_watch.watched.take() == Some(cx.accounting.wal.synced());
        if self.holding.is_empty() && self.count_waiting(Pause::Store) == 0 {
            return;
        }
        self.sync_watch.watch(cx);
        if !is_stuck {
            return;
        }
        self.sync_watch.stuck_ms += STUCK_MS;
        for key in self.holding.clone() {
            if let Some(slot) = self.slot_after_connack(key) {
                self.outbox(slot).release_pings();
            }
        }
        for key in self.waiting.of(Pause::Store).collect::<Vec<_>>() {
            if let Some(slot) = self.slot_after_connack(key) {
                self.answer_unread_pings(cx, slot);
            }
        }
    }

    fn slot_after_connack(&self, key: ConnectionKey) -> Option<ConnectionSlot> {
        let slot = self.client(key)?.slot;
        (self[slot].connack == SyncPoint::NONE).then_some(slot)
    }

    fn answer_unread_pings(&mut self, cx: &mut Context, slot: ConnectionSlot) {
        let connection = &mut self.slab[slot.index()];
        if connection.pause != Some(Pause::Store) {
            return;
        }
        let encoder = connection.encoder;
        let input = connection.buffers.as_mut().map(|buffers| &mut buffers.input);
        let mut count = input.map_or(0, |input| remove_packets(input, PINGREQ));
        if self.sync_watch.reads_ahead(connection) {
            cx.emit(Effect::Read(self.key(slot)));
        } else {
            // Its PINGREQ may lie further back, so it gets an answer in each half of its keep-alive.
            let half_ms = u64::from(connection.options.keep_alive_s) * 500;
            let into_half_ms = self.sync_watch.stuck_ms.checked_rem(half_ms);
            count = count.max(usize::from(into_half_ms.is_some_and(|ms| ms < STUCK_MS)));
        }
        for _ in 0..count {
            encoder.pingresp(&mut self.outbox(slot).ready.bytes);
        }
    }
}
