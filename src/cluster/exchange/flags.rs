//! What nodes tell each other about filters, beside that they want them. See [`FilterFlag`].

use super::wire::Control;
use super::{Event, Exchange};
use crate::shard::{FilterFlag, FlagChange};
use crate::topic::TopicFilter;
use ahash::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Flags {
    /// This node's, with how many have raised each.
    own: HashMap<(FilterFlag, Arc<str>), i32>,
    /// By group: the nodes that have raised [`FilterFlag::Unentitled`].
    unentitled: HashMap<Arc<str>, HashSet<u32>>,
}

impl Flags {
    /// What a new link has to be told.
    pub fn controls(&self) -> impl Iterator<Item = Control> {
        let raised = self.own.iter().filter(|(_, count)| **count > 0);
        raised.map(|((flag, filter), _)| Control::FilterFlag(*flag, filter.clone(), true))
    }

    /// Whether some member of the group on that node may read all of its topics.
    pub fn is_entitled(&self, group: &str, node: u32) -> bool {
        self.unentitled.get(group).is_none_or(|nodes| !nodes.contains(&node))
    }

    pub fn forget(&mut self, node: u32) {
        self.unentitled.retain(|_, nodes| {
            nodes.remove(&node);
            !nodes.is_empty()
        });
    }
}

impl Exchange {
    pub(super) fn change_flag(&mut self, FlagChange { flag, filter, change }: FlagChange) {
        let key = (flag, filter.clone());
        let before = self.flags.own.remove(&key).unwrap_or(0);
        let after = before + change;
        if after != 0 {
            self.flags.own.insert(key, after);
        }
        if (before > 0) != (after > 0) {
            let control = Control::FilterFlag(flag, filter, after > 0);
            self.peers.values_mut().for_each(|peer| peer.load.add(&control));
        }
    }

    pub(super) fn handle_flag(
        &mut self,
        node: u32,
        flag: FilterFlag,
        filter: Arc<str>,
        is_raised: bool,
    ) {
        if TopicFilter::new(&filter).is_err() {
            return;
        }
        match flag {
            FilterFlag::Full if node == self.own => {}
            FilterFlag::Full => {
                self.events.push_back(Event::Full { node, filter, is_full: is_raised })
            }
            FilterFlag::Unentitled if is_raised => {
                self.flags.unentitled.entry(filter).or_default().insert(node);
            }
            FilterFlag::Unentitled => {
                let Some(nodes) = self.flags.unentitled.get_mut(&filter) else { return };
                nodes.remove(&node);
                if nodes.is_empty() {
                    self.flags.unentitled.remove(&filter);
                }
            }
        }
    }
}
