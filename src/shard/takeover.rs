//! Claim and install: a CONNECT that has logged in gets its session, and evicts whoever had it.

use super::connection::Stage;
use super::pause::Pause;
use super::registry::{Logged, Session};
use super::{Candidate, ConnectionKey, Shard};
use crate::codec::{ConnAck, Connect, Version};
use crate::model::{ClientId, EndReason, Record};
use crate::session::Class;
use std::borrow::Cow;
use std::mem;

/// About what a session takes in a snapshot.
pub(super) const SESSION_LOG_BYTES: isize = 64;

impl Shard {
    /// The connection that installing `newcomer` would evict.
    pub fn incumbent(&self, newcomer: ConnectionKey) -> Option<ConnectionKey> {
        let Stage::Claim(candidate) = &self.connections[self.connections.slot(newcomer)?].stage
        else {
            return None;
        };
        let session = self.sessions.find(&candidate.client_id)?;
        Some(self.connections.key(self.sessions[session].connection?))
    }

    pub fn install(&mut self, key: ConnectionKey) {
        let Some(slot) = self.connections.slot(key) else { return };
        let candidate = match mem::replace(&mut self.connections[slot].stage, Stage::Lobby) {
            Stage::Claim(candidate) => candidate,
            other => return self.connections[slot].stage = other,
        };
        let (connect, connect_bytes) = candidate.connect();
        if let Some(pause) = self.credit_wanted(&candidate, &connect) {
            self.connections[slot].stage = Stage::Claim(candidate);
            return self.pause(slot, pause);
        }
        if let Err(reason) = self.claim(&candidate) {
            self.connections[slot].stage = Stage::Claim(candidate);
            return self.end_connection(slot, reason);
        }
        self.leave_lobby(slot);
        let resumed = self.take_over(&candidate.client_id, connect.clean_start);
        self.open(slot, &candidate, &connect, resumed);

        let mut input = candidate.input;
        self.connections[slot].input = input.split_off(connect_bytes);
        self.resume(slot);
    }

    /// Wills and presence events are never dropped, so it is the CONNECT that waits for room.
    fn credit_wanted(&mut self, candidate: &Candidate, connect: &Connect) -> Option<Pause> {
        if self.links.is_congested() {
            return Some(Pause::Mailbox);
        }
        if !self.ledger.journal.lacks_credit() {
            return None;
        }
        let old = self.sessions.find(&candidate.client_id);
        let needs_log = connect.session_expiry_s > 0
            || connect.will.is_some()
            || old.is_some_and(|old| self.sessions[old].is_durable())
            || self.presence_is_durable(&candidate.client_id);
        needs_log.then_some(Pause::Store)
    }

    /// The last step that can refuse. It changes nothing if it does, and otherwise counts one more
    /// connection and one more session.
    fn claim(&self, candidate: &Candidate) -> Result<(), EndReason> {
        let old = self.sessions.find(&candidate.client_id).map(|old| &self.sessions[old]);
        let gone = self.tombstones.get(&candidate.client_id).connect_ticket;
        if candidate.ticket.number < old.map_or(gone, |old| old.connect_ticket.max(gone)) {
            return Err(EndReason::Superseded);
        }
        // What replaces another may pass the limit for the moment until the other has gone.
        let (limits, commons) = (&self.settings.limits, &self.commons);
        let evicts = old.is_some_and(|old| old.connection.is_some());
        if !commons.connections.try_add(if evicts { usize::MAX } else { limits.connections }) {
            return Err(EndReason::BrokerFull(limits.connections, "connections"));
        }
        if !commons.sessions.try_add(if old.is_some() { usize::MAX } else { limits.sessions }) {
            commons.connections.remove();
            return Err(EndReason::BrokerFull(limits.sessions, "sessions"));
        }
        Ok(())
    }

    /// Ends all that stands in a new connection's way, and returns the session that it resumes.
    fn take_over(&mut self, client_id: &ClientId, clean_start: bool) -> Option<u32> {
        let session = self.sessions.find(client_id)?;
        if let Some(old) = self.sessions[session].connection {
            // What has been read from it counts, a DISCONNECT included.
            self.finish_input(old);
            // Then it is closed, and its will and `disconnected` go out. [MQTT-3.1.4-3]
            let reason = if clean_start { EndReason::Discarded } else { EndReason::TakenOver };
            self.end_connection(old, reason);
        }
        // A will that is still here has a delay, or was held over a restart.
        let session = self.sessions.find(client_id)?;
        let old = &self.sessions[session];
        let resumes = !clean_start && old.outlives_connection() && self.now.ms < old.expires_at_ms;
        let is_cancelled = |will: &super::will::PendingWill| {
            will.is_held() || (resumes && self.now.ms < will.due_at_ms) // [MQTT-3.1.3-9]
        };
        if old.will.as_deref().is_some_and(is_cancelled) {
            self.cancel_will(session);
        }
        self.publish_will(session);
        if !resumes {
            self.dissolve_session(session); // [MQTT-3.1.2-4]
            self.remove_session(session);
            return None;
        }
        self.commons.sessions.remove();
        self.set_session_timer(session, None);
        Some(session)
    }

    /// Attaches the connection to its session, and sends `connected` and CONNACK.
    fn open(&mut self, slot: u32, candidate: &Candidate, connect: &Connect, resumed: Option<u32>) {
        let mqtt = &self.settings.mqtt;
        let seconds = |most: crate::model::Span| most.0.as_secs();
        let expiry_max_s = mqtt.session_expiry_max.map_or(u32::MAX, |most| seconds(most) as u32);
        let expiry_s = connect.session_expiry_s.min(expiry_max_s);
        // Only MQTT 5 can be told of another keep-alive. [MQTT-3.2.2-21]
        let keep_alive_max_s = mqtt.keep_alive_max.map(|most| seconds(most) as u16);
        let server_keep_alive_s = keep_alive_max_s.filter(|&most| {
            connect.version == Version::V5 && !(1..=most).contains(&connect.keep_alive_s)
        });
        let connack = ConnAck {
            session_present: resumed.is_some(), // [MQTT-3.2.2-2] [MQTT-3.2.2-3]
            receive_maximum: mqtt.receive_maximum.get(),
            maximum_packet_size: self.settings.limits.packet_bytes.0 as u32,
            topic_alias_maximum: mqtt.topic_aliases,
            assigned_client_id: connect.client_id.is_empty().then(|| candidate.client_id.as_str()),
            server_keep_alive_s,
            session_expiry_s: Some(expiry_s).filter(|&s| s != connect.session_expiry_s),
        };

        let connection = &mut self.connections[slot];
        connection.keep_alive_s = server_keep_alive_s.unwrap_or(connect.keep_alive_s);
        connection.window = connect.receive_maximum.min(mqtt.inflight.get());
        connection.alias_maximum = connect.topic_alias_maximum.min(mqtt.topic_aliases);
        connection.username = connect.username.map(Box::from);
        connection.connected_at_ms = self.now.wall_ms();
        connection.epoch = self.epochs.next(self.now, &mut self.ledger.journal);
        let encoder = connection.encoder;

        let session = self.attach(slot, candidate, connect, resumed, expiry_s);
        let ended = self.tombstones.get(&candidate.client_id).ended;
        let durable = self.sessions[session].is_durable() || ended > self.ledger.journal.synced();
        let ticket = self.ledger.journal.ticket_if(durable);
        let outbox = self.outbox_of(slot);
        encoder.connack(outbox.ack(ticket, false), &connack);
        outbox.behind_acks(); // [MQTT-3.2.0-1]

        let presence = self.presence_of(slot, session);
        let Session { id, logged, .. } = self.sessions[session];
        if logged != Logged::Nothing {
            let presence = Cow::Borrowed(&presence);
            self.ledger.journal.record(Record::Connected { session: id, presence });
        }
        if let Some(will) = &connect.will {
            self.keep_will(session, will);
        }
        self.announce_connected(&presence, slot, connect.clean_start, expiry_s);
        self.counters.admitted.add(1);
        log::debug!("client {:?} connected from {}", presence.client_id, presence.address);

        self.connections[slot].heard_at_ms = self.now.ms;
        self.rearm_connection(slot);
        self.set_groups_connected(session, true);
        self.pump(session);
    }

    fn attach(
        &mut self,
        slot: u32,
        candidate: &Candidate,
        connect: &Connect,
        resumed: Option<u32>,
        expiry_s: u32,
    ) -> u32 {
        let session = resumed.unwrap_or_else(|| {
            let journal = &mut self.ledger.journal;
            let announced = connect.will.is_some() || self.settings.mqtt.presence_events;
            let logged = match journal.is_on() {
                true if expiry_s > 0 => Logged::Everything,
                true if announced && (connect.will.is_some() || !journal.lacks_credit()) => {
                    Logged::Presence
                }
                _ => Logged::Nothing,
            };
            journal.note_live(isize::from(logged == Logged::Everything) * SESSION_LOG_BYTES);
            self.sessions.insert(Session::new(
                candidate.client_id.clone(),
                journal.new_id(),
                logged,
            ))
        });
        self.connections[slot].stage = Stage::Open { session };
        self.set_class(session, self.settings.queue.class_of(candidate.client_id.as_str()));
        let state = &mut self.sessions[session];
        state.connection = Some(slot);
        state.connect_ticket = candidate.ticket.number;
        state.reads_system = candidate.grant.reads_system;
        state.expires_at_ms = u64::MAX;
        self.set_expiry(session, expiry_s);
        session
    }

    pub(super) fn set_expiry(&mut self, session: u32, expiry_s: u32) {
        let session = &mut self.sessions[session];
        session.expiry_s = expiry_s;
        if session.is_durable() {
            self.ledger.journal.record(Record::Session {
                id: session.id,
                client_id: session.client_id.as_str(),
                expiry_s,
                owner: None,
                application: session.class == Class::Application,
            });
        }
    }
}
