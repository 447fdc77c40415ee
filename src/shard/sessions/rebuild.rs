//! Fills a session from saved state, and writes a session's state to the log.
//!
//! Recovery fills it from the log. An import fills it from another node, and logs it. A repair of the
//! log only logs it.

use super::Sessions;
use crate::codec::PacketId;
use crate::model::{DropReason, LastLogin, MessageBuf, Presence};
use crate::session::{Inflight, Placement, Queue, SavedState, SessionKey};
use crate::shard::context::Context;
use crate::topic::TopicFilter;
use crate::wal::{Page, QueueEntry, Record};
use std::collections::VecDeque;

impl Sessions {
    pub fn restore_state(&mut self, key: SessionKey, saved: SavedState, login: Option<LastLogin>) {
        self.change(key, |session| {
            session.restore(saved);
            if let Some(login) = login {
                session.restore_login(login);
            }
        });
    }

    /// Gives a session without a queue the one that the log has.
    pub fn restore_queue(&mut self, cx: &mut Context, key: SessionKey, pages: VecDeque<Page>) {
        let handle = self.lend_flows(key);
        debug_assert!(self.flows[handle].queue.is_empty());
        self.flows[handle].queue = Queue::restore(pages, &mut cx.accounting);
    }

    /// Adds and logs a message that another node had queued, whatever the limits say.
    pub fn import_queued(
        &mut self,
        cx: &mut Context,
        key: SessionKey,
        entry: QueueEntry,
        body: MessageBuf,
    ) {
        let handle = self.lend_flows(key);
        let owner = self[key].id();
        self.flows[handle].queue.push_back(
            owner,
            entry,
            || body,
            Placement::default(),
            &mut cx.accounting,
        );
    }

    /// Adds a message to the end of the window. The next connection is sent it again.
    pub fn restore_inflight(&mut self, cx: &mut Context, key: SessionKey, inflight: Inflight) {
        let handle = self.lend_flows(key);
        self.flows[handle].inflight.restore(inflight, &mut cx.accounting.memory);
        self.flows[handle].inflight.rewind();
    }

    /// Adds the id of a QoS 2 message from the client that awaits its PUBREL.
    pub fn restore_unreleased(&mut self, key: SessionKey, id: PacketId) {
        let handle = self.lend_flows(key);
        self.flows[handle].awaiting_release.insert(id);
    }

    /// Sets the timer and applies the limits for what a session has been filled with.
    pub fn finish_restore(&mut self, cx: &mut Context, key: SessionKey) {
        self.charge_session(cx, key);
        self.watch_expiry(cx, key);
        self.check_queue(cx, key, &self.queue_limits(cx, key));
        self.settle_flows(cx, key);
        self.note_blockers_changed(key);
    }

    /// Logs a session's settings, its will, and its connection or the time since it has had none.
    pub fn log_state(&self, cx: &mut Context, key: SessionKey, presence: Option<&Presence>) {
        let session = &self[key];
        let disconnected_at_ms = cx.steady_ms().saturating_sub(session.away_ms(cx.now.ms));
        let wal = &mut cx.accounting.wal;
        session.log_settings(wal);
        if let Some(presence) = presence {
            session.log_connected(presence, wal);
        } else if session.is_durable() && self.connection(key).is_none() {
            session.log_disconnected(disconnected_at_ms, wal);
        }
        if session.will().is_some_and(|will| !will.is_suspended()) {
            session.log_will(wal);
        }
    }

    /// Logs all of a durable session's subscriptions.
    pub fn log_subscriptions(&self, cx: &mut Context, key: SessionKey) {
        let Some(session) = self[key].durable_id() else { return };
        for subscription in self.subscriptions(key) {
            let filter = TopicFilter::trusted(subscription.filter);
            if subscription.key.is_shared()
                && let Some(id) = cx.shared.interest.group_id(filter)
            {
                cx.accounting.wal.record(Record::Group { id, filter });
            }
            let options = subscription.member.options;
            let since = subscription.member.since;
            cx.accounting.wal.record(Record::Subscribe { session, filter, options, since });
        }
    }

    /// Logs the ids of a durable session's QoS 2 messages that await their PUBREL.
    pub fn log_unreleased(&self, cx: &mut Context, key: SessionKey) {
        let Some((session, flows)) = self[key].durable_id().zip(self.flows(key)) else { return };
        for id in flows.awaiting_release.iter() {
            cx.accounting.wal.record(Record::Accepted { session, id });
        }
    }

    /// Logs a durable session's queue and window, in place of all that the log has of them. The log
    /// must have their bodies.
    pub fn log_messages(&mut self, cx: &mut Context, key: SessionKey) {
        let Some(session) = self[key].durable_id() else { return };
        let Some(handle) = self.entries[key].flows else {
            return cx.accounting.wal.record(Record::Cleared { owner: session });
        };
        let flows = &mut self.flows[handle];
        flows.queue.relog(session, &mut cx.accounting);
        for inflight in flows.inflight.iter() {
            inflight.log(session, &mut cx.accounting.wal);
        }
        self.log_unreleased(cx, key);
    }

    /// Empties the queue of a connector's session, which has no connection. Its subscriptions never
    /// lapse, so every later message is queued.
    pub fn purge(&mut self, cx: &mut Context, key: SessionKey) {
        // These QoS 2 messages have come in over a bridge, and must not be taken twice.
        let unreleased: Vec<_> =
            self.flows(key).into_iter().flat_map(|flows| flows.awaiting_release.iter()).collect();
        let dropped = self.clear_flows(cx, key);
        self.count_drops(cx, key, DropReason::SessionEnded, dropped);
        if self[key].is_durable() {
            self.entries[key].session.restart_in_log(&mut cx.accounting.wal);
        }
        for id in unreleased {
            self.restore_unreleased(key, id);
        }
        self.log_subscriptions(cx, key);
        self.log_unreleased(cx, key);
    }
}
