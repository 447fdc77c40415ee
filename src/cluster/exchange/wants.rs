//! What this node wants, and how it tells the others.

use super::link::Link;
use super::wire::Control;
use super::{Event, Exchange, Load, Peer};
use crate::shard::InterestChange;
use std::sync::Arc;

/// A greeting comes in packets of this size, so that taking it in never holds up the beats.
const GREETING_BYTES: usize = 64 << 10;

impl Exchange {
    /// Begins a link with all that this node wants.
    pub(super) fn greet(&self, link: &mut Link) {
        let mut load = Load::default();
        let wants = self
            .wants
            .iter()
            .map(|(filter, want)| Control::InterestChange(filter.clone(), Some(want.1 as u32)));
        for control in self.flags.controls().chain(wants) {
            load.add(&control);
            if load.controls.len() + load.flags.len() >= GREETING_BYTES {
                load.push_controls(link, self.frame_bytes);
            }
        }
        load.add(&Control::Greeted);
        load.push_controls(link, self.frame_bytes);
    }

    pub(super) fn change_want(
        &mut self,
        InterestChange { filter, holders, connected }: InterestChange,
    ) {
        let before = self.wants.get(&filter).copied();
        let after = before.map_or((holders, connected), |old| (old.0 + holders, old.1 + connected));
        let shown =
            |want: Option<(i32, i32)>| want.filter(|want| want.0 > 0).map(|want| want.1 as u32);
        let now = shown(Some(after));
        if now != shown(before) {
            let control = Control::InterestChange(filter.clone(), now);
            self.peers.values_mut().for_each(|peer| peer.load.add(&control));
        }
        let is_group = filter.starts_with("$share/");
        let has_begun = shown(before) < now && shown(before) <= Some(0);
        if is_group
            && has_begun
            && self.held.is_none()
            && self.table.seats(&filter).any(|seat| seat.node != self.own)
        {
            self.events.push_back(Event::Gather(filter.clone()));
        }
        if is_group && now == Some(0) {
            self.idle_groups.insert(filter.clone());
        } else {
            self.idle_groups.remove(&filter);
        }
        if after == (0, 0) {
            self.wants.remove(&filter);
        } else {
            self.wants.insert(filter, after);
        }
    }

    pub fn may_want_system(&self) -> bool {
        self.held.is_some() || self.table.wants_system()
    }

    /// This node's groups that have nobody connected here, and somebody on another node.
    pub fn groups_served_elsewhere(&self) -> Vec<Arc<str>> {
        let is_served = |group: &&Arc<str>| {
            self.table.seats(group).any(|seat| {
                seat.node != self.own
                    && seat.connected > 0
                    && (self.flags.is_entitled(group, seat.node)
                        || !self.has_entitled_members(group))
                    && self.peers.get(&seat.node).is_some_and(Peer::answers)
            })
        };
        self.idle_groups.iter().filter(is_served).cloned().collect()
    }

    fn has_entitled_members(&self, group: &str) -> bool {
        self.table.seats(group).any(|seat| self.flags.is_entitled(group, seat.node))
    }

    /// `None` if the group has no member here.
    pub fn connected_members(&self, group: &str) -> Option<i32> {
        self.wants.get(group).map(|want| want.1)
    }

    pub fn has_members(&self, group: &str) -> bool {
        self.wants.contains_key(group) || self.table.seats(group).any(|seat| seat.node != self.own)
    }
}
