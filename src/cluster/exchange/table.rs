//! Which nodes have subscribers to which filters.

use crate::topic::{FilterMap, TopicFilter, TopicName};
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Default)]
pub struct InterestTable {
    by_pattern: FilterMap<SmallVec<[NodeInterest; 1]>>,
    /// Each filter with the term in which that node last announced it.
    by_node: HashMap<u32, HashMap<Arc<str>, u64>>,
    /// How many of them are under `$SYS`.
    system_filters: usize,
    /// The route of the last topic, cached because publishers send runs of one topic.
    route: NodeRoute,
    routed_topic: Vec<u8>,
}

#[derive(Clone)]
pub struct NodeInterest {
    pub node: u32,
    /// For a group: its connected members there, and its filter.
    pub connected: u32,
    pub group: Option<Arc<str>>,
}

#[derive(Default)]
pub struct NodeRoute {
    /// The nodes with subscribers outside groups.
    pub nodes: Vec<u32>,
    /// Sorted by group, and then by when they last changed.
    pub holders: Vec<NodeInterest>,
}

impl InterestTable {
    /// Records a node's interest in a filter, or removes it if `connected` is `None`.
    pub fn set(&mut self, node: u32, term: u64, text: &Arc<str>, connected: Option<u32>) {
        let Ok(filter) = TopicFilter::new(text) else { return };
        self.routed_topic.clear();
        let group = filter.group().map(|_| text.clone());
        let filters = self.by_node.entry(node).or_default();
        let is_system = usize::from(filter.pattern().starts_with("$SYS"));
        let holders = self.by_pattern.entry(text);
        let is_it = |holder: &NodeInterest| (holder.node, &holder.group) == (node, &group);
        holders.retain(|holder| !is_it(holder) || Some(holder.connected) == connected);
        if let Some(connected) = connected {
            if !holders.iter().any(is_it) {
                holders.push(NodeInterest { node, connected, group });
            }
            self.system_filters +=
                if filters.insert(text.clone(), term).is_none() { is_system } else { 0 };
        } else {
            self.system_filters -= if filters.remove(text).is_some() { is_system } else { 0 };
            if holders.is_empty() {
                self.by_pattern.remove(filter);
            }
        }
    }

    /// Removes a node's filters, except those that it has announced in this term.
    pub fn keep_only(&mut self, node: u32, term: Option<u64>) {
        let old = self
            .by_node
            .get(&node)
            .into_iter()
            .flatten()
            .filter(|&(_, &named)| Some(named) != term);
        for filter in old.map(|(filter, _)| filter.clone()).collect::<Vec<_>>() {
            self.set(node, 0, &filter, None);
        }
    }

    pub fn has_system_interest(&self) -> bool {
        self.system_filters > 0
    }

    pub fn holders<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a NodeInterest> {
        let holders = self.by_pattern.get(TopicFilter::trusted(group)).into_iter().flatten();
        holders.filter(move |holder| holder.group.as_deref() == Some(group))
    }

    #[inline]
    pub fn route(&mut self, topic: TopicName) -> &NodeRoute {
        if self.routed_topic != topic.as_bytes() {
            topic.as_bytes().clone_into(&mut self.routed_topic);
            let NodeRoute { nodes, holders } = &mut self.route;
            nodes.clear();
            holders.clear();
            self.by_pattern.matches(topic, |found| {
                for holder in found {
                    match holder.group {
                        Some(_) => holders.push(holder.clone()),
                        None if nodes.contains(&holder.node) => {}
                        None => nodes.push(holder.node),
                    }
                }
            });
            holders.sort_by(|a, b| a.group.cmp(&b.group));
        }
        &self.route
    }

    /// Frees the memory of removed filters.
    pub fn shrink(&mut self) {
        if self.by_pattern.can_shrink() {
            while self.by_pattern.shrink() {}
            for filters in self.by_node.values_mut() {
                filters.shrink_to_fit();
            }
        }
    }
}
