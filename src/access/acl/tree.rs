//! The filters of a whole file, searched by topic.
//!
//! `FilterMap` does not fit here: a level may hold `%c` or `%u`, moquette's wildcards match `$`
//! topics, and 10,000 sections should share one table.

use super::line::AclAccess;
use ahash::RandomState;
use compact_str::CompactString;
use hashbrown::HashTable;
use std::num::NonZeroU32;

pub type NodeId = usize;

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    /// The parent, the level and the child, for each literal level.
    edges: HashTable<(NodeId, CompactString, NodeId)>,
    hasher: RandomState,
}

#[derive(Default)]
struct Node {
    /// The rules whose filters end here.
    exact: FirstLines,
    /// The rules whose filters continue with `#`.
    below: FirstLines,
    plus: Option<NodeId>,
    /// The children whose level holds `%c` or `%u`.
    templates: Vec<(CompactString, NodeId)>,
}

/// The number of the first line that gives each kind of access.
#[derive(Clone, Copy, Default)]
pub struct FirstLines {
    pub read: Option<NonZeroU32>,
    pub write: Option<NonZeroU32>,
    pub deny: Option<NonZeroU32>,
}

pub struct TreeQuery<'a> {
    /// A topic or a filter. A filter's wildcards match only the rules' wildcards.
    pub topic: &'a str,
    pub client_id: &'a str,
    /// `None` matches no `%u`.
    pub user: Option<&'a str>,
    /// Whether only a rule that itself starts with `$` can allow this topic.
    pub hidden: bool,
}

impl Tree {
    pub fn add_node(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        self.nodes.len() - 1
    }

    /// Adds a rule under `root`. `filter` must be valid.
    pub fn insert(
        &mut self,
        root: NodeId,
        filter: &str,
        is_pattern: bool,
        access: AclAccess,
        number: NonZeroU32,
    ) {
        let levels = filter.split('/').filter(|&level| level != "#");
        let at = levels.fold(root, |parent, level| self.child_or_new(parent, level, is_pattern));
        let node = &mut self.nodes[at];
        let lines = if filter.ends_with('#') { &mut node.below } else { &mut node.exact };
        lines.merge(FirstLines {
            read: matches!(access, AclAccess::Read | AclAccess::ReadWrite).then_some(number),
            write: matches!(access, AclAccess::Write | AclAccess::ReadWrite).then_some(number),
            deny: (access == AclAccess::Deny).then_some(number),
        });
    }

    /// Returns the lines under `root` that match the query's topic.
    pub fn find(&self, root: NodeId, query: &TreeQuery) -> FirstLines {
        self.descend(root, Some(query.topic), query.hidden, query)
    }

    fn descend(
        &self,
        at: NodeId,
        rest: Option<&str>,
        hidden: bool,
        query: &TreeQuery,
    ) -> FirstLines {
        let node = &self.nodes[at];
        let mut found = if hidden { FirstLines::default() } else { node.below };
        let Some(rest) = rest else {
            found.merge(node.exact);
            return found;
        };
        let (level, after) = rest.split_once('/').map_or((rest, None), |(a, b)| (a, Some(b)));
        for child in self.named_child(at, level).into_iter().chain(node.plus.filter(|_| !hidden)) {
            found.merge(self.descend(child, after, false, query));
        }
        for (template, child) in &node.templates {
            let Some(tail) = strip_template(rest, template, query) else { continue };
            if !tail.is_empty() && !tail.starts_with('/') {
                continue;
            }
            let lines = self.descend(*child, tail.strip_prefix('/'), false, query);
            // A name that contains `/` or starts with `$` would reach topics that are not the client's,
            // so such a match allows nothing. A denial still applies.
            let widened =
                rest.len() - tail.len() > level.len() || (hidden && !template.starts_with('$'));
            found.merge(if widened {
                FirstLines { deny: lines.deny, ..FirstLines::default() }
            } else {
                lines
            });
        }
        found
    }

    fn named_child(&self, parent: NodeId, level: &str) -> Option<NodeId> {
        let hash = self.hasher.hash_one((parent, level));
        self.edges.find(hash, |edge| edge.0 == parent && edge.1 == level).map(|edge| edge.2)
    }

    fn child_or_new(&mut self, parent: NodeId, level: &str, is_pattern: bool) -> NodeId {
        let new = self.nodes.len();
        let child = if level == "+" {
            *self.nodes[parent].plus.get_or_insert(new)
        } else if is_pattern && (level.contains("%c") || level.contains("%u")) {
            let templates = &mut self.nodes[parent].templates;
            let known = templates.iter().find(|(known, _)| known == level).map(|entry| entry.1);
            known.unwrap_or_else(|| {
                templates.push((level.into(), new));
                new
            })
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

/// Strips `template` from the start of `text`, with the client's names substituted for `%c` and `%u`.
fn strip_template<'a>(mut text: &'a str, template: &str, query: &TreeQuery) -> Option<&'a str> {
    let mut pieces = template.split('%');
    text = text.strip_prefix(pieces.next()?)?;
    for piece in pieces {
        let (value, literal) = match piece.split_at_checked(1) {
            Some(("c", literal)) => (query.client_id, literal),
            Some(("u", literal)) => (query.user?, literal),
            _ => ("%", piece),
        };
        text = text.strip_prefix(value)?.strip_prefix(literal)?;
    }
    Some(text)
}

impl FirstLines {
    fn merge(&mut self, other: Self) {
        let first = |a: Option<NonZeroU32>, b| a.into_iter().chain(b).min();
        self.read = first(self.read, other.read);
        self.write = first(self.write, other.write);
        self.deny = first(self.deny, other.deny);
    }
}
