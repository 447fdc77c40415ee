//! PINGRESP takes its turn among the acknowledgements, unless those wait for a store that is stuck.
//! A client is then kept connected, also one that is not being read for that reason.

use super::connection::Connection;
use super::input::Client;
use super::pause::Pause;
use super::timers::Chore;
use super::{ConnectionKey, Effect, Shard};
use crate::codec::{PINGREQ, remove_packets};
use crate::model::SyncPoint;

/// The store is stuck if it ends no sync in this time, though one is awaited.
const STUCK_MS: u64 = 400;
/// How far a paused connection is read in search of a PINGREQ.
const READ_AHEAD_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct SyncWatch {
    /// What was synced when the timer was set.
    watched: Option<SyncPoint>,
    /// For how long the store has been stuck.
    stuck_ms: u64,
}

impl SyncWatch {
    pub fn note_sync(&mut self) {
        self.stuck_ms = 0;
    }

    pub fn reads_ahead(&self, connection: &Connection) -> bool {
        self.stuck_ms > 0
            && connection.pause == Some(Pause::Store)
            && connection.session().is_some()
            && connection.input.len() < READ_AHEAD_BYTES
    }
}

impl Shard {
    pub(super) fn answer_ping(&mut self, client: Client) {
        let encoder = self.connections[client.slot].encoder;
        let outbox = self.outbox_of(client.slot);
        encoder.pingresp(outbox.ack(SyncPoint::default(), false));
        if outbox.is_holding() {
            self.watch_sync();
        }
    }

    pub(super) fn watch_sync(&mut self) {
        if self.sync_watch.watched.is_none() {
            self.sync_watch.watched = Some(self.accounting.wal.synced());
            self.timers.schedule(Chore::Ping, self.now.ms + STUCK_MS);
        }
    }

    pub(super) fn answer_overdue_pings(&mut self) {
        let is_stuck = self.sync_watch.watched.take() == Some(self.accounting.wal.synced());
        let (holding, paused) = (self.transmit.holding(), self.waiting.for_store());
        if holding.is_empty() && paused.is_empty() {
            return;
        }
        self.watch_sync();
        if !is_stuck {
            return;
        }
        self.sync_watch.stuck_ms += STUCK_MS;
        for key in holding {
            if let Some(slot) = self.slot_after_connack(key) {
                self.outbox_of(slot).release_pings();
            }
        }
        for key in paused {
            if let Some(slot) = self.slot_after_connack(key) {
                self.answer_unread_pings(slot);
            }
        }
    }

    fn slot_after_connack(&self, key: ConnectionKey) -> Option<u32> {
        self.connections.slot(key).filter(|&slot| {
            let connection = &self.connections[slot];
            connection.session().is_some() && connection.connack == SyncPoint::default()
        })
    }

    fn answer_unread_pings(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        if connection.pause != Some(Pause::Store) {
            return;
        }
        let (encoder, stuck_ms) = (connection.encoder, self.sync_watch.stuck_ms);
        let mut count = remove_packets(&mut connection.input, PINGREQ);
        if self.sync_watch.reads_ahead(connection) {
            self.effects.push_back(Effect::Read(self.connections.key(slot)));
        } else {
            // Its PINGREQ may lie further back, so it gets an answer in each half of its keep-alive.
            let half_ms = u64::from(connection.opening.keep_alive_s) * 500;
            let is_due = stuck_ms.checked_rem(half_ms).is_some_and(|rest_ms| rest_ms < STUCK_MS);
            count = count.max(usize::from(is_due));
        }
        for _ in 0..count {
            encoder.pingresp(&mut self.outbox_of(slot).ready.bytes);
        }
    }
}
