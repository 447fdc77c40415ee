//! Which nodes want which filters.

use crate::topic::{FilterMap, TopicFilter, TopicName};
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Default)]
pub struct Table {
    by_pattern: FilterMap<SmallVec<[Seat; 1]>>,
    /// Each filter with the term in which that node last named it.
    by_node: HashMap<u32, HashMap<Arc<str>, u64>>,
    /// How many of them are under `$SYS`.
    system_filters: usize,
    /// Publishers send runs of one topic.
    route: Route,
    routed_topic: Vec<u8>,
}

#[derive(Clone)]
pub struct Seat {
    pub node: u32,
    /// For a group: its connected members there, and its filter.
    pub connected: u32,
    pub group: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Route {
    /// Those with ordinary subscribers.
    pub nodes: Vec<u32>,
    /// Sorted by group, and then by when they last changed.
    pub seats: Vec<Seat>,
}

impl Table {
    /// `None` takes it away.
    pub fn set(&mut self, node: u32, term: u64, text: &Arc<str>, connected: Option<u32>) {
        let Ok(filter) = TopicFilter::new(text) else { return };
        self.routed_topic.clear();
        let (group, filters) =
            (filter.group().map(|_| text.clone()), self.by_node.entry(node).or_default());
        let is_system = usize::from(filter.pattern().starts_with("$SYS"));
        let seats = self.by_pattern.entry(text);
        let is_it = |seat: &Seat| (seat.node, &seat.group) == (node, &group);
        seats.retain(|seat| !is_it(seat) || Some(seat.connected) == connected);
        if let Some(connected) = connected {
            if !seats.iter().any(is_it) {
                seats.push(Seat { node, connected, group });
            }
            self.system_filters +=
                if filters.insert(text.clone(), term).is_none() { is_system } else { 0 };
        } else {
            self.system_filters -= if filters.remove(text).is_some() { is_system } else { 0 };
            if seats.is_empty() {
                self.by_pattern.remove(filter);
            }
        }
    }

    /// Takes away a node's filters, except those that it has named in this term.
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

    pub fn wants_system(&self) -> bool {
        self.system_filters > 0
    }

    pub fn seats<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Seat> {
        let seats = self.by_pattern.get(TopicFilter::trusted(group)).into_iter().flatten();
        seats.filter(move |seat| seat.group.as_deref() == Some(group))
    }

    #[inline]
    pub fn route(&mut self, topic: TopicName) -> &Route {
        if self.routed_topic != topic.as_bytes() {
            topic.as_bytes().clone_into(&mut self.routed_topic);
            let Route { nodes, seats } = &mut self.route;
            nodes.clear();
            seats.clear();
            self.by_pattern.matches(topic, |found| {
                for seat in found {
                    match seat.group {
                        Some(_) => seats.push(seat.clone()),
                        None if nodes.contains(&seat.node) => {}
                        None => nodes.push(seat.node),
                    }
                }
            });
            seats.sort_by(|a, b| a.group.cmp(&b.group));
        }
        &self.route
    }

    /// Gives back the room of filters that have gone.
    pub fn tidy(&mut self) {
        if self.by_pattern.is_sparse() {
            self.by_pattern.shrink();
            self.by_node.values_mut().for_each(HashMap::shrink_to_fit);
        }
    }
}
