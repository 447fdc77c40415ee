use super::{PagedVec, SplitTable};
use ahash::RandomState;
use std::hash::Hash;
use std::mem;

/// A hash map whose entries also form a queue. Its memory follows its length, up and down.
pub struct LinkedMap<K, V> {
    /// They are linked in a ring. The last one moves into the place of one that is removed.
    nodes: PagedVec<LinkedNode<K, V>>,
    places: SplitTable<u32>,
    /// The place of the front, if there are any nodes.
    front: u32,
    hasher: RandomState,
}

struct LinkedNode<K, V> {
    key: K,
    value: V,
    previous: u32,
    next: u32,
}

impl<K, V> Default for LinkedMap<K, V> {
    fn default() -> Self {
        Self {
            nodes: PagedVec::default(),
            places: SplitTable::default(),
            front: 0,
            hasher: RandomState::new(),
        }
    }
}

impl<K: Hash + Eq + Clone, V: Default> LinkedMap<K, V> {
    /// The memory for an entry's node, and its share of the hash table. A bucket has 5 bytes, and under
    /// constant churn a table may grow to 32 buckets for 7 entries.
    pub const ENTRY_BYTES: usize = size_of::<LinkedNode<K, V>>() + 23;

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        if self.is_empty() {
            return None;
        }
        let place = self.find(self.hasher.hash_one(key), key)?;
        Some(&self.nodes[place as usize].value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let place = self.find(self.hasher.hash_one(key), key)?;
        Some(&mut self.node(place).value)
    }

    pub fn front(&self) -> Option<&V> {
        self.nodes.get(self.front as usize).map(|node| &node.value)
    }

    /// Moves a key's entry to the back, or adds one there with the default value. Returns the value, and
    /// whether it is new.
    pub fn move_to_back(&mut self, key: &K) -> (&mut V, bool) {
        let hash = self.hasher.hash_one(key);
        let found = self.find(hash, key);
        let place = found.unwrap_or_else(|| self.add_node(hash, key));
        if place == self.front {
            self.rotate();
        } else {
            self.unlink(place);
            let next = self.front;
            let previous = self.node(next).previous;
            self.link(previous, place);
            self.link(place, next);
        }
        (&mut self.node(place).value, found.is_none())
    }

    /// Moves the front entry to the back.
    pub fn rotate(&mut self) {
        if let Some(front) = self.nodes.get(self.front as usize) {
            self.front = front.next;
        }
    }

    pub fn pop_front(&mut self) -> Option<(K, V)> {
        let place = self.front;
        let Self { nodes, places, hasher, .. } = self;
        let hash = hasher.hash_one(&nodes.get(place as usize)?.key);
        let rehash = |&place: &u32| hasher.hash_one(&nodes[place as usize].key);
        places.remove(hash, |&other| other == place, rehash);
        places.shrink(rehash);
        self.rotate();
        self.unlink(place);
        let LinkedNode { key, value, .. } = self.remove_node(place);
        Some((key, value))
    }

    fn find(&self, hash: u64, key: &K) -> Option<u32> {
        self.places.find(hash, |&place| self.nodes[place as usize].key == *key).copied()
    }

    /// Adds a node that is linked only to itself, and returns its place.
    fn add_node(&mut self, hash: u64, key: &K) -> u32 {
        let place = self.len() as u32;
        let Self { nodes, places, hasher, .. } = self;
        let value = V::default();
        nodes.push(LinkedNode { key: key.clone(), value, previous: place, next: place });
        places.insert_unique(hash, place, |&place| hasher.hash_one(&nodes[place as usize].key));
        place
    }

    /// Removes a node that is neither linked nor in `places`.
    fn remove_node(&mut self, place: u32) -> LinkedNode<K, V> {
        let last = self.nodes.pop().expect("there is a node");
        let from = self.len() as u32;
        if place == from {
            return last;
        }
        let indexed = self.places.find_mut(self.hasher.hash_one(&last.key), |&it| it == from);
        *indexed.expect("every node is indexed") = place;
        let moved = |it: u32| if it == from { place } else { it };
        let previous = moved(last.previous);
        let next = moved(last.next);
        let removed = mem::replace(self.node(place), last);
        self.link(previous, place);
        self.link(place, next);
        self.front = moved(self.front);
        removed
    }

    fn unlink(&mut self, place: u32) {
        let &mut LinkedNode { previous, next, .. } = self.node(place);
        self.link(previous, next);
    }

    fn link(&mut self, previous: u32, next: u32) {
        self.node(previous).next = next;
        self.node(next).previous = previous;
    }

    fn node(&mut self, place: u32) -> &mut LinkedNode<K, V> {
        &mut self.nodes[place as usize]
    }
}
