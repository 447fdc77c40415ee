//! A shard's requests for the retained messages that all nodes hold.

use crate::model::{MessageBuf, ShardId};
use crate::routing::{Retained, RetainedQuery};
use crate::session::SessionKey;
use crate::shard::reply::Reply;
use ahash::HashSet;
use smallvec::SmallVec;
use std::sync::Arc;

/// How many topics of this node are looked at to rule out a match.
const PROBE_STEPS: usize = 16;

pub type NodeList = SmallVec<[u32; 2]>;

pub struct RetainedRead {
    pub query: RetainedQuery,
    pub reader: RetainedReader,
}

pub enum RetainedReader {
    /// Answer with `ClusterCommand::ReplayPages`.
    Replay { shard: ShardId, key: ReplayKey, scope: ReplayScope },
    /// The admin API, which is told of all that is held now.
    Admin(Reply<ClusterPage>),
}

/// Names one read for a session's replay.
#[derive(Clone, Copy)]
pub struct ReplayKey {
    pub session: SessionKey,
    pub read: u64,
}

/// Which messages a replay is owed. Later ones reach its subscription by routing.
pub struct ReplayScope {
    /// For this node's messages and copies.
    pub up_to_version: u64,
    /// For those of other nodes.
    pub up_to_timestamp: u64,
    /// If it names any, only what these nodes alone hold.
    pub only_nodes: NodeList,
}

/// Retained messages from all nodes that could be asked.
pub struct ClusterPage {
    /// In the order of their topics.
    pub messages: Vec<MessageBuf>,
    /// The topic to go on from, unless there is no further match.
    pub next: Option<Vec<u8>>,
    /// The nodes that are absent.
    pub missed_nodes: NodeList,
}

/// What other nodes have said of the filters in a SUBSCRIBE. Most match no retained message, and need
/// no replay.
#[derive(Default)]
pub struct RetainedProbe {
    /// The filters that match nothing there.
    pub unmatched: HashSet<Arc<str>>,
    /// [`Retained::forgotten_writes`], before they were asked.
    pub forgotten_writes: u64,
}

impl RetainedProbe {
    /// Returns false only if no node has a match. What was written since the probe is in `index`.
    pub fn may_match(&self, filter: &Arc<str>, index: &Retained) -> bool {
        let query = RetainedQuery::probe(filter.clone());
        !self.unmatched.contains(filter)
            || index.forgotten_writes() != self.forgotten_writes
            || index.page(&query, PROBE_STEPS, |_| true).next.is_some()
    }
}
