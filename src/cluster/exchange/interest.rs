//! The filters that this node has subscribers to, and how nodes announce theirs to each other.

use super::link::PeerLink;
use super::wire::{ControlMessage, Interest};
use super::{ExchangeEvent, PeerExchange, PeerOutput};
use crate::shard::{FilterFlag, FilterHash, FilterSummary, FlagChange, InterestChange};
use crate::table::SplitMap;
use crate::topic::TopicFilter;
use ahash::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A snapshot is sent in packets of this size, so that handling one never delays the heartbeats.
const SNAPSHOT_PACKET_BYTES: usize = 64 << 10;

/// What this node's shards hold, each with how many do.
#[derive(Default)]
pub struct OwnInterest {
    filters: SplitMap<FilterHash, i32>,
    groups: HashMap<Arc<str>, GroupCount>,
    flags: HashMap<(FilterFlag, Arc<str>), i32>,
    /// The groups that have no member connected.
    idle_groups: HashSet<Arc<str>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct GroupCount {
    holders: i32,
    connected: i32,
}

/// What a node's new term has announced so far. Its last term's filters count until this is whole.
#[derive(Default)]
pub struct Snapshot {
    summary: FilterSummary,
    groups: HashSet<Arc<str>>,
}

impl GroupCount {
    /// Returns what other nodes are told: the connected members, or `None` if it has no member.
    fn announced(self) -> Option<u32> {
        (self.holders > 0).then_some(self.connected as u32)
    }
}

impl OwnInterest {
    fn announcements(&self) -> impl Iterator<Item = Interest> {
        let flags = self.flags.iter().filter(|(_, count)| **count > 0);
        let flags = flags.map(|((flag, filter), _)| Interest::Flag(*flag, filter.clone(), true));
        let groups = self.groups.iter();
        let groups = groups.map(|(group, count)| Interest::Group(group.clone(), count.announced()));
        let filters = self.filters.iter().map(|(hash, count)| Interest::Filter(*hash, *count > 0));
        flags.chain(groups).chain(filters)
    }

    pub fn shrink(&mut self) {
        if self.filters.can_shrink() {
            self.filters.shrink();
        }
    }
}

/// This node's interest.
impl PeerExchange {
    /// Begins a link with a snapshot of this node's filters and flags.
    pub(super) fn send_snapshot(&self, link: &mut PeerLink) {
        let mut output = PeerOutput::default();
        for interest in self.interest.announcements() {
            output.add(&ControlMessage::Interest(interest));
            if output.controls.len() >= SNAPSHOT_PACKET_BYTES {
                output.push_controls(link, self.frame_bytes);
            }
        }
        output.add(&ControlMessage::Interest(Interest::SnapshotEnd));
        output.push_controls(link, self.frame_bytes);
    }

    pub(super) fn change_interest(&mut self, change: InterestChange) {
        let filter = TopicFilter::trusted(&change.filter);
        if filter.group().is_some() {
            return self.change_group(change);
        }
        let hash = FilterHash::of(filter);
        let before = self.interest.filters.remove(&hash).unwrap_or(0);
        let after = before + change.holders;
        if after != 0 {
            self.interest.filters.insert(hash, after);
        }
        if (before > 0) != (after > 0) {
            self.announce(Interest::Filter(hash, after > 0));
        }
    }

    fn change_group(&mut self, InterestChange { filter, holders, connected }: InterestChange) {
        let before = self.interest.groups.remove(&filter).unwrap_or_default();
        let after = GroupCount {
            holders: before.holders + holders,
            connected: before.connected + connected,
        };
        let now = after.announced();
        if now != before.announced() {
            self.announce(Interest::Group(filter.clone(), now));
        }
        let has_begun = before.announced() < now && before.announced() <= Some(0);
        if has_begun && self.is_linked && self.has_members_elsewhere(&filter) {
            self.events.push_back(ExchangeEvent::CollectBacklog(filter.clone()));
        }
        if now == Some(0) {
            self.interest.idle_groups.insert(filter.clone());
        } else {
            self.interest.idle_groups.remove(&filter);
        }
        if after != GroupCount::default() {
            self.interest.groups.insert(filter, after);
        }
    }

    pub(super) fn change_flag(&mut self, FlagChange { flag, filter, change }: FlagChange) {
        let key = (flag, filter.clone());
        let before = self.interest.flags.remove(&key).unwrap_or(0);
        let after = before + change;
        if after != 0 {
            self.interest.flags.insert(key, after);
        }
        if (before > 0) != (after > 0) {
            self.announce(Interest::Flag(flag, filter, after > 0));
        }
    }

    fn announce(&mut self, interest: Interest) {
        let control = ControlMessage::Interest(interest);
        for peer in self.peers.values_mut() {
            peer.output.add(&control);
        }
    }

    /// Returns how many of a group's members are connected here, or `None` if it has no member here.
    pub fn connected_members(&self, group: &str) -> Option<i32> {
        self.interest.groups.get(group).map(|count| count.connected)
    }
}

/// The interest of all nodes.
impl PeerExchange {
    /// Applies what a node has announced in one packet.
    pub(super) fn handle_interest(&mut self, node: u32, announced: Vec<Interest>) {
        let Some(peer) = self.peers.get_mut(&node).filter(|_| !announced.is_empty()) else {
            return;
        };
        // It is freed outside the lock.
        let mut replaced = None;
        self.uplink.change_routes(|routes| {
            for interest in announced {
                match (interest, &mut peer.snapshot) {
                    (Interest::Filter(hash, is_held), Some(snapshot)) => {
                        snapshot.summary.set(hash, is_held)
                    }
                    (Interest::Filter(hash, is_held), None) => {
                        routes.set_filter(node, hash, is_held)
                    }
                    (Interest::Group(group, connected), snapshot) => {
                        routes.set_group(node, &group, connected);
                        if let Some(snapshot) = snapshot {
                            snapshot.groups.insert(group);
                        }
                    }
                    (Interest::Flag(FilterFlag::Unentitled, group, is_raised), _) => {
                        routes.set_unentitled(node, group, is_raised)
                    }
                    (Interest::Flag(FilterFlag::Full, filter, is_full), _) => {
                        if node != self.own && TopicFilter::new(&filter).is_ok() {
                            self.events.push_back(ExchangeEvent::Full { node, filter, is_full });
                        }
                    }
                    (Interest::SnapshotEnd, snapshot) => {
                        if let Some(Snapshot { summary, groups }) = snapshot.take() {
                            replaced = routes.replace_filters(node, summary, &groups);
                        }
                    }
                }
            }
        });
        drop(replaced);
        self.show_system_interest();
        self.check_linked();
    }

    pub(super) fn show_system_interest(&self) {
        let is_unknown = self.peers.values().any(|peer| peer.destination.wants_all.load(SeqCst));
        let is_wanted = !self.is_linked || is_unknown || self.uplink.routes().has_system_interest();
        self.uplink.set_system_interest(is_wanted);
    }

    /// Returns this node's groups that have nobody connected here, and somebody on another node.
    pub fn groups_served_elsewhere(&self) -> Vec<Arc<str>> {
        let routes = self.uplink.routes();
        let is_served = |group: &&Arc<str>| {
            let has_entitled = routes.group_nodes(group).any(|holder| routes.is_entitled(holder));
            routes.group_nodes(group).any(|holder| {
                holder.node != self.own
                    && holder.connected > 0
                    && (routes.is_entitled(holder) || !has_entitled)
                    && self.peers.get(&holder.node).is_some_and(|peer| peer.is_responsive())
            })
        };
        self.interest.idle_groups.iter().filter(is_served).cloned().collect()
    }

    pub fn has_members(&self, group: &str) -> bool {
        self.interest.groups.contains_key(group) || self.has_members_elsewhere(group)
    }

    fn has_members_elsewhere(&self, group: &str) -> bool {
        self.uplink.routes().group_nodes(group).any(|holder| holder.node != self.own)
    }
}
