//! What a node's shards and the cluster's thread share.

use super::{Announcement, Newcomer};
use crate::model::{ClientId, Epoch, ShardId, StoredId};
use crate::routing::Group;
use crate::shard::ConnectionKey;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::SeqCst};

/// It lasts for one term of one node.
pub struct Uplink {
    send: Box<dyn Fn(Up) + Send + Sync>,
    pub stamps: Arc<HybridClock>,
    /// Handed over by shards, and not yet confirmed by the nodes that it is for.
    bytes: AtomicIsize,
    limit_bytes: isize,
    wants_system: AtomicBool,
    /// The last groups that have ended here, for messages that were on their way to them.
    pub(super) ended_groups: Mutex<VecDeque<(StoredId, Arc<str>)>>,
}

pub enum Up {
    Turn(Turn),
    /// Answer with `Shard::handle_claimed`, and keep the client id until `decided` is disconnected.
    Claim {
        shard: ShardId,
        key: ConnectionKey,
        newcomer: Newcomer,
        held: Epoch,
        decided: Decided,
    },
    /// Answer with `Shard::handle_announced`, once all nodes know what was wanted before this.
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
pub struct Turn {
    /// Each a `ClusterMessage`.
    pub messages: Vec<u8>,
    pub wants: Vec<Want>,
    pub flags: Vec<FlagChange>,
    /// Nothing of it may leave the node before the log is synced.
    pub logged: bool,
    /// To be called when it has left.
    pub then: Vec<Box<dyn FnOnce() + Send>>,
    /// Sessions that have ended, whose claims can go.
    pub ended: Vec<(ClientId, Epoch)>,
    /// Groups that have a backlog and no member here any more.
    pub orphans: Vec<Arc<Group>>,
    /// The shard is draining, and has announced the end of all its connections.
    pub farewell: bool,
}

/// A change in how many want a filter, and in how many members of its group are connected.
pub struct Want {
    pub filter: Arc<str>,
    pub holders: i32,
    pub connected: i32,
}

/// Something that other nodes have to know about a filter on this one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Flag {
    /// A full queue would be given its messages, so their publishers are to be refused.
    Full,
    /// No member of this group may read all of its topics, so other nodes are to be preferred.
    Unentitled,
}

/// A change in how many have raised a flag.
pub struct FlagChange {
    pub flag: Flag,
    pub filter: Arc<str>,
    pub change: i32,
}

/// The source of a process's epochs and retained stamps: the wall clock in microseconds, but above
/// all that it has given out or heard from another process.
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

    pub fn hear(&self, stamp: u64) {
        // An epoch stays below 2^53, whatever a peer says.
        if stamp < 1 << 52 {
            self.0.fetch_max(stamp, SeqCst);
        }
    }
}

impl Uplink {
    /// `send` must not block.
    pub fn new(
        send: impl Fn(Up) + Send + Sync + 'static,
        stamps: Arc<HybridClock>,
        limit_bytes: usize,
    ) -> Self {
        Self {
            send: Box::new(send),
            stamps,
            bytes: AtomicIsize::new(0),
            limit_bytes: limit_bytes as isize,
            // Until the other nodes have said what they want.
            wants_system: AtomicBool::new(true),
            ended_groups: Mutex::default(),
        }
    }

    pub fn send(&self, up: Up) {
        (self.send)(up);
    }

    /// Returns whether that has made room, of which the shards have to be told.
    pub fn count_bytes(&self, change: isize) -> bool {
        let before = self.bytes.fetch_add(change, SeqCst);
        before > self.limit_bytes && before + change <= self.limit_bytes
    }

    #[inline]
    pub fn room_bytes(&self) -> isize {
        self.limit_bytes - self.bytes.load(SeqCst)
    }

    /// Whether any node may have a subscriber under `$SYS`.
    pub fn may_want_system(&self) -> bool {
        self.wants_system.load(SeqCst)
    }

    pub fn set_wants_system(&self, wanted: bool) {
        self.wants_system.store(wanted, SeqCst);
    }
}
