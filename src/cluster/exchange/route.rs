//! Routes a shard's messages to the nodes that have subscribers for them.

use super::table::NodeInterest;
use super::wire::MESSAGES;
use super::{PeerExchange, PeerNode};
use crate::model::{DropReason, StoredId};
use crate::routing::RoundRobin;
use crate::wal::{ClusterMessage, LogWriter, Record};
use ahash::HashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Chooses one node for each message of a group. The choice is logged before the message leaves, so
/// that recovery sends it to the same node, which knows whether it has had it.
pub struct GroupBalancer {
    round_robin: RoundRobin<Arc<str>>,
    /// The choices of the last term, for its unsettled messages.
    pub assigned: HashMap<StoredId, Vec<StoredId>>,
}

impl PeerExchange {
    pub(super) fn route(&mut self, mut bytes: &[u8]) {
        let mut picks = SmallVec::<[(u32, Arc<str>); 2]>::new();
        let mut groups = Vec::new();
        while let Some(routed) = ClusterMessage::decode(&mut bytes) {
            let Self { table, flags, peers, balancer, wal, open, own, .. } = self;
            if let Some(id) = routed.id {
                open.settles.retain(|last| last.lane() != id.lane());
                open.settles.push(id);
            }
            let route = table.route(routed.message.topic);
            picks.clear();
            if !route.holders.is_empty() {
                let is_for = |group: &str| {
                    routed.ordinary || routed.group_filters().any(|named| named == group)
                };
                for holders in route.holders.chunk_by(|a, b| a.group == b.group) {
                    let Some(group) = holders[0].group.as_ref().filter(|group| is_for(group))
                    else {
                        continue;
                    };
                    let is_entitled =
                        |holder: &&NodeInterest| flags.is_entitled(group, holder.node);
                    let entitled: SmallVec<[NodeInterest; 4]> =
                        holders.iter().filter(is_entitled).cloned().collect();
                    let holders = if entitled.is_empty() { holders } else { &entitled };
                    picks.push((
                        balancer.assign(routed.id, group, holders, peers, wal),
                        group.clone(),
                    ));
                }
            }
            if !routed.ordinary && picks.is_empty() {
                *self.drops.entry(DropReason::SessionEnded).or_default() += 1;
            }
            for (&node, peer) in peers.iter_mut() {
                let ordinary =
                    routed.ordinary && (routed.message.retain || route.nodes.contains(&node));
                groups.clear();
                for pick in picks.iter().filter(|pick| pick.0 == node) {
                    ClusterMessage::put_group(&mut groups, &pick.1);
                }
                if !ordinary && groups.is_empty() {
                    continue;
                }
                if routed.id.is_none() && peer.drops_unlogged {
                    *self.drops.entry(DropReason::NodeUnreachable).or_default() += 1;
                    continue;
                }
                let output = &mut peer.output;
                if output.messages.is_empty() {
                    output.messages.push(MESSAGES);
                }

                let source = routed.source.filter(|_| node == *own);
                ClusterMessage { source, groups: &groups, ..routed }.encode(&mut output.messages);
                output.count += 1;
                output.unlogged += u64::from(routed.id.is_none());
            }
        }
    }
}

impl GroupBalancer {
    pub fn new(assigned: HashMap<StoredId, Vec<StoredId>>) -> Self {
        Self { round_robin: RoundRobin::starting_at_random(), assigned }
    }

    fn assign(
        &mut self,
        message: Option<StoredId>,
        group: &Arc<str>,
        holders: &[NodeInterest],
        peers: &BTreeMap<u32, PeerNode>,
        wal: &mut LogWriter,
    ) -> u32 {
        let Some(message) = message else { return self.pick(group, holders, peers) };
        let choice = |node: u32| {
            let name =
                u64::from(crc32fast::hash(group.as_bytes())) << 20 | u64::from(node & 0xf_ffff);
            StoredId::new(0, name)
        };
        let assigned = self.assigned.get(&message).map_or(&[][..], Vec::as_slice);
        if let Some(&node) =
            peers.keys().find(|&&node| assigned.iter().any(|&id| Some(id) == choice(node)))
        {
            return node;
        }
        let node = self.pick(group, holders, peers);
        if let Some(group) = choice(node) {
            wal.record(Record::Served { message, group });
        }
        node
    }

    /// Picks a node by round-robin, weighted by its connected members. While none is connected, it
    /// picks the node where a member last joined or left, which has the rest of the backlog or is
    /// about to get it.
    fn pick(
        &mut self,
        group: &Arc<str>,
        holders: &[NodeInterest],
        peers: &BTreeMap<u32, PeerNode>,
    ) -> u32 {
        if let [only] = holders {
            return only.node;
        }
        let is_responsive =
            |holder: &NodeInterest| peers.get(&holder.node).is_some_and(PeerNode::is_responsive);
        let weight =
            |holder: &NodeInterest| if is_responsive(holder) { holder.connected } else { 0 };
        let picked = self.round_robin.pick(group.clone(), holders, weight);
        let picked = picked.or_else(|| holders.iter().rfind(|holder| is_responsive(holder)));
        picked.unwrap_or(&holders[holders.len() - 1]).node
    }
}
