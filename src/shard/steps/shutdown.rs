//! A clean shutdown.
//!
//! Each shard stops taking messages, announces the end of all its connections while they are still
//! open, and sends the other shards a marker. Once it has the markers of all, nothing more can come,
//! and it closes each connection when that has been sent what it is owed.

use super::Shard;
use crate::model::EndReason;
use crate::shard::context::PeriodicTask;
use crate::shard::keys::{Client, ConnectionKey};
use std::mem;

/// How often the connections that are still open are looked at.
const CHECK_INTERVAL_MS: u64 = 10;

#[derive(Default)]
pub(super) struct Shutdown {
    /// One comes for each shard, and may come before this shard begins.
    markers: usize,
    open: Vec<ConnectionKey>,
    check_at_ms: u64,
    /// Its time is up, so nothing is waited for.
    is_forced: bool,
}

impl Shutdown {
    pub fn note_marker(&mut self) {
        self.markers += 1;
    }
}

impl Shard {
    pub(super) fn begin_shutdown(&mut self) {
        if self.cx.is_shutting_down() {
            return;
        }
        for slot in self.connections.slots() {
            self.finish_input(slot);
            let Some(session) = self.connections[slot].session() else {
                self.end_connection(slot, EndReason::Shutdown);
                continue;
            };
            let presence = self.connections[slot].presence(self.sessions[session].client_id());
            self.announce_disconnected(session, &presence, EndReason::Shutdown);
            self.shutdown.open.push(self.connections.key(slot));
        }
        // Sessions that are not in the log end with the broker, so their wills stop waiting.
        if !self.cx.accounting.wal.is_on() {
            for session in self.sessions.keys() {
                self.publish_will(session);
            }
        }
        let cx = &mut self.cx;
        cx.monitor.summarize();
        for shard in cx.links.others() {
            cx.links.batch(shard).shutdown_marker = true;
        }
        // In a cluster, its own marker comes behind what this node has sent to itself.
        if !cx.cluster.send_shutdown_marker() {
            self.shutdown.note_marker();
        }
        cx.begin_shutdown();
        let deadline_ms = cx.now.ms + cx.settings.shutdown.drain_timeout.ms();
        cx.timers.schedule(PeriodicTask::ForceShutdown, deadline_ms);
    }

    /// Closes the connections that are owed nothing more.
    #[inline]
    pub(super) fn advance_shutdown(&mut self) {
        if self.shutdown.open.is_empty() || !self.has_all_markers() {
            return;
        }
        if self.shutdown.check_at_ms <= self.cx.now.ms {
            for key in mem::take(&mut self.shutdown.open) {
                match self.connections.client(key) {
                    Some(client) if self.is_owed_more(client) => self.shutdown.open.push(key),
                    Some(client) => self.disconnect(client, EndReason::Shutdown, None),
                    None => {}
                }
            }
            self.shutdown.check_at_ms = self.cx.now.ms + CHECK_INTERVAL_MS;
        }
        self.cx.timers.schedule(PeriodicTask::Wake, self.shutdown.check_at_ms);
    }

    pub(super) fn force_shutdown(&mut self) {
        self.shutdown.is_forced = true;
        for slot in self.connections.slots() {
            self.end_connection(slot, EndReason::Shutdown);
            self.connections.close(&mut self.cx, slot);
        }
    }

    /// Returns whether the shard has shut down, once its last effects are carried out.
    pub fn has_shut_down(&self) -> bool {
        self.cx.is_shutting_down()
            && (self.shutdown.is_forced || (self.has_all_markers() && !self.cx.awaits_sync()))
            && self.connections.is_empty()
    }

    fn has_all_markers(&self) -> bool {
        self.shutdown.markers >= self.cx.shared.shards()
    }

    fn is_owed_more(&self, client: Client) -> bool {
        self.connections[client.slot].has_output() || self.sessions.needs_connection(client.session)
    }
}
