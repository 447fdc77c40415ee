//! A shared group's backlog, where its messages wait while no member can take them.

mod limits;
mod memory;
mod pull;

use super::groups::{Groups, miss_group};
use crate::codec::QoS;
use crate::model::{Bodies, DropReason, Origin, StoredId};
use crate::routing::{Backlog, Eligible, Group};
use crate::session::{Placement, QueuedMessage, SessionKey};
use crate::shard::context::{Context, QUEUE_WORK};
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::sessions::{Returning, Sessions, queue_entry};
use limits::{backlog_limits, drop_expired, watch_backlog};
use std::mem;

impl Groups {
    /// Adds a message to a group's backlog, unless no member could ever be sent it.
    pub fn push_backlog(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        group: &Group,
        out: &mut Outgoing,
    ) {
        if group.members.is_restricted()
            && let Eligible::Nobody(reason) = group.members.eligible(&out.message)
        {
            return cx.counters.count_drops(reason, 1);
        }
        let away = cx.shared.interest.connected_shards(cx.id, group).is_empty();
        self.enqueue(cx, sessions, group, out, away);
    }

    /// Adds a message to a group's backlog, or drops it as the limits say. `away` says that no member
    /// will take it soon.
    pub fn enqueue(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        group: &Group,
        out: &mut Outgoing,
        away: bool,
    ) {
        let is_at_most_once =
            !cx.cluster.may_have_remote_subscribers() && group.members.are_all_at_qos_0();
        let qos = if is_at_most_once { QoS::AtMostOnce } else { out.message.qos };
        if away && qos == QoS::AtMostOnce {
            return cx.counters.count_drops(DropReason::Offline, 1);
        }
        // The backlog is under a lock, and has its own limits to look up.
        cx.work.add(4 * QUEUE_WORK);
        let options =
            DeliveryOptions { qos, retain: out.message.retain, subscription_ids: &[], share: None };
        let is_open = self.add_to_backlog(cx, sessions, group, |cx, backlog| {
            let entry = queue_entry(cx, out, options, group.is_durable());
            let limits = backlog_limits(cx, group, backlog);
            if backlog.queue.lacks_room(&entry, &limits) {
                drop_expired(cx, group, backlog);
            }
            let (fits, pushed_out) =
                backlog.queue.make_room(group.id, &entry, &limits, &mut cx.accounting);
            if fits {
                let away = away || cx.memory.pressure().is_tight;
                let placement = Placement { routed: false, away };
                backlog.queue.push_back(
                    group.id,
                    entry,
                    || out.shared(),
                    placement,
                    &mut cx.accounting,
                );
            }
            let dropped = pushed_out + u64::from(!fits);
            cx.monitor.report_group_drops(
                group,
                DropReason::QueueFull,
                dropped,
                out.message.origin,
            );
        });
        if !is_open {
            miss_group(cx, group.id, out.message);
        }
    }

    /// Gives a member's messages back to their groups.
    pub fn requeue(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        member: SessionKey,
        returning: Returning,
    ) {
        for withdrawn in sessions.withdraw_shared(cx, member, returning) {
            let group = withdrawn.group.clone();
            let mut messages = withdrawn.log(&mut cx.accounting.wal);
            self.add_to_backlog(cx, sessions, &group, |cx, backlog| {
                for message in &mut messages {
                    strip_member_options(cx, &group, message);
                }
                backlog.queue.push_front(group.id, mem::take(&mut messages), &mut cx.accounting);
            });
            // These are left if the group has just ended.
            for message in &messages {
                cx.accounting.end_hold(&message.entry);
            }
            cx.counters.count_drops(DropReason::SessionEnded, messages.len() as u64);
        }
    }

    /// Takes in bodies that the store has read for a backlog.
    pub fn handle_loaded(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        group: &Group,
        bodies: Bodies,
    ) {
        let lost = group.with_backlog(cx, |cx, backlog| {
            let lost = backlog.queue.finish_load(group.id, bodies, &mut cx.accounting);
            self.check_backlog(cx, group, backlog);
            lost
        });
        cx.monitor.report_group_drops(group, DropReason::StoreFailed, lost, Origin::Client);
        self.wake_members(cx, sessions, group);
    }

    /// Has a group's connected members on this shard look at its backlog.
    pub fn wake_local_members(&self, sessions: &mut Sessions, group: StoredId) {
        let Some(local) = self.by_id.get(&group) else { return };
        for member in local.connected() {
            sessions.set_may_pull(member);
            sessions.mark_sendable(member);
        }
    }

    /// Wakes the members that wait for the first message to go, since it or its takers may have changed.
    pub(super) fn wake_if_awaited(&self, cx: &mut Context, sessions: &mut Sessions, group: &Group) {
        if group.has_backlog()
            && group.with_backlog(cx, |_, backlog| mem::take(&mut backlog.is_awaited))
        {
            self.wake_members(cx, sessions, group);
        }
    }

    fn wake_members(&self, cx: &mut Context, sessions: &mut Sessions, group: &Group) {
        for shard in cx.shared.interest.connected_shards(cx.id, group) {
            if shard == cx.id {
                self.wake_local_members(sessions, group.id);
            } else {
                cx.links.batch(shard).woken_groups.push(group.id);
            }
        }
    }

    /// Runs `add`, and wakes the members that are idle. Returns false if the group has ended.
    fn add_to_backlog(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        group: &Group,
        add: impl FnOnce(&mut Context, &mut Backlog),
    ) -> bool {
        let has_new_front = group.with_backlog(cx, |cx, backlog| {
            if backlog.ended {
                return None;
            }
            let was_empty = backlog.queue.is_empty();
            let awaited_front =
                |backlog: &Backlog| backlog.is_awaited.then(|| backlog.queue.oldest());
            let before = awaited_front(backlog);
            add(cx, backlog);
            watch_backlog(cx, backlog);
            self.check_backlog(cx, group, backlog);
            Some(was_empty || awaited_front(backlog) != before)
        });
        if has_new_front == Some(true) {
            self.wake_members(cx, sessions, group);
        }
        has_new_front.is_some()
    }
}

/// Turns a member's entry back into the group's, and logs its message if the group needs that.
fn strip_member_options(
    cx: &mut Context,
    group: &Group,
    QueuedMessage { entry, body }: &mut QueuedMessage,
) {
    cx.accounting.end_hold(entry);
    let Some(share) = entry.extras.take().and_then(|extras| extras.share) else { return };
    entry.stored = entry.stored.or(share.held);
    entry.qos = share.qos;
    entry.retain = share.retain;
    let is_unlogged = group.is_durable() && entry.stored.is_none() && entry.qos > QoS::AtMostOnce;
    if let Some(body) = body.as_ref().filter(|_| is_unlogged) {
        entry.stored = cx.accounting.wal.record_message(body.view(), None, false);
    }
}
