//! The shared subscriptions that have members on this shard: joining, leaving and delivery.

use super::local_group::{LocalGroup, has_enough_queued};
use crate::model::{Class, DropReason, MessageRef, StoredId};
use crate::routing::Group;
use crate::session::{SessionKey, SubscribersKey};
use crate::shard::cluster::FilterFlag;
use crate::shard::connections::Connections;
use crate::shard::context::{Context, Holder};
use crate::shard::links::PeerCommand;
use crate::shard::outgoing::Outgoing;
use crate::shard::sessions::{Returning, Sessions};
use crate::wal::Record;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A member is behind from this many queued messages on, and until its queue is empty.
const BEHIND_MESSAGES: usize = 256;

#[derive(Default)]
pub struct Groups {
    pub(super) by_id: BTreeMap<StoredId, LocalGroup>,
    pub(super) ids: BTreeMap<SubscribersKey, StoredId>,
    /// Groups of clean sessions whose backlogs have gone past their limits in this turn.
    pub(super) overflowed: BTreeSet<StoredId>,
}

impl Groups {
    /// Returns the groups that have members here.
    pub fn list(&self) -> Vec<Arc<Group>> {
        self.by_id.values().map(|local| local.group.clone()).collect()
    }

    pub fn connected_members(&self, group: StoredId) -> Vec<SessionKey> {
        self.by_id.get(&group).into_iter().flat_map(LocalGroup::connected).collect()
    }

    /// Makes a session that has just subscribed a member.
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        key: SubscribersKey,
        session: SessionKey,
    ) {
        let id = *self.ids.entry(key).or_insert_with(|| {
            let filter = &sessions.subscribers(key).filter;
            let create = || Arc::new(Group::new(cx.accounting.wal.new_id(), filter.clone()));
            let group = cx.shared.interest.join_group(cx.id, filter, create);
            let id = group.id;
            self.by_id.insert(id, LocalGroup::new(group, key));
            id
        });
        let group = &self.by_id[&id].group;
        // It may get the backlog of a persistent member on another node.
        if sessions[session].is_persistent() || cx.cluster.may_have_remote_subscribers() {
            group.make_durable(&mut cx.accounting.wal);
        }
        if sessions[session].class() == Class::Application {
            group.with_backlog(cx, |_, backlog| backlog.class = Class::Application);
        }
        self.update_member(cx, connections, sessions, key, session);
    }

    /// Takes this shard out of a group whose last member here has left.
    pub(super) fn leave(&mut self, cx: &mut Context, key: SubscribersKey) {
        let id = self.ids.remove(&key).expect("the shard has joined");
        let mut local = self.by_id.remove(&id).expect("both maps have it");
        cx.discharge(Holder::Backlog(id), &mut local.charge);
        let group = local.group;
        let shared = cx.shared.clone();
        shared.interest.leave_group(cx.id, &group, || self.end(cx, &group));
    }

    /// Ends a group that has no member on any shard. Its backlog goes to other nodes, or is dropped.
    pub fn end(&mut self, cx: &mut Context, group: &Arc<Group>) {
        if cx.cluster.note_group_end(group) {
            let has_backlog = group.with_backlog(cx, |cx, backlog| {
                backlog.ended = true;
                self.check_backlog(cx, group, backlog);
                !backlog.queue.is_empty()
            });
            if has_backlog {
                return cx.cluster.hand_over_backlog(group);
            }
        }
        self.discard(cx, group);
    }

    /// Ends a group in the log, and drops its backlog.
    pub fn discard(&mut self, cx: &mut Context, group: &Group) {
        group.with_backlog(cx, |cx, backlog| {
            if group.is_durable() {
                cx.accounting.wal.record(Record::End { owner: group.id });
            }
            backlog.ended = true;
            let lost = backlog.queue.clear(&mut cx.accounting);
            self.check_backlog(cx, group, backlog);
            cx.counters.count_drops(DropReason::SessionEnded, lost);
        });
    }

    /// Updates all groups of a session whose connection or rights have changed.
    pub fn update_memberships(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        session: SessionKey,
    ) {
        for key in sessions.groups_of(session) {
            self.update_member(cx, connections, sessions, key, session);
        }
    }

    /// Tells the other shards what a session can be sent through a group, or that it has left.
    pub(super) fn update_member(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        key: SubscribersKey,
        session: SessionKey,
    ) {
        let local = self.by_key_mut(key);
        let group = local.group.clone();
        let recipient = local.recipient(cx, connections, sessions, session);
        let is_connected =
            recipient.as_ref().is_some_and(|it| it.encoder.is_some() && !it.is_suspended);
        let change = group.members.set(cx.id, session, recipient);
        cx.cluster.change_flag(FilterFlag::Unentitled, &group.filter, change);
        local.set_connected(cx, session, is_connected);
        self.wake_if_awaited(cx, sessions, &group);
        if !is_connected {
            return;
        }
        sessions.set_may_pull(session);
        for shard in group.members.claim_assigned(cx.id, session) {
            if shard == cx.id {
                self.recall_from_absent(cx, sessions, group.id);
            } else {
                cx.links.post_command(shard, PeerCommand::RecallFromAbsent(group.id));
            }
        }
    }

    /// Returns to the backlog what was assigned to absent members while nobody else could read it.
    pub fn recall_from_absent(
        &mut self,
        cx: &mut Context,
        sessions: &mut Sessions,
        group: StoredId,
    ) {
        let Some(local) = self.by_id.get(&group) else { return };
        for member in local.absent(sessions) {
            self.requeue(cx, sessions, member, Returning::Queued);
            sessions.settle_flows(cx, member);
        }
    }

    /// Gives a message to one member here, or else to the backlog.
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        id: StoredId,
        out: &mut Outgoing,
    ) {
        if let Some(message) = out.stored.filter(|_| out.routed) {
            cx.accounting.wal.record(Record::Served { message, group: id });
        }
        if !self.deliver_to_member(cx, connections, sessions, id, out) {
            match cx.shared.interest.group(id) {
                Some(group) => self.push_backlog(cx, sessions, &group, out),
                None => miss_group(cx, id, out.message),
            }
        }
        if !out.routed {
            // What was logged for the group alone may be gone before another recipient refers to it.
            out.stored = None;
        }
    }

    /// Returns false if the message is for the backlog.
    fn deliver_to_member(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        id: StoredId,
        out: &mut Outgoing,
    ) -> bool {
        let Some(local) = self.by_id.get_mut(&id).filter(|local| !local.group.has_backlog()) else {
            return false;
        };
        let Some(member) = local.pick_connected(cx, connections, sessions, &out.message) else {
            return false;
        };
        // A group that only has clean members disconnects one that is too far behind.
        if local.group.is_durable() && has_enough_queued(cx, sessions, member) {
            return false;
        }
        let delivery = local.prepare_delivery(cx, sessions, member, out);
        sessions.deliver(cx, connections, member, out, delivery.options(&out.message));
        if sessions.count_queued(member) >= BEHIND_MESSAGES {
            local.set_behind(cx, member, true);
            sessions.set_may_pull(member);
        }
        true
    }

    pub(super) fn by_key_mut(&mut self, key: SubscribersKey) -> &mut LocalGroup {
        self.by_id.get_mut(&self.ids[&key]).expect("both maps have it")
    }

    #[cfg(feature = "internals")]
    pub(super) fn check_invariants(&self, cx: &Context, sessions: &Sessions) {
        assert_eq!(self.ids.len(), self.by_id.len(), "groups by key and by id");
        for (id, local) in &self.by_id {
            let filter = &local.group.filter;
            assert_eq!(self.ids.get(&local.key), Some(id), "the key of {filter:?}");
            assert!(cx.shared.interest.group(*id).is_some(), "no shard routes to {filter:?}");
            let subscribers = sessions.subscribers(local.key);
            assert_eq!(subscribers.filter, *filter);
            let active = subscribers.members.iter().filter(|member| !member.is_suspended);
            let connected =
                active.map(|member| member.session).filter(|&it| sessions.connection(it).is_some());
            let connected: BTreeSet<_> = connected.collect();
            assert!(local.connected().eq(connected), "the connected members of {filter:?}");
        }
    }
}

/// Passes on a message whose group has ended here while it was on its way, or counts it as dropped.
pub(super) fn miss_group(cx: &mut Context, group: StoredId, message: MessageRef) {
    match cx.cluster.filter_of_ended_group(group) {
        Some(filter) => cx.cluster.send_to_group(&filter, message, &mut cx.accounting.wal),
        None => cx.counters.count_drops(DropReason::SessionEnded, 1),
    }
}
