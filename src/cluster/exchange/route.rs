//! Sorts a shard's messages by the nodes that want them.

use super::table::Seat;
use super::wire::MESSAGES;
use super::{Exchange, Peer};
use crate::model::{ClientId, DropReason, StoredId};
use crate::routing::RoundRobin;
use crate::wal::{ClusterMessage, LogWriter, Record};
use ahash::HashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Chooses one node for each message of a group. The choice is logged before the message leaves, so
/// that recovery sends it to the same node, which knows whether it has had it.
pub struct Dealer {
    round_robin: RoundRobin<Arc<str>>,
    /// The choices of the last term, for its unsettled messages.
    pub dealt: HashMap<StoredId, Vec<StoredId>>,
}

impl Exchange {
    pub(super) fn route(&mut self, mut bytes: &[u8]) {
        let (mut picks, mut groups) = (SmallVec::<[(u32, Arc<str>); 2]>::new(), Vec::new());
        while let Some(carried) = ClusterMessage::decode(&mut bytes) {
            let Self { table, flags, peers, dealer, wal, open, own, .. } = self;
            if let Some(id) = carried.id {
                open.settles.retain(|last| last.lane() != id.lane());
                open.settles.push(id);
            }
            let (topic, route) = (carried.message.topic, table.route(carried.message.topic));
            picks.clear();
            if !route.seats.is_empty() {
                let is_for = |group: &str| {
                    carried.ordinary || carried.group_filters().any(|named| named == group)
                };
                for seats in route.seats.chunk_by(|a, b| a.group == b.group) {
                    let Some(group) = seats[0].group.as_ref().filter(|group| is_for(group)) else {
                        continue;
                    };
                    let is_entitled = |seat: &&Seat| flags.is_entitled(group, seat.node);
                    let entitled: SmallVec<[Seat; 4]> =
                        seats.iter().filter(is_entitled).cloned().collect();
                    let seats = if entitled.is_empty() { seats } else { &entitled };
                    picks.push((dealer.deal(carried.id, group, seats, peers, wal), group.clone()));
                }
            }
            if !carried.ordinary && picks.is_empty() {
                *self.drops.entry(DropReason::SessionEnded).or_default() += 1;
            }
            // A bridge's notes and the events for webhooks stay on their node.
            let is_private = topic.is_hidden() && ClientId::is_reserved(topic.as_bytes());
            for (&node, peer) in peers.iter_mut().filter(|(node, _)| !is_private || *node == own) {
                let ordinary =
                    carried.ordinary && (carried.message.retain || route.nodes.contains(&node));
                groups.clear();
                picks
                    .iter()
                    .filter(|pick| pick.0 == node)
                    .for_each(|pick| ClusterMessage::put_group(&mut groups, &pick.1));
                if !ordinary && groups.is_empty() {
                    continue;
                }
                if carried.id.is_none() && peer.is_shunned {
                    *self.drops.entry(DropReason::NodeUnreachable).or_default() += 1;
                    continue;
                }
                let load = &mut peer.load;
                if load.messages.is_empty() {
                    load.messages.push(MESSAGES);
                }

                let source = carried.source.filter(|_| node == *own);
                ClusterMessage { source, groups: &groups, ..carried }.encode(&mut load.messages);
                load.count += 1;
                load.loose += u64::from(carried.id.is_none());
            }
        }
    }
}

impl Dealer {
    pub fn new(dealt: HashMap<StoredId, Vec<StoredId>>) -> Self {
        Self { round_robin: RoundRobin::starting_at_random(), dealt }
    }

    fn deal(
        &mut self,
        message: Option<StoredId>,
        group: &Arc<str>,
        seats: &[Seat],
        peers: &BTreeMap<u32, Peer>,
        wal: &mut LogWriter,
    ) -> u32 {
        let Some(message) = message else { return self.pick(group, seats, peers) };
        let choice = |node: u32| {
            let name =
                u64::from(crc32fast::hash(group.as_bytes())) << 20 | u64::from(node & 0xf_ffff);
            StoredId::new(0, name)
        };
        let dealt = self.dealt.get(&message).map_or(&[][..], Vec::as_slice);
        if let Some(&node) =
            peers.keys().find(|&&node| dealt.iter().any(|&id| Some(id) == choice(node)))
        {
            return node;
        }
        let node = self.pick(group, seats, peers);
        choice(node).into_iter().for_each(|group| wal.record(Record::Served { message, group }));
        node
    }

    /// Each connected member's node in turn. While nobody is connected it is the one where a member
    /// last came or went, which has the rest of the backlog or is about to get it.
    fn pick(&mut self, group: &Arc<str>, seats: &[Seat], peers: &BTreeMap<u32, Peer>) -> u32 {
        if let [only] = seats {
            return only.node;
        }
        let answers = |seat: &Seat| peers.get(&seat.node).is_some_and(Peer::answers);
        let weight = |seat: &Seat| if answers(seat) { seat.connected } else { 0 };
        let picked = self.round_robin.pick(group.clone(), seats, weight);
        let picked = picked.or_else(|| seats.iter().rfind(|seat| answers(seat)));
        picked.unwrap_or(&seats[seats.len() - 1]).node
    }
}
