use super::sharded_lock::ShardedLock;
use super::{Group, RoundRobin};
use crate::model::{MessageRef, ShardId, StoredId};
use crate::session::SubscribersKey;
use crate::topic::{FilterMap, TopicFilter, TopicName};
use ahash::{HashMap, RandomState};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hasher};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Acquire, Ordering::Release};

const BUCKETS: usize = 4096;
/// Filters that agree in this many leading levels share a bucket.
const BUCKET_LEVELS: usize = 7;

/// Which shards have subscribers to which filters.
///
/// It changes when a filter gets its first or loses its last subscriber on a shard. Each change
/// counts up the bucket of the filter's levels before its first wildcard, so a cached route is
/// good for as long as the buckets of its topic's prefixes stand still.
pub struct Interest {
    index: ShardedLock<Index>,
    hasher: RandomState,
    buckets: Box<[AtomicU32]>,
    changes: CachePadded<AtomicU64>,
    system_asked_for: AtomicBool,
}

#[derive(Default)]
struct Index {
    filters: FilterMap<Holders>,
    groups: HashMap<Arc<str>, Arc<Group>>,
    group_shards: HashMap<StoredId, (Arc<Group>, Vec<ShardMembers>)>,
}

/// Who holds one pattern: a shard's ordinary subscribers, or a group.
type Holders = SmallVec<[Holder; 1]>;

#[derive(Clone, Copy)]
enum Holder {
    Shard { shard: ShardId, subscribers: SubscribersKey, durable: bool },
    Group(StoredId),
}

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
    fn clear(&mut self) {
        self.local.clear();
        self.remote.clear();
        self.groups.clear();
        self.durable = false;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.local.is_empty() && self.remote.is_empty() && self.groups.is_empty()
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
            index: ShardedLock::new(Index::default(), shards),
            hasher: RandomState::new(),
            buckets: iter::repeat_with(AtomicU32::default).take(BUCKETS).collect(),
            changes: CachePadded::default(),
            system_asked_for: AtomicBool::new(false),
        }
    }

    /// Fills `route` for a publisher on `shard`. Returns how many nodes of the tree it has visited.
    pub(super) fn resolve(&self, shard: ShardId, topic: TopicName, route: &mut Route) -> usize {
        route.clear();
        let mut add = |index: &Index, holder: &Holder| match *holder {
            Holder::Shard { shard: holder, subscribers, durable } => {
                route.durable |= durable;
                if holder == shard {
                    route.local.push(subscribers);
                } else {
                    route.remote.push(holder);
                }
            }
            Holder::Group(id) => {
                let (group, shards) = &index.group_shards[&id];
                route.durable |= group.is_durable();
                let shards = shards.as_slice().into();
                route.groups.push(GroupRoute { group: group.clone(), shards });
            }
        };
        let visited = self.index.read_as(shard, |index| {
            index
                .filters
                .matches(topic, |holders| holders.iter().for_each(|holder| add(index, holder)))
        });
        route.remote.sort_unstable();
        route.remote.dedup();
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
        self.index.read(|index| index.filters.get(filter)?.iter().find_map(own))
    }

    pub fn set_subscribers(
        &self,
        shard: ShardId,
        filter: &Arc<str>,
        key: SubscribersKey,
        durable: bool,
    ) {
        let mut index = self.index.write();
        let holders = index.filters.entry(filter);
        holders.retain(|holder| !holder.is_shard(shard));
        holders.push(Holder::Shard { shard, subscribers: key, durable });
        self.note_change(filter);
    }

    pub fn remove_subscribers(&self, shard: ShardId, filter: &str) {
        let mut index = self.index.write();
        index.remove_holder(filter, |holder| holder.is_shard(shard));
        self.note_change(filter);
    }

    /// Adds `shard` to the group of this filter, which `create` makes if there is none.
    pub fn join_group(
        &self,
        shard: ShardId,
        filter: &Arc<str>,
        create: impl FnOnce() -> Arc<Group>,
    ) -> Arc<Group> {
        let index = &mut *self.index.write();
        let group = index.groups.entry(filter.clone()).or_insert_with(create).clone();
        let (_, shards) = index.group_shards.entry(group.id).or_insert_with(|| {
            index.filters.entry(filter).push(Holder::Group(group.id));
            (group.clone(), Vec::new())
        });
        shards.push(ShardMembers { shard, connected: 0, keeping_up: 0 });
        self.note_change(filter);
        group
    }

    /// Replaces the counts of a group's members on one shard. Cached routes are worked out again, so they
    /// also notice if the group has become durable.
    pub fn update_shard(&self, group: &Group, on_shard: ShardMembers) {
        let mut index = self.index.write();
        let shards =
            index.group_shards.get_mut(&group.id).into_iter().flat_map(|(_, shards)| shards);
        for other in shards.filter(|other| other.shard == on_shard.shard) {
            *other = on_shard;
        }
        self.note_change(&group.filter);
    }

    /// Takes `shard` out of a group. If it was the last, `end` runs before another group can have the filter.
    pub fn leave_group(&self, shard: ShardId, group: &Group, end: impl FnOnce()) {
        let mut index = self.index.write();
        let Some((_, shards)) = index.group_shards.get_mut(&group.id) else { return };
        shards.retain(|on_shard| on_shard.shard != shard);
        if shards.is_empty() {
            index.group_shards.remove(&group.id);
            index.groups.remove(&group.filter);
            index.remove_holder(
                &group.filter,
                |h| matches!(h, Holder::Group(id) if *id == group.id),
            );
            end();
        }
        self.note_change(&group.filter);
    }

    /// Has the next `join_group` with its filter find a group from the log.
    pub fn offer_group(&self, group: Arc<Group>) {
        self.index.write().groups.insert(group.filter.clone(), group);
    }

    /// Forgets the offered groups that nobody joined.
    pub fn withdraw_offers(&self) {
        let Index { groups, group_shards, .. } = &mut *self.index.write();
        groups.retain(|_, group| group_shards.contains_key(&group.id));
    }

    pub fn group(&self, id: StoredId) -> Option<Arc<Group>> {
        self.index.read(|index| index.group_shards.get(&id).map(|(group, _)| group.clone()))
    }

    pub fn group_id(&self, filter: TopicFilter) -> Option<StoredId> {
        self.index.read(|index| index.groups.get(filter.as_str()).map(|group| group.id))
    }

    /// Returns the shards where a group has a connected member, for `asker`.
    pub fn connected_shards(&self, asker: ShardId, group: &Group) -> SmallVec<[ShardId; 8]> {
        self.index.read_as(asker, |index| {
            let shards =
                index.group_shards.get(&group.id).into_iter().flat_map(|(_, shards)| shards);
            shards
                .filter(|on_shard| on_shard.connected > 0)
                .map(|on_shard| on_shard.shard)
                .collect()
        })
    }

    /// Forgets all filters, for shards that start anew.
    pub fn clear(&self) {
        *self.index.write() = Index::default();
    }

    /// Gives back the room of filters that have gone.
    pub fn shrink(&self) {
        if self.index.read(|index| index.filters.is_sparse()) {
            self.index.write().filters.shrink();
        }
    }

    /// Returns false until somebody has subscribed under `$SYS`, which no leading wildcard matches.
    #[inline]
    pub fn may_want_system(&self) -> bool {
        self.system_asked_for.load(Acquire)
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

impl Index {
    fn remove_holder(&mut self, filter: &str, is_it: impl Fn(&Holder) -> bool) {
        let filter = TopicFilter::trusted(filter);
        let Some(holders) = self.filters.get_mut(filter) else { return };
        holders.retain(|holder| !is_it(holder));
        if holders.is_empty() {
            self.filters.remove(filter);
        }
    }
}

impl Holder {
    fn is_shard(&self, wanted: ShardId) -> bool {
        matches!(*self, Self::Shard { shard, .. } if shard == wanted)
    }
}
