use super::holders::{Holder, Holders, RoughCount};
use super::index::{Found, Index, Partition, Search};
use super::{Group, RoundRobin};
use crate::model::{MessageRef, ShardId, StoredId};
use crate::session::SubscribersKey;
use crate::table::SplitMap;
use crate::topic::{TopicFilter, TopicName};
use ahash::RandomState;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hasher};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Acquire, Ordering::Release};

const BUCKETS: usize = 4096;
/// Filters that agree in this many leading levels share a bucket.
const BUCKET_LEVELS: usize = 7;
const GROUP_TABLES: usize = 16;

/// Which shards have subscribers to which filters.
///
/// It changes when a filter gets its first or loses its last subscriber on a shard. Each change
/// counts up the bucket of the filter's levels before its first wildcard, so a cached route is
/// good for as long as the buckets of its topic's prefixes stand still.
pub struct Interest {
    index: Index,
    /// The groups that have members. An entry changes under the lock of its filter's partition.
    groups_by_id: [Mutex<GroupsById>; GROUP_TABLES],
    hasher: RandomState,
    buckets: Box<[AtomicU32]>,
    changes: CachePadded<AtomicU64>,
    system_asked_for: AtomicBool,
}

type GroupsById = SplitMap<StoredId, Arc<Group>>;

/// A group's members on one shard.
#[derive(Clone, Copy, Debug)]
pub struct ShardMembers {
    pub shard: ShardId,
    pub connected: u32,
    /// Connected, and without a long queue.
    pub keeping_up: u32,
}

/// Where one shard sends the messages of one topic.
#[derive(Clone, Default)]
pub struct Route {
    pub local: SmallVec<[SubscribersKey; 4]>,
    pub remote: SmallVec<[ShardId; 8]>,
    pub groups: Vec<GroupRoute>,
    /// Whether some subscriber is persistent, and so has QoS 1 and 2 messages kept for it.
    pub durable: bool,
    /// About how many deliveries beyond the first the busiest other shard has to make.
    pub further_deliveries: usize,
    /// How many nodes of the filter tree a shard visits to find this route.
    pub visited_nodes: usize,
}

#[derive(Clone)]
pub struct GroupRoute {
    pub group: Arc<Group>,
    shards: SmallVec<[ShardMembers; 2]>,
}

/// The state of the buckets that a route depends on.
pub(super) struct RouteVersion {
    changes: u64,
    buckets: SmallVec<[u16; BUCKET_LEVELS + 1]>,
    sum: u32,
}

impl Route {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.local.is_empty() && self.remote.is_empty() && self.groups.is_empty()
    }
}

impl Found for &mut Route {
    #[inline]
    fn clear(&mut self) {
        self.local.clear();
        self.remote.clear();
        self.groups.clear();
        self.durable = false;
        self.further_deliveries = 0;
    }

    #[inline]
    fn add(&mut self, publisher: ShardId, partition: &Partition, holders: &Holders) {
        for holder in holders.as_slice() {
            match *holder {
                Holder::Shard { shard, subscribers, durable, count } => {
                    self.durable |= durable;
                    if shard == publisher {
                        self.local.push(subscribers);
                    } else {
                        self.remote.push(shard);
                        self.further_deliveries = self.further_deliveries.max(count.get() - 1);
                    }
                }
                Holder::Group(id) => {
                    let (group, shards) = &partition.group_shards[&id];
                    self.durable |= group.is_durable();
                    let shards = shards.as_slice().into();
                    self.groups.push(GroupRoute { group: group.clone(), shards });
                }
            }
        }
    }
}

impl GroupRoute {
    /// Returns the shard for the next message: each connected member's in turn, leaving out members that
    /// are behind unless all are. While there is a backlog, or nobody is connected, it is always the
    /// same one, so that the backlog stays in order. A shard where nobody can be sent the message is
    /// passed over.
    #[inline]
    pub fn pick(&self, round_robin: &mut RoundRobin<StoredId>, message: &MessageRef) -> ShardId {
        if let [only] = self.shards[..] {
            return only.shard;
        }
        let has_backlog = self.group.has_backlog();
        let skips_behind = self.shards.iter().any(|on_shard| on_shard.keeping_up > 0);
        let weight = |on_shard: &ShardMembers| {
            if skips_behind { on_shard.keeping_up } else { on_shard.connected }
        };
        let picked = if has_backlog {
            self.shards.iter().find(|on_shard| on_shard.connected > 0)
        } else {
            round_robin.pick(self.group.id, &self.shards, weight)
        };
        let shard = picked.unwrap_or(&self.shards[0]).shard;
        let members = &self.group.members;
        if members.is_restricted() { members.shard_for(shard, message) } else { shard }
    }
}

impl Interest {
    pub fn new(shards: usize) -> Self {
        Self {
            index: Index::new(shards),
            groups_by_id: Default::default(),
            hasher: RandomState::new(),
            buckets: iter::repeat_with(AtomicU32::default).take(BUCKETS).collect(),
            changes: CachePadded::default(),
            system_asked_for: AtomicBool::new(false),
        }
    }

    /// Returns the hash by which a topic is resolved.
    #[inline]
    pub(super) fn hash(&self, topic: &[u8]) -> u64 {
        self.index.hash(topic)
    }

    /// Fills `route` for a publisher on `shard`. Returns how many nodes of the tree it has visited.
    pub(super) fn resolve(
        &self,
        shard: ShardId,
        topic: TopicName,
        hash: u64,
        route: &mut Route,
    ) -> usize {
        let mut search = Search { shard, topic, visited: 1, found: &mut *route };
        self.index.search(&mut search, hash);
        let visited = search.visited;
        let remote_filters = route.remote.len();
        route.remote.sort_unstable();
        route.remote.dedup();
        route.further_deliveries += remote_filters - route.remote.len();
        route.visited_nodes = visited;
        visited
    }

    /// Returns the version of a topic's route. It has to be taken before `resolve`.
    pub(super) fn version(&self, topic: TopicName) -> RouteVersion {
        let changes = self.changes.load(Acquire);
        let buckets: SmallVec<_> = self.prefix_buckets(topic.levels()).collect();
        RouteVersion { changes, sum: self.sum(&buckets), buckets }
    }

    #[inline(always)]
    pub(super) fn is_current(&self, version: &mut RouteVersion) -> bool {
        let changes = self.changes.load(Acquire);
        let current = version.changes == changes || version.sum == self.sum(&version.buckets);
        version.changes = changes;
        current
    }

    /// Returns a shard's subscribers for a filter that is not shared.
    pub fn subscribers(&self, shard: ShardId, filter: TopicFilter) -> Option<SubscribersKey> {
        let own = |holder: &Holder| match *holder {
            Holder::Shard { shard: holder, subscribers, .. } if holder == shard => {
                Some(subscribers)
            }
            _ => None,
        };
        let partition = self.index.partition(filter);
        partition.read(|partition| partition.filters.get(filter)?.as_slice().iter().find_map(own))
    }

    pub fn set_subscribers(
        &self,
        shard: ShardId,
        filter: &Arc<str>,
        key: SubscribersKey,
        durable: bool,
        count: RoughCount,
    ) {
        self.change(filter, |partition| {
            let holders = partition.filters.entry(filter);
            holders.remove(|holder| holder.is_shard(shard));
            holders.push(Holder::Shard { shard, subscribers: key, durable, count });
        });
    }

    pub fn remove_subscribers(&self, shard: ShardId, filter: &str) {
        self.change(filter, |partition| partition.remove_holder(filter, |it| it.is_shard(shard)));
    }

    /// Adds `shard` to the group of this filter, which `create` makes if there is none.
    pub fn join_group(
        &self,
        shard: ShardId,
        filter: &Arc<str>,
        create: impl FnOnce() -> Arc<Group>,
    ) -> Arc<Group> {
        self.change(filter, |Partition { filters, groups, group_shards }| {
            let group = groups.get_or_insert_with(filter.clone(), create).clone();
            let (_, shards) = group_shards.get_or_insert_with(group.id, || {
                filters.entry(filter).push(Holder::Group(group.id));
                self.group_table(group.id).lock().insert(group.id, group.clone());
                (group.clone(), Vec::new())
            });
            shards.push(ShardMembers { shard, connected: 0, keeping_up: 0 });
            group
        })
    }

    /// Replaces the counts of a group's members on one shard. Cached routes are worked out again, so they
    /// also notice if the group has become durable.
    pub fn update_shard(&self, group: &Group, on_shard: ShardMembers) {
        self.change(&group.filter, |partition| {
            let Some((_, shards)) = partition.group_shards.get_mut(&group.id) else { return };
            for other in shards.iter_mut().filter(|other| other.shard == on_shard.shard) {
                *other = on_shard;
            }
        });
    }

    /// Takes `shard` out of a group. If it was the last, `end` runs before another group can have the filter.
    pub fn leave_group(&self, shard: ShardId, group: &Group, end: impl FnOnce()) {
        self.change(&group.filter, |partition| {
            let Some((_, shards)) = partition.group_shards.get_mut(&group.id) else { return };
            shards.retain(|on_shard| on_shard.shard != shard);
            if shards.is_empty() {
                partition.group_shards.remove(&group.id);
                partition.groups.remove(&group.filter);
                let is_it = |it: &Holder| matches!(it, Holder::Group(id) if *id == group.id);
                partition.remove_holder(&group.filter, is_it);
                // Whoever then finds the group gone also finds that it has ended.
                let mut by_id = self.group_table(group.id).lock();
                by_id.remove(&group.id);
                by_id.shrink();
                end();
            }
        });
    }

    /// Has the next `join_group` with its filter find a group from the log.
    pub fn offer_group(&self, group: Arc<Group>) {
        let offer = |it: &mut Partition| it.groups.insert(group.filter.clone(), group.clone());
        self.index.change(&group.filter, offer, || {});
    }

    /// Forgets the offered groups that nobody joined.
    pub fn withdraw_offers(&self) {
        self.index.change_all(|Partition { groups, group_shards, .. }| {
            let offers = groups.values().filter(|group| group_shards.get(&group.id).is_none());
            for filter in offers.map(|group| group.filter.clone()).collect::<Vec<_>>() {
                groups.remove(&filter);
            }
        });
    }

    pub fn group(&self, id: StoredId) -> Option<Arc<Group>> {
        self.group_table(id).lock().get(&id).cloned()
    }

    pub fn group_id(&self, filter: TopicFilter) -> Option<StoredId> {
        let partition = self.index.partition(filter);
        partition.read(|partition| partition.groups.get(filter.as_str()).map(|group| group.id))
    }

    /// Returns the shards where a group has a connected member, for `asker`.
    pub fn connected_shards(&self, asker: ShardId, group: &Group) -> SmallVec<[ShardId; 8]> {
        let partition = self.index.partition(TopicFilter::trusted(&group.filter)).lock_as(asker);
        let shards = partition.group_shards.get(&group.id).into_iter().flat_map(|(_, it)| it);
        shards.filter(|on_shard| on_shard.connected > 0).map(|on_shard| on_shard.shard).collect()
    }

    /// Forgets all filters, for shards that start anew.
    pub fn clear(&self) {
        self.index.clear();
        for table in &self.groups_by_id {
            *table.lock() = GroupsById::default();
        }
    }

    /// Gives back some of the room of filters that have gone, and returns whether there may be more.
    pub fn shrink(&self) -> bool {
        self.index.shrink()
    }

    /// Returns false until somebody has subscribed under `$SYS`, which no leading wildcard matches.
    #[inline]
    pub fn may_want_system(&self) -> bool {
        self.system_asked_for.load(Acquire)
    }

    /// Changes the partition of a filter, and outdates the routes that the filter may be part of.
    fn change<R>(&self, filter: &str, change: impl FnOnce(&mut Partition) -> R) -> R {
        self.index.change(filter, change, || self.note_change(filter))
    }

    fn group_table(&self, id: StoredId) -> &Mutex<GroupsById> {
        &self.groups_by_id[self.hasher.hash_one(id) as usize % GROUP_TABLES]
    }

    fn note_change(&self, filter: &str) {
        if TopicFilter::trusted(filter).pattern().starts_with("$SYS") {
            self.system_asked_for.store(true, Release);
        }
        let literal =
            TopicFilter::trusted(filter).levels().take_while(|l| !matches!(*l, b"+" | b"#"));
        if let Some(bucket) = self.prefix_buckets(literal).last() {
            self.buckets[usize::from(bucket)].fetch_add(1, Release);
        }
        self.changes.fetch_add(1, Release);
    }

    /// Returns the bucket of no levels, then that of the first, of the first two, and so on.
    fn prefix_buckets<'a>(
        &self,
        levels: impl Iterator<Item = &'a [u8]>,
    ) -> impl Iterator<Item = u16> {
        let mut hasher = self.hasher.build_hasher();
        iter::once(&[][..]).chain(levels.take(BUCKET_LEVELS)).map(move |level| {
            hasher.write(level);
            (hasher.finish() % BUCKETS as u64) as u16
        })
    }

    fn sum(&self, buckets: &[u16]) -> u32 {
        let counts = buckets.iter().map(|&bucket| self.buckets[usize::from(bucket)].load(Acquire));
        counts.fold(0, u32::wrapping_add)
    }
}

#[cfg(test)]
mod tests;
