use super::{TopicFilter, TopicName, is_sparse, levels};
use ahash::{HashMap, RandomState};
use hashbrown::HashTable;
use slab::Slab;
use std::sync::Arc;

const ROOT: u32 = 0;
/// The root is never a child, so its key can mean "no child".
const NO_CHILD: u32 = ROOT;

/// A map from filter patterns to values, which is searched by topic.
///
/// Most filters have no wildcard and are kept in a hash table. The rest form a tree whose named edges
/// all share a second table, so a node costs the same with one child or a million.
pub struct FilterMap<V> {
    hasher: RandomState,
    /// Keys into `values`. A table has up to twice as many buckets as entries, so a bucket holds only
    /// a key.
    exact: HashTable<u32>,
    values: Slab<(Arc<str>, V)>,
    nodes: Slab<FilterNode<V>>,
    edges: HashTable<u32>,
}

struct FilterNode<V> {
    level: Box<[u8]>,
    parent: u32,
    plus: u32,
    hash: u32,
    named_children: u32,
    value: Option<V>,
}

impl<V> FilterNode<V> {
    fn new(parent: u32, level: &[u8]) -> Self {
        Self {
            level: level.into(),
            parent,
            plus: NO_CHILD,
            hash: NO_CHILD,
            named_children: 0,
            value: None,
        }
    }

    fn is_unused(&self) -> bool {
        self.value.is_none()
            && self.plus == NO_CHILD
            && self.hash == NO_CHILD
            && self.named_children == 0
    }
}

impl<V> Default for FilterMap<V> {
    fn default() -> Self {
        let mut nodes = Slab::new();
        nodes.insert(FilterNode::new(ROOT, b""));
        Self {
            hasher: RandomState::new(),
            exact: HashTable::new(),
            values: Slab::new(),
            nodes,
            edges: HashTable::new(),
        }
    }
}

impl<V> FilterMap<V> {
    /// Calls `found` once for each pattern that matches `topic`. Returns how many nodes it has visited.
    pub fn matches<'a>(&'a self, topic: TopicName, mut found: impl FnMut(&'a V)) -> usize {
        if let Some(value) = self.exact_value(topic.as_bytes()) {
            found(value);
        }
        self.descend(ROOT, Some(topic.as_bytes()), !topic.is_hidden(), &mut found)
    }

    fn descend<'a>(
        &'a self,
        at: u32,
        rest: Option<&[u8]>,
        wildcards: bool,
        found: &mut impl FnMut(&'a V),
    ) -> usize {
        let node = &self.nodes[at as usize];
        if wildcards
            && node.hash != NO_CHILD
            && let Some(value) = &self.nodes[node.hash as usize].value
        {
            found(value);
        }
        let Some(rest) = rest else {
            if let Some(value) = &node.value {
                found(value);
            }
            return 1;
        };
        let (level, rest) = match rest.iter().position(|&byte| byte == b'/') {
            Some(slash) => (&rest[..slash], Some(&rest[slash + 1..])),
            None => (rest, None),
        };
        let mut visited = 1;
        if wildcards && node.plus != NO_CHILD {
            visited += self.descend(node.plus, rest, true, found);
        }
        if let Some(child) = self.named_child(at, level) {
            visited += self.descend(child, rest, true, found);
        }
        visited
    }

    pub fn get(&self, filter: TopicFilter) -> Option<&V> {
        if !filter.has_wildcard() {
            return self.exact_value(filter.pattern().as_bytes());
        }
        self.nodes[self.find(filter)? as usize].value.as_ref()
    }

    pub fn get_mut(&mut self, filter: TopicFilter) -> Option<&mut V> {
        if !filter.has_wildcard() {
            let at = self.exact_key(filter.pattern().as_bytes())?;
            return Some(&mut self.values[at].1);
        }
        let at = self.find(filter)?;
        self.nodes[at as usize].value.as_mut()
    }

    /// Returns the value for a filter's pattern, inserting the default if there is none. The map
    /// shares `text` if it can.
    pub fn entry(&mut self, text: &Arc<str>) -> &mut V
    where
        V: Default,
    {
        let filter = TopicFilter::trusted(text);
        let pattern = filter.pattern();
        if !filter.has_wildcard() {
            let at = self.exact_key(pattern.as_bytes()).unwrap_or_else(|| {
                let key = if filter.group().is_some() { pattern.into() } else { text.clone() };
                let at = self.values.insert((key, V::default())) as u32;
                let hash = |&at: &u32| self.hasher.hash_one(self.values[at as usize].0.as_bytes());
                *self.exact.insert_unique(hash(&at), at, hash).get() as usize
            });
            return &mut self.values[at].1;
        }
        let at = levels(pattern.as_bytes()).fold(ROOT, |parent, level| {
            self.child(parent, level).unwrap_or_else(|| self.add_child(parent, level))
        });
        self.nodes[at as usize].value.get_or_insert_default()
    }

    pub fn remove(&mut self, filter: TopicFilter) {
        if !filter.has_wildcard() {
            let hash = self.hasher.hash_one(filter.pattern().as_bytes());
            let is_match = |&at: &u32| &*self.values[at as usize].0 == filter.pattern();
            if let Ok(entry) = self.exact.find_entry(hash, is_match) {
                self.values.remove(entry.remove().0 as usize);
            }
            return;
        }
        let Some(mut at) = self.find(filter) else { return };
        self.nodes[at as usize].value = None;
        while at != ROOT && self.nodes[at as usize].is_unused() {
            at = self.remove_leaf(at);
        }
    }

    #[cfg(feature = "internals")]
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.nodes.len() == 1
    }

    pub fn is_sparse(&self) -> bool {
        is_sparse(self.values.len(), self.values.capacity())
            || is_sparse(self.nodes.len(), self.nodes.capacity())
    }

    /// Moves the entries to the lowest slots, and frees the other slots.
    pub fn shrink(&mut self) {
        self.values.compact(|_, _, _| true);
        self.exact = HashTable::new();
        for (at, _) in &self.values {
            let hash = |&at: &u32| self.hasher.hash_one(self.values[at as usize].0.as_bytes());
            self.exact.insert_unique(hash(&(at as u32)), at as u32, hash);
        }

        let mut moved = HashMap::default();
        self.nodes.compact(|_, from, to| moved.insert(from as u32, to as u32).is_none());
        for (_, FilterNode { parent, plus, hash, .. }) in &mut self.nodes {
            for key in [parent, plus, hash] {
                *key = *moved.get(key).unwrap_or(key);
            }
        }
        self.edges = HashTable::new();
        for child in 1..self.nodes.len() as u32 {
            let parent = &self.nodes[self.nodes[child as usize].parent as usize];
            if child != parent.plus && child != parent.hash {
                self.add_edge(child);
            }
        }
    }

    fn add_edge(&mut self, child: u32) {
        let hash = |&child: &u32| {
            let node = &self.nodes[child as usize];
            self.hasher.hash_one((node.parent, &*node.level))
        };
        self.edges.insert_unique(hash(&child), child, hash);
    }

    fn exact_value(&self, pattern: &[u8]) -> Option<&V> {
        Some(&self.values[self.exact_key(pattern)?].1)
    }

    fn exact_key(&self, pattern: &[u8]) -> Option<usize> {
        let is_match = |&at: &u32| self.values[at as usize].0.as_bytes() == pattern;
        self.exact.find(self.hasher.hash_one(pattern), is_match).map(|&at| at as usize)
    }

    fn find(&self, filter: TopicFilter) -> Option<u32> {
        filter.levels().try_fold(ROOT, |parent, level| self.child(parent, level))
    }

    fn child(&self, parent: u32, level: &[u8]) -> Option<u32> {
        let child = match level {
            b"+" => self.nodes[parent as usize].plus,
            b"#" => self.nodes[parent as usize].hash,
            _ => return self.named_child(parent, level),
        };
        (child != NO_CHILD).then_some(child)
    }

    fn named_child(&self, parent: u32, level: &[u8]) -> Option<u32> {
        if self.nodes[parent as usize].named_children == 0 {
            return None;
        }
        let is_match = |&child: &u32| {
            let node = &self.nodes[child as usize];
            node.parent == parent && &*node.level == level
        };
        self.edges.find(self.hasher.hash_one((parent, level)), is_match).copied()
    }

    fn add_child(&mut self, parent: u32, level: &[u8]) -> u32 {
        let is_wildcard = matches!(level, b"+" | b"#");
        let child =
            self.nodes.insert(FilterNode::new(parent, if is_wildcard { b"" } else { level }));
        let child = child as u32;
        let node = &mut self.nodes[parent as usize];
        match level {
            b"+" => node.plus = child,
            b"#" => node.hash = child,
            _ => {
                node.named_children += 1;
                self.add_edge(child);
            }
        }
        child
    }

    /// Removes a leaf, and returns its parent.
    fn remove_leaf(&mut self, leaf: u32) -> u32 {
        let node = self.nodes.remove(leaf as usize);
        let parent = &mut self.nodes[node.parent as usize];
        if parent.plus == leaf {
            parent.plus = NO_CHILD;
        } else if parent.hash == leaf {
            parent.hash = NO_CHILD;
        } else {
            parent.named_children -= 1;
            let hash = self.hasher.hash_one((node.parent, &*node.level));
            if let Ok(edge) = self.edges.find_entry(hash, |&child| child == leaf) {
                edge.remove();
            }
        }
        node.parent
    }
}
