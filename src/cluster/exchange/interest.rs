//! The filters that this node has subscribers to, and how it announces them to other nodes.

use super::link::PeerLink;
use super::wire::ControlMessage;
use super::{ExchangeEvent, PeerExchange, PeerNode, PeerOutput};
use crate::shard::InterestChange;
use std::sync::Arc;

/// A snapshot is sent in packets of this size, so that handling one never delays the heartbeats.
const SNAPSHOT_PACKET_BYTES: usize = 64 << 10;

/// How many on this node hold a filter, and how many members of its group are connected.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct InterestCount {
    holders: i32,
    connected: i32,
}

impl InterestCount {
    /// Returns what other nodes are told: the connected members, or `None` if nobody holds the filter.
    fn announced(self) -> Option<u32> {
        (self.holders > 0).then_some(self.connected as u32)
    }
}

impl PeerExchange {
    /// Begins a link with a snapshot of this node's filters and flags.
    pub(super) fn send_snapshot(&self, link: &mut PeerLink) {
        let mut output = PeerOutput::default();
        let interests = self.interests.iter().map(|(filter, interest)| {
            ControlMessage::InterestChange(filter.clone(), Some(interest.connected as u32))
        });
        for control in self.flags.controls().chain(interests) {
            output.add(&control);
            if output.controls.len() + output.flags.len() >= SNAPSHOT_PACKET_BYTES {
                output.push_controls(link, self.frame_bytes);
            }
        }
        output.add(&ControlMessage::SnapshotEnd);
        output.push_controls(link, self.frame_bytes);
    }

    pub(super) fn change_interest(
        &mut self,
        InterestChange { filter, holders, connected }: InterestChange,
    ) {
        let before = self.interests.get(&filter).copied().unwrap_or_default();
        let after = InterestCount {
            holders: before.holders + holders,
            connected: before.connected + connected,
        };
        let now = after.announced();
        if now != before.announced() {
            let control = ControlMessage::InterestChange(filter.clone(), now);
            for peer in self.peers.values_mut() {
                peer.output.add(&control);
            }
        }
        let is_group = filter.starts_with("$share/");
        let has_begun = before.announced() < now && before.announced() <= Some(0);
        if is_group
            && has_begun
            && self.held.is_none()
            && self.table.holders(&filter).any(|holder| holder.node != self.own)
        {
            self.events.push_back(ExchangeEvent::CollectBacklog(filter.clone()));
        }
        if is_group && now == Some(0) {
            self.idle_groups.insert(filter.clone());
        } else {
            self.idle_groups.remove(&filter);
        }
        if after == InterestCount::default() {
            self.interests.remove(&filter);
        } else {
            self.interests.insert(filter, after);
        }
    }

    pub fn may_want_system(&self) -> bool {
        self.held.is_some() || self.table.has_system_interest()
    }

    /// Returns this node's groups that have nobody connected here, and somebody on another node.
    pub fn groups_served_elsewhere(&self) -> Vec<Arc<str>> {
        let is_served = |group: &&Arc<str>| {
            self.table.holders(group).any(|holder| {
                holder.node != self.own
                    && holder.connected > 0
                    && (self.flags.is_entitled(group, holder.node)
                        || !self.has_entitled_members(group))
                    && self.peers.get(&holder.node).is_some_and(PeerNode::is_responsive)
            })
        };
        self.idle_groups.iter().filter(is_served).cloned().collect()
    }

    fn has_entitled_members(&self, group: &str) -> bool {
        self.table.holders(group).any(|holder| self.flags.is_entitled(group, holder.node))
    }

    /// Returns how many of a group's members are connected here, or `None` if it has no member
    /// here.
    pub fn connected_members(&self, group: &str) -> Option<i32> {
        self.interests.get(group).map(|interest| interest.connected)
    }

    pub fn has_members(&self, group: &str) -> bool {
        self.interests.contains_key(group)
            || self.table.holders(group).any(|holder| holder.node != self.own)
    }
}
