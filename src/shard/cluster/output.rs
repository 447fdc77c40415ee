//! What a node's shards send to the cluster's thread, and what they share with it.

use super::claim::{ClaimHandle, RemoteConnect};
use super::retained::{FirstPages, RetainedRead};
use super::routes::{Destination, RoutingTable};
use crate::model::{ClientId, DropReason, ShardId, StoredId, SyncPoint};
use crate::routing::Group;
use crate::shard::keys::ConnectionKey;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError};

/// The way from a node's shards to the cluster's thread, for one term.
pub struct Uplink {
    /// The node's number.
    pub node: u32,
    send: Box<dyn Fn(ClusterOutput) + Send + Sync>,
    pub hybrid_clock: Arc<HybridClock>,
    routes: ShardedLock<RoutingTable>,
    routes_version: AtomicU64,
    /// Until then no node can have stopped waiting for this one to hear of its new filters.
    informed_until_ms: AtomicU64,
    /// `cluster.buffer_bytes`.
    limit_bytes: isize,
    system_interest: AtomicBool,
    /// The last groups that have ended here, for messages that were on their way to them.
    pub(super) ended_groups: Mutex<VecDeque<(StoredId, Arc<str>)>>,
}

pub enum ClusterOutput {
    Turn(TurnOutput),
    /// Answer with `ClusterCommand::Claimed`, and keep the client id until the CONNECT is decided.
    Claim {
        shard: ShardId,
        key: ConnectionKey,
        connect: RemoteConnect,
        handle: ClaimHandle,
    },
    /// Answer with `ClusterCommand::Announced`, once all nodes know of the earlier interest changes.
    Announce {
        shard: ShardId,
        key: ConnectionKey,
        announcement: Announcement,
        has_groups: bool,
    },
    ReadRetained(RetainedRead),
}

/// One shard's output.
#[derive(Default)]
pub struct TurnOutput {
    pub shard: ShardId,
    /// By node.
    pub messages: Vec<(u32, NodeMessages)>,
    /// The last logged message of each lane.
    pub settles: SmallVec<[StoredId; 2]>,
    /// Answer with `ClusterCommand::Confirmed`, once all nodes have these messages and the earlier ones.
    pub awaits_confirmation: Option<SyncPoint>,
    /// How many of its packet parts and commands in order it has finished, from the oldest on.
    pub finished: usize,
    /// How many messages it has had from other nodes.
    pub received: u64,
    pub drops: BTreeMap<DropReason, u64>,
    pub interest_changes: Vec<InterestChange>,
    pub flags: Vec<FlagChange>,
    /// Nothing of it may leave the node before the log is synced.
    pub logged: bool,
    /// To be called when the output has left the node.
    pub on_sent: Vec<Box<dyn FnOnce() + Send>>,
    /// The client ids of sessions that have ended.
    pub ended: Vec<ClientId>,
    /// Groups that have a backlog and no member here any more.
    pub orphans: Vec<Arc<Group>>,
    /// The shard is shutting down, and has announced the end of all its connections.
    pub shutdown_marker: bool,
}

/// Messages for one node.
#[derive(Default)]
pub struct NodeMessages {
    /// Each a `ClusterMessage`.
    pub bytes: Vec<u8>,
    pub count: u64,
    /// How many of them may be lost, since they are a client's at QoS 0.
    pub droppable: u64,
}

/// Registers interest in filters ahead of their subscriptions, until it is dropped.
pub struct Announcement {
    uplink: Arc<Uplink>,
    filters: Vec<Arc<str>>,
    pub first_pages: FirstPages,
}

/// A change in how many hold a filter, and in how many members of its group are connected.
pub struct InterestChange {
    pub filter: Arc<str>,
    pub holders: i32,
    pub connected: i32,
}

/// Something that other nodes have to know about a filter on this one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum FilterFlag {
    /// A full queue would be given its messages, so their publishers are to be refused.
    Full,
    /// No member of this group may read all of its topics, so other nodes are to be preferred.
    Unentitled,
}

/// A change in how many have raised a flag.
pub struct FlagChange {
    pub flag: FilterFlag,
    pub filter: Arc<str>,
    pub change: i32,
}

/// A hybrid logical clock, for a process's epochs and the timestamps of its retained messages: the wall
/// clock in microseconds, but above all that it has given out or heard from another process.
#[derive(Default)]
pub struct HybridClock(AtomicU64);

impl TurnOutput {
    pub(super) fn settle_up_to(&mut self, id: StoredId) {
        self.settles.retain(|last| last.lane() != id.lane());
        self.settles.push(id);
    }

    pub(super) fn is_empty(&self) -> bool {
        let traffic = self.messages.len() + self.settles.len() + self.drops.len() + self.finished;
        let changes = self.interest_changes.len() + self.flags.len() + self.ended.len();
        traffic + changes + self.orphans.len() + self.on_sent.len() == 0
            && self.awaits_confirmation.is_none()
            && !self.shutdown_marker
    }
}

impl HybridClock {
    pub fn next(&self, wall_us: u64) -> u64 {
        self.0.fetch_max(wall_us, SeqCst);
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn last(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn observe(&self, timestamp: u64) {
        // An epoch stays below 2^53, whatever a peer says.
        if timestamp < 1 << 52 {
            self.0.fetch_max(timestamp, SeqCst);
        }
    }
}

impl Announcement {
    pub fn new(uplink: Arc<Uplink>, filters: Vec<Arc<str>>) -> Self {
        let interest_changes = holder_changes(filters.clone(), 1);
        uplink.send(ClusterOutput::Turn(TurnOutput { interest_changes, ..TurnOutput::default() }));
        Self { uplink, filters, first_pages: FirstPages::default() }
    }

    pub fn filters(&self) -> &[Arc<str>] {
        &self.filters
    }

    /// Returns the changes that end it, and leaves nothing to do when it is dropped.
    pub(super) fn withdraw(&mut self) -> Vec<InterestChange> {
        holder_changes(std::mem::take(&mut self.filters), -1)
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let interest_changes = self.withdraw();
        if !interest_changes.is_empty() {
            self.uplink.send(ClusterOutput::Turn(TurnOutput {
                interest_changes,
                ..TurnOutput::default()
            }));
        }
    }
}

fn holder_changes(filters: Vec<Arc<str>>, holders: i32) -> Vec<InterestChange> {
    filters.into_iter().map(|filter| InterestChange { filter, holders, connected: 0 }).collect()
}

impl Uplink {
    /// `send` must not block.
    pub fn new(
        node: u32,
        send: impl Fn(ClusterOutput) + Send + Sync + 'static,
        hybrid_clock: Arc<HybridClock>,
        limit_bytes: usize,
    ) -> Self {
        Self {
            node,
            send: Box::new(send),
            hybrid_clock,
            routes: ShardedLock::default(),
            routes_version: AtomicU64::new(0),
            informed_until_ms: AtomicU64::new(0),
            limit_bytes: limit_bytes as isize,
            // This holds until the other nodes have announced their filters.
            system_interest: AtomicBool::new(true),
            ended_groups: Mutex::default(),
        }
    }

    pub fn send(&self, output: ClusterOutput) {
        (self.send)(output);
    }

    pub fn routes(&self) -> ShardedLockReadGuard<'_, RoutingTable> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change_routes<T>(&self, change: impl FnOnce(&mut RoutingTable) -> T) -> T {
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        self.routes_version.fetch_add(1, SeqCst);
        change(&mut routes)
    }

    #[inline]
    pub(super) fn routes_version(&self) -> u64 {
        self.routes_version.load(SeqCst)
    }

    pub fn may_have_missed_filters(&self, now_ms: u64) -> bool {
        now_ms >= self.informed_until_ms.load(SeqCst)
    }

    pub fn set_informed_until(&self, at_ms: u64) {
        self.informed_until_ms.store(at_ms, SeqCst);
    }

    pub fn limit_bytes(&self) -> isize {
        self.limit_bytes
    }

    #[inline]
    pub(super) fn room_bytes(&self, destination: &Destination) -> isize {
        self.limit_bytes - destination.buffered_bytes.load(SeqCst)
    }

    /// Returns whether any node may have a subscriber under `$SYS`.
    pub fn may_want_system(&self) -> bool {
        self.system_interest.load(SeqCst)
    }

    /// Runs a step at `now_ms`, before the term has heard from other nodes, with the knowledge that none
    /// of them has a subscriber under `$SYS`.
    pub fn without_system_interest<T>(&self, now_ms: u64, step: impl FnOnce() -> T) -> T {
        let was_wanted = self.system_interest.swap(false, SeqCst);
        let informed_until_ms = self.informed_until_ms.swap(now_ms + 1, SeqCst);
        let result = step();
        self.set_system_interest(was_wanted);
        self.set_informed_until(informed_until_ms);
        result
    }

    pub fn set_system_interest(&self, wanted: bool) {
        self.system_interest.store(wanted, SeqCst);
    }
}
