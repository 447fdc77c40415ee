//! A clean shutdown.
//!
//! Each shard stops taking messages, announces the end of all its connections while they are still
//! open, and sends the other shards a marker. Once it has the markers of all, nothing more can come,
//! and it closes each connection when that has been sent what it is owed.
//!
//! Each pass over the connections takes small steps, so those that are still open are served meanwhile.

use super::Shard;
use crate::model::EndReason;
use crate::shard::context::PeriodicTask;
use crate::shard::keys::{Client, ConnectionKey, ConnectionSlot, Cursor};
use std::collections::VecDeque;

/// How often the connections that are still open are looked at.
const CHECK_INTERVAL_MS: u64 = 10;

/// What it counts for to look at one connection or session, and to end or announce one.
const VISIT_WORK: usize = 256;
const END_WORK: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Shutdown {
    stage: Stage,
    /// One comes for each shard, and may come before this shard begins.
    markers: usize,
    open: VecDeque<ConnectionKey>,
    check_at_ms: u64,
}

/// A pass has the place among the connections or the sessions that it goes on from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Serving,
    FinishingInput(usize),
    Announcing(usize),
    /// Sessions that are not in the log end with the broker, so their wills stop waiting.
    PublishingWills(Cursor),
    Waiting,
    /// So many at the front of `open` have yet to be looked at.
    Closing(usize),
    /// Its time is up, so nothing is waited for.
    Forcing(usize),
    Forced,
}

impl Shutdown {
    pub fn note_marker(&mut self) {
        self.markers += 1;
    }

    #[inline]
    pub fn has_step(&self) -> bool {
        !matches!(self.stage, Stage::Serving | Stage::Waiting | Stage::Forced)
    }
}

impl Shard {
    pub(super) fn begin_shutdown(&mut self) {
        if self.shutdown.stage == Stage::Serving {
            self.shutdown.stage = Stage::FinishingInput(0);
            self.take_steps(self.cx.work.new_share());
        }
    }

    pub(super) fn take_shutdown_step(&mut self) {
        self.shutdown.stage = match self.shutdown.stage {
            Stage::Serving | Stage::Waiting | Stage::Forced => return,
            Stage::FinishingInput(from) => match self.visit(from, Self::finish_input) {
                Some(next) => Stage::FinishingInput(next),
                None => {
                    self.cx.begin_shutdown();
                    Stage::Announcing(0)
                }
            },
            Stage::Announcing(from) => match self.visit(from, Self::announce_shutdown) {
                Some(next) => Stage::Announcing(next),
                None if self.cx.accounting.wal.is_on() => self.send_markers(),
                None => Stage::PublishingWills(Cursor::default()),
            },
            Stage::PublishingWills(from) => {
                let (sessions, next) = self.sessions.page(from);
                for session in sessions {
                    self.cx.work.add(VISIT_WORK);
                    self.publish_will(session);
                }
                next.map_or_else(|| self.send_markers(), Stage::PublishingWills)
            }
            Stage::Closing(0) => Stage::Waiting,
            Stage::Closing(left) => {
                self.close_next_if_done();
                Stage::Closing(left - 1)
            }
            Stage::Forcing(from) => {
                self.visit(from, Self::force_close).map_or(Stage::Forced, Stage::Forcing)
            }
        };
    }

    /// Calls `visit` for the next few connections, and returns where to go on.
    fn visit(&mut self, from: usize, visit: fn(&mut Self, ConnectionSlot)) -> Option<usize> {
        let (slots, next) = self.connections.page(from);
        self.cx.work.add((1 + slots.len()) * VISIT_WORK);
        slots.into_iter().for_each(|slot| visit(self, slot));
        next
    }

    fn announce_shutdown(&mut self, slot: ConnectionSlot) {
        self.cx.work.add(END_WORK);
        let Some(session) = self.connections[slot].session() else {
            return self.end_connection(slot, EndReason::Shutdown);
        };
        let presence = self.connections[slot].presence(self.sessions[session].client_id());
        self.announce_disconnected(session, &presence, EndReason::Shutdown);
        self.connections.note_end_announced(slot);
        self.shutdown.open.push_back(self.connections.key(slot));
    }

    fn send_markers(&mut self) -> Stage {
        let cx = &mut self.cx;
        cx.monitor.summarize();
        for shard in cx.links.others() {
            cx.links.batch(shard).shutdown_marker = true;
        }
        // In a cluster, its own marker comes behind what this node has sent to itself.
        if !cx.cluster.send_shutdown_marker() {
            self.shutdown.note_marker();
        }
        let deadline_ms = cx.now.ms + cx.settings.shutdown.drain_timeout.ms();
        cx.timers.schedule(PeriodicTask::ForceShutdown, deadline_ms);
        Stage::Waiting
    }

    /// Begins a pass that closes the connections which are owed nothing more, if one is due.
    #[inline]
    pub(super) fn advance_shutdown(&mut self) {
        let is_waiting = matches!(self.shutdown.stage, Stage::Waiting | Stage::Closing(_));
        if !is_waiting || self.shutdown.open.is_empty() || !self.has_all_markers() {
            return;
        }
        let shutdown = &mut self.shutdown;
        if shutdown.check_at_ms <= self.cx.now.ms {
            shutdown.check_at_ms = self.cx.now.ms + CHECK_INTERVAL_MS;
            if shutdown.stage == Stage::Waiting {
                shutdown.stage = Stage::Closing(shutdown.open.len());
            }
        }
        self.cx.timers.schedule(PeriodicTask::Wake, shutdown.check_at_ms);
    }

    fn close_next_if_done(&mut self) {
        self.cx.work.add(VISIT_WORK);
        let Some(key) = self.shutdown.open.pop_front() else { return };
        match self.connections.client(key) {
            Some(client) if self.is_owed_more(client) => self.shutdown.open.push_back(key),
            Some(client) => {
                self.cx.work.add(END_WORK);
                self.disconnect(client, EndReason::Shutdown, None)
            }
            None => {}
        }
    }

    pub(super) fn force_shutdown(&mut self) {
        self.shutdown.stage = Stage::Forcing(0);
    }

    fn force_close(&mut self, slot: ConnectionSlot) {
        self.cx.work.add(END_WORK);
        self.end_connection(slot, EndReason::Shutdown);
        self.connections.close(&mut self.cx, slot);
    }

    /// Returns whether the shard has shut down, once its last effects are carried out.
    pub fn has_shut_down(&self) -> bool {
        let is_over = match self.shutdown.stage {
            Stage::Forced => true,
            Stage::Waiting => self.has_all_markers() && !self.cx.awaits_sync(),
            _ => false,
        };
        is_over && self.connections.is_empty()
    }

    fn has_all_markers(&self) -> bool {
        self.shutdown.markers >= self.cx.shared.shards()
    }

    fn is_owed_more(&self, client: Client) -> bool {
        self.connections[client.slot].has_output() || self.sessions.needs_connection(client.session)
    }
}
