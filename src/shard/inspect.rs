//! What an operator can ask of a shard. Each call looks at a bounded number of sessions.

use super::Shard;
use crate::history::{Flap, HistoryEntry};
use crate::model::Class;
use crate::model::{ClientId, ConnectOptions, DropReason, PresenceEvent};
use serde::Serialize;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// How the admin port of a cluster's node follows all nodes' events.
pub const PRESENCE_FILTER: &str = "$SYS/brokers/+/clients/+/+";

/// A session as the admin API shows it.
#[derive(Serialize)]
pub struct ClientView {
    pub clientid: String,
    pub connected: bool,
    shard: u16,
    username: Option<Box<str>>,
    ipaddress: Option<IpAddr>,
    pub port: Option<u16>,
    /// Its number.
    #[serde(skip)]
    pub listener: Option<u16>,
    proto_ver: Option<u8>,
    keepalive: Option<u16>,
    epoch: Option<u64>,
    connected_at: Option<u64>,
    persistent: bool,
    expiry_interval: u32,
    expires_at: Option<u64>,
    class: Class,
    has_will: bool,
    subscription_count: usize,
    pub queued: usize,
    queued_bytes: usize,
    pub inflight: usize,
    lag_s: u32,
}

/// Which sessions to list.
#[derive(Clone, Default)]
pub struct Selection {
    /// Part of a client id, a user name or an address.
    pub search: String,
    pub connected: Option<bool>,
    pub queued: Option<bool>,
}

/// All that is known of one client id.
pub struct ClientReport {
    pub session: Option<ClientView>,
    pub subscriptions: Vec<(Arc<str>, u8)>,
    pub present: Option<PresenceEvent<'static>>,
    pub entries: Vec<HistoryEntry>,
    pub flap: Option<Flap>,
}

/// What was found, and the slot to go on from.
pub type Found<T> = (Vec<T>, Option<u32>);

impl Shard {
    pub fn list_sessions(
        &self,
        from: u32,
        most: usize,
        selection: &Selection,
    ) -> Found<ClientView> {
        self.list(from, most, |session| {
            self.is_selected(session, selection).then(|| self.view(session))
        })
    }

    pub fn list_present(&self, from: u32, most: usize) -> Found<PresenceEvent<'static>> {
        self.list(from, most, |session| self.present(session))
    }

    fn list<T>(&self, from: u32, most: usize, pick: impl Fn(u32) -> Option<T>) -> Found<T> {
        let ((slots, next), mut found) = (self.sessions.page(from), Vec::new());
        for (session, item) in slots.filter_map(|session| Some((session, pick(session)?))) {
            if found.len() == most {
                return (found, Some(session));
            }
            found.push(item);
        }
        (found, next)
    }

    fn is_selected(&self, session: u32, selection: &Selection) -> bool {
        let (session, search) = (&self.sessions[session], selection.search.as_str());
        let connection = session.connection.map(|slot| &self.connections[slot]);
        let has_queue = session.flows.is_some_and(|flows| self.flows[flows].queue.messages() > 0);
        let may_be_address =
            || search.chars().all(|c| c.is_ascii_hexdigit() || c == '.' || c == ':');
        // A bridge's session is worth seeing, but its connection is no client's.
        let is_client = !session.embedded || selection.connected.is_none();
        !session.is_hidden()
            && is_client
            && selection.connected.is_none_or(|wanted| wanted == connection.is_some())
            && selection.queued.is_none_or(|wanted| wanted == has_queue)
            && (session.client_id.as_str().contains(search)
                || self.username_of(session).is_some_and(|name| name.contains(search))
                || connection.is_some_and(|c| {
                    may_be_address() && c.peer.address.to_string().contains(search)
                }))
    }

    fn username_of<'a>(&'a self, session: &'a super::registry::Session) -> Option<&'a str> {
        let given = session.connection.and_then(|slot| self.connections[slot].username.as_deref());
        given.or_else(|| session.rights.as_ref()?.owner.as_deref())
    }

    fn view(&self, session: u32) -> ClientView {
        let session = &self.sessions[session];
        let connection = session.connection.map(|slot| &self.connections[slot]);
        let flows = session.flows.map(|flows| &self.flows[flows]);
        let oldest = flows.and_then(|flows| flows.queue.oldest());
        let expires_at_ms = Some(session.expires_at_ms).filter(|&at| at != u64::MAX);
        ClientView {
            clientid: session.client_id.as_str().into(),
            connected: connection.is_some(),
            shard: self.id,
            username: self.username_of(session).map(Box::from),
            ipaddress: connection.map(|connection| connection.peer.address),
            port: connection.map(|connection| connection.peer.port),
            listener: connection.map(|connection| connection.peer.listener),
            proto_ver: connection.map(|connection| connection.encoder.version as u8),
            keepalive: connection
                .map(|connection| connection.opening)
                .map(|o: ConnectOptions| o.keep_alive_s),
            epoch: connection.map(|connection| connection.epoch.0),
            connected_at: connection.map(|connection| connection.connected_at_ms),
            persistent: session.outlives_connection(),
            expiry_interval: session.expiry_s,
            expires_at: expires_at_ms.map(|at| self.now.wall_ms() + at.saturating_sub(self.now.ms)),
            class: session.class,
            has_will: session.will.is_some(),
            subscription_count: session.subscriptions.count(),
            queued: flows.map_or(0, |flows| flows.queue.messages()),
            queued_bytes: flows.map_or(0, |flows| flows.queue.bytes()),
            inflight: flows.map_or(0, |flows| flows.flights.count()),
            lag_s: oldest
                .map_or(0, |entry| self.message_time_s().saturating_sub(entry.queued_at_s)),
        }
    }

    pub fn report(&self, client_id: &ClientId) -> ClientReport {
        let session = self.sessions.find(client_id);
        let subscriptions = session.into_iter().flat_map(|session| {
            let subscriptions = &self.sessions[session].subscriptions;
            subscriptions.iter().filter_map(|key| {
                let audience = &self.audiences[key];
                let member = audience.members[subscriptions.place(key)?];
                Some((audience.filter.clone(), member.options.qos as u8))
            })
        });
        ClientReport {
            session: session.map(|session| self.view(session)),
            subscriptions: subscriptions.collect(),
            present: session.and_then(|session| self.present(session)),
            entries: self.history.entries(client_id).cloned().collect(),
            flap: self.flapping.get(client_id).cloned(),
        }
    }

    /// A subscriber cannot tell that its queue has dropped something, and this one has to.
    pub(super) fn note_presence_gap(&self, session: u32, reason: DropReason) {
        let session = &self.sessions[session];
        let mut filters = session.subscriptions.iter().map(|key| &*self.audiences[key].filter);
        let is_lost = session.is_hidden() && reason != DropReason::SessionEnded;
        if is_lost && filters.any(|filter| filter == PRESENCE_FILTER) {
            self.shared.presence_gaps.fetch_add(1, SeqCst);
        }
    }

    pub fn list_flapping(&self) -> Vec<(ClientId, Flap)> {
        self.flapping.iter().map(|(client_id, flap)| (client_id.clone(), flap.clone())).collect()
    }
}
