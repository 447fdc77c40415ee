//! A connection whose way is clear is attached to its session, and gets `connected` and CONNACK.

use super::connection::{Extra, Stage};
use super::login::Renewal;
use super::registry::{Logged, LoginSource, Session};
use super::rights::Rates;
use super::{Peer, PendingConnect, Shard};
use crate::access::{Admission, ClientLimits, Event, hooks};
use crate::codec::{ConnAck, Connect, Version};
use crate::model::Class;
use crate::model::{ConnectOptions, Counter, Epoch, PresenceChange, QueueCaps};
use crate::wal::Record;
use std::borrow::Cow;

/// About what a session takes in a snapshot.
pub(super) const SESSION_LOG_BYTES: isize = 64;

impl Shard {
    pub(super) fn open(
        &mut self,
        slot: u32,
        candidate: &PendingConnect,
        mut admission: Admission,
        resumed: Option<u32>,
    ) {
        let (mut connect, _) = candidate.connect();
        let dropped_will = connect.will.take_if(|_| admission.drops_will);
        let expiry_s = match candidate.is_embedded() {
            true => connect.session_expiry_s,
            false => self.allowed_expiry_s(connect.session_expiry_s),
        };
        if !self.traces.is_empty() {
            self.trace_connect(slot, candidate);
        }
        self.set_terms(slot, &connect, &mut admission, expiry_s);
        let session = resumed.unwrap_or_else(|| self.new_session(candidate, &connect, expiry_s));
        self.attach(slot, session, candidate, &mut admission);
        let claimed = candidate.claim.as_ref().and_then(|claim| claim.epoch);
        self.connections[slot].epoch = claimed.unwrap_or_else(|| match &self.outlet {
            Some(outlet) => Epoch(outlet.uplink.stamps.next(self.now.wall_us)),
            None => self.epochs.next(self.now, &mut self.accounting.wal),
        });
        claimed.into_iter().for_each(|epoch| self.set_claimed(session, epoch));
        self.set_expiry(session, expiry_s);

        let (connection, mqtt) = (&self.connections[slot], &self.settings.mqtt);
        let connack = ConnAck {
            session_present: resumed.is_some(), // [MQTT-3.2.2-2] [MQTT-3.2.2-3]
            receive_maximum: mqtt.receive_maximum.get(),
            maximum_packet_size: connection.packet_bytes,
            topic_alias_maximum: mqtt.topic_aliases,
            assigned_client_id: connect.client_id.is_empty().then(|| candidate.client_id.as_str()),
            server_keep_alive_s: Some(connection.opening.keep_alive_s)
                .filter(|&s| s != connect.keep_alive_s),
            session_expiry_s: Some(expiry_s).filter(|&s| s != connect.session_expiry_s),
            auth: connect.auth_method.map(|method| (method, &admission.auth_data[..])),
        };
        let (encoder, ended) =
            (connection.encoder, self.tombstones.get(&candidate.client_id).ended);
        // Whoever stands in for a node has to know of all its connections.
        let durable = self.sessions[session].is_durable()
            || ended > self.accounting.wal.synced()
            || claimed.is_some();
        // And a crash must not lose a will.
        let ticket = if connect.will.is_some() && !durable {
            self.gathered_sync_point()
        } else {
            self.accounting.wal.sync_point_if(durable)
        };
        self.connections[slot].connack = ticket;
        let outbox = self.outbox_of(slot);
        let has_open_window = encoder.connack(outbox.ack(ticket, false), &connack);
        outbox.behind_acks(); // [MQTT-3.2.0-1]
        self.connections[slot].has_open_window = has_open_window;

        self.counters.replies.add(1);
        self.announce_start(slot, session, &connect);
        if let Some(will) = dropped_will {
            self.remember_dropped_will(session, will.topic);
        }
        self.rearm_connection(slot);
        if resumed.is_some() {
            self.apply_rights(session);
        }
        self.pump(session);
    }

    pub(super) fn allowed_expiry_s(&self, wanted_s: u32) -> u32 {
        self.settings
            .mqtt
            .session_expiry_max
            .map_or(wanted_s, |most| wanted_s.min(most.0.as_secs() as u32))
    }

    pub(super) fn allowed_keep_alive_s(&self, connect: &Connect, peer: Peer) -> u16 {
        // Only MQTT 5 can be told of another keep-alive. [MQTT-3.2.2-21]
        let most_s = self.settings.mqtt.keep_alive_max.map(|most| most.0.as_secs() as u16);
        let overruled = |&most: &u16| {
            connect.version == Version::V5
                && !peer.is_embedded()
                && !(1..=most).contains(&connect.keep_alive_s)
        };
        most_s.filter(overruled).unwrap_or(connect.keep_alive_s)
    }

    fn set_terms(
        &mut self,
        slot: u32,
        connect: &Connect,
        admission: &mut Admission,
        expiry_s: u32,
    ) {
        let keep_alive_s = self.allowed_keep_alive_s(connect, self.connections[slot].peer);
        let (connection, mqtt) = (&mut self.connections[slot], &self.settings.mqtt);
        connection.opening =
            ConnectOptions { keep_alive_s, clean_start: connect.clean_start, expiry_s };
        connection.receive_maximum = connect.receive_maximum;
        connection.is_bridge = connect.is_bridge;
        connection.alias_maximum = connect.topic_alias_maximum.min(mqtt.topic_aliases);
        connection.username = admission.user.clone().or_else(|| connect.username.map(Box::from));
        (connection.connected_at_ms, connection.heard_at_ms) = (self.now.wall_ms(), self.now.ms);

        let renewal = Renewal::of(connect);
        let seat = admission.seat.take();
        if renewal.is_some() || seat.is_some() {
            connection.extra = Some(Box::new(Extra { renewal, _seat: seat, ..Extra::default() }));
        }
        self.set_limits(slot, admission.limits);
        self.set_login_expiry(slot, admission);
    }

    /// An admission for which the certificate was not verified again leaves its expiry as it is.
    pub(super) fn set_login_expiry(&mut self, slot: u32, admission: &Admission) {
        let [grant_ms, certificate_ms] =
            [admission.expires_at_ms, admission.certificate_expires_at_ms]
                .map(|wall_ms| Some(self.now.monotonic(wall_ms?)));
        let extra = &mut self.connections[slot].extra;
        if grant_ms.is_some() || certificate_ms.is_some() || extra.is_some() {
            let extra = extra.get_or_insert_default();
            extra.expires_at_ms = grant_ms;
            extra.certificate_expires_at_ms = certificate_ms.or(extra.certificate_expires_at_ms);
        }
    }

    pub(super) fn set_limits(&mut self, slot: u32, limits: ClientLimits) {
        let (connection, settings) = (&mut self.connections[slot], &self.settings);
        connection.window =
            connection.receive_maximum.min(limits.inflight.unwrap_or(settings.mqtt.inflight).get());
        let packet_bytes = limits.packet_bytes.map_or(usize::MAX, Into::into);
        connection.packet_bytes = packet_bytes.min(settings.limits.packet_bytes.0) as u32;
        let rates = Rates::new(limits, self.now.ms);
        if rates.is_some() || connection.extra.is_some() {
            connection.extra.get_or_insert_default().rates = rates;
        }
    }

    fn new_session(&mut self, candidate: &PendingConnect, connect: &Connect, expiry_s: u32) -> u32 {
        // With a store that is behind, a client that nobody hears of comes in unlogged.
        let is_announced = (self.settings.mqtt.presence_events
            && !self.accounting.wal.lacks_credit())
            || self.presence_is_observed(&candidate.client_id);
        let (wal, embedded) = (&mut self.accounting.wal, candidate.is_embedded());
        let logged = match wal.is_on() {
            true if expiry_s > 0 => Logged::Everything,
            true if embedded => Logged::Nothing,
            true if self.outlet.is_some() || connect.will.is_some() || is_announced => {
                Logged::Presence
            }
            _ => Logged::Nothing,
        };
        wal.note_live(isize::from(logged == Logged::Everything) * SESSION_LOG_BYTES);
        let session = Session::new(candidate.client_id.clone(), wal.new_id(), logged);
        self.sessions.insert(Session { is_persistent: expiry_s > 0, ..session })
    }

    fn attach(
        &mut self,
        slot: u32,
        session: u32,
        candidate: &PendingConnect,
        admission: &mut Admission,
    ) {
        self.connections[slot].stage = Stage::Open { session };
        self.grant(slot, session, admission);
        let state = &mut self.sessions[session];
        (state.connection, state.expires_at_ms) = (Some(slot), u64::MAX);
        (state.connect_ticket, state.embedded) = (candidate.ticket.number, candidate.is_embedded());
        self.connection_gauge(session).add(1);
    }

    pub(super) fn connection_gauge(&self, session: u32) -> &Counter {
        match self.sessions[session].embedded {
            true => &self.counters.embedded_connections,
            false => &self.counters.connections,
        }
    }

    /// Also logs the session's other terms.
    pub(super) fn set_expiry(&mut self, session: u32, expiry_s: u32) {
        let session = &mut self.sessions[session];
        session.expiry_s = expiry_s;
        if !session.is_durable() {
            return;
        }
        let (id, rights, wal) = (session.id, session.rights.as_ref(), &mut self.accounting.wal);
        wal.record(Record::Session {
            id,
            client_id: session.client_id.as_str(),
            expiry_s,
            owner: rights.and_then(|rights| rights.owner.as_deref()),
            application: session.class == Class::Application,
        });
        if let Some(caps) =
            rights.map(|rights| rights.queue).filter(|&caps| caps != QueueCaps::default())
        {
            wal.record(Record::Caps { session: id, caps });
        }
        if session.login_source != LoginSource::Unknown {
            let claimed_name = rights.and_then(|rights| rights.claimed_name.as_deref());
            let reads_system = session.reads_system;
            wal.record(Record::Login { session: id, claimed_name, reads_system });
        }
    }

    /// Logs the connection and its will ahead of all that it will write, and sends `connected`.
    fn announce_start(&mut self, slot: u32, session: u32, connect: &Connect) {
        let Session { id, logged, embedded, .. } = self.sessions[session];
        if embedded {
            return;
        }
        let presence = self.presence_of(slot, session);
        if logged != Logged::Nothing {
            self.accounting
                .wal
                .record(Record::Connected { session: id, presence: Cow::Borrowed(&presence) });
        }
        if let Some(will) = &connect.will {
            self.keep_will(session, will);
        }
        self.announce(
            session,
            &presence,
            PresenceChange::Connected(self.connections[slot].opening),
        );
        self.counters.admitted.add(1);
        log::debug!("client {:?} connected from {}", presence.client_id, presence.address);
        self.observe(session, |_| Event::Connected(hooks::Connection(presence.into())));
    }
}
