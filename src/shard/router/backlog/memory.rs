//! What a backlog is charged, and how it gives memory back.

use super::limits::backlog_limits;
use crate::model::{DropReason, MemoryUse, Origin, StoredId};
use crate::routing::{Backlog, Group};
use crate::shard::context::{Context, Holder, Weight};
use crate::shard::router::Groups;
use std::mem;
use std::sync::Arc;

impl Groups {
    /// Charges a backlog, and ranks it if the group has members here. Returns whether its rank has
    /// changed.
    pub(super) fn charge_backlog(
        &mut self,
        cx: &mut Context,
        group: &Group,
        backlog: &mut Backlog,
        weight: Weight,
    ) -> bool {
        let bytes = if backlog.ended { 0 } else { backlog.queue.index_bytes() };
        let before = mem::replace(&mut backlog.index_bytes, bytes);
        if bytes != before {
            cx.accounting.memory.add(MemoryUse::QueueIndexes, bytes as isize - before as isize);
        }
        let Some(local) = self.by_id.get_mut(&group.id) else { return false };
        cx.charge(Holder::Backlog(group.id), &mut local.charge, 0, weight)
    }

    /// Returns a group's filter, and its part of what the messages in its backlog take.
    pub fn weigh_backlog(&self, cx: &mut Context, id: StoredId) -> Option<(Arc<str>, usize)> {
        let group = &self.by_id.get(&id)?.group;
        let weight = group.with_backlog(cx, |_, Backlog { queue, .. }| {
            Weight::Held(queue.memory_bytes()).without_others_share(queue.bodies())
        });
        Some((group.filter.clone(), weight.bytes()))
    }

    /// Has a backlog that is next to pay free what it can without loss, or take the rank that it
    /// deserves. Returns false if it is still next.
    pub fn evict_or_rerank_backlog(&mut self, cx: &mut Context, id: StoredId) -> bool {
        let group = self.by_id[&id].group.clone();
        group.with_backlog(cx, |cx, backlog| {
            if let Weight::Cached(_) = weight(backlog) {
                backlog.queue.evict_bodies(&mut cx.accounting);
                backlog.queue.shrink();
            }
            let weight = weight(backlog).without_others_share(backlog.queue.bodies());
            self.charge_backlog(cx, &group, backlog, weight)
        })
    }

    /// Drops a part of a backlog, as far as its policy allows. If nothing may go and the group is one
    /// of clean sessions, its slow members have to end.
    pub fn shed_backlog(&mut self, cx: &mut Context, id: StoredId) {
        let group = self.by_id[&id].group.clone();
        group.with_backlog(cx, |cx, backlog| {
            let overflow = backlog_limits(cx, &group, backlog).overflow;
            let lost = backlog.queue.shed(overflow, &mut cx.accounting);
            cx.monitor.report_group_drops(&group, DropReason::MemoryFull, lost, Origin::Client);
            if lost == 0 && !group.is_durable() {
                self.overflowed.insert(id);
            }
            let left_bytes = backlog.queue.memory_bytes();
            let weight = if lost > 0 { weight(backlog) } else { Weight::Fixed(left_bytes) };
            self.charge_backlog(cx, &group, backlog, weight);
        });
    }
}

pub(super) fn weight(Backlog { queue, .. }: &Backlog) -> Weight {
    Weight::of_messages(queue.memory_bytes(), queue.logged_bytes(), queue.spare_bytes())
}
