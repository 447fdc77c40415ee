//! A shard's requests for the retained messages that all nodes hold.

use super::merge_pages::NodePages;
use crate::model::{MessageBuf, ShardId};
use crate::routing::{Retained, RetainedQuery};
use crate::session::SessionKey;
use crate::shard::reply::Reply;
use crate::wal::Rank;
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The size of a filter's first page, and of those of one SUBSCRIBE together.
const FIRST_PAGE_BYTES: usize = 16 << 10;
const FIRST_PAGES_BYTES: usize = 256 << 10;
/// With very many filters, each still has this much.
const FIRST_PAGE_BYTES_MIN: usize = 1024;
/// For each this many bytes of a first page, this node looks at one topic.
const STEP_BYTES: usize = 64;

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

/// What other nodes have for the filters of a SUBSCRIBE, read before it is handled. With it, the shard
/// knows the first retained messages at the instant of the subscription. Most filters need no more.
#[derive(Default)]
pub struct FirstPages {
    pub by_filter: HashMap<Arc<str>, NodePages>,
    /// All nodes had had the writes up to this rank before they were asked. While this is held, later
    /// writes are not forgotten, unless that takes long.
    pub horizon: Arc<Rank>,
}

impl FirstPages {
    /// Returns the query for one of so many filters.
    pub fn query(filter: Arc<str>, filters: usize) -> RetainedQuery {
        let bytes = (FIRST_PAGES_BYTES / filters).clamp(FIRST_PAGE_BYTES_MIN, FIRST_PAGE_BYTES);
        let query = RetainedQuery::new(Some(filter), Vec::new(), usize::MAX, bytes);
        RetainedQuery { message_bytes_max: bytes, ..query }
    }

    /// Returns a filter's first page as of now, unless it has to be read again.
    pub fn page(&self, filter: &Arc<str>, index: &Retained) -> Option<ClusterPage> {
        let pages =
            self.by_filter.get(filter).filter(|_| index.forgotten_up_to() <= *self.horizon)?;
        let query = Self::query(filter.clone(), self.by_filter.len());
        Some(pages.merge(index, &query, query.bytes / STEP_BYTES, None))
    }
}

impl ClusterPage {
    /// Returns whether no node has a match.
    pub fn is_void(&self) -> bool {
        self.messages.is_empty() && self.next.is_none() && self.missed_nodes.is_empty()
    }
}
