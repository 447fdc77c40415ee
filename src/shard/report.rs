//! What a shard tells an operator about its sessions.

use super::keys::ConnectionKey;
use crate::access::ClientIdentity;
use crate::history::{Flap, HistoryEntry};
use crate::model::{Class, PresenceEvent};
use serde::Serialize;
use std::net::IpAddr;
use std::sync::Arc;

/// A session as the admin API shows it.
#[derive(Serialize)]
pub struct ClientView {
    pub clientid: String,
    pub connected: bool,
    pub(super) shard: u16,
    pub(super) username: Option<Box<str>>,
    pub(super) ipaddress: Option<IpAddr>,
    pub port: Option<u16>,
    /// The number of its listener.
    #[serde(skip)]
    pub listener: Option<u16>,
    pub(super) proto_ver: Option<u8>,
    pub(super) keepalive: Option<u16>,
    pub(super) epoch: Option<u64>,
    pub(super) connected_at: Option<u64>,
    pub(super) persistent: bool,
    pub(super) expiry_interval: u32,
    pub(super) expires_at: Option<u64>,
    pub(super) class: Class,
    pub(super) has_will: bool,
    pub(super) subscription_count: usize,
    pub queued: usize,
    pub(super) queued_bytes: usize,
    pub inflight: usize,
    pub(super) lag_s: u32,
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

/// A connection, as the rules see it.
pub struct ConnectedClient {
    pub key: ConnectionKey,
    /// The number of its listener.
    pub listener: u16,
    pub identity: ClientIdentity,
}

/// What a connector's session holds.
#[derive(Clone, Copy, Default)]
pub struct ConnectorQueue {
    /// Queued or in flight.
    pub messages: usize,
    pub unsent: usize,
    pub unsent_bytes: usize,
}
