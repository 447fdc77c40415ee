//! The persistent queues that are near their limits, for operators, and the topics that the full
//! ones block, for publishers on every shard.

use super::Members;
use super::members::{allows, allows_all};
use super::sharded_lock::ShardedLock;
use crate::access::api::Permissions;
use crate::model::{ShardId, StoredId};
use crate::topic::{FilterMap, TopicFilter, TopicName};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Acquire, Ordering::Release};

pub struct LargeQueues {
    listed: Mutex<BTreeMap<StoredId, Arc<Mutex<LargeQueue>>>>,
    blockers: ShardedLock<FilterMap<BTreeMap<BlockOwner, (Blocker, FullState)>>>,
    /// In a cluster: the filters that other nodes have full queues for.
    remote: Mutex<BTreeSet<(u32, Arc<str>)>>,
    /// How many entries `blockers` has.
    blocking: CachePadded<AtomicUsize>,
    /// Orders the moments at which queues fill and publishers begin to wait.
    ticks: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BlockOwner {
    Queue(StoredId),
    #[cfg(feature = "cluster")]
    Node(u32),
}

/// A queue as the admin API shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LargeQueue {
    #[serde(flatten)]
    pub owner: QueueOwner,
    pub messages: usize,
    pub bytes: usize,
    /// Of its limit.
    pub percent: usize,
    pub full: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueueOwner {
    #[serde(rename = "clientid")]
    Client(Arc<str>),
    /// Its filter.
    #[serde(rename = "group")]
    Group(Arc<str>),
}

/// A large queue's entry. Its owner keeps this, and ends it with [`LargeQueues::remove`].
pub struct LargeQueueEntry {
    owner: StoredId,
    pub queue: Arc<Mutex<LargeQueue>>,
    /// Set while the queue is full.
    pub full_state: Option<FullState>,
    blocked: Vec<Arc<str>>,
    /// Those of them that the other nodes of a cluster have been told of.
    pub announced: Vec<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FullState {
    /// The [`LargeQueues::tick`] at which it last filled.
    pub since: u64,
    /// It has no room for wills and presence events either.
    pub is_spent: bool,
}

/// Says which of a filter's messages a full queue would be given.
pub enum Blocker {
    Session { permissions: Option<Arc<dyn Permissions>>, no_local: bool },
    Group(Arc<Members>),
}

impl Blocker {
    /// Returns whether it would be given all of them.
    pub fn covers(&self, filter: &str) -> bool {
        match self {
            Self::Session { permissions, .. } => allows_all(permissions, filter),
            Self::Group(members) => !members.lacks_entitled(),
        }
    }
}

impl LargeQueues {
    pub fn new(shards: usize) -> Self {
        Self {
            listed: Mutex::default(),
            blockers: ShardedLock::new(FilterMap::default(), shards),
            remote: Mutex::default(),
            blocking: CachePadded::default(),
            ticks: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn blocks_any(&self) -> bool {
        self.blocking.load(Acquire) > 0
    }

    pub fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Release)
    }

    /// Returns whether a full queue that `counts` would be given this topic's messages from that session on
    /// that shard.
    pub fn blocks(
        &self,
        shard: ShardId,
        source: Option<StoredId>,
        topic: TopicName,
        counts: impl Fn(FullState) -> bool,
    ) -> bool {
        let wants_it = |(&owner, (blocker, full_state)): (&BlockOwner, &(Blocker, _))| match blocker
        {
            _ if !counts(*full_state) => false,
            Blocker::Session { no_local: true, .. }
                if source.map(BlockOwner::Queue) == Some(owner) =>
            {
                false
            }
            Blocker::Session { permissions, .. } => allows(permissions, topic),
            Blocker::Group(members) => members.may_any_receive(topic),
        };
        let mut blocked = false;
        self.blockers.read_as(shard, |blockers| {
            blockers.matches(topic, |each| blocked = blocked || each.iter().any(wants_it));
        });
        blocked
    }

    pub fn add(&self, id: StoredId, owner: QueueOwner) -> LargeQueueEntry {
        let queue = LargeQueue { owner, messages: 0, bytes: 0, percent: 0, full: false };
        let queue = Arc::new(Mutex::new(queue));
        self.listed.lock().insert(id, queue.clone());
        LargeQueueEntry {
            owner: id,
            queue,
            full_state: None,
            blocked: Vec::new(),
            announced: Vec::new(),
        }
    }

    /// Replaces the filters that a queue blocks.
    pub fn block(&self, large_entry: &mut LargeQueueEntry, filters: Vec<(Arc<str>, Blocker)>) {
        let new = filters.iter().map(|(filter, _)| filter.clone()).collect();
        let old = std::mem::replace(&mut large_entry.blocked, new);
        let entry = |(filter, blocker)| Some((filter, (blocker, large_entry.full_state?)));
        self.replace(
            BlockOwner::Queue(large_entry.owner),
            old,
            filters.into_iter().filter_map(entry).collect(),
        );
    }

    fn replace(
        &self,
        owner: BlockOwner,
        old: Vec<Arc<str>>,
        new: Vec<(Arc<str>, (Blocker, FullState))>,
    ) {
        if old.is_empty() && new.is_empty() {
            return;
        }
        let mut blockers = self.blockers.write();
        self.blocking.fetch_add(new.len(), Release);
        self.blocking.fetch_sub(old.len(), Release);
        for filter in &old {
            let filter = TopicFilter::trusted(filter);
            let Some(each) = blockers.get_mut(filter) else { continue };
            each.remove(&owner);
            if each.is_empty() {
                blockers.remove(filter);
            }
        }
        for (filter, blocker) in new {
            blockers.entry(&filter).insert(owner, blocker);
        }
    }

    /// Removes a queue that blocks nothing.
    pub fn remove(&self, large_entry: LargeQueueEntry) {
        debug_assert!(large_entry.blocked.is_empty());
        self.listed.lock().remove(&large_entry.owner);
    }

    /// Notes that another node has a full queue for a filter, or no longer has.
    #[cfg(feature = "cluster")]
    pub fn set_remote(&self, node: u32, filter: Arc<str>, is_full: bool) {
        let mut remote = self.remote.lock();
        if is_full && remote.insert((node, filter.clone())) {
            let blocker = Blocker::Session { permissions: None, no_local: false };
            // Every node adds events to a webhook's queue, and can stop only by refusing clients.
            let is_spent = filter.starts_with(crate::model::ClientId::WEBHOOK_PREFIX);
            let full_state = FullState { since: self.tick(), is_spent };
            self.replace(BlockOwner::Node(node), Vec::new(), vec![(filter, (blocker, full_state))]);
        } else if !is_full && remote.remove(&(node, filter.clone())) {
            self.replace(BlockOwner::Node(node), vec![filter], Vec::new());
        }
    }

    #[cfg(feature = "cluster")]
    pub fn forget_node(&self, node: u32) {
        let mut remote = self.remote.lock();
        let filters = remote.iter().filter(|it| it.0 == node).map(|it| it.1.clone()).collect();
        remote.retain(|it| it.0 != node);
        self.replace(BlockOwner::Node(node), filters, Vec::new());
    }

    pub fn is_empty(&self) -> bool {
        self.listed.lock().is_empty()
    }

    /// Returns the large queues, the fullest first.
    pub fn list(&self) -> Vec<LargeQueue> {
        let listed: Vec<_> = self.listed.lock().values().cloned().collect();
        let mut queues: Vec<_> = listed.iter().map(|queue| queue.lock().clone()).collect();
        queues.sort_by_key(|queue| Reverse((queue.full, queue.percent, queue.bytes)));
        queues
    }

    /// For shards that start anew.
    pub fn clear(&self) {
        self.listed.lock().clear();
        self.remote.lock().clear();
        *self.blockers.write() = FilterMap::default();
        self.blocking.store(0, Release);
    }
}

impl std::fmt::Display for QueueOwner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Client(id) => write!(f, "client {id:?}"),
            Self::Group(filter) => write!(f, "group {filter:?}"),
        }
    }
}
