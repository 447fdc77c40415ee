//! The filters of the interest index, in partitions that each have a lock of their own.
//!
//! A filter's **kind** says how a topic finds it: by the whole topic if it has no wildcard, and else by
//! as many levels as it has before its first wildcard. A hash of that text chooses one of the kind's
//! partitions. So a change locks one partition, and a topic is looked up in one of each kind in use.

use super::holders::{Holder, Holders};
use super::sharded_lock::ShardedLock;
use super::{Group, ShardMembers};
use crate::model::{ShardId, StoredId};
use crate::table::{PAGE_SLOTS, SplitMap};
use crate::topic::{FilterMap, Stem, TopicFilter, TopicName, stem_hash};
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use std::array;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The kinds up to this one are for filters with wildcards, by the levels of their stems.
const STEM_LEVELS_MAX: usize = 6;
const EXACT: usize = STEM_LEVELS_MAX + 1;
const PARTITIONS_OF_KIND: usize = 16;
const PARTITIONS: usize = (EXACT + 1) * PARTITIONS_OF_KIND;

pub(super) struct Index {
    partitions: Box<[ShardedLock<Partition>; PARTITIONS]>,
    hasher: RandomState,
    /// A byte for each kind: how many of its partitions have filters.
    in_use: CachePadded<AtomicU64>,
    /// The partition where shrinking goes on.
    shrink_from: AtomicUsize,
}

/// Some of the patterns, and the groups that have them.
pub(super) struct Partition {
    pub filters: FilterMap<Holders>,
    pub groups: SplitMap<Arc<str>, Arc<Group>>,
    pub group_shards: SplitMap<StoredId, (Arc<Group>, Vec<ShardMembers>)>,
}

/// A set of kinds, as the top bit of a byte for each.
type Kinds = u64;

/// The search for one topic's filters.
pub(super) struct Search<'a, F> {
    pub shard: ShardId,
    pub topic: TopicName<'a>,
    /// How many nodes of the trees it has visited.
    pub visited: usize,
    pub found: F,
}

/// Takes what a search finds.
pub(super) trait Found {
    /// Forgets all that has been added.
    fn clear(&mut self);

    fn add(&mut self, shard: ShardId, partition: &Partition, holders: &Holders);
}

impl Index {
    pub fn new(shards: usize) -> Self {
        let hasher = RandomState::new();
        let partition = |number| ShardedLock::new(Partition::new(&hasher, number), shards);
        Self {
            partitions: Box::new(array::from_fn(partition)),
            hasher,
            in_use: CachePadded::default(),
            shrink_from: AtomicUsize::new(0),
        }
    }

    /// Returns the hash of a topic, or of a pattern without wildcards.
    #[inline]
    pub fn hash(&self, text: &[u8]) -> u64 {
        self.hasher.hash_one(text)
    }

    /// Finds the holders of the filters that matched a topic at one instant. `hash` is the topic's.
    ///
    /// It has to be one instant, or a client that subscribes to one filter and then leaves another
    /// could be missed in both. So each partition stays locked until the last has been read, and the
    /// search starts over if another kind has come into use by then.
    #[inline]
    pub fn search(&self, search: &mut Search<impl Found>, hash: u64) {
        let mut kinds = self.kinds();
        loop {
            search.found.clear();
            let stem = Stem::empty(search.topic.as_bytes());
            let with_wildcards = kinds & !kind_bit(EXACT);
            let kinds_at_end = if kinds == with_wildcards {
                self.search_from(search, with_wildcards, stem)
            } else {
                let partition = self.partitions[number_of(EXACT, hash)].lock_as(search.shard);
                if let Some(holders) = partition.filters.exact_match(search.topic, hash) {
                    search.found.add(search.shard, &partition, holders);
                }
                self.search_from(search, with_wildcards, stem)
            };
            if kinds_at_end & !kinds == 0 {
                return;
            }
            kinds |= kinds_at_end;
        }
    }

    /// Searches these kinds with wildcards, and returns the kinds in use while all are locked.
    #[inline(always)]
    fn search_from(&self, search: &mut Search<impl Found>, kinds: Kinds, stem: Stem) -> Kinds {
        if kinds == 0 { self.kinds() } else { self.search_trees(search, kinds, stem) }
    }

    /// All searches lock the kinds in the same order, so they cannot deadlock with writers.
    fn search_trees(&self, search: &mut Search<impl Found>, kinds: Kinds, stem: Stem) -> Kinds {
        let kind = kinds.trailing_zeros() as usize / 8;
        let Some(stem) = stem.extend_to(kind) else { return self.kinds() };
        let hash = stem_hash(&self.hasher, stem);
        let Search { shard, topic, visited, found } = search;
        let partition = self.partitions[number_of(kind, hash)].lock_as(*shard);
        let add = |holders| found.add(*shard, &partition, holders);
        *visited += partition.filters.wildcard_matches(*topic, stem, hash, add);
        self.search_from(search, kinds & (kinds - 1), stem)
    }

    /// Returns the partition of a filter, for reading.
    pub fn partition(&self, filter: TopicFilter) -> &ShardedLock<Partition> {
        &self.partitions[self.number_of_filter(filter)]
    }

    /// Changes the partition of a filter, and then calls `changed` while it is still locked.
    pub fn change<R>(
        &self,
        filter: &str,
        change: impl FnOnce(&mut Partition) -> R,
        changed: impl FnOnce(),
    ) -> R {
        let number = self.number_of_filter(TopicFilter::trusted(filter));
        let mut partition = self.partitions[number].write();
        let result = self.counting(number, &mut partition, change);
        changed();
        result
    }

    /// Changes all partitions, one after another.
    pub fn change_all(&self, change: impl Fn(&mut Partition)) {
        for (number, partition) in self.partitions.iter().enumerate() {
            self.counting(number, &mut partition.write(), &change);
        }
    }

    pub fn clear(&self) {
        for (number, partition) in self.partitions.iter().enumerate() {
            let empty = Partition::new(&self.hasher, number);
            self.counting(number, &mut partition.write(), |partition| *partition = empty);
        }
    }

    /// Frees about a page of unused slots, and returns whether there may be more.
    pub fn shrink(&self) -> bool {
        let mut slots = 0;
        for number in self.shrink_from.swap(0, Relaxed)..PARTITIONS {
            let mut has_more = self.partitions[number].read(Partition::can_shrink);
            while has_more {
                if slots >= PAGE_SLOTS {
                    self.shrink_from.store(number, Relaxed);
                    return true;
                }
                let mut partition = self.partitions[number].write();
                slots += (partition.filters.slots() + partition.groups.len()).min(PAGE_SLOTS);
                has_more = partition.shrink();
            }
        }
        false
    }

    /// Changes a locked partition, and keeps `in_use` right.
    fn counting<R>(
        &self,
        number: usize,
        partition: &mut Partition,
        change: impl FnOnce(&mut Partition) -> R,
    ) -> R {
        let was_empty = partition.filters.is_empty();
        let result = change(partition);
        let one = 1 << (8 * (number / PARTITIONS_OF_KIND));
        match (was_empty, partition.filters.is_empty()) {
            (true, false) => self.in_use.fetch_add(one, Release),
            (false, true) => self.in_use.fetch_sub(one, Release),
            _ => 0,
        };
        result
    }

    #[inline(always)]
    fn kinds(&self) -> Kinds {
        // Each count but 0 carries into the top bit of its byte.
        (self.in_use.load(Acquire) + 0x7f7f_7f7f_7f7f_7f7f) & 0x8080_8080_8080_8080
    }

    fn number_of_filter(&self, filter: TopicFilter) -> usize {
        let pattern = filter.pattern().as_bytes();
        if !filter.has_wildcard() {
            return number_of(EXACT, self.hash(pattern));
        }
        let stem = Stem::of_pattern(pattern, STEM_LEVELS_MAX);
        number_of(stem.levels(), stem_hash(&self.hasher, stem))
    }
}

const fn kind_bit(kind: usize) -> Kinds {
    0x80 << (8 * kind)
}

/// Returns the number of a partition, from bits of the hash that its tables do not use.
#[inline(always)]
fn number_of(kind: usize, hash: u64) -> usize {
    kind * PARTITIONS_OF_KIND + (hash >> 48) as usize % PARTITIONS_OF_KIND
}

impl Partition {
    fn new(hasher: &RandomState, number: usize) -> Self {
        Self {
            filters: FilterMap::with_stems(hasher.clone(), number / PARTITIONS_OF_KIND),
            groups: SplitMap::default(),
            group_shards: SplitMap::default(),
        }
    }

    pub fn remove_holder(&mut self, filter: &str, is_it: impl Fn(&Holder) -> bool) {
        let filter = TopicFilter::trusted(filter);
        let Some(holders) = self.filters.get_mut(filter) else { return };
        holders.remove(is_it);
        if holders.as_slice().is_empty() {
            self.filters.remove(filter);
        }
    }

    fn can_shrink(&self) -> bool {
        self.filters.can_shrink() || self.groups.can_shrink() || self.group_shards.can_shrink()
    }

    /// Frees a bounded part of its unused memory, and returns whether there is more.
    fn shrink(&mut self) -> bool {
        self.groups.shrink();
        self.group_shards.shrink();
        self.filters.shrink()
    }
}
