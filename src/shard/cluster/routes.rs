//! Which nodes have subscribers to which topics. The cluster's thread writes this, and all shards read it.

use super::summary::{FilterHash, FilterSummary};
use crate::topic::{FilterMap, TopicFilter, TopicName};
use ahash::HashSet;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};

#[derive(Default)]
pub struct RoutingTable {
    nodes: BTreeMap<u32, NodeFilters>,
    /// By pattern. A group's nodes are in the order of their last changes.
    groups: FilterMap<SmallVec<[GroupNode; 1]>>,
    /// How many of those entries are under `$SYS`.
    system_groups: usize,
}

/// A node that messages can be sent to, which may be this one.
#[derive(Default)]
pub struct Destination {
    pub node: u32,
    pub is_own: bool,
    /// Handed over by shards, and not yet confirmed.
    pub buffered_bytes: AtomicIsize,
    /// It has announced its filters, and is not silent.
    pub is_responsive: AtomicBool,
    /// It is silent, and so much waits for it that QoS 0 messages are dropped.
    pub drops_qos_0: AtomicBool,
    /// It may have filters that this node has yet to hear of, so it is sent every message.
    pub wants_all: AtomicBool,
}

/// A node that has members of a group.
#[derive(Clone)]
pub struct GroupNode {
    pub group: Arc<str>,
    pub node: u32,
    pub connected: u32,
}

struct NodeFilters {
    destination: Arc<Destination>,
    summary: FilterSummary,
    groups: HashSet<Arc<str>>,
    /// Its groups in which no member may read all topics.
    unentitled: HashSet<Arc<str>>,
}

impl RoutingTable {
    pub fn add_node(&mut self, destination: Arc<Destination>) {
        let node = destination.node;
        let (summary, groups, unentitled) = Default::default();
        self.nodes.insert(node, NodeFilters { destination, summary, groups, unentitled });
    }

    pub fn remove_node(&mut self, node: u32) {
        self.replace_filters(node, FilterSummary::default(), &HashSet::default());
        self.nodes.remove(&node);
    }

    /// Replaces a node's summary, and takes it out of all groups but these. Returns the old summary.
    pub fn replace_filters(
        &mut self,
        node: u32,
        summary: FilterSummary,
        groups: &HashSet<Arc<str>>,
    ) -> Option<FilterSummary> {
        let filters = self.nodes.get_mut(&node)?;
        let old = mem::replace(&mut filters.summary, summary);
        for group in filters.groups.difference(groups).cloned().collect::<Vec<_>>() {
            self.set_group(node, &group, None);
        }
        Some(old)
    }

    pub fn set_filter(&mut self, node: u32, filter: FilterHash, is_held: bool) {
        if let Some(filters) = self.nodes.get_mut(&node) {
            filters.summary.set(filter, is_held);
        }
    }

    /// Records how many members of a group are connected to a node, or `None` if it has no member.
    pub fn set_group(&mut self, node: u32, group: &Arc<str>, connected: Option<u32>) {
        let Ok(filter) = TopicFilter::new(group) else { return };
        let Some(filters) = self.nodes.get_mut(&node) else { return };
        let is_system = filter.pattern().starts_with("$SYS");
        let holders = self.groups.entry(group);
        let is_it = |holder: &GroupNode| holder.node == node && holder.group == *group;
        holders.retain(|holder| !is_it(holder) || Some(holder.connected) == connected);
        if let Some(connected) = connected {
            if !holders.iter().any(is_it) {
                holders.push(GroupNode { group: group.clone(), node, connected });
            }
            self.system_groups += usize::from(filters.groups.insert(group.clone()) && is_system);
        } else {
            self.system_groups -= usize::from(filters.groups.remove(group) && is_system);
            if holders.is_empty() {
                self.groups.remove(filter);
            }
        }
    }

    pub fn set_unentitled(&mut self, node: u32, group: Arc<str>, is_unentitled: bool) {
        let Some(filters) = self.nodes.get_mut(&node) else { return };
        if is_unentitled {
            filters.unentitled.insert(group);
        } else {
            filters.unentitled.remove(&group);
        }
    }

    pub fn forget_unentitled(&mut self, node: u32) {
        if let Some(filters) = self.nodes.get_mut(&node) {
            filters.unentitled.clear();
        }
    }

    /// Returns whether some member of the group on that node may read all of its topics.
    pub fn is_entitled(&self, holder: &GroupNode) -> bool {
        self.nodes.get(&holder.node).is_none_or(|it| !it.unentitled.contains(&holder.group))
    }

    pub(super) fn do_all_respond(&self) -> bool {
        self.nodes.values().all(|it| it.destination.is_responsive.load(SeqCst))
    }

    pub fn has_system_interest(&self) -> bool {
        self.system_groups > 0 || self.nodes.values().any(|it| it.summary.has_system_filters())
    }

    pub fn group_nodes<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a GroupNode> {
        let holders = self.groups.get(TopicFilter::trusted(group)).into_iter().flatten();
        holders.filter(move |holder| *holder.group == *group)
    }

    /// Returns all nodes by number, each with its summary.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (&Arc<Destination>, &FilterSummary)> {
        self.nodes.values().map(|filters| (&filters.destination, &filters.summary))
    }

    /// Lists the nodes that may be picked for each group that matches, sorted by group. Returns how
    /// many nodes of the filter tree it has visited.
    pub(super) fn match_groups(&self, topic: TopicName, found: &mut Vec<GroupNode>) -> usize {
        let mut all = Vec::new();
        let visited = self.groups.matches(topic, |holders| all.extend(holders));
        all.sort_by(|a: &&GroupNode, b| a.group.cmp(&b.group));
        found.clear();
        for holders in all.chunk_by(|a, b| a.group == b.group) {
            let has_entitled = holders.iter().any(|holder| self.is_entitled(holder));
            let eligible = holders.iter().filter(|it| !has_entitled || self.is_entitled(it));
            found.extend(eligible.copied().cloned());
        }
        visited
    }

    pub fn can_shrink(&self) -> bool {
        self.groups.can_shrink() || self.nodes.values().any(|it| it.summary.can_shrink())
    }

    /// Frees a bounded part of the room of removed filters.
    pub fn shrink(&mut self) {
        if self.groups.can_shrink() {
            self.groups.shrink();
        }
        for filters in self.nodes.values_mut() {
            filters.summary.shrink();
        }
    }
}
