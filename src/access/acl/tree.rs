//! The filters of a whole file, searched by topic.
//!
//! `FilterMap` does not fit here: a level may hold `%c` or `%u`, moquette's wildcards match `$`
//! topics, and 10,000 sections should share one table.

use super::templates::{Names, Templates};
use crate::access::steps;
use ahash::RandomState;
use compact_str::CompactString;
use hashbrown::HashTable;
use smallvec::{SmallVec, smallvec};

pub type NodeId = usize;

/// Holds one `V` for each filter under each root.
#[derive(Default)]
pub struct Tree<V> {
    nodes: Vec<Node<V>>,
    /// The parent, the level and the child, for each literal level.
    edges: HashTable<(NodeId, CompactString, NodeId)>,
    hasher: RandomState,
}

#[derive(Default)]
struct Node<V> {
    /// The rules whose filters end here.
    exact: V,
    /// The rules whose filters continue with `#`.
    below: V,
    plus: Option<NodeId>,
    /// The children whose level holds `%c` or `%u`.
    templates: Option<Box<Templates<(NodeId, Start)>>>,
}

/// Where `%c` and `%u` in a filter stand for the client's names. Elsewhere they are text.
#[derive(Clone, Copy)]
pub enum Placeholders {
    Nowhere,
    AsWholeLevels,
    Anywhere,
}

pub struct TreeQuery<'a> {
    /// A topic or a filter. A filter's wildcards match only the rules' wildcards.
    pub topic: &'a str,
    pub names: Names<'a>,
    /// Whether a rule's `+` matches a filter's `#`.
    pub plus_matches_hash: bool,
}

/// How a rule's filter has matched.
#[derive(Clone, Copy)]
pub struct Match {
    pub start: Start,
    /// Whether a name that contains `/` was substituted.
    pub name_spans_levels: bool,
}

/// What a filter or a level starts with. The dialects differ in which may match a `$` topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Text,
    Wildcard,
    Placeholder,
}

impl<V: Default> Tree<V> {
    pub fn add_node(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        self.nodes.len() - 1
    }

    /// Returns the value for a filter under `root`, which is added if it is new. `filter` must be valid.
    pub fn entry(&mut self, root: NodeId, filter: &str, placeholders: Placeholders) -> &mut V {
        let levels = filter.split('/').filter(|&level| level != "#");
        let at = levels.fold(root, |parent, level| self.child_or_new(parent, level, placeholders));
        let node = &mut self.nodes[at];
        if filter.ends_with('#') { &mut node.below } else { &mut node.exact }
    }

    /// Calls `found` with the value of each filter under `root` that matches the query's topic, in no
    /// order. It may also be called with default values.
    pub fn find(&self, root: NodeId, query: &TreeQuery, mut found: impl FnMut(&V, Match)) {
        // The start of a filter that has no level before its `#`.
        let at_root = Match { start: Start::Wildcard, name_spans_levels: false };
        let mut pending: SmallVec<[_; 8]> = smallvec![(root, Some(query.topic), at_root)];
        while let Some((at, rest, so_far)) = pending.pop() {
            steps::count();
            let node = &self.nodes[at];
            found(&node.below, so_far);
            let Some(rest) = rest else {
                found(&node.exact, so_far);
                continue;
            };
            let level = rest.split_once('/').map_or(rest, |(level, _)| level);
            let mut follow = |child: NodeId, start: Start, length: usize| {
                let matched = Match {
                    start: if at == root { start } else { so_far.start },
                    name_spans_levels: so_far.name_spans_levels || length > level.len(),
                };
                pending.push((child, rest[length..].strip_prefix('/'), matched));
            };
            if let Some(child) = self.named_child(at, level) {
                follow(child, Start::Text, level.len());
            }
            if let Some(child) = node.plus.filter(|_| query.plus_matches_hash || level != "#") {
                follow(child, Start::Wildcard, level.len());
            }
            if let Some(templates) = &node.templates {
                templates.find_prefixes(rest, query.names, |&(child, start), length| {
                    if matches!(rest.as_bytes().get(length), None | Some(b'/')) {
                        follow(child, start, length);
                    }
                });
            }
        }
    }

    fn named_child(&self, parent: NodeId, level: &str) -> Option<NodeId> {
        let hash = self.hasher.hash_one((parent, level));
        self.edges.find(hash, |edge| edge.0 == parent && edge.1 == level).map(|edge| edge.2)
    }

    fn child_or_new(&mut self, parent: NodeId, level: &str, placeholders: Placeholders) -> NodeId {
        let new = self.nodes.len();
        let child = if level == "+" {
            *self.nodes[parent].plus.get_or_insert(new)
        } else if placeholders.are_in(level) {
            let is_first = level.starts_with("%c") || level.starts_with("%u");
            let start = if is_first { Start::Placeholder } else { Start::Text };
            let templates = self.nodes[parent].templates.get_or_insert_default();
            templates.entry(level).get_or_insert((new, start)).0
        } else {
            self.named_child(parent, level).unwrap_or_else(|| {
                let hash = |parent: NodeId, level: &str| self.hasher.hash_one((parent, level));
                let edge = (parent, level.into(), new);
                self.edges.insert_unique(hash(parent, level), edge, |edge| hash(edge.0, &edge.1));
                new
            })
        };
        if child == new { self.add_node() } else { child }
    }
}

impl Placeholders {
    fn are_in(self, level: &str) -> bool {
        match self {
            Self::Nowhere => false,
            Self::AsWholeLevels => matches!(level, "%c" | "%u"),
            Self::Anywhere => level.contains("%c") || level.contains("%u"),
        }
    }
}
