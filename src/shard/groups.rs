//! This shard's members of shared subscriptions, and which of them gets a message.

use super::deliver::{DeliveryOptions, Outgoing};
use super::{Flag, Shard};
use crate::codec::QoS;
use crate::model::Class;
use crate::model::{DropReason, MessageRef, NoRoom, ShardId, StoredId};
use crate::routing::{Group, Recipient, ShardMembers, allows_all, fits};
use crate::session::SubscribersKey;
use crate::wal::{GroupDelivery, Record};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

/// How many members are tried for one that has room.
const MEMBER_SEARCH: usize = 8;

/// A member is behind from this many queued messages on, and until its queue is empty.
const BEHIND_MESSAGES: usize = 256;

/// A member is dealt no more than this, since all of it is handed back in one turn if it leaves.
const DEALT_MESSAGES_MAX: usize = 32_768;

pub struct LocalGroup {
    pub group: Arc<Group>,
    connected: BTreeSet<u32>,
    /// Those of them with a long queue. Publishers prefer shards with other members.
    behind: BTreeSet<u32>,
    /// The session that had the last message.
    last: u32,
}

impl LocalGroup {
    fn seat(&self, shard: ShardId) -> ShardMembers {
        let connected = self.connected.len() as u32;
        ShardMembers { shard, connected, keeping_up: connected - self.behind.len() as u32 }
    }
}

impl Shard {
    pub(super) fn join_group(&mut self, key: SubscribersKey, session: u32) {
        let (audience, wal) = (&mut self.audiences[key], &mut self.accounting.wal);
        let local = audience.group.get_or_insert_with(|| {
            let create = || Arc::new(Group::new(wal.new_id(), audience.filter.clone()));
            let group = self.shared.interest.join_group(self.id, &audience.filter, create);
            Box::new(LocalGroup {
                group,
                connected: BTreeSet::new(),
                behind: BTreeSet::new(),
                last: u32::MAX,
            })
        });
        let (group, state) = (local.group.clone(), &self.sessions[session]);
        let class = state.class;
        self.audiences.by_group.insert(group.id, key);
        // In a cluster it may get the backlog of a persistent member on another node.
        if state.is_persistent || self.outlet.is_some() {
            group.make_durable(wal);
        }
        if class == Class::Application {
            group.with_backlog(self, |_, backlog| backlog.class = class);
        }
        self.update_member(key, session);
    }

    /// The session is no longer among the audience's members.
    pub(super) fn leave_group(&mut self, key: SubscribersKey, session: u32) {
        self.update_member(key, session);
        let audience = &self.audiences[key];
        let Some(local) = audience.group.as_ref().filter(|_| audience.members.is_empty()) else {
            return;
        };
        let (group, shared) = (local.group.clone(), self.shared.clone());
        self.audiences.by_group.remove(&group.id);
        shared.interest.leave_group(self.id, &group, || self.end_group(&group));
    }

    pub(super) fn end_group(&mut self, group: &Arc<Group>) {
        if !self.leave_to_other_nodes(group) {
            self.discard_group(group);
        }
    }

    pub(super) fn discard_group(&mut self, group: &Group) {
        group.with_backlog(self, |shard, backlog| {
            if group.is_durable() {
                shard.accounting.wal.record(Record::End { owner: group.id });
            }
            backlog.ended = true;
            let lost = backlog.queue.clear(&mut shard.accounting);
            shard.review_backlog(group, backlog);
            shard.counters.count_drops(DropReason::SessionEnded, lost);
        });
    }

    /// For a session whose connection or rights have changed.
    pub(super) fn update_memberships(&mut self, session: u32) {
        let keys: SmallVec<[_; 4]> = self.sessions[session].subscriptions.shared().collect();
        keys.into_iter().for_each(|key| self.update_member(key, session));
    }

    /// Tells the other shards what a session can be sent through a group, if it is a member.
    pub(super) fn update_member(&mut self, key: SubscribersKey, session: u32) {
        let recipient = self.recipient(key, session);
        let connected =
            recipient.as_ref().is_some_and(|it| it.encoder.is_some() && !it.is_suspended);
        let Some(local) = &mut self.audiences[key].group else { return };
        let group = local.group.clone();
        let change = group.members.set(self.id, session, recipient);
        if let Some(outlet) = &mut self.outlet {
            outlet.flag(Flag::Unentitled, &group.filter, change);
        }
        let changed = match connected {
            true => local.connected.insert(session),
            false => local.connected.remove(&session),
        };
        if let Some(outlet) = self.outlet.as_mut().filter(|_| changed) {
            outlet.want(&local.group.filter, 0, if connected { 1 } else { -1 });
        }
        local.behind.remove(&session);
        self.sessions[session].may_pull |= connected;
        self.shared.interest.update_seat(&group, local.seat(self.id));
        self.poke_if_awaited(&group);
        if connected {
            for shard in group.members.claim_assigned(self.id, session) {
                let id = group.id;
                self.pass_on(shard, move |shard| shard.recall_from_absent_members(id));
            }
        }
    }

    fn recipient(&self, key: SubscribersKey, session: u32) -> Option<Recipient> {
        let state = &self.sessions[session];
        let member = &self.audiences[key].members[state.subscriptions.place(key)?];
        let encoder = state.connection.map(|slot| self.connections[slot].encoder);
        // A subscriber's packet has a few more properties than the publisher's.
        let largest_bytes = self.settings.limits.packet_bytes.0 + 16;
        let permissions = state.rights.as_ref().and_then(|rights| rights.permissions());
        // Only a cluster needs to know.
        let reads_all =
            self.outlet.is_none() || allows_all(&permissions, &self.audiences[key].filter);
        Some(Recipient {
            permissions,
            is_entitled: reads_all && !member.is_suspended,
            options: member.options,
            is_suspended: member.is_suspended,
            encoder,
            limits_size: encoder.is_some_and(|encoder| !encoder.accepts_body(largest_bytes)),
        })
    }

    /// Returns to the backlog what was assigned to absent members while nobody else could read it.
    fn recall_from_absent_members(&mut self, group: StoredId) {
        let Some(&key) = self.audiences.by_group.get(&group) else { return };
        for member in self.audiences[key].members.clone() {
            if self.sessions[member.session].connection.is_none() {
                self.hand_back(member.session, false);
                self.rest_flows(member.session);
            }
        }
    }

    /// For a group of clean sessions whose backlog is past its limit.
    pub(super) fn end_members_without_room(&mut self, group: StoredId) {
        for session in self.connected_members(group) {
            let is_there = self.sessions.get(session).is_some();
            if is_there && self.ready_client(session, QoS::AtLeastOnce).is_none() {
                self.end_for_overflow(session, NoRoom::Queue);
            }
        }
    }

    pub(super) fn connected_members(&self, group: StoredId) -> Vec<u32> {
        let key = self.audiences.by_group.get(&group);
        let local = key.and_then(|&key| self.audiences[key].group.as_ref());
        local.into_iter().flat_map(|local| &local.connected).copied().collect()
    }

    pub(super) fn set_member_behind(&mut self, key: SubscribersKey, session: u32, behind: bool) {
        let Some(local) = &mut self.audiences[key].group else { return };
        let changed =
            if behind { local.behind.insert(session) } else { local.behind.remove(&session) };
        self.sessions[session].may_pull |= behind;
        if changed {
            self.shared.interest.update_seat(&local.group, local.seat(self.id));
        }
    }

    /// Gives a message to one member here, or else to the backlog.
    #[inline(never)]
    pub(super) fn deliver_to_group(&mut self, group: StoredId, out: &mut Outgoing) {
        self.flush_burst();
        if let Some(message) = out.stored.filter(|_| out.routed) {
            self.accounting.wal.record(Record::Served { message, group });
        }
        match self.member_for_new_message(group, &out.message) {
            Some((key, session)) => {
                self.serve(session, key, out, |shard, out, terms| {
                    shard.deliver(session, out, terms)
                });
                let queued = self.sessions[session]
                    .flows
                    .map_or(0, |flows| self.flows[flows].queue.messages());
                if queued >= BEHIND_MESSAGES {
                    self.set_member_behind(key, session, true);
                }
            }
            None => match self.shared.interest.group(group) {
                Some(group) => self.push_backlog(&group, out),
                None => self.miss_group(group, out.message),
            },
        }
        if !out.routed {
            // What was logged for the group alone may be gone before another recipient refers to it.
            out.stored = None;
        }
    }

    /// `None` if the message is for the backlog.
    fn member_for_new_message(
        &mut self,
        group: StoredId,
        message: &MessageRef,
    ) -> Option<(SubscribersKey, u32)> {
        let key = *self.audiences.by_group.get(&group)?;
        let group = &self.audiences[key].group.as_ref()?.group;
        let is_durable = group.is_durable();
        if group.has_backlog() {
            return None;
        }
        let session = self.pick_member(key, message)?;
        // A group that only has clean members disconnects one that is too far behind.
        (!(is_durable && self.has_enough_queued(session))).then_some((key, session))
    }

    /// Whether a message for its group had better wait in the backlog.
    pub(super) fn has_enough_queued(&self, session: u32) -> bool {
        let Some(flows) = self.sessions[session].flows else { return false };
        self.flows[flows].queue.messages() > DEALT_MESSAGES_MAX || self.is_queue_half_full(session)
    }

    /// The connected members that can be sent the message take turns. One that is behind is passed
    /// over if another will do.
    pub(super) fn pick_member(&mut self, key: SubscribersKey, message: &MessageRef) -> Option<u32> {
        let local = self.audiences[key].group.as_ref()?;
        let is_restricted = local.group.members.is_restricted();
        let mut member = local.last;
        let mut best = None;
        let mut tries = 0;
        for _ in 0..local.connected.len() {
            let connected = &self.audiences[key].group.as_ref()?.connected;
            member =
                *connected.range(member.wrapping_add(1)..).next().or_else(|| connected.first())?;
            if is_restricted && !self.can_take(member, key, message) {
                continue;
            }
            if self.ready_client(member, message.qos).is_some() {
                best = Some(member);
                break;
            }
            if best.is_none_or(|best| self.has_enough_queued(best)) {
                best = Some(member);
            }
            tries += 1;
            if tries == MEMBER_SEARCH {
                break;
            }
        }
        self.audiences[key].group.as_mut()?.last = best?;
        best
    }

    /// A member here without a connection that may read the message, and has room for it.
    pub(super) fn absent_taker(
        &mut self,
        key: SubscribersKey,
        message: &MessageRef,
    ) -> Option<u32> {
        let members = self.audiences[key].members.iter().map(|member| member.session);
        let absent: Vec<_> = members.filter(|&it| self.sessions[it].connection.is_none()).collect();
        absent
            .into_iter()
            .find(|&it| self.can_take(it, key, message) && !self.is_queue_half_full(it))
    }

    /// Whether a member may read the message, and it is not too large for its client.
    pub(super) fn can_take(
        &mut self,
        session: u32,
        key: SubscribersKey,
        message: &MessageRef,
    ) -> bool {
        let state = &self.sessions[session];
        let Some(place) = state.subscriptions.place(key) else { return false };
        let member = &self.audiences[key].members[place];
        let fits = |slot| fits(self.connections[slot].encoder, message, &member.options);
        !member.is_suspended
            && state.connection.is_none_or(fits)
            && self.is_readable(session, message)
    }

    /// Calls `deliver` with the terms of a member's subscription.
    pub(super) fn serve(
        &mut self,
        session: u32,
        key: SubscribersKey,
        out: &mut Outgoing,
        deliver: impl FnOnce(&mut Self, &mut Outgoing, DeliveryOptions),
    ) {
        let audience = &self.audiences[key];
        let place = self.sessions[session].subscriptions.place(key);
        let (Some(place), Some(local)) = (place, &audience.group) else { return };
        let (options, message) = (audience.members[place].options, out.message);
        let is_held = message.qos.min(options.qos) > QoS::AtMostOnce
            && local.group.is_durable()
            && !self.sessions[session].is_durable();
        if is_held && out.stored.is_none() {
            out.stored = self.accounting.wal.record_message(message, None, false);
        }
        let held = out.stored.filter(|_| is_held);
        let share =
            GroupDelivery { group: local.group.id, qos: message.qos, retain: message.retain, held };
        deliver(
            self,
            out,
            DeliveryOptions { share: Some(share), ..DeliveryOptions::new(&message, &options) },
        );
    }

    pub(super) fn local_groups(&self) -> Vec<Arc<Group>> {
        let locals =
            self.audiences.by_group.values().filter_map(|&key| self.audiences[key].group.as_ref());
        locals.map(|local| local.group.clone()).collect()
    }
}
