//! Lets one shard at a time route the retained writes of a topic. The next has its turn when those have
//! reached all subscribers, so that these get the writes in the order in which they were stored.

use crate::model::ShardId;
use crate::shard::context::Context;
use ahash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// By the hash of a topic.
#[derive(Default)]
pub(super) struct TopicTurns(Mutex<HashMap<u64, TopicTurn>>);

/// The hashes of the topics that a shard has written in one of its turns.
pub(super) type HeldTurns = BTreeSet<u64>;

struct TopicTurn {
    shard: ShardId,
    /// How many [`HeldTurns`] have the topic.
    holds: usize,
    waiting: SmallVec<[ShardId; 2]>,
}

impl TopicTurns {
    /// Adds a topic to `held`, or has the shard wait in line for it. Returns whether it has added it.
    pub fn acquire(&self, topic: u64, shard: ShardId, held: &mut HeldTurns) -> bool {
        if held.contains(&topic) {
            return true;
        }
        let mut turns = self.0.lock();
        let turn =
            turns.entry(topic).or_insert(TopicTurn { shard, holds: 0, waiting: SmallVec::new() });
        if turn.is_open_to(shard) {
            turn.holds += 1;
            turn.waiting.retain(|other| *other != shard);
            return held.insert(topic);
        }
        if !turn.waiting.contains(&shard) {
            turn.waiting.push(shard);
        }
        false
    }

    /// Returns whether a shard that waits for a topic would get it now.
    pub fn is_at(&self, topic: u64, shard: ShardId) -> bool {
        self.0.lock().get(&topic).is_none_or(|turn| turn.is_open_to(shard))
    }

    /// Gives topics back, and wakes the shards that are next.
    pub fn release(&self, cx: &mut Context, held: HeldTurns) {
        if held.is_empty() {
            return;
        }
        let mut turns = self.0.lock();
        for topic in held {
            let turn = turns.get_mut(&topic).expect("the topic is held");
            turn.holds -= 1;
            if turn.holds == 0 && turn.waiting.is_empty() {
                turns.remove(&topic);
            } else if turn.holds == 0 {
                turn.shard = turn.waiting.remove(0);
                if turn.shard != cx.id {
                    cx.links.batch(turn.shard);
                }
            }
        }
    }
}

impl TopicTurn {
    /// A shard may not prolong its turn while others wait.
    fn is_open_to(&self, shard: ShardId) -> bool {
        self.shard == shard && (self.holds == 0 || self.waiting.is_empty())
    }
}
