use ahash::HashMap;
use std::hash::Hash;

/// Above this many groups all counts are reset, which forgets the groups that have ended.
const GROUPS_MAX: usize = 65_536;

/// Weighted round-robin for shared groups, with one count for each group `K`. A shard uses it to
/// choose among shards, and a cluster's node to choose among nodes.
pub struct RoundRobin<K> {
    counts: HashMap<K, u32>,
    /// The count that a new group starts with, or `None` for a random one.
    start: Option<u32>,
}

impl<K: Hash + Eq> RoundRobin<K> {
    /// Senders should start at different counts, so that they do not all choose alike.
    pub fn starting_at(start: u32) -> Self {
        Self { counts: HashMap::default(), start: Some(start) }
    }

    pub fn starting_at_random() -> Self {
        Self { counts: HashMap::default(), start: None }
    }

    /// Returns the candidate for the group's next message. Each gets as many messages in a row as
    /// its weight. Returns `None` if all weights are 0.
    #[inline]
    pub fn pick<'a, T>(
        &mut self,
        group: K,
        candidates: &'a [T],
        weight: impl Fn(&T) -> u32,
    ) -> Option<&'a T> {
        let total = candidates.iter().map(&weight).fold(0, u32::saturating_add);
        if total == 0 {
            return None;
        }
        let mut position = self.count(group) % total;
        for candidate in candidates {
            match position.checked_sub(weight(candidate)) {
                Some(rest) => position = rest,
                None => return Some(candidate),
            }
        }
        None
    }

    /// Counts one more message for the group, and returns the count.
    fn count(&mut self, group: K) -> u32 {
        if self.counts.len() > GROUPS_MAX {
            self.counts.clear();
            self.start = self.start.map(|start| start.wrapping_add(1));
        }
        let start = || self.start.unwrap_or_else(|| fastrand::u32(..));
        let count = self.counts.entry(group).or_insert_with(start);
        *count = count.wrapping_add(1);
        *count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_gives_candidates_turns_by_their_weight() {
        let mut round_robin = RoundRobin::starting_at(u32::MAX);
        let candidates = [('a', 2), ('b', 0), ('c', 1)];
        let mut pick = |group| round_robin.pick(group, &candidates, |it| it.1).unwrap().0;
        assert_eq!([1, 1, 2, 1, 1, 2, 2].map(&mut pick), ['a', 'a', 'a', 'c', 'a', 'a', 'c']);
        assert_eq!(round_robin.pick(1, &candidates, |_| 0), None);
    }
}
