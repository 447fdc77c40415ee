//! A session from its creation, through its connections and its will, to its removal.

use super::Sessions;
use crate::codec::LastWill;
use crate::model::{Counter, Deadline, DropReason, EndReason};
use crate::session::{NEVER_EXPIRES, NewLogin, PendingWill, Session, SessionKey};
use crate::shard::connections::LATE_MS;
use crate::shard::context::{Context, Holder, Timer};
use crate::shard::keys::Client;

/// Time for a waiting CONNECT to get through its handshakes and its login.
const RETURN_GRACE_MS: u64 = 3000;

impl Sessions {
    /// Adds a session. The caller counts it in the broker's total.
    pub fn insert(&mut self, session: Session) -> SessionKey {
        let key = self.entries.insert(session);
        self.change(key, |_| ());
        key
    }

    /// Removes a session that has ended, and has no will left.
    pub fn remove(&mut self, cx: &mut Context, key: SessionKey) {
        self.set_timer(cx, key, Deadline::NEVER);
        let mut entry = self.entries.remove(key);
        cx.discharge(Holder::Session(key), &mut entry.charge);
        assert!(entry.connection.is_none() && entry.flows.is_none(), "a session in use is removed");
        assert!(entry.subscriptions.count() == 0 && entry.session.will().is_none());
        cx.cluster.release_claim(key, entry.session.client_id());
        cx.shared.sessions.remove();
        cx.shrink_later();
    }

    /// Gives a session to a connection that has logged in.
    pub fn connect(
        &mut self,
        cx: &mut Context,
        client: Client,
        login: NewLogin,
        number: u64,
        expiry_s: u32,
    ) {
        let key = client.session;
        let old = self.entries[key].connection.replace(client.slot);
        assert!(old.is_none(), "a session has one connection");
        self.set_timer(cx, key, Deadline::NEVER);
        self.change(key, |session| {
            session.connect(login, number, expiry_s, &mut cx.accounting.wal)
        });
        self.charge_session(cx, key);
        connection_gauge(cx, &self[key]).add(1);
    }

    /// Notes that a session's connection has ended.
    pub fn disconnect(&mut self, cx: &Context, client: Client) {
        let old = self.entries[client.session].connection.take();
        assert_eq!(old, Some(client.slot), "a session loses the connection that it has");
        connection_gauge(cx, &self[client.session]).subtract(1);
        cx.shared.connections.remove();
    }

    pub fn set_expiry(&mut self, cx: &mut Context, key: SessionKey, expiry_s: u32) {
        self.entries[key].session.set_expiry(expiry_s, &mut cx.accounting.wal);
    }

    /// Has a session end with its connection, for a CONNECT with Clean Start.
    pub fn discard(&mut self, key: SessionKey) {
        self.entries[key].session.discard();
    }

    /// Readies a session for time without a connection, which began at a time of the steady clock.
    pub fn park(&mut self, cx: &mut Context, key: SessionKey, since_ms: u64) {
        // A time from the log is in the future if the broker has started with a slow clock.
        let since_ms = since_ms.min(cx.steady_ms());
        let entry = &mut self.entries[key];
        entry.session.set_expires_at(match entry.session.expiry_s() {
            NEVER_EXPIRES => Deadline::NEVER,
            seconds => Deadline::at(cx.monotonic_of_steady(since_ms + u64::from(seconds) * 1000)),
        });
        if let Some(handle) = entry.flows {
            self.release_replay_page(key);
            self.flows[handle].inflight.rewind();
            // The client may acknowledge them before they are sent again, and observers want the bodies then.
            if cx.monitor.observes_messages() {
                self.flows[handle].queue.evict_bodies(&mut cx.accounting);
            } else {
                self.flows[handle].evict_bodies(cx);
            }
            self.settle_flows(cx, key);
        }
    }

    /// Keeps a session and its will waiting for a client that is back in time, while its claim in the
    /// cluster or its move takes long.
    pub fn await_client(&mut self, cx: &Context, key: SessionKey) {
        let until_ms = cx.now.ms + cx.settings.mqtt.connect_timeout.ms();
        self.entries[key].session.postpone_deadlines(cx.now.ms, until_ms);
    }

    /// Sets the timer of a session without a connection, for its end or its will.
    pub fn set_next_timer(&mut self, cx: &mut Context, key: SessionKey) {
        self.set_timer(cx, key, self[key].next_deadline());
    }

    /// Puts off a session's timer once if it has fired late, since its client's CONNECT may have been
    /// waiting during the stall. Returns whether it has.
    pub fn grant_grace(&mut self, cx: &mut Context, key: SessionKey) -> bool {
        let timer = self.entries[key].timer;
        let has_had_grace = timer > self[key].next_deadline();
        let is_due = !has_had_grace && timer.late_ms(cx.now.ms) > LATE_MS;
        if is_due {
            self.set_timer(cx, key, Deadline::at(cx.now.ms + RETURN_GRACE_MS));
        }
        is_due
    }

    /// Ends a session and drops its messages. Its subscriptions have to be removed next.
    pub fn end(&mut self, cx: &mut Context, key: SessionKey) {
        let dropped = self.clear_flows(cx, key);
        self.count_drops(cx, key, DropReason::SessionEnded, dropped);
        self.change(key, |session| session.end(&mut cx.accounting.wal));
    }

    /// Empties a session's queue and its window, and returns how many messages they had. The log has
    /// to be told next that the session has ended.
    pub fn clear_flows(&mut self, cx: &mut Context, key: SessionKey) -> u64 {
        let Some(handle) = self.entries[key].flows else { return 0 };
        let flows = &mut self.flows[handle];
        let unacknowledged = flows.inflight.take(&mut cx.accounting.memory);
        for message in unacknowledged.iter().filter_map(|inflight| inflight.message.as_ref()) {
            cx.accounting.end_hold(&message.entry);
        }
        let count = flows.queue.clear(&mut cx.accounting) + unacknowledged.len() as u64;
        flows.awaiting_release.clear();
        flows.overwritten = None;
        self.settle_flows(cx, key);
        count
    }

    /// Turns the session of a connector that has left the settings into an ordinary one.
    pub fn detach_connector(&mut self, key: SessionKey) {
        self.entries[key].session.detach_connector();
    }

    pub fn set_will(&mut self, cx: &mut Context, key: SessionKey, will: &LastWill) {
        self.entries[key].session.set_will(will, &mut cx.accounting.wal);
        self.charge_session(cx, key);
    }

    /// Removes a session's will, for the caller to publish or to drop.
    pub fn take_will(&mut self, cx: &mut Context, key: SessionKey) -> Option<Box<PendingWill>> {
        let will = self.entries[key].session.take_will(&mut cx.accounting.wal)?;
        self.charge_session(cx, key);
        Some(will)
    }

    /// Cancels, holds or delays the will of a connection that has just ended. Returns whether it is
    /// due now instead.
    pub fn schedule_will(&mut self, cx: &mut Context, key: SessionKey, reason: EndReason) -> bool {
        let hold_ms = cx.settings.shutdown.hold_wills.map(|hold| hold.ms());
        let session = &mut self.entries[key].session;
        if session.will().is_none() {
            return false;
        }
        let is_due = session.schedule_will(reason, hold_ms, cx.now.ms, &mut cx.accounting.wal);
        self.charge_session(cx, key);
        is_due
    }

    /// Works out when a will from the log is due. Its client has been away for `away_ms`.
    pub fn resume_will_delay(&mut self, cx: &Context, key: SessionKey, away_ms: u64) {
        self.entries[key].session.resume_will_delay(cx.now.ms, away_ms);
    }

    fn set_timer(&mut self, cx: &mut Context, key: SessionKey, deadline: Deadline) {
        cx.timers.set(Timer::Session(key), &mut self.entries[key].timer, deadline);
    }
}

fn connection_gauge<'a>(cx: &'a Context, session: &Session) -> &'a Counter {
    if session.is_embedded() { &cx.counters.embedded_connections } else { &cx.counters.connections }
}
