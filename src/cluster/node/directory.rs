//! This node's part of the directory, which says what nodes may have anything of a client id. It is
//! only in memory. When it is lost, or the nodes change, every node registers its client ids again.
//!
//! It also gives each claim its epoch, which puts the claims to one client id in order.

use crate::cluster::exchange::wire::{ClientKey, DirectoryUpdate};
use crate::table::SplitMap;
use std::collections::BTreeMap;
use std::mem;

#[derive(Default)]
pub struct Directory {
    generation: u64,
    /// How many nodes that generation has, once one of them has said so.
    nodes: Option<usize>,
    holders: BTreeMap<u32, Holder>,
    /// Claims that wait until every node has registered.
    waiting: Vec<ClaimQuery>,
}

#[derive(Default)]
struct Holder {
    /// A registration begins a set, and drops the earlier ones when it is complete.
    sets: Vec<SplitMap<ClientKey, ()>>,
    has_registered: bool,
}

/// A node's request for a client id.
pub struct ClaimQuery {
    pub key: ClientKey,
    pub node: u32,
    pub term: u64,
    pub request: u64,
}

impl Directory {
    pub fn update(&mut self, node: u32, generation: u64, update: DirectoryUpdate) {
        let Some(holder) = self.holder(node, generation) else { return };
        match update {
            DirectoryUpdate::Begin => holder.sets.push(SplitMap::default()),
            DirectoryUpdate::Register(keys) => keys.into_iter().for_each(|key| holder.add(key)),
            DirectoryUpdate::Complete { nodes } => {
                holder.sets.drain(..holder.sets.len().saturating_sub(1));
                holder.has_registered = true;
                self.nodes = Some(nodes);
            }
            DirectoryUpdate::Release(keys) => {
                for set in &mut holder.sets {
                    for key in &keys {
                        set.remove(key);
                    }
                    if set.can_shrink() {
                        set.shrink();
                    }
                }
            }
        }
    }

    /// Registers a claim. One of an earlier generation is never answered: its node asks again.
    pub fn claim(&mut self, generation: u64, query: ClaimQuery) {
        if let Some(holder) = self.holder(query.node, generation) {
            holder.add(query.key);
            self.waiting.push(query);
        }
    }

    /// Returns the claims that can be answered, in order, each with the other nodes that are registered.
    pub fn take_answers(&mut self) -> impl Iterator<Item = (ClaimQuery, Vec<u32>)> {
        let registered = || self.holders.values().filter(|holder| holder.has_registered).count();
        let is_due = !self.waiting.is_empty() && self.nodes == Some(registered());
        let queries = if is_due { mem::take(&mut self.waiting) } else { Vec::new() };
        queries.into_iter().map(|query| {
            let others = self.holders.iter().filter(|(node, _)| **node != query.node);
            let others = others.filter(|(_, holder)| holder.has(&query.key));
            let others = others.map(|(&node, _)| node).collect();
            (query, others)
        })
    }

    fn holder(&mut self, node: u32, generation: u64) -> Option<&mut Holder> {
        if generation > self.generation {
            *self = Self { generation, ..Self::default() };
        }
        (generation == self.generation).then(|| self.holders.entry(node).or_default())
    }
}

impl Holder {
    fn add(&mut self, key: ClientKey) {
        if self.sets.is_empty() {
            self.sets.push(SplitMap::default());
        }
        self.sets.last_mut().expect("it has a set").insert(key, ());
    }

    fn has(&self, key: &ClientKey) -> bool {
        self.sets.iter().any(|set| set.get(key).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ClientId;
    use DirectoryUpdate::*;

    fn key(name: &str) -> ClientKey {
        ClientKey::of(&ClientId::new(name))
    }

    fn claim(directory: &mut Directory, generation: u64, node: u32, name: &str) -> Vec<Vec<u32>> {
        directory.claim(generation, ClaimQuery { key: key(name), node, term: 1, request: 1 });
        answers(directory)
    }

    fn answers(directory: &mut Directory) -> Vec<Vec<u32>> {
        directory.take_answers().map(|(_, others)| others).collect()
    }

    fn register(directory: &mut Directory, generation: u64, node: u32, names: &[&str]) {
        let keys = names.iter().map(|name| key(name)).collect();
        for update in [Begin, Register(keys), Complete { nodes: 2 }] {
            directory.update(node, generation, update);
        }
    }

    #[test]
    fn a_claim_waits_until_all_nodes_of_its_generation_have_registered() {
        let directory = &mut Directory::default();
        register(directory, 1, 2, &[]);
        register(directory, 2, 1, &[]);
        assert!(claim(directory, 2, 1, "device").is_empty());
        register(directory, 1, 2, &[]);
        assert!(claim(directory, 1, 2, "other").is_empty());
        register(directory, 2, 2, &["device"]);
        assert_eq!(answers(directory), [[2]]);
    }

    #[test]
    fn a_node_is_named_until_it_releases_an_id_or_has_registered_without_it() {
        let directory = &mut Directory::default();
        register(directory, 1, 1, &["released", "forgotten"]);
        register(directory, 1, 2, &[]);
        directory.update(1, 1, Begin);
        directory.update(1, 1, Release(vec![key("released")]));
        assert_eq!(claim(directory, 1, 2, "released"), [[0; 0]]);
        assert_eq!(claim(directory, 1, 2, "forgotten"), [[1]]);
        directory.update(1, 1, Complete { nodes: 2 });
        assert_eq!(claim(directory, 1, 2, "forgotten"), [[0; 0]]);
        assert_eq!(claim(directory, 1, 1, "forgotten"), [[2]]);
    }
}
