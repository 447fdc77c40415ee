//! The state that a log adds up to, as recovery hands it to the shards.

use super::{Page, QueueEntry, RoutingInfo};
use crate::codec::{PacketId, SubscriptionOptions};
use crate::model::{ClientId, Epoch, LastLogin, MessageBuf, Presence, QueueCaps, StoredId, Will};
use ahash::HashMap;
use indexmap::IndexMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A session is large, so a plain hash table's spare buckets would more than double the memory.
pub type StoredSessions = IndexMap<StoredId, StoredSession, ahash::RandomState>;

#[derive(Debug, Default)]
pub struct Recovered {
    /// Oldest first.
    pub sessions: StoredSessions,
    pub groups: Vec<(StoredId, StoredGroup)>,
    pub retained: Vec<(StoredId, MessageBuf)>,
    /// In the order logged.
    pub unsettled: Vec<Unsettled>,
    /// By lane and session: the last message of that lane that was routed to the session.
    pub routed_up_to: HashMap<(u64, StoredId), StoredId>,
    /// The bodies of the messages that are retained or unsettled.
    pub bodies: HashMap<StoredId, MessageBuf>,
    /// The highest counter of any id in the log.
    pub last_counter: u64,
    pub last_retained_version: u64,
    pub epoch_ceiling: Epoch,
    /// In a cluster, by node and lane: the last message that came from there.
    pub heard: HashMap<(u32, u64), StoredId>,
    /// In a cluster, by topic: the timestamps of recent retained writes.
    pub stamps: HashMap<Box<[u8]>, u64>,
    pub clock: ClockReading,
}

/// The broker's steady clock at one moment. It is the wall clock without the steps that were seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockReading {
    pub steady_ms: u64,
    /// How far the wall clock was ahead.
    pub skew_ms: i64,
}

/// The retained messages that a subscription is still owed.
#[derive(Debug)]
pub struct StoredReplay {
    pub filter: Box<str>,
    /// The least topic not yet looked at.
    pub from: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct StoredSession {
    pub client_id: ClientId,
    /// `None` for a session that ends with its connection, of which only `presence` and `will` last.
    pub expiry_s: Option<u32>,
    /// The user that the session belongs to.
    pub owner: Option<Box<str>>,
    /// Whether its last login made it an application.
    pub application: bool,
    pub queue_caps: QueueCaps,
    /// `None` for a session that was imported, moved from another node, or stored in format 1.
    pub last_login: Option<LastLogin>,
    /// Set while it has a connection.
    pub presence: Option<Box<Presence>>,
    pub disconnected_at_ms: u64,
    /// In a cluster, that of its last claim; else 0.
    pub epoch: Epoch,
    pub will: Option<Box<Will>>,
    /// Sorted by filter.
    pub subscriptions: Vec<StoredSubscription>,
    pub queue: VecDeque<Page>,
    pub replays: Vec<StoredReplay>,
    pub inflight: VecDeque<StoredInflight>,
    pub awaiting_release: BTreeSet<PacketId>,
}

#[derive(Debug)]
pub struct StoredSubscription {
    pub filter: Box<str>,
    pub options: SubscriptionOptions,
    pub since: u64,
}

#[derive(Debug)]
pub struct StoredInflight {
    pub id: PacketId,
    /// `None` once PUBREC has come.
    pub entry: Option<QueueEntry>,
}

#[derive(Debug, Default)]
pub struct StoredGroup {
    pub filter: Box<str>,
    pub queue: VecDeque<Page>,
    /// By message: what members that are not logged have been given, and have not acknowledged.
    pub held: BTreeMap<StoredId, QueueEntry>,
}

/// A message that some recipient may not have logged yet.
#[derive(Debug)]
pub struct Unsettled {
    pub id: StoredId,
    pub routing: RoutingInfo,
    /// The groups that have had it.
    pub served: Vec<StoredId>,
}
