//! The end of a connection, and the end of a session.

use super::connection::Stage;
use super::input::Client;
use super::open::SESSION_LOG_BYTES;
use super::registry::{Logged, Session};
use super::rivals::Tombstone;
use super::{ConnectionKey, Effect, Shard};
use crate::access::{Event, hooks};
use crate::codec::{Connect, Frame, ReasonCode};
use crate::history::{ClientOrigin, HistoryEvent};
use crate::model::Class;
use crate::model::{ClientId, DropReason, EndReason, Presence, PresenceChange};
use crate::wal::Record;

impl Shard {
    /// The socket has given all that it will: `reason` is `Closed` or `Lost`.
    pub fn handle_closed(&mut self, key: ConnectionKey, reason: EndReason) {
        let Some(slot) = self.connections.slot(key) else { return };
        self.finish_input(slot);
        self.end_connection(slot, reason);
        let Some(slot) = self.connections.slot(key) else { return };
        // A client that has closed only its own side still gets what it is owed.
        match &mut self.connections[slot].stage {
            Stage::Closing { linger } if reason == EndReason::Closed => *linger = false,
            _ => self.close(slot),
        }
    }

    /// The connection's bytes are not what its listener speaks.
    pub fn handle_fault(&mut self, key: ConnectionKey, cause: &str) {
        let Some(slot) = self.connections.slot(key) else { return };
        self.finish_input(slot);
        if !matches!(self.connections[slot].stage, Stage::Closing { .. } | Stage::Lingering) {
            self.log_end(
                slot,
                log::Level::Warn,
                EndReason::BadTransport.name(),
                &cause.replace(char::is_control, " "),
            );
        }
        self.handle_closed(key, EndReason::BadTransport);
    }

    /// Ends a connection at any stage. It does nothing to one that has ended.
    pub(super) fn end_connection(&mut self, slot: u32, reason: EndReason) {
        self.end_in_favour_of(slot, reason, None);
    }

    pub(super) fn end_in_favour_of(
        &mut self,
        slot: u32,
        reason: EndReason,
        successor: Option<ClientOrigin>,
    ) {
        let connection = &self.connections[slot];
        if matches!(connection.stage, Stage::Closing { .. } | Stage::Lingering) {
            return;
        }
        self.counters.count_end(reason);
        self.log_end(slot, reason.log_level(), reason.name(), &reason);
        let session = self.connections[slot].session();
        match session {
            Some(session) => {
                self.end_waiting(Client { slot, session });
                self.set_connection_timer(slot, None);
            }
            None => {
                self.leave_lobby(slot);
                self.remember_refusal(slot, reason);
            }
        }
        self.say_goodbye(slot, reason, session.is_some());
        let Some(session) = session else { return };

        let presence = self.presence_of(slot, session);
        if !self.sessions[session].embedded {
            self.remember_end(&presence, Some(slot), reason, successor);
        }
        self.connection_gauge(session).subtract(1);
        self.shared.connections.remove();
        self.sessions[session].connection = None;
        self.update_memberships(session);
        // A drain has announced every connection's end already.
        self.leave_session(session, self.drain.is_none().then_some(&presence), reason);
    }

    fn log_end(
        &mut self,
        slot: u32,
        level: log::Level,
        name: &'static str,
        reason: &dyn std::fmt::Display,
    ) {
        if !self.may_log(level, name) {
            return;
        }
        let connection = &self.connections[slot];
        let (client_id, fate) = match &connection.stage {
            Stage::Open { session } => (Some(self.sessions[*session].client_id.clone()), "ended"),
            Stage::Login(candidate) | Stage::Challenged(candidate, _) | Stage::Claim(candidate) => {
                (Some(candidate.client_id.clone()), "refused")
            }
            _ => (peek_client_id(&connection.input, 128), "refused"),
        };
        let from = connection.peer.socket_address();
        match client_id {
            Some(id) => log::log!(level, "client {id:?} from {from} {fate}: {reason}"),
            None => log::log!(level, "connection from {from} {fate}: {reason}"),
        }
    }

    /// Queues the last packet, behind all that is held, and has the socket closed after it.
    fn say_goodbye(&mut self, slot: u32, reason: EndReason, was_open: bool) {
        let connection = &mut self.connections[slot];
        let (encoder, in_lobby) = (connection.encoder, matches!(connection.stage, Stage::Lobby));
        let encoder = if in_lobby { encoder.for_refusal(&connection.input) } else { encoder };
        // Nothing is said to a connection that has not shown itself to be MQTT.
        let silent = in_lobby
            && !matches!(reason, EndReason::BadPacket(_))
            && peek_client_id(&connection.input, 0).is_none();
        let code = reason.code().filter(|_| !silent);
        let replaced_or_gone = matches!(
            reason,
            EndReason::TakenOver | EndReason::Discarded | EndReason::KeepAliveTimeout(_)
        );
        // Closing a socket pair discards nothing that the other end has yet to read.
        let may_reset = !connection.peer.is_embedded();
        connection.stage =
            Stage::Closing { linger: code.is_some() && !replaced_or_gone && may_reset };
        (connection.input, connection.pause, connection.extra) = (Vec::new(), None, None);
        let why =
            if connection.is_v5() && code.is_some() { reason.to_string() } else { String::new() };
        let out = &mut self.outbox_of(slot).behind_acks().bytes;
        match code {
            // Only CONNACK has that code. [MQTT-3.14.2-1]
            Some(ReasonCode::BANNED) if was_open => {
                encoder.disconnect(out, ReasonCode::ADMINISTRATIVE_ACTION, &why)
            }
            Some(code) if was_open => encoder.disconnect(out, code, &why),
            Some(code) => encoder.refusal(out, code, &why),
            None => {}
        }
        self.effects.push_back(Effect::Read(self.connections.key(slot)));
    }

    /// Lets go of the socket.
    pub(super) fn close(&mut self, slot: u32) {
        self.set_connection_timer(slot, None);
        self.effects.push_back(Effect::Close(self.connections.key(slot)));
        self.remove_connection(slot);
    }

    pub(super) fn remove_connection(&mut self, slot: u32) {
        if let Some(outbox) = self.connections[slot].outbox {
            self.outboxes[outbox].clear(0);
            self.outboxes.take_back(outbox);
        }
        self.connections.remove(slot);
        self.tidy_later();
    }

    /// Settles a session that has just lost its connection, and announces that if `presence` is given.
    pub(super) fn leave_session(
        &mut self,
        session: u32,
        presence: Option<&Presence>,
        reason: EndReason,
    ) {
        if reason == EndReason::Discarded {
            self.sessions[session].expiry_s = 0;
        }
        if self.sessions[session].outlives_connection() {
            self.park_session(session, self.steady_ms());
        } else {
            self.dissolve_session(session);
        }
        if let Some(presence) = presence {
            self.announce_end(session, presence, reason);
        }
        self.review_session(session);
    }

    /// The will, then `disconnected`. Each is logged in one frame with the record that it has gone out.
    pub(super) fn announce_end(&mut self, session: u32, presence: &Presence, reason: EndReason) {
        let Session { id, logged, embedded, .. } = self.sessions[session];
        if embedded {
            return;
        }
        self.settle_will(session, reason);
        if logged != Logged::Nothing {
            let at_ms = self.steady_ms();
            self.accounting.wal.record(Record::Disconnected { session: id, at_ms });
        }
        self.announce(session, presence, PresenceChange::Disconnected(reason));
        let client = || hooks::Connection(presence.clone().into());
        self.observe(session, |_| Event::Ended(client(), hooks::Ending { reason }));
        self.accounting.wal.boundary();
    }

    /// Readies a session for time without a connection, which began at a time of the steady clock.
    pub(super) fn park_session(&mut self, session: u32, since_ms: u64) {
        self.hand_back(session, false);
        self.sessions[session].expires_at_ms = match self.sessions[session].expiry_s {
            u32::MAX => u64::MAX,
            seconds => self.monotonic_of_steady(since_ms + u64::from(seconds) * 1000),
        };
        if let Some(flows) = self.sessions[session].flows {
            self.flows[flows].flights.rewind();
            self.flows[flows].queue.chill(&mut self.accounting);
            self.rest_flows(session);
        }
    }

    /// Does what is due for a session without a connection, and sets its timer for the rest.
    pub(super) fn review_session(&mut self, session: u32) {
        if self.sessions[session].expires_at_ms <= self.now.ms {
            self.dissolve_session(session); // [MQTT-3.1.2-23]
            self.counters.sessions_expired.add(1);
            self.remember_of(session, HistoryEvent::SessionExpired, 1);
        }
        let state = &self.sessions[session];
        let over = !state.outlives_connection();
        // [MQTT-3.1.2-8]
        if state.will.as_ref().is_some_and(|w| w.due_at_ms <= self.now.ms || (over && !w.is_held()))
        {
            self.publish_will(session);
        }
        let state = &self.sessions[session];
        let will_due_ms = state.will.as_ref().map_or(u64::MAX, |will| will.due_at_ms);
        if over && state.will.is_none() {
            return self.remove_session(session);
        }
        let deadline_ms = will_due_ms.min(state.expires_at_ms);
        self.set_session_timer(session, Some(deadline_ms).filter(|&at| at != u64::MAX));
    }

    /// Discards a session's subscriptions and messages. Its client id and its will remain.
    pub(super) fn dissolve_session(&mut self, session: u32) {
        self.hand_back(session, true);
        if self.sessions[session].is_durable() {
            let wal = &mut self.accounting.wal;
            wal.record(Record::End { owner: self.sessions[session].id });
            wal.note_live(-SESSION_LOG_BYTES);
            let ended = wal.sync_point();
            self.bury(session, Tombstone { ended, ..Tombstone::default() });
        }
        loop {
            let Some(audience) = self.sessions[session].subscriptions.iter().next_back() else {
                break;
            };
            self.leave_audience(session, audience);
            self.work += super::FILTER_WORK;
        }
        self.discard_messages(session);
        self.set_class(session, Class::Device);
        let state = &mut self.sessions[session];
        (state.expiry_s, state.expires_at_ms, state.rights) = (0, u64::MAX, None);
        state.is_persistent = false;
        if state.is_durable() {
            state.logged = Logged::Presence;
        }
    }

    /// The log has to be told that the session has ended.
    pub(super) fn discard_messages(&mut self, session: u32) {
        if let Some(handle) = self.sessions[session].flows {
            let flows = &mut self.flows[handle];
            let unacknowledged = flows.flights.take();
            for (entry, _) in unacknowledged.iter().filter_map(|flight| flight.kept.as_ref()) {
                self.accounting.end_hold(entry);
            }
            let lost = flows.queue.clear(&mut self.accounting) + unacknowledged.len() as u64;
            flows.awaiting_release.clear();
            self.count_drops(session, DropReason::SessionEnded, lost);
            self.rest_flows(session);
        }
    }

    /// Forgets a dissolved session that has no will left.
    pub(super) fn remove_session(&mut self, session: u32) {
        let connect_ticket = self.sessions[session].connect_ticket;
        self.bury(session, Tombstone { connect_ticket, ..Tombstone::default() });
        self.set_session_timer(session, None);
        self.give_up_claim(session);
        self.sessions.remove(session);
        self.tidy_later();
        self.shared.sessions.remove();
    }

    fn bury(&mut self, session: u32, stone: Tombstone) {
        let (undecided, synced) =
            (self.shared.rivals.oldest_undecided(), self.accounting.wal.synced());
        self.tombstones.add(&self.sessions[session].client_id, stone, undecided, synced);
    }
}

/// The start of the client id in a CONNECT that is well formed and was refused all the same.
pub(super) fn peek_client_id(input: &[u8], chars: usize) -> Option<ClientId> {
    let connect = Connect::decode(Frame::split(input, u32::MAX).ok()??).ok()?;
    Some(ClientId::new(&connect.client_id.chars().take(chars).collect::<String>()))
}
