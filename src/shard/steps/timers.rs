//! What happens without a packet: timers, periodic tasks, and the limits that each turn ends with.

use super::Shard;
use crate::codec::QoS;
use crate::model::{EndReason, NoRoom, StoredId};
use crate::session::SessionKey;
use crate::shard::connections::Stage;
use crate::shard::context::{Activity, PeriodicTask, Timer};
use crate::shard::effect::Effect;
use crate::shard::keys::{Client, ConnectionKey, ConnectionSlot};
use crate::shard::large_queues;
use crate::shard::links::PeerCommand;
use crate::shard::router::sweep_retained;
use std::mem;

/// Past this many in one turn, the rest wait for the next.
const TIMERS_PER_TURN: usize = 1024;
/// The time between two steps of shrinking, each of which frees a page of each table.
const SHRINK_STEP_MS: u64 = 10;

#[derive(Default)]
pub(super) struct Shrinking {
    has_more_steps: bool,
    is_due_for_driver: bool,
}

impl Shard {
    pub(super) fn fire_timers(&mut self) {
        let run = self.cx.work.begin(Activity::Timers);
        for _ in 0..TIMERS_PER_TURN {
            if self.cx.work.has_spent(run.share) {
                break;
            }
            if self.lobby.handle_next_deadline(&mut self.cx, &mut self.connections) {
                continue;
            }
            match self.cx.timers.next_due(self.cx.now.ms) {
                Some(Timer::Connection(slot)) => self.handle_connection_timer(slot),
                Some(Timer::Session(session)) => self.handle_session_timer(session),
                Some(Timer::Queue(session)) => {
                    self.sessions.handle_queue_timer(&mut self.cx, session)
                }
                Some(Timer::Task(task)) => self.run_task(task),
                None => break,
            }
        }
        self.cx.work.finish(run);
    }

    fn handle_connection_timer(&mut self, slot: ConnectionSlot) {
        let Self { cx, connections, sessions, .. } = self;
        let Some(session) = connections[slot].session() else { return connections.close(cx, slot) };
        let client = Client { slot, session };
        sessions.resend_overdue(cx, connections, client);
        let resend_at_ms = sessions.next_resend_ms(cx, connections, client);
        if let Err(reason) = connections.handle_timer(cx, slot, resend_at_ms) {
            self.end_connection(slot, reason);
        }
    }

    /// Sets an open connection's timer for the first thing that is due.
    pub(super) fn rearm(&mut self, client: Client) {
        let resend_at_ms = self.sessions.next_resend_ms(&self.cx, &self.connections, client);
        self.connections.rearm(&mut self.cx, client.slot, resend_at_ms);
    }

    /// Answers [`Effect::Probe`]: whether the connection's socket holds unread bytes.
    pub fn handle_probe(&mut self, key: ConnectionKey, has_input: bool) {
        let Some(slot) = self.connections.slot(key) else { return };
        if has_input {
            return self.cx.emit(Effect::Read(key));
        }
        let reason = match self.connections[slot].stage() {
            Stage::Connecting => {
                self.lobby.awaits_client(slot).then_some(EndReason::ConnectTimeout)
            }
            Stage::Open(_) => self.connections.timed_out(slot, self.cx.now.ms),
            Stage::Closing { .. } | Stage::Lingering => None,
        };
        if let Some(reason) = reason {
            self.end_connection(slot, reason);
        }
    }

    fn handle_session_timer(&mut self, session: SessionKey) {
        if !self.sessions.grant_grace(&mut self.cx, session) {
            self.handle_session_deadlines(session);
        }
    }

    fn run_task(&mut self, task: PeriodicTask) {
        match task {
            PeriodicTask::Sweep => self.sweep(),
            PeriodicTask::Wake => {}
            PeriodicTask::ForceShutdown => self.force_shutdown(),
            PeriodicTask::Summary => self.cx.monitor.summarize(),
            PeriodicTask::Shrink => self.shrink(),
            PeriodicTask::RetryPublishers => self.retry_waiting_publishers(),
            PeriodicTask::CheckLargeQueues if self.sessions.has_share_changed(&self.cx) => {
                self.check_large_queues()
            }
            PeriodicTask::CheckLargeQueues if self.cx.shared.large_queues.is_empty() => {}
            PeriodicTask::CheckLargeQueues => large_queues::check_later(&mut self.cx),
            PeriodicTask::DemandMemory => self.demand_memory(),
            PeriodicTask::CheckClock => self.cx.log_clock_if_due(),
            PeriodicTask::AnswerPings => self.connections.answer_overdue_pings(&mut self.cx),
        }
    }

    /// Removes the messages that have expired or grown too old while nobody read them.
    pub(super) fn sweep(&mut self) {
        sweep_retained(&mut self.cx);
        self.sessions.drop_too_old(&mut self.cx);
        self.router.groups().sweep(&mut self.cx, &mut self.sessions);
    }

    pub(super) fn check_large_queues(&mut self) {
        self.sessions.check_large_queues(&mut self.cx);
        self.router.groups().check_backlogs(&mut self.cx);
    }

    /// Gives back the memory that a burst of clients, subscriptions or messages has left in the tables.
    fn shrink(&mut self) {
        let Self { cx, connections, sessions, shrinking, .. } = self;
        let is_first_step = !shrinking.has_more_steps;
        if is_first_step {
            connections.shrink_buffers(cx);
            sessions.shrink_buffers(cx);
            self.lobby.shrink();
            self.router.shrink();
        }
        shrinking.has_more_steps = connections.shrink_table()
            | sessions.shrink_tables()
            | self.tombstones.shrink(cx)
            | cx.shrink();
        if shrinking.has_more_steps {
            cx.timers.schedule(PeriodicTask::Shrink, cx.now.ms + SHRINK_STEP_MS);
        } else if !is_first_step {
            // The timer of the steps has stood in for that of whatever left meanwhile.
            cx.shrink_later();
        }
        shrinking.is_due_for_driver = true;
    }

    /// Returns whether the driver should shrink its own tables, since the last call.
    pub fn take_shrink(&mut self) -> bool {
        mem::take(&mut self.shrinking.is_due_for_driver)
    }

    /// Brings the blocked filters up to date, and ends the connections that are too far behind.
    #[inline]
    pub(super) fn enforce_queue_limits(&mut self) {
        self.sessions.update_blockers(&mut self.cx);
        while let Some(session) = self.sessions.pop_overflowed(&self.cx) {
            self.end_too_far_behind(session, NoRoom::Queue);
        }
        for id in self.router.groups().take_overflowed() {
            let Some(group) = self.cx.shared.interest.group(id) else { continue };
            for shard in self.cx.shared.interest.connected_shards(self.cx.id, &group) {
                self.send_to_peer(shard, PeerCommand::EndSlowMembers(id));
            }
        }
    }

    /// Ends the members that have no room, of a group of clean sessions whose backlog is past its limit.
    pub(super) fn end_slow_members(&mut self, group: StoredId) {
        for member in self.router.groups().connected_members(group) {
            if self.sessions.get(member).is_some()
                && self.sessions.ready_client(&self.connections, member, QoS::AtLeastOnce).is_none()
            {
                self.end_too_far_behind(member, NoRoom::Queue);
            }
        }
    }

    /// Ends the connection of a session that is not persistent, so that its client never sees a gap.
    pub(super) fn end_too_far_behind(&mut self, session: SessionKey, why: NoRoom) {
        if let Some(client) = self.sessions.client(session) {
            self.disconnect(client, EndReason::TooFarBehind(why), None);
            self.connections.allow_slow_close(&mut self.cx, client.slot);
        }
    }
}
