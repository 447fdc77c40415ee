//! A cluster's recent retained writes, which an older write from another node could still follow.
//!
//! A retained message is held by the node that it was published to. Every other node has a copy while
//! the write is recent. So for a topic with a recent write, any node's own index has the last word.

use super::{Provenance, Retained, RetainedMessage};
use crate::topic::TopicName;
use crate::wal::Rank;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct RecentWrites {
    by_topic: BTreeMap<Arc<[u8]>, Rank>,
    by_rank: BTreeSet<(Rank, Arc<[u8]>)>,
    /// The highest rank that has been forgotten.
    forgotten: Rank,
}

impl Retained {
    /// Takes in the recent writes from the log of `own_node`.
    pub fn restore_recent(
        &mut self,
        writes: impl Iterator<Item = (Box<[u8]>, Rank)>,
        own_node: u32,
    ) {
        for (topic, rank) in writes {
            let topic = TopicName::trusted(&topic);
            self.note_write(topic, rank);
            if let Some(held) = self.get(topic).cloned() {
                self.put(RetainedMessage { provenance: Provenance::of(rank, own_node), ..held });
            }
        }
    }

    /// Notes a write if it has its topic's highest rank, and returns whether it has.
    pub fn note_write(&mut self, topic: TopicName, rank: Rank) -> bool {
        let RecentWrites { by_topic, by_rank, .. } = &mut self.recent;
        let topic = match by_topic.get_key_value(topic.as_bytes()) {
            Some((_, &last)) if last >= rank => return false,
            Some((topic, _)) => topic.clone(),
            None => topic.as_bytes().into(),
        };
        if let Some(last) = by_topic.insert(topic.clone(), rank) {
            by_rank.remove(&(last, topic.clone()));
        }
        by_rank.insert((rank, topic))
    }

    pub fn is_recent(&self, topic: TopicName) -> bool {
        self.recent.by_topic.contains_key(topic.as_bytes())
    }

    pub fn count_recent_writes(&self) -> usize {
        self.recent.by_topic.len()
    }

    /// Forgets the oldest write if it is not above `horizon`, and returns it.
    pub fn forget_write(&mut self, horizon: Rank) -> Option<(Rank, Arc<[u8]>)> {
        let recent = &mut self.recent;
        recent.by_rank.first().filter(|(rank, _)| *rank <= horizon)?;
        let (rank, topic) = recent.by_rank.pop_first()?;
        recent.by_topic.remove(&topic);
        recent.forgotten = recent.forgotten.max(rank);
        Some((rank, topic))
    }

    /// Returns the highest rank of a write that has been forgotten.
    pub fn forgotten_up_to(&self) -> Rank {
        self.recent.forgotten
    }
}
