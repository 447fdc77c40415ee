use super::interest::RouteVersion;
use super::{Interest, Route};
use crate::model::ShardId;
use crate::topic::TopicName;
use hashbrown::HashTable;

const CACHE_BYTES: usize = 8 << 20;
const SEEN_SLOTS: usize = 1 << 15;

/// One shard's routes by topic. A hit takes no lock and writes nothing that shards share.
///
/// A topic gets in when it is seen a second time, so topics that never repeat cost no memory. When
/// the cache is full it starts over.
pub struct RouteCache {
    shard: ShardId,
    table: HashTable<u32>,
    entries: Vec<Cached>,
    bytes: usize,
    /// Publishers send runs of one topic, which this finds without hashing.
    last: usize,
    seen: Box<[u16]>,
    uncached: Route,
}

struct Cached {
    topic: Box<[u8]>,
    version: RouteVersion,
    route: Route,
}

impl RouteCache {
    pub fn new(shard: ShardId) -> Self {
        Self {
            shard,
            table: HashTable::new(),
            entries: Vec::new(),
            bytes: 0,
            last: 0,
            seen: vec![0; SEEN_SLOTS].into(),
            uncached: Route::default(),
        }
    }

    /// Returns a topic's route. If that has to be worked out, `charge` is told how many nodes it took.
    #[inline(always)]
    pub fn route(
        &mut self,
        interest: &Interest,
        topic: TopicName,
        charge: impl Fn(usize),
    ) -> &Route {
        let is_last = self.entries.get(self.last).is_some_and(|e| *e.topic == *topic.as_bytes());
        if !is_last && !self.look_up(interest, topic, &charge) {
            return &self.uncached;
        }
        let entry = &mut self.entries[self.last];
        if !interest.is_current(&mut entry.version) {
            self.bytes -= entry.bytes();
            *entry = Cached::new(interest, self.shard, topic, &charge);
            self.bytes += entry.bytes();
        }
        &entry.route
    }

    /// Starts over if it is large: a burst's topics would stay in it, and pin the memory around them.
    pub fn shrink(&mut self) {
        if self.bytes > CACHE_BYTES / 8 {
            self.table = HashTable::new();
            self.entries = Vec::new();
            self.bytes = 0;
        }
    }

    /// Points `last` at the topic's entry and returns true, or fills `uncached`.
    fn look_up(&mut self, interest: &Interest, topic: TopicName, charge: &impl Fn(usize)) -> bool {
        let hash = interest.hash(topic.as_bytes());
        let is_it = |&at: &u32| *self.entries[at as usize].topic == *topic.as_bytes();
        if let Some(&at) = self.table.find(hash, is_it) {
            self.last = at as usize;
            return true;
        }
        let tag = (hash >> 32) as u16;
        if std::mem::replace(&mut self.seen[hash as usize % SEEN_SLOTS], tag) != tag {
            charge(interest.resolve(self.shard, topic, hash, &mut self.uncached));
            return false;
        }
        if self.bytes > CACHE_BYTES {
            self.table.clear();
            self.entries.clear();
            self.bytes = 0;
        }
        self.last = self.entries.len();
        self.entries.push(Cached::new(interest, self.shard, topic, charge));
        self.bytes += self.entries[self.last].bytes();
        let rehash = |&at: &u32| interest.hash(&self.entries[at as usize].topic);
        self.table.insert_unique(hash, self.last as u32, rehash);
        true
    }
}

impl Cached {
    #[cold]
    fn new(interest: &Interest, shard: ShardId, topic: TopicName, charge: &impl Fn(usize)) -> Self {
        let version = interest.version(topic);
        let mut route = Route::default();
        charge(interest.resolve(shard, topic, interest.hash(topic.as_bytes()), &mut route));
        Self { topic: topic.as_bytes().into(), version, route }
    }

    fn bytes(&self) -> usize {
        let Route { local, remote, groups, .. } = &self.route;
        let lists = size_of_val(&**local) + size_of_val(&**remote) + size_of_val(&**groups);
        size_of::<Self>() + self.topic.len() + lists
    }
}
