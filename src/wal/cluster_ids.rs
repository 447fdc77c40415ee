//! The numbers with which a cluster's node names things in its log.

use crate::model::{SHARDS_MAX, StoredId};
use serde::{Deserialize, Serialize};

/// A shard numbers what it sends out in two lanes of their own, this far above its number.
pub const PUBLISHED_LANES: u64 = 2 * SHARDS_MAX as u64;
/// Here a body has a group's filter for its topic, and the message for that group as its payload.
pub const GROUP_LANES: u64 = 3 * SHARDS_MAX as u64;

/// A timestamp has 52 bits, and a rank has this many of a node's number below them.
const RANK_NODE_BITS: u32 = 12;
/// A pick has its filter's checksum above this many bits of a node's number.
const PICK_NODE_BITS: u32 = 20;

/// A retained write's place among all writes of its topic. Its node breaks a tie of timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank(pub u64);

impl Rank {
    pub fn new(timestamp: u64, node: u32) -> Self {
        Self(timestamp << RANK_NODE_BITS | u64::from(node % (1 << RANK_NODE_BITS)))
    }

    /// Returns the highest rank with this timestamp.
    pub fn last_at(timestamp: u64) -> Self {
        Self::new(timestamp, u32::MAX)
    }

    pub fn timestamp(self) -> u64 {
        self.0 >> RANK_NODE_BITS
    }

    pub fn is_from(self, node: u32) -> bool {
        self == Self::new(self.timestamp(), node)
    }
}

/// Returns how the log names a group together with the node that was picked for it.
pub fn group_pick(group: &str, node: u32) -> Option<StoredId> {
    let checksum = u64::from(crc32fast::hash(group.as_bytes()));
    StoredId::new(0, checksum << PICK_NODE_BITS | u64::from(node % (1 << PICK_NODE_BITS)))
}
