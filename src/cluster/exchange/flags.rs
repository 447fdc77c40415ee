//! What nodes tell each other about filters, apart from their interest in them. See [`FilterFlag`].

use super::wire::ControlMessage;
use super::{ExchangeEvent, PeerExchange};
use crate::shard::{FilterFlag, FlagChange};
use crate::topic::TopicFilter;
use ahash::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub struct FilterFlags {
    /// This node's flags, with how many have raised each.
    own: HashMap<(FilterFlag, Arc<str>), i32>,
    /// By group: the nodes that have raised [`FilterFlag::Unentitled`].
    unentitled: HashMap<Arc<str>, HashSet<u32>>,
}

impl FilterFlags {
    /// Returns the raised flags, for a new link.
    pub fn controls(&self) -> impl Iterator<Item = ControlMessage> {
        let raised = self.own.iter().filter(|(_, count)| **count > 0);
        raised.map(|((flag, filter), _)| ControlMessage::FilterFlag(*flag, filter.clone(), true))
    }

    /// Returns whether some member of the group on that node may read all of its topics.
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

impl PeerExchange {
    pub(super) fn change_flag(&mut self, FlagChange { flag, filter, change }: FlagChange) {
        let key = (flag, filter.clone());
        let before = self.flags.own.remove(&key).unwrap_or(0);
        let after = before + change;
        if after != 0 {
            self.flags.own.insert(key, after);
        }
        if (before > 0) != (after > 0) {
            let control = ControlMessage::FilterFlag(flag, filter, after > 0);
            for peer in self.peers.values_mut() {
                peer.output.add(&control);
            }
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
                self.events.push_back(ExchangeEvent::Full { node, filter, is_full: is_raised })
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
