//! When a group gets a member here, other nodes may have older messages for it. Until those have come,
//! new ones are held back, so that the member sees them in order.
//!
//! They wait in a second group of the same filter, without members. Recovery treats that as any such
//! group.

use super::Ingress;
use super::forward::{group_of, move_backlog};
use crate::routing::Group;
use crate::shard::context::Context;
use crate::shard::outgoing::Outgoing;
use crate::shard::router::Groups;
use crate::shard::sessions::Sessions;
use crate::wal::Record;
use ahash::HashMap;
use std::sync::{Arc, OnceLock};

/// By the filter of their group.
#[derive(Default)]
pub(super) struct HeldGroups(HashMap<Arc<str>, HeldGroup>);

#[derive(Default)]
struct HeldGroup {
    /// Made for the first message.
    messages: OnceLock<Arc<Group>>,
    holds: usize,
}

impl HeldGroups {
    pub fn holds(&self, filter: &str) -> bool {
        self.0.contains_key(filter)
    }

    /// Holds back a message for a group.
    pub fn add(
        &self,
        cx: &mut Context,
        sessions: &mut Sessions,
        groups: &mut Groups,
        group: &Group,
        out: &mut Outgoing,
    ) {
        let class = group.with_backlog(cx, |_, backlog| backlog.class);
        let held = self.0.get(&group.filter).expect("the group is held");
        let create = || Arc::new(Group::new(cx.accounting.wal.new_id(), group.filter.clone()));
        let messages = held.messages.get_or_init(create);
        messages.make_durable(&mut cx.accounting.wal);
        messages.with_backlog(cx, |_, backlog| backlog.class = class);
        if let Some(message) = out.stored.filter(|_| out.routed) {
            cx.accounting.wal.record(Record::Served { message, group: group.id });
        }
        groups.enqueue(cx, sessions, messages, out, false);
    }
}

/// Each of these is for a command that is in order.
impl Ingress {
    pub fn hold_group(&self, filter: Arc<str>) {
        self.shared.held_groups.write().0.entry(filter).or_default().holds += 1;
    }

    pub fn release_group(&self, filter: &str) {
        if let Some(held) = self.shared.held_groups.write().0.get_mut(filter) {
            held.holds -= 1;
        }
    }

    /// Passes on some messages of a group that is no longer held. Returns whether there are more.
    pub fn flush_group(
        &self,
        cx: &mut Context,
        sessions: &mut Sessions,
        groups: &mut Groups,
        filter: &str,
    ) -> bool {
        let mut held_groups = self.shared.held_groups.write();
        let Some(held) = held_groups.0.get(filter).filter(|held| held.holds == 0) else {
            return false;
        };
        if let Some(messages) = held.messages.get() {
            let target = group_of(cx, filter);
            if move_backlog(cx, sessions, groups, messages, target.as_deref()) {
                return true;
            }
            groups.discard(cx, messages);
        }
        held_groups.0.remove(filter);
        false
    }
}
