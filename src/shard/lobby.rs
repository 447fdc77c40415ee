//! A connection from accept, through CONNECT and login, to its client id's shard.

use super::connection::Stage;
use super::node::Claim;
use super::rivals::ConnectTicket;
use super::text::check_connect_text;
use super::{ConnectionKey, Effect, Peer, Shard};
use crate::access::{Admission, Attempt};
use crate::codec::{Connect, Encoder, Frame, Version};
use crate::model::{ClientId, EndReason};
use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;

/// How far the lobby looks for someone to turn out before it turns the newcomer away.
const EVICTION_SEARCH: usize = 64;

/// The connections that are not yet installed, oldest first, with the bytes that each holds.
#[derive(Default)]
pub struct Lobby {
    by_deadline: BTreeMap<(u64, u32), usize>,
    bytes: usize,
}

/// A connection whose CONNECT has been read.
pub struct PendingConnect {
    pub(super) client_id: ClientId,
    pub(super) ticket: ConnectTicket,
    pub(super) admission: Admission,
    /// CONNECT, and whatever came behind it.
    pub(super) input: Vec<u8>,
    pub(super) peer: Peer,
    /// The shard's count when its login began.
    pub(super) rules_changes: u32,
    /// In a cluster, once its client id has been asked for.
    pub(super) claim: Option<Claim>,
}

impl PendingConnect {
    pub(super) fn is_embedded(&self) -> bool {
        self.peer.is_embedded()
    }

    pub(super) fn attempt(&self, connect: &Connect) -> Box<Attempt> {
        let Self { client_id, peer, .. } = self;
        let attempt =
            Attempt::new(client_id.clone(), connect.version, peer.socket_address(), peer.is_local);
        Box::new(attempt.presenting(connect))
    }

    /// The CONNECT and its size.
    pub(super) fn connect(&self) -> (Connect<'_>, usize) {
        let frame = Frame::split(&self.input, u32::MAX).ok().flatten();
        let decoded = frame.and_then(|frame| Some((Connect::decode(frame).ok()?, frame.size)));
        decoded.expect("a candidate's CONNECT has been decoded before")
    }
}

impl Lobby {
    pub fn first_deadline_ms(&self) -> Option<u64> {
        self.by_deadline.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    pub fn first_due(&self, now_ms: u64) -> Option<u32> {
        self.by_deadline.keys().next().filter(|&&(at, _)| at <= now_ms).map(|&(_, slot)| slot)
    }

    fn set(&mut self, deadline_ms: u64, slot: u32, bytes: usize) {
        self.bytes += bytes;
        self.bytes -= self.by_deadline.insert((deadline_ms, slot), bytes).unwrap_or(0);
    }
}

impl Shard {
    /// Takes in a new connection. It may be refused at once, with [`Effect::Close`].
    pub fn accept(&mut self, peer: Peer) -> ConnectionKey {
        self.counters.sockets.add(1);
        let key = self.enter_lobby(peer, 0);
        self.bound_lobby(key.slot);
        key
    }

    /// Takes in a connection that has logged in on another shard.
    pub fn adopt(&mut self, candidate: Box<PendingConnect>) -> ConnectionKey {
        let key = self.enter_lobby(candidate.peer, candidate.input.len());
        self.connections[key.slot].encoder = Encoder::for_client(&candidate.connect().0);
        self.connections[key.slot].stage = Stage::Claim(candidate);
        self.effects.push_back(Effect::Claim(key));
        self.bound_lobby(key.slot);
        key
    }

    /// A PROXY header has named the real client.
    pub fn handle_source(&mut self, key: ConnectionKey, source: SocketAddr) {
        let Some(slot) = self.connections.slot(key) else { return };
        let peer = &mut self.connections[slot].peer;
        (peer.address, peer.port) = (source.ip().to_canonical(), source.port());
        peer.is_local &= peer.address.is_loopback();
    }

    fn enter_lobby(&mut self, peer: Peer, bytes: usize) -> ConnectionKey {
        let deadline_ms = self.now.ms + self.settings.mqtt.connect_timeout.ms();
        let key = self.connections.insert(peer);
        self.connections[key.slot].deadline_ms = deadline_ms;
        self.lobby.set(deadline_ms, key.slot, bytes);
        key
    }

    /// Returns the bytes that it held.
    pub(super) fn leave_lobby(&mut self, slot: u32) -> usize {
        let deadline_ms = mem::take(&mut self.connections[slot].deadline_ms);
        let bytes = self.lobby.by_deadline.remove(&(deadline_ms, slot)).unwrap_or(0);
        self.lobby.bytes -= bytes;
        bytes
    }

    pub(super) fn set_lobby_deadline(&mut self, slot: u32, timeout_ms: u64) {
        let bytes = self.leave_lobby(slot);
        self.connections[slot].deadline_ms = self.now.ms + timeout_ms;
        self.lobby.set(self.now.ms + timeout_ms, slot, bytes);
    }

    /// Makes room by turning out whoever has been longest about its CONNECT, so that idle sockets
    /// cannot lock real clients out. False if `newcomer` itself had to go.
    fn bound_lobby(&mut self, newcomer: u32) -> bool {
        if self.drain.is_some() {
            self.end_connection(newcomer, EndReason::Shutdown);
            return false;
        }
        let (limits, shards) = (&self.settings.limits, self.shared.shards());
        let most = limits.lobby.get().div_ceil(shards);
        let most_bytes = (limits.lobby_bytes.0 / shards).max(2 * limits.connect_bytes.0);
        while self.lobby.by_deadline.len() > most || self.lobby.bytes > most_bytes {
            let mut oldest = self.lobby.by_deadline.keys().take(EVICTION_SEARCH).map(|key| key.1);
            let silent = oldest.find(|&slot| {
                slot != newcomer
                    && matches!(self.connections[slot].stage, Stage::Lobby | Stage::Challenged(..))
            });
            self.end_connection(silent.unwrap_or(newcomer), EndReason::LobbyFull);
            if silent.is_none() {
                return false;
            }
        }
        true
    }

    /// Notes how many bytes a connection holds now. False if it had to go for that.
    pub(super) fn hold_in_lobby(&mut self, slot: u32, bytes: usize) -> bool {
        self.lobby.set(self.connections[slot].deadline_ms, slot, bytes);
        self.bound_lobby(slot)
    }

    pub(super) fn read_connect(&mut self, slot: u32, bytes: &[u8]) {
        let connection = &mut self.connections[slot];
        connection.input.extend_from_slice(bytes);
        let held = connection.input.len();
        if let Some(version) = Connect::peek_version(&connection.input) {
            connection.encoder = Encoder::new(version);
        }
        if self.hold_in_lobby(slot, held)
            && let Err(reason) = self.try_connect(slot)
        {
            self.end_connection(slot, reason);
        }
    }

    fn try_connect(&mut self, slot: u32) -> Result<(), EndReason> {
        let (connection, limits) = (&mut self.connections[slot], &self.settings.limits);
        connection.input.first().copied().map_or(Ok(()), Connect::check_first_byte)?;
        let limit = limits.connect_bytes.min(limits.packet_bytes).0 as u32;
        let Some(frame) = Frame::split(&connection.input, limit)? else { return Ok(()) };
        let connect = Connect::decode(frame)?;
        self.counters.connects.add(1);
        self.counters.packets_received.add(1);
        connection.encoder = Encoder::for_client(&connect);
        if !connection.peer.is_embedded() {
            check_client_id(&connect, &self.settings)?;
        }
        if !self.settings.mqtt.allow_control_characters {
            check_connect_text(&connect)?;
        }
        if let Some(will) =
            connect.will.filter(|will| will.topic.is_deeper_than(limits.topic_levels))
        {
            return Err(EndReason::TopicTooDeep(will.topic.levels().count(), limits.topic_levels));
        }
        let ticket = self.shared.rivals.ticket();
        let client_id = match connect.client_id {
            "" => self.shared.assign_client_id(ticket.number),
            given => ClientId::new(given),
        };
        let (peer, rules_changes) = (connection.peer, self.rules_changes);
        let (admission, input) = Default::default();
        let mut candidate = Box::new(PendingConnect {
            client_id,
            ticket,
            admission,
            input,
            peer,
            rules_changes,
            claim: None,
        });
        let attempt = candidate.attempt(&connect);
        let allowed = self.check_bans(&candidate, attempt.username.as_deref());
        let allowed = allowed.and(self.check_evacuation(&candidate));
        let connection = &mut self.connections[slot];
        candidate.input = mem::take(&mut connection.input);
        connection.stage = Stage::Login(candidate);
        allowed.map(|()| self.ask_login(slot, attempt))
    }

    pub(super) fn check_bans(
        &self,
        candidate: &PendingConnect,
        user: Option<&str>,
    ) -> Result<(), EndReason> {
        let PendingConnect { client_id, peer, .. } = candidate;
        match peer.is_embedded() {
            true => Ok(()),
            false => self.shared.hooks.bans.check(
                client_id.as_str(),
                user,
                peer.address,
                self.now.wall_ms(),
            ),
        }
    }
}

fn check_client_id(connect: &Connect, settings: &super::Settings) -> Result<(), EndReason> {
    let id = connect.client_id;
    if id.len() > settings.limits.client_id_bytes.0 {
        return Err(EndReason::ClientIdTooLong(id.len(), settings.limits.client_id_bytes.0));
    }
    let fault = match connect.version {
        _ if ClientId::is_reserved(id.as_bytes()) => {
            "starts with $bridge/ or $webhook/, which are for our own bridges and webhooks"
        }
        Version::V31 if id.is_empty() => "is empty, which MQTT 3.1 forbids",
        Version::V31 if !settings.mqtt.long_v31_client_ids && id.chars().count() > 23 => {
            "is longer than the 23 characters of MQTT 3.1"
        }
        // 3.1.1 [MQTT-3.1.3-8]
        Version::V311 if id.is_empty() && !connect.clean_start => "is empty without clean session",
        _ => return Ok(()),
    };
    Err(EndReason::ClientIdInvalid(fault))
}
