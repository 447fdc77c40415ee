//! Deadlines that end a connection or a session. None does so for time in which the broker was not listening.
//!
//! Before a client is called silent, the driver looks into its socket: see [`Effect::Probe`]. That
//! covers bytes which a poll has yet to report, and those of a connection that is not being read.

use super::connection::Stage;
use super::pause::Pause;
use super::{ConnectionKey, Effect, Shard};
use crate::model::{EndReason, SyncPoint};
use std::collections::BTreeMap;

/// A deadline that is noticed this late has passed during a stall.
const LATE_MS: u64 = 500;
/// Time to read waiting bytes, and for whatever stalled with this thread to catch up: the hook
/// pool, or the kernel of a paused machine.
const GRACE_MS: u64 = 1000;
/// Time for a waiting CONNECT to get through its handshakes and its login.
const RETURN_GRACE_MS: u64 = 3000;
/// How often the time for a CONNECT is extended, so that a flood cannot hold a place in the lobby.
const LOBBY_EXTENSIONS_MAX: u8 = 8;
/// Well below the half second that the shortest keep-alive has to spare.
const LONG_TURN_MS: u64 = 100;
const LONGEST_SILENCE_MS: u64 = u16::MAX as u64 * 1500;
/// What a probe's system call counts for in a turn.
const PROBE_WORK: usize = 4096;

/// When each long turn ended, by when it began. All that a turn reads is noted under the time of its
/// start, though it may have come after a stall within the turn.
#[derive(Default)]
pub struct LongTurns(BTreeMap<u64, u64>);

/// What an open connection can run out of time for.
#[derive(Clone, Copy)]
enum Deadline {
    Credentials,
    Interceptor,
    Reauthentication,
    KeepAlive,
}

impl Shard {
    /// The driver calls this after a turn's last read and write.
    #[inline]
    pub fn note_turn_length(&mut self, length_ms: u64) {
        if length_ms < LONG_TURN_MS {
            return;
        }
        let (turns, began_ms) = (&mut self.long_turns.0, self.now.ms);
        turns.insert(began_ms, began_ms + length_ms);
        while turns.first_key_value().is_some_and(|(_, end)| end + LONGEST_SILENCE_MS < began_ms) {
            turns.pop_first();
        }
    }

    /// Answers [`Effect::Probe`]: whether the connection's socket holds unread bytes.
    pub fn handle_probe(&mut self, key: ConnectionKey, has_input: bool) {
        let Some(slot) = self.connections.slot(key) else { return };
        if has_input {
            return self.effects.push_back(Effect::Read(key));
        }
        let reason = match self.connections[slot].stage {
            Stage::Lobby | Stage::Challenged(..) => Some(EndReason::ConnectTimeout),
            Stage::Open { .. } => self.overdue(slot).map(|(_, kind)| self.reason_for(slot, kind)),
            _ => None,
        };
        if let Some(reason) = reason {
            self.end_connection(slot, reason); // [MQTT-3.1.2-22]
        }
    }

    /// For a connection that has had no CONNACK, at its deadline.
    pub(super) fn review_in_lobby(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        let is_late = self.now.ms - connection.deadline_ms > LATE_MS;
        let reason = match connection.stage {
            Stage::Login(_) => EndReason::HookFailed("its login timed out"),
            Stage::Claim(_) => EndReason::BrokerBehind,
            _ => EndReason::ConnectTimeout,
        };
        let awaits_client = reason == EndReason::ConnectTimeout;
        if connection.lobby_extensions == LOBBY_EXTENSIONS_MAX || !(is_late || awaits_client) {
            return self.end_connection(slot, reason);
        }
        connection.lobby_extensions += 1;
        if is_late && awaits_client {
            // Its handshake may have been waiting for us.
            return self.set_lobby_deadline(slot, self.settings.mqtt.connect_timeout.ms());
        }
        self.set_lobby_deadline(slot, GRACE_MS);
        if !is_late {
            self.probe(slot);
        }
    }

    /// For an open connection whose timer has fired. It ends the connection or sets the timer again.
    pub(super) fn enforce_deadlines(&mut self, slot: u32, fired_ms: u64) {
        let connection = &mut self.connections[slot];
        let waits_for_us = connection.pause.is_some_and(|pause| pause != Pause::Output)
            || connection.connack != SyncPoint::default();
        if waits_for_us {
            connection.heard_at_ms = self.now.ms;
        }
        let Some((due_ms, kind)) = self.overdue(slot) else { return self.rearm_connection(slot) };
        // A timer that was set for later than the deadline has given the grace already.
        let is_late = fired_ms <= due_ms && self.now.ms - due_ms > LATE_MS;
        match (kind, is_late) {
            (Deadline::Credentials, _) | (Deadline::Interceptor, false) => {
                return self.end_connection(slot, self.reason_for(slot, kind));
            }
            (Deadline::KeepAlive | Deadline::Reauthentication, false) => self.probe(slot),
            (_, true) => {}
        }
        self.set_connection_timer(slot, Some(self.now.ms + GRACE_MS));
    }

    /// For a session without a connection. After a stall, its client's CONNECT may be waiting to be read.
    pub(super) fn handle_session_timer(&mut self, session: u32) {
        let state = &self.sessions[session];
        let will_due_ms = state.will.as_ref().map_or(u64::MAX, |will| will.due_at_ms);
        let has_had_grace = state.deadline_ms > will_due_ms.min(state.expires_at_ms);
        if !has_had_grace && self.now.ms - state.deadline_ms > LATE_MS {
            return self.set_session_timer(session, Some(self.now.ms + RETURN_GRACE_MS));
        }
        self.review_session(session);
    }

    fn probe(&mut self, slot: u32) {
        self.work += PROBE_WORK;
        self.effects.push_back(Effect::Probe(self.connections.key(slot)));
    }

    pub(super) fn first_deadline_ms(&self, slot: u32) -> Option<u64> {
        self.deadlines(slot).map(|(at, _)| at).min()
    }

    fn overdue(&self, slot: u32) -> Option<(u64, Deadline)> {
        self.deadlines(slot).find(|&(at, _)| at <= self.now.ms)
    }

    /// Those that waiting bytes cannot put off come first.
    fn deadlines(&self, slot: u32) -> impl Iterator<Item = (u64, Deadline)> {
        let rare = self.connections[slot].extra.iter().flat_map(|extra| {
            [
                (extra.expires_at_ms, Deadline::Credentials),
                (extra.certificate_expires_at_ms, Deadline::Credentials),
                (extra.intercepted.map(|message| message.due_ms), Deadline::Interceptor),
                (extra.renewal_due_ms, Deadline::Reauthentication),
            ]
        });
        let all = rare.chain([(self.silence_ends_at(slot), Deadline::KeepAlive)]);
        all.filter_map(|(at, kind)| Some((at?, kind)))
    }

    fn reason_for(&self, slot: u32, kind: Deadline) -> EndReason {
        match kind {
            Deadline::Credentials => EndReason::CredentialsExpired,
            Deadline::Interceptor => EndReason::HookFailed("an interceptor timed out"),
            Deadline::Reauthentication => {
                EndReason::NotAuthorized("its re-authentication timed out")
            }
            Deadline::KeepAlive => {
                EndReason::KeepAliveTimeout(self.connections[slot].opening.keep_alive_s)
            }
        }
    }

    fn allowed_silence_ms(&self, slot: u32) -> u64 {
        u64::from(self.connections[slot].opening.keep_alive_s) * 1500
    }

    fn silence_ends_at(&self, slot: u32) -> Option<u64> {
        let noted_ms = self.connections[slot].heard_at_ms;
        let heard_by_ms = self.long_turns.0.get(&noted_ms).copied().unwrap_or(noted_ms);
        let allowed_ms = self.allowed_silence_ms(slot);
        (allowed_ms > 0).then_some(heard_by_ms + allowed_ms + 1)
    }

    /// A device may sleep through its keep-alive without answering TCP, so the socket must not give
    /// up sooner. This is when to see to that: ahead of TCP's first probe, and late enough that a
    /// short connection costs no system call.
    pub(super) fn tcp_timeout_changes_at(&self, slot: u32) -> Option<u64> {
        let (connection, usual_ms) = (&self.connections[slot], self.settings.mqtt.tcp_timeout.ms());
        let is_too_short = (1..self.allowed_silence_ms(slot)).contains(&usual_ms);
        (is_too_short && !connection.has_own_tcp_timeout)
            .then_some(connection.heard_at_ms + usual_ms / 2)
    }

    pub(super) fn extend_tcp_timeout(&mut self, slot: u32) {
        if self.tcp_timeout_changes_at(slot).is_some() {
            self.connections[slot].has_own_tcp_timeout = true;
            // The keep-alive is to end it first, since that gives the better reason.
            let timeout_ms = self.allowed_silence_ms(slot) + self.settings.mqtt.tcp_timeout.ms();
            self.effects.push_back(Effect::TcpTimeout(self.connections.key(slot), timeout_ms));
        }
    }
}
