use super::{Stem, TopicFilter, TopicName, levels};
use crate::table::{PagedSlab, SplitTable};
use ahash::RandomState;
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
    exact: SplitTable<u32>,
    values: PagedSlab<(Arc<str>, V)>,
    nodes: PagedSlab<FilterNode<V>>,
    edges: SplitTable<u32>,
    /// How many leading levels of a pattern with wildcards make up its first edge.
    stem_levels: usize,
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
        Self::with_stems(RandomState::new(), 0)
    }
}

/// Returns the hash by which a map with this hasher finds a stem.
#[inline]
pub fn stem_hash(hasher: &RandomState, stem: Stem) -> u64 {
    if stem.levels() == 0 { 0 } else { edge_hash(hasher, ROOT, stem.text()) }
}

#[inline]
fn edge_hash(hasher: &RandomState, parent: u32, level: &[u8]) -> u64 {
    hasher.hash_one((parent, level))
}

impl<V> FilterMap<V> {
    /// Returns a map for patterns that have no wildcard in their first `stem_levels` levels. It keeps
    /// those levels in one node, and finds them in one step.
    pub fn with_stems(hasher: RandomState, stem_levels: usize) -> Self {
        let mut nodes = PagedSlab::default();
        nodes.insert(FilterNode::new(ROOT, b""));
        Self {
            hasher,
            exact: SplitTable::default(),
            values: PagedSlab::default(),
            nodes,
            edges: SplitTable::default(),
            stem_levels,
        }
    }

    /// Calls `found` once for each pattern that matches `topic`. Returns how many nodes it has visited.
    pub fn matches<'a>(&'a self, topic: TopicName, mut found: impl FnMut(&'a V)) -> usize {
        if let Some(value) = self.exact_match(topic, self.hasher.hash_one(topic.as_bytes())) {
            found(value);
        }
        let Some(stem) = Stem::empty(topic.as_bytes()).extend_to(self.stem_levels) else {
            return 1;
        };
        self.wildcard_matches(topic, stem, stem_hash(&self.hasher, stem), found)
    }

    /// Returns the value of the pattern that equals `topic`. `hash` is that of the topic's bytes.
    #[inline]
    pub fn exact_match(&self, topic: TopicName, hash: u64) -> Option<&V> {
        Some(&self.values[self.find_exact(topic.as_bytes(), hash)?].1)
    }

    /// Does the part of [`FilterMap::matches`] for patterns with wildcards. `stem` is the topic's, with
    /// as many levels as the map's have, and `hash` is its [`stem_hash`].
    #[inline]
    pub fn wildcard_matches<'a>(
        &'a self,
        topic: TopicName,
        stem: Stem,
        hash: u64,
        mut found: impl FnMut(&'a V),
    ) -> usize {
        debug_assert_eq!(stem.levels(), self.stem_levels);
        if stem.levels() == 0 {
            return self.descend(ROOT, stem.rest(), !topic.is_hidden(), &mut found);
        }
        let child = self.find_edge(ROOT, stem.text(), hash);
        1 + child.map_or(0, |child| self.descend(child, stem.rest(), true, &mut found))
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
            return Some(&self.values[self.exact_key(filter.pattern().as_bytes())?].1);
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
            let hash = self.hasher.hash_one(pattern.as_bytes());
            let at = self.find_exact(pattern.as_bytes(), hash).unwrap_or_else(|| {
                let key = if filter.group().is_some() { pattern.into() } else { text.clone() };
                let at = self.values.insert((key, V::default()));
                self.exact.insert_unique(hash, at as u32, rehash_exact(&self.hasher, &self.values));
                at
            });
            return &mut self.values[at].1;
        }
        let at = path(filter, self.stem_levels).fold(ROOT, |parent, level| {
            self.child(parent, level).unwrap_or_else(|| self.add_child(parent, level))
        });
        self.nodes[at as usize].value.get_or_insert_default()
    }

    pub fn remove(&mut self, filter: TopicFilter) {
        if !filter.has_wildcard() {
            let hash = self.hasher.hash_one(filter.pattern().as_bytes());
            let is_match = |&at: &u32| &*self.values[at as usize].0 == filter.pattern();
            let rehash = rehash_exact(&self.hasher, &self.values);
            if let Some(at) = self.exact.remove(hash, is_match, rehash) {
                self.values.remove(at as usize);
            }
            return;
        }
        let Some(mut at) = self.find(filter) else { return };
        self.nodes[at as usize].value = None;
        while at != ROOT && self.nodes[at as usize].is_unused() {
            at = self.remove_leaf(at);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.nodes.len() == 1
    }

    /// Returns how many slots it has for patterns and nodes, used or not.
    pub fn slots(&self) -> usize {
        self.values.key_limit() + self.nodes.key_limit()
    }

    /// Returns whether [`FilterMap::shrink`] has anything to do.
    pub fn can_shrink(&self) -> bool {
        self.values.can_shrink()
            || self.nodes.can_shrink()
            || self.exact.can_shrink()
            || self.edges.can_shrink()
    }

    /// Frees a bounded part of its unused memory, and returns whether there is more.
    pub fn shrink(&mut self) -> bool {
        self.exact.shrink(rehash_exact(&self.hasher, &self.values));
        self.edges.shrink(rehash_edge(&self.hasher, &self.nodes));
        self.values.shrink() | self.nodes.shrink()
    }

    fn exact_key(&self, pattern: &[u8]) -> Option<usize> {
        self.find_exact(pattern, self.hasher.hash_one(pattern))
    }

    #[inline]
    fn find_exact(&self, pattern: &[u8], hash: u64) -> Option<usize> {
        let is_match = |&at: &u32| self.values[at as usize].0.as_bytes() == pattern;
        self.exact.find(hash, is_match).map(|&at| at as usize)
    }

    fn find(&self, filter: TopicFilter) -> Option<u32> {
        path(filter, self.stem_levels).try_fold(ROOT, |parent, level| self.child(parent, level))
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
        self.find_edge(parent, level, edge_hash(&self.hasher, parent, level))
    }

    #[inline]
    fn find_edge(&self, parent: u32, level: &[u8], hash: u64) -> Option<u32> {
        let is_match = |&child: &u32| {
            let node = &self.nodes[child as usize];
            node.parent == parent && &*node.level == level
        };
        self.edges.find(hash, is_match).copied()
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
                let hash = edge_hash(&self.hasher, parent, level);
                self.edges.insert_unique(hash, child, rehash_edge(&self.hasher, &self.nodes));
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
            let hash = edge_hash(&self.hasher, node.parent, &node.level);
            self.edges.remove(hash, |&child| child == leaf, rehash_edge(&self.hasher, &self.nodes));
        }
        node.parent
    }
}

/// Returns the edges from the root to a pattern's node: its stem, and then each further level.
fn path(filter: TopicFilter<'_>, stem_levels: usize) -> impl Iterator<Item = &[u8]> {
    let stem = Stem::of_pattern(filter.pattern().as_bytes(), stem_levels);
    debug_assert_eq!(stem.levels(), stem_levels, "{filter:?} belongs in another map");
    let first = (stem_levels > 0).then(|| stem.text());
    first.into_iter().chain(stem.rest().into_iter().flat_map(levels))
}

fn rehash_exact<V>(
    hasher: &RandomState,
    values: &PagedSlab<(Arc<str>, V)>,
) -> impl Fn(&u32) -> u64 {
    |&at| hasher.hash_one(values[at as usize].0.as_bytes())
}

fn rehash_edge<V>(hasher: &RandomState, nodes: &PagedSlab<FilterNode<V>>) -> impl Fn(&u32) -> u64 {
    |&child| {
        let node = &nodes[child as usize];
        edge_hash(hasher, node.parent, &node.level)
    }
}
