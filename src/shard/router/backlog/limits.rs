//! The limits of a backlog: its size, and the age and expiry of its messages.

use crate::model::{Class, DropReason, Origin, QueueCaps, StoredId};
use crate::routing::{Backlog, Blocker, Group, QueueOwner};
use crate::session::{Amount, Overflow, QueueLimits};
use crate::shard::context::Context;
use crate::shard::large_queues;
use crate::shard::router::Groups;
use crate::shard::sessions::Sessions;
use std::sync::Arc;

impl Groups {
    /// Acts on the size of a backlog.
    pub fn check_backlog(&mut self, cx: &mut Context, group: &Group, backlog: &mut Backlog) {
        self.charge_backlog(cx, group, backlog, super::memory::weight(backlog));
        let limits = backlog_limits(cx, group, backlog);
        let held = if backlog.ended { Amount::default() } else { backlog.queue.reliable() };
        if group.is_durable() {
            let owner = || (group.id, QueueOwner::Group(group.filter.clone()));
            let blockers = || vec![(group.filter.clone(), Blocker::Group(group.members.clone()))];
            large_queues::update(cx, &mut backlog.large_entry, &limits, held, owner, blockers);
        } else if limits.overflow == Overflow::Reject && limits.is_exceeded_by(held) {
            self.overflowed.insert(group.id);
        }
    }

    /// Compares all backlogs with their limits again.
    pub fn check_backlogs(&mut self, cx: &mut Context) {
        for group in self.with_backlogs() {
            group.with_backlog(cx, |cx, backlog| self.check_backlog(cx, &group, backlog));
        }
    }

    /// Returns the groups of clean sessions whose backlogs have gone past their limits in this turn.
    #[inline]
    pub fn take_overflowed(&mut self) -> std::collections::BTreeSet<StoredId> {
        std::mem::take(&mut self.overflowed)
    }

    /// Drops what has expired or grown too old in the backlogs.
    pub fn sweep(&mut self, cx: &mut Context, sessions: &mut Sessions) {
        for group in self.with_backlogs() {
            group.with_backlog(cx, |cx, backlog| {
                drop_expired(cx, &group, backlog);
                watch_backlog(cx, backlog);
                if backlog.class == Class::Application {
                    let lost = cx.drop_too_old(group.id, &mut backlog.queue);
                    cx.monitor.report_group_drops(&group, DropReason::TooOld, lost, Origin::Client);
                }
                self.check_backlog(cx, &group, backlog);
            });
            self.wake_if_awaited(cx, sessions, &group);
        }
    }

    fn with_backlogs(&self) -> Vec<Arc<Group>> {
        self.list().into_iter().filter(|group| group.has_backlog()).collect()
    }
}

pub(super) fn backlog_limits(cx: &Context, group: &Group, backlog: &Backlog) -> QueueLimits {
    let share_bytes = group.is_durable().then(|| cx.queue_share_bytes());
    cx.settings.queue.limits(backlog.class, QueueCaps::default(), share_bytes)
}

pub(super) fn drop_expired(cx: &mut Context, group: &Group, backlog: &mut Backlog) {
    let expired = backlog.queue.drop_expired(group.id, cx.message_time_ms(), &mut cx.accounting);
    cx.counters.count_drops(DropReason::Expired, expired);
}

/// Schedules a sweep for when a message in the backlog expires or grows too old.
pub(super) fn watch_backlog(cx: &mut Context, backlog: &Backlog) {
    cx.sweep_when_old(backlog.class);
    if let Some(deadline_ms) = backlog.queue.next_expiry().at_ms() {
        cx.sweep_after(deadline_ms);
    }
}
