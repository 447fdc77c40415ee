//! What a node tells the others of its filters: a hash of each, and not its text. A false match costs
//! one hop, after which the node finds no subscriber.

use crate::table::SplitMap;
use crate::topic::{TopicFilter, TopicName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A filter counts as ending in `#` after this many levels, or at its third `+`. That bounds the
/// shapes, each of which costs a hash of every topic.
const LEVELS_MAX: u8 = 8;
const WILDCARDS_MAX: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FilterHash {
    shape: Shape,
    /// Of the levels that are no wildcard.
    hash: u32,
}

/// Which levels of a topic a filter compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Shape {
    /// `None` for a filter without wildcards, which compares the whole topic.
    levels: Option<u8>,
    /// A bit for each level that is `+`.
    wildcards: u8,
    /// Further levels may follow.
    is_open: bool,
    is_system: bool,
}

/// The hashes of one node's filters, other than those of groups.
#[derive(Default)]
pub struct FilterSummary(BTreeMap<Shape, SplitMap<u32, ()>>);

impl FilterHash {
    pub fn of(filter: TopicFilter) -> Self {
        let is_system = filter.pattern().starts_with("$SYS");
        let mut shape = Shape { levels: None, wildcards: 0, is_open: false, is_system };
        if filter.has_wildcard() {
            let mut count = 0;
            for level in filter.levels() {
                let is_extra = level == b"+" && shape.wildcards.count_ones() == WILDCARDS_MAX;
                shape.is_open = level == b"#" || is_extra || count == LEVELS_MAX;
                if shape.is_open {
                    break;
                }
                shape.wildcards |= u8::from(level == b"+") << count;
                count += 1;
            }
            shape.levels = Some(count);
        }
        let hash = shape.hash(filter.pattern().as_bytes()).expect("a filter has its own shape");
        Self { shape, hash }
    }
}

impl Shape {
    /// Hashes the levels that it compares. Returns `None` if there are too few or too many.
    fn hash(self, name: &[u8]) -> Option<u32> {
        let Some(count) = self.levels else { return Some(crc32fast::hash(name)) };
        let mut hasher = crc32fast::Hasher::new();
        let mut levels = name.split(|&byte| byte == b'/');
        for at in 0..count.min(LEVELS_MAX) {
            let level = levels.next()?;
            if self.wildcards >> at & 1 == 0 {
                hasher.update(level);
                hasher.update(b"/");
            }
        }
        (self.is_open || levels.next().is_none()).then(|| hasher.finalize())
    }

    fn may_match(self, topic: TopicName) -> bool {
        let begins_with_wildcard = self.levels == Some(0) || self.wildcards & 1 == 1;
        // [MQTT-4.7.2-1]
        !(begins_with_wildcard && topic.is_hidden()) && (topic.is_hidden() || !self.is_system)
    }
}

impl FilterSummary {
    pub fn set(&mut self, FilterHash { shape, hash }: FilterHash, is_held: bool) {
        let hashes = self.0.entry(shape).or_default();
        if is_held {
            hashes.insert(hash, ());
        } else {
            hashes.remove(&hash);
        }
        if hashes.is_empty() {
            self.0.remove(&shape);
        }
    }

    /// Returns whether a filter may match the topic. It is never wrong when it says no.
    pub fn may_match(&self, topic: TopicName) -> bool {
        self.0.iter().any(|(shape, hashes)| {
            shape.may_match(topic)
                && shape.hash(topic.as_bytes()).is_some_and(|hash| hashes.get(&hash).is_some())
        })
    }

    /// Returns how many hashes of a topic [`FilterSummary::may_match`] takes at most.
    pub fn count_shapes(&self) -> usize {
        self.0.len()
    }

    pub fn has_system_filters(&self) -> bool {
        self.0.keys().any(|shape| shape.is_system)
    }

    pub fn can_shrink(&self) -> bool {
        self.0.values().any(SplitMap::can_shrink)
    }

    /// Frees a bounded part of the room of removed filters.
    pub fn shrink(&mut self) {
        if let Some(hashes) = self.0.values_mut().find(|hashes| hashes.can_shrink()) {
            hashes.shrink();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_match(filter: &str, topic: &str) -> bool {
        let mut summary = FilterSummary::default();
        summary.set(FilterHash::of(TopicFilter::new(filter).unwrap()), true);
        summary.may_match(TopicName::new(topic.as_bytes()).unwrap())
    }

    #[test]
    fn it_misses_no_match_and_is_exact_for_ordinary_filters() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut matches = 0;
        for _ in 0..50_000 {
            let word = |rng: &mut fastrand::Rng| ["a", "a", "ab", "", "$SYS"][rng.usize(..5)];
            let topic: Vec<_> = (0..rng.usize(2..12)).map(|_| word(&mut rng)).collect();
            let mut filter = topic.clone();
            filter.resize(rng.usize(1..=topic.len() + 1), "a");
            for level in &mut filter {
                *level = [*level, "+", word(&mut rng)][[0, 0, 0, 0, 1, 1, 2][rng.usize(..7)]];
            }
            filter.extend(rng.bool().then_some("#"));
            let wildcards = filter.iter().filter(|level| **level == "+").count();
            let is_ordinary = filter.len() <= 8 && wildcards <= 2;
            let (filter, topic) = (filter.join("/"), topic.join("/"));
            let Ok(parsed) = TopicFilter::new(&filter) else { continue };
            let is_match = parsed.matches(TopicName::trusted(topic.as_bytes()));
            matches += usize::from(is_match);
            if is_match || is_ordinary {
                assert_eq!(may_match(&filter, &topic), is_match, "{filter} and {topic}");
            }
        }
        assert!(matches > 5000);
    }
}
