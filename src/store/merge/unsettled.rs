//! Finds the messages that some session or group has yet to get.
//!
//! They stay unsettled in the merged log, with a note of who has had them. Recovery then routes
//! them, under the access rules of that time.

use super::node::{NodeState, SessionCopy};
use super::sessions::{MergedSession, is_nodes_own};
use crate::codec::QoS;
use crate::model::{ClientId, MessageBuf, StoredId};
use crate::topic::{FilterMap, TopicFilter, TopicName};
use crate::wal::{GROUP_LANES, PUBLISHED_LANES, Unsettled, group_pick};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where an unsettled message is going, by its lane.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// From one shard of a node to its others.
    Local,
    Outbound,
    ToGroup,
}

/// The messages of one lane of one node that are still due.
pub struct DueLane<'a> {
    pub node: usize,
    pub messages: Vec<DueMessage<'a>>,
    /// For each session that subscribes to any of them, how many it has had.
    pub had: BTreeMap<usize, usize>,
}

pub struct DueMessage<'a> {
    pub body: &'a MessageBuf,
    /// Its publisher's session, on that node.
    pub source: Option<StoredId>,
    /// The filters of the groups that are not to get it.
    pub served: Vec<&'a str>,
}

/// All subscribers of the merged log.
pub struct Recipients<'a> {
    nodes: &'a [NodeState],
    sessions: &'a [MergedSession],
    by_filter: FilterMap<Subscribers<'a>>,
}

#[derive(Default)]
struct Subscribers<'a> {
    sessions: Vec<usize>,
    groups: Vec<&'a str>,
}

impl Kind {
    pub fn of(message: StoredId) -> Self {
        match message.lane() {
            GROUP_LANES.. => Self::ToGroup,
            PUBLISHED_LANES.. => Self::Outbound,
            _ => Self::Local,
        }
    }
}

/// Returns whether messages with this topic stayed on their node, before connectors were the cluster's.
fn is_private(topic: TopicName) -> bool {
    ClientId::is_reserved(topic.as_bytes())
}

impl<'a> Recipients<'a> {
    pub fn new(
        nodes: &'a [NodeState],
        sessions: &'a [MergedSession],
        groups: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut by_filter = FilterMap::<Subscribers>::default();
        for (at, session) in sessions.iter().enumerate() {
            for subscription in &session.0[0].stored.subscriptions {
                if TopicFilter::trusted(&subscription.filter).group().is_none() {
                    by_filter.entry(&Arc::from(&*subscription.filter)).sessions.push(at);
                }
            }
        }
        for filter in groups {
            by_filter.entry(&Arc::from(filter)).groups.push(filter);
        }
        Self { nodes, sessions, by_filter }
    }

    /// Returns the lanes in the order of their messages' age: one that has reached a node is older
    /// than one on its way there.
    pub fn due_lanes(&self) -> Vec<DueLane<'a>> {
        let mut lanes = Vec::new();
        for kind in [Kind::Local, Kind::Outbound] {
            for (node, state) in self.nodes.iter().enumerate() {
                for lane in state.scan.state.lanes.values() {
                    let all = lane.unsettled.iter().map(|(_, unsettled)| unsettled);
                    lanes.push(self.due_in(node, all.filter(|it| Kind::of(it.id) == kind)));
                }
            }
        }
        lanes.retain(|lane| !lane.messages.is_empty());
        lanes
    }

    fn due_in(&self, node: usize, lane: impl Iterator<Item = &'a Unsettled>) -> DueLane<'a> {
        let mut due = DueLane { node, messages: Vec::new(), had: BTreeMap::new() };
        let mut is_missing_from = BTreeMap::new();
        for unsettled in lane {
            let body = self.nodes[node].bodies.get(&unsettled.id);
            let Some(body) = body.filter(|it| it.view().qos > QoS::AtMostOnce) else { continue };
            let mut is_due = false;
            let mut served = Vec::new();
            self.by_filter.matches(body.topic(), |subscribers| {
                for &session in &subscribers.sessions {
                    let copies = self.sessions[session].0.iter();
                    let mut copies = copies.filter(|copy| !copy.stored.client_id.is_leftover());
                    if copies.any(|copy| self.copy_lacks(copy, node, unsettled.id, body)) {
                        is_due = true;
                        is_missing_from.entry(session).or_insert(due.messages.len());
                    }
                    due.had.insert(session, 0);
                }
                for &filter in &subscribers.groups {
                    if group_lacks(self.nodes, filter, node, unsettled) {
                        is_due = true;
                    } else {
                        served.push(filter);
                    }
                }
            });
            if is_due {
                due.messages.push(DueMessage { body, source: unsettled.routing.source, served });
            }
        }
        // A lane's messages reach a session in order.
        for (session, had) in &mut due.had {
            *had = is_missing_from.get(session).copied().unwrap_or(due.messages.len());
        }
        due
    }

    fn copy_lacks(&self, copy: &SessionCopy, node: usize, id: StoredId, body: &MessageBuf) -> bool {
        let sender = &self.nodes[node];
        if Kind::of(id) == Kind::Local {
            let routed = sender.scan.state.lanes[&id.lane()].routed_up_to.get(&copy.id);
            return copy.node == node && routed.is_none_or(|&up_to| up_to < id);
        }
        let is_for_it = copy.node == node || !(is_nodes_own(copy) && is_private(body.topic()));
        is_for_it && !copy.heard.has(sender.log.number, id)
    }
}

/// Returns whether the group with this filter has yet to get a message that is unsettled on `node`.
pub fn group_lacks(nodes: &[NodeState], filter: &str, node: usize, message: &Unsettled) -> bool {
    let sender = &nodes[node];
    if Kind::of(message.id) == Kind::Local {
        let mut groups = sender.scan.state.groups.iter();
        return groups.any(|(id, other)| **other == *filter && !message.served.contains(id));
    }
    !nodes.iter().any(|receiver| {
        group_pick(filter, receiver.log.number).is_some_and(|pick| message.served.contains(&pick))
            && receiver.heard.has(sender.log.number, message.id)
    })
}
