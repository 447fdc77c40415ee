//! What a node's shards send to the cluster's thread, and what they share with it.

use super::claim::RemoteConnect;
use crate::model::{Claim, ClientId, Epoch, ShardId, StoredId};
use crate::routing::Group;
use crate::shard::keys::ConnectionKey;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::SeqCst};

/// The way from a node's shards to the cluster's thread, for one term.
pub struct Uplink {
    send: Box<dyn Fn(ClusterOutput) + Send + Sync>,
    pub hybrid_clock: Arc<HybridClock>,
    /// Handed over by shards, and not yet confirmed by the nodes that it is for.
    bytes: AtomicIsize,
    limit_bytes: isize,
    system_interest: AtomicBool,
    /// The last groups that have ended here, for messages that were on their way to them.
    pub(super) ended_groups: Mutex<VecDeque<(StoredId, Arc<str>)>>,
}

pub enum ClusterOutput {
    Turn(TurnOutput),
    /// Answer with `ClusterCommand::Claimed`, and keep the client id until `decided` is disconnected.
    Claim {
        shard: ShardId,
        key: ConnectionKey,
        connect: RemoteConnect,
        /// That of the session which the shard has for the client id.
        held: Claim,
        decided: Decided,
    },
    /// Answer with `ClusterCommand::Announced`, once all nodes know of the earlier interest changes.
    Announce {
        shard: ShardId,
        key: ConnectionKey,
        announcement: Announcement,
    },
}

/// Holds what the cluster's thread puts in until the CONNECT has been admitted or refused.
pub type Decided = std::sync::Weak<Mutex<Option<Box<dyn Send>>>>;

/// One shard's output.
#[derive(Default)]
pub struct TurnOutput {
    /// Each a `ClusterMessage`.
    pub messages: Vec<u8>,
    pub interest_changes: Vec<InterestChange>,
    pub flags: Vec<FlagChange>,
    /// Nothing of it may leave the node before the log is synced.
    pub logged: bool,
    /// To be called when the output has left the node.
    pub on_sent: Vec<Box<dyn FnOnce() + Send>>,
    /// Sessions that have ended, whose claims can go.
    pub ended: Vec<(ClientId, Epoch)>,
    /// Groups that have a backlog and no member here any more.
    pub orphans: Vec<Arc<Group>>,
    /// The shard is shutting down, and has announced the end of all its connections.
    pub shutdown_marker: bool,
}

/// Registers interest in filters ahead of their subscriptions, until it is dropped.
pub struct Announcement {
    uplink: Arc<Uplink>,
    filters: Vec<Arc<str>>,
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
        Self { uplink, filters }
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
        send: impl Fn(ClusterOutput) + Send + Sync + 'static,
        hybrid_clock: Arc<HybridClock>,
        limit_bytes: usize,
    ) -> Self {
        Self {
            send: Box::new(send),
            hybrid_clock,
            bytes: AtomicIsize::new(0),
            limit_bytes: limit_bytes as isize,
            // This holds until the other nodes have announced their filters.
            system_interest: AtomicBool::new(true),
            ended_groups: Mutex::default(),
        }
    }

    pub fn send(&self, output: ClusterOutput) {
        (self.send)(output);
    }

    /// Adds to the unconfirmed bytes. Returns whether that has made room, so that the shards have to
    /// be woken.
    pub fn count_bytes(&self, change: isize) -> bool {
        let before = self.bytes.fetch_add(change, SeqCst);
        before > self.limit_bytes && before + change <= self.limit_bytes
    }

    #[inline]
    pub fn room_bytes(&self) -> isize {
        self.limit_bytes - self.bytes.load(SeqCst)
    }

    /// Returns whether any node may have a subscriber under `$SYS`.
    pub fn may_want_system(&self) -> bool {
        self.system_interest.load(SeqCst)
    }

    pub fn set_system_interest(&self, wanted: bool) {
        self.system_interest.store(wanted, SeqCst);
    }
}
