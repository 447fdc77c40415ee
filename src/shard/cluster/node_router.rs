//! Sorts a shard's messages by the nodes that have subscribers for them.

use super::output::{NodeMessages, TurnOutput, Uplink};
use super::routes::{Destination, GroupNode, RoutingTable};
use crate::model::{DropReason, StoredId};
use crate::routing::RoundRobin;
use crate::topic::TopicName;
use crate::wal::{ClusterMessage, LogWriter, Record, group_pick};
use ahash::HashMap;
use smallvec::SmallVec;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// What it counts for to try one shape of filters, or to visit one node of the groups' tree.
const LOOKUP_WORK: usize = 128;

pub(super) struct NodeRouter {
    uplink: Arc<Uplink>,
    /// One for each node, by number.
    outputs: Vec<NodeOutput>,
    /// The last topic and the table's version then. Publishers send runs of one topic.
    topic: Vec<u8>,
    version: u64,
    /// That topic's groups.
    groups: Vec<GroupNode>,
    round_robin: RoundRobin<Arc<str>>,
    /// The nodes that the last term has picked for the groups of its unsettled messages.
    pub assigned: HashMap<StoredId, Vec<StoredId>>,
    /// Other nodes may have stopped waiting for this one to hear of their new filters.
    pub sends_to_all: bool,
}

struct NodeOutput {
    destination: Arc<Destination>,
    /// It may have a subscriber to the last topic, outside groups.
    is_interested: bool,
    messages: NodeMessages,
}

impl NodeRouter {
    pub fn new(uplink: Arc<Uplink>) -> Self {
        Self {
            uplink,
            outputs: Vec::new(),
            topic: Vec::new(),
            version: 0,
            groups: Vec::new(),
            round_robin: RoundRobin::starting_at_random(),
            assigned: HashMap::default(),
            sends_to_all: false,
        }
    }

    /// Finds where a topic's messages go, and returns the work that it took.
    #[inline]
    pub fn look_up(&mut self, topic: TopicName, turn: &mut TurnOutput) -> usize {
        let version = self.uplink.routes_version();
        if version == self.version && self.topic == topic.as_bytes() {
            return 0;
        }
        self.version = version;
        topic.as_bytes().clone_into(&mut self.topic);
        let table = self.uplink.routes();
        follow_nodes(&mut self.outputs, &table, turn);
        let mut lookups = table.match_groups(topic, &mut self.groups);
        for (output, (_, summary)) in self.outputs.iter_mut().zip(table.nodes()) {
            output.is_interested = summary.may_match(topic);
            lookups += summary.count_shapes();
        }
        lookups * LOOKUP_WORK
    }

    /// Has an output for each node of the table from now on.
    pub fn follow_nodes(&mut self, table: &RoutingTable, turn: &mut TurnOutput) {
        follow_nodes(&mut self.outputs, table, turn);
    }

    /// Returns whether a group matches the last topic.
    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Adds a message to the output of each node that wants it. Returns whether one of those has a full
    /// buffer.
    #[inline]
    pub fn route(
        &mut self,
        routed: ClusterMessage,
        turn: &mut TurnOutput,
        wal: &mut LogWriter,
    ) -> bool {
        let topic = routed.message.topic;
        debug_assert_eq!(self.topic, topic.as_bytes(), "its topic has not been looked up");
        let picks = if self.has_groups() { self.pick_nodes(&routed, wal) } else { SmallVec::new() };
        if !routed.ordinary && picks.is_empty() {
            *turn.drops.entry(DropReason::SessionEnded).or_default() += 1;
        }
        let is_for_all = routed.message.retain || self.sends_to_all;
        let mut groups = Vec::new();
        let mut is_congested = false;
        for NodeOutput { destination, is_interested, messages } in &mut self.outputs {
            let is_wanted = *is_interested || is_for_all || destination.wants_all.load(SeqCst);
            let ordinary = routed.ordinary && is_wanted;
            groups.clear();
            for (_, group) in picks.iter().filter(|(node, _)| *node == destination.node) {
                ClusterMessage::put_group(&mut groups, group);
            }
            if !ordinary && groups.is_empty() {
                continue;
            }
            if routed.id.is_none() && destination.drops_qos_0.load(SeqCst) {
                *turn.drops.entry(DropReason::NodeUnreachable).or_default() += 1;
                continue;
            }
            let source = routed.source.filter(|_| destination.is_own);
            ClusterMessage { source, groups: &groups, ..routed }.encode(&mut messages.bytes);
            messages.count += 1;
            messages.droppable += u64::from(routed.id.is_none());
            is_congested |= self.uplink.room_bytes(destination) < messages.bytes.len() as isize;
        }
        is_congested
    }

    /// Returns whether a node, for which `is_full` is given the room that is left, is full.
    pub fn has_full_node(&self, is_full: impl Fn(&Destination, isize) -> bool) -> bool {
        self.outputs.iter().any(|NodeOutput { destination, messages, .. }| {
            is_full(
                destination,
                self.uplink.room_bytes(destination) - messages.bytes.len() as isize,
            )
        })
    }

    pub fn end_turn(&mut self, turn: &mut TurnOutput) {
        hand_over(&mut self.outputs, turn);
    }

    /// Picks one node for each group. The choice is logged with the message, so that recovery sends it
    /// to the same node, which knows whether it has had it.
    #[inline(never)]
    fn pick_nodes(
        &mut self,
        routed: &ClusterMessage,
        wal: &mut LogWriter,
    ) -> SmallVec<[(u32, Arc<str>); 2]> {
        let assigned = routed.id.and_then(|id| self.assigned.remove(&id)).unwrap_or_default();
        let mut picks = SmallVec::new();
        for holders in self.groups.chunk_by(|a, b| a.group == b.group) {
            let group = &holders[0].group;
            if !routed.ordinary && routed.group_filters().all(|named| *named != **group) {
                continue;
            }
            let mut nodes = self.outputs.iter().map(|output| output.destination.node);
            let was_picked =
                |&node: &u32| assigned.iter().any(|&it| Some(it) == group_pick(group, node));
            let node = nodes.find(was_picked).unwrap_or_else(|| {
                let node = pick(&mut self.round_robin, holders, &self.outputs);
                if let Some((message, group)) = routed.id.zip(group_pick(group, node)) {
                    wal.record(Record::Served { message, group });
                }
                node
            });
            picks.push((node, group.clone()));
        }
        picks
    }
}

impl NodeOutput {
    fn new(destination: Arc<Destination>) -> Self {
        Self { destination, is_interested: false, messages: NodeMessages::default() }
    }
}

fn follow_nodes(outputs: &mut Vec<NodeOutput>, table: &RoutingTable, turn: &mut TurnOutput) {
    let known = outputs.iter().map(|output| output.destination.node);
    if !known.eq(table.nodes().map(|(destination, _)| destination.node)) {
        hand_over(outputs, turn);
        *outputs = table.nodes().map(|(it, _)| NodeOutput::new(it.clone())).collect();
    }
}

fn hand_over(outputs: &mut [NodeOutput], turn: &mut TurnOutput) {
    for output in outputs.iter_mut().filter(|output| output.messages.count > 0) {
        output.destination.buffered_bytes.fetch_add(output.messages.bytes.len() as isize, SeqCst);
        turn.messages.push((output.destination.node, mem::take(&mut output.messages)));
    }
}

/// Picks a node by round-robin, weighted by its connected members. While none is connected, it picks
/// the node where a member last joined or left, which has the rest of the backlog or is about to get it.
fn pick(round_robin: &mut RoundRobin<Arc<str>>, holders: &[GroupNode], all: &[NodeOutput]) -> u32 {
    if let [only] = holders {
        return only.node;
    }
    let is_responsive = |holder: &GroupNode| {
        let found = all.binary_search_by_key(&holder.node, |output| output.destination.node);
        found.is_ok_and(|at| all[at].destination.is_responsive.load(SeqCst))
    };
    let weight = |holder: &GroupNode| if is_responsive(holder) { holder.connected } else { 0 };
    let picked = round_robin.pick(holders[0].group.clone(), holders, weight);
    let picked = picked.or_else(|| holders.iter().rfind(|holder| is_responsive(holder)));
    picked.unwrap_or(&holders[holders.len() - 1]).node
}
