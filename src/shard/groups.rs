//! This shard's part in shared subscriptions: its members, and their use of the group's backlog.

use super::deliver::{Outgoing, Terms};
use super::input::Client;

use super::timers::Chore;
use super::{Effect, LoadFor, Shard};
use crate::codec::QoS;
use crate::model::{Bodies, DropReason, MessageRef, Origin, Record, ShardId, Share, StoredId};
use crate::routing::{Backlog, Group, Seat};
use crate::session::{AudienceKey, Class, Entry, Front};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

/// How many members are tried for one that has room.
const MEMBER_SEARCH: usize = 8;
/// How many messages a member takes for one hold of the backlog's lock.
const PULL_MESSAGES: usize = 32;
/// A member is behind from this many queued messages on, and until its queue is empty.
const BEHIND_MESSAGES: usize = 256;

pub struct LocalGroup {
    pub group: Arc<Group>,
    connected: BTreeSet<u32>,
    /// Those of them with a long queue. Publishers prefer shards with other members.
    behind: BTreeSet<u32>,
    /// The session that had the last message.
    last: u32,
}

impl LocalGroup {
    fn seat(&self, shard: ShardId) -> Seat {
        let connected = self.connected.len() as u32;
        Seat { shard, connected, keeping_up: connected - self.behind.len() as u32 }
    }
}

impl Shard {
    pub(super) fn join_group(&mut self, key: AudienceKey, session: u32) {
        let (audience, journal) = (&mut self.audiences[key], &mut self.ledger.journal);
        let local = audience.group.get_or_insert_with(|| {
            let create = || Arc::new(Group::new(journal.new_id(), audience.filter.clone()));
            let group = self.commons.interest.join_group(self.id, &audience.filter, create);
            Box::new(LocalGroup {
                group,
                connected: BTreeSet::new(),
                behind: BTreeSet::new(),
                last: u32::MAX,
            })
        });
        let (group, state) = (local.group.clone(), &self.sessions[session]);
        let (class, connected) = (state.class, state.connection.is_some());
        self.audiences.by_group.insert(group.id, key);
        // In a cluster it may get the backlog of a persistent member on another node.
        if state.is_durable() || self.outlet.is_some() {
            group.make_durable(journal);
        }
        if class == Class::Application {
            group.with_backlog(self, |_, backlog| backlog.class = class);
        }
        self.set_member_connected(key, session, connected);
    }

    /// The session is no longer among the audience's members.
    pub(super) fn leave_group(&mut self, key: AudienceKey, session: u32) {
        self.set_member_connected(key, session, false);
        let audience = &self.audiences[key];
        let Some(local) = audience.group.as_ref().filter(|_| audience.members.is_empty()) else {
            return;
        };
        let (group, commons) = (local.group.clone(), self.commons.clone());
        self.audiences.by_group.remove(&group.id);
        commons.interest.leave_group(self.id, &group, || self.end_group(&group));
    }

    pub(super) fn end_group(&mut self, group: &Arc<Group>) {
        if !self.leave_to_other_nodes(group) {
            self.discard_group(group);
        }
    }

    pub(super) fn discard_group(&mut self, group: &Group) {
        group.with_backlog(self, |shard, backlog| {
            if group.is_durable() {
                shard.ledger.journal.record(Record::End { owner: group.id });
            }
            backlog.ended = true;
            let lost = backlog.queue.clear(&mut shard.ledger);
            shard.counters.count_drops(DropReason::SessionEnded, lost);
        });
    }

    pub(super) fn set_groups_connected(&mut self, session: u32, connected: bool) {
        let keys: SmallVec<[_; 4]> = self.sessions[session].subscriptions.shared().collect();
        keys.into_iter().for_each(|key| self.set_member_connected(key, session, connected));
    }

    fn set_member_connected(&mut self, key: AudienceKey, session: u32, connected: bool) {
        let Some(local) = &mut self.audiences[key].group else { return };
        let changed = match connected {
            true => local.connected.insert(session),
            false => local.connected.remove(&session),
        };
        if let Some(outlet) = self.outlet.as_mut().filter(|_| changed) {
            outlet.want(&local.group.filter, 0, if connected { 1 } else { -1 });
        }
        local.behind.remove(&session);
        self.sessions[session].may_pull |= connected;
        self.commons.interest.update_seat(&local.group, local.seat(self.id));
    }

    fn set_member_behind(&mut self, key: AudienceKey, session: u32, behind: bool) {
        let Some(local) = &mut self.audiences[key].group else { return };
        let changed =
            if behind { local.behind.insert(session) } else { local.behind.remove(&session) };
        self.sessions[session].may_pull |= behind;
        if changed {
            self.commons.interest.update_seat(&local.group, local.seat(self.id));
        }
    }

    /// Gives a message to one member here, or else to the backlog.
    #[inline(never)]
    pub(super) fn deliver_to_group(&mut self, group: StoredId, out: &mut Outgoing) {
        self.flush_burst();
        if let Some(message) = out.stored.filter(|_| out.routed) {
            self.ledger.journal.record(Record::Served { message, group });
        }
        let key = self.audiences.by_group.get(&group).copied();
        let local = key.and_then(|key| self.audiences[key].group.as_ref());
        match key
            .filter(|_| local.is_some_and(|local| !local.group.has_backlog()))
            .and_then(|key| Some((key, self.pick_member(key, &out.message)?)))
        {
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
            None => match self.commons.interest.group(group) {
                Some(group) => self.push_backlog(&group, out),
                None => self.miss_group(group, out.message),
            },
        }
        if !out.routed {
            // What was logged for the group alone may be gone before another recipient refers to it.
            out.stored = None;
        }
    }

    /// The connected members take turns. One that is behind, or may not read the message, is passed
    /// over if another will do.
    fn pick_member(&mut self, key: AudienceKey, message: &MessageRef) -> Option<u32> {
        let local = self.audiences[key].group.as_ref()?;
        let (mut member, tries) = (local.last, local.connected.len().min(MEMBER_SEARCH));
        let (mut session, mut best) = (None, None);
        for _ in 0..tries {
            let connected = &self.audiences[key].group.as_ref()?.connected;
            member =
                *connected.range(member.wrapping_add(1)..).next().or_else(|| connected.first())?;
            let fitness = Some((
                self.is_readable(member, message),
                self.ready_client(member, message.qos).is_some(),
            ));
            if fitness > best {
                (session, best) = (Some(member), fitness);
            }
            if fitness == Some((true, true)) {
                break;
            }
        }
        self.audiences[key].group.as_mut()?.last = session?;
        session
    }

    /// Calls `deliver` with the terms of a member's subscription.
    fn serve(
        &mut self,
        session: u32,
        key: AudienceKey,
        out: &mut Outgoing,
        deliver: impl FnOnce(&mut Self, &mut Outgoing, Terms),
    ) {
        let audience = &self.audiences[key];
        let place = self.sessions[session].subscriptions.place(key);
        let (Some(place), Some(local)) = (place, &audience.group) else { return };
        let (options, message) = (audience.members[place].options, out.message);
        let share =
            Share { group: local.group.id, qos: message.qos, retain: message.retain, held: None };
        deliver(self, out, Terms { share: Some(share), ..Terms::new(&message, &options) });
    }

    pub(super) fn push_backlog(&mut self, group: &Group, out: &mut Outgoing) {
        let away = self.commons.interest.connected_shards(self.id, group).is_empty();
        self.queue_for_group(group, out, away);
    }

    /// `away` says that no member will take it soon.
    pub(super) fn queue_for_group(&mut self, group: &Group, out: &mut Outgoing, away: bool) {
        let (qos, retain) = (out.message.qos, out.message.retain);
        if away && qos == QoS::AtMostOnce {
            return self.counters.count_drops(DropReason::Offline, 1);
        }
        let is_open = self.add_to_backlog(group, |shard, backlog| {
            let terms = Terms { qos, retain, subscription_ids: &[], share: None };
            let slip = shard.slip(out, terms, group.is_durable());
            let (limits, ledger) = (shard.settings.queue.limits(backlog.class), &mut shard.ledger);
            let (fits, pushed_out) = backlog.queue.make_room(group.id, &slip, limits, ledger);
            if fits {
                backlog.queue.push_back(group.id, slip, || out.shared(), (false, away), ledger);
            }
            let dropped = pushed_out + u64::from(!fits);
            shard.note_group_drops(group, DropReason::QueueFull, dropped, out.message.origin);
        });
        if !is_open {
            self.miss_group(group.id, out.message);
        }
    }

    /// Runs `add` and wakes members that are idle. False if the group has ended.
    pub(super) fn add_to_backlog(
        &mut self,
        group: &Group,
        add: impl FnOnce(&mut Self, &mut Backlog),
    ) -> bool {
        let was_empty = group.with_backlog(self, |shard, backlog| {
            let was_empty = (!backlog.ended).then(|| backlog.queue.is_empty())?;
            add(shard, backlog);
            if backlog.class == Class::Application {
                let age_ms = shard.settings.queue.application.age.ms();
                shard.timers.schedule(Chore::Sweep, shard.now.ms + age_ms);
            }
            Some(was_empty)
        });
        if was_empty == Some(true) {
            self.poke_members(group);
        }
        was_empty.is_some()
    }

    fn poke_members(&mut self, group: &Group) {
        for shard in self.commons.interest.connected_shards(self.id, group) {
            if shard == self.id {
                self.handle_poke(group.id);
            } else {
                self.links.batch(shard).pokes.push(group.id);
            }
        }
    }

    pub(super) fn handle_poke(&mut self, group: StoredId) {
        let local =
            self.audiences.by_group.get(&group).and_then(|&key| self.audiences[key].group.as_ref());
        let members: Vec<u32> = local.into_iter().flat_map(|l| &l.connected).copied().collect();
        for session in members {
            self.sessions[session].may_pull = true;
            self.mark_hungry(session);
        }
    }

    /// Sends a member whose own queue is empty some of its groups' backlogs.
    /// False if it could send nothing.
    pub(super) fn pull_from_groups(&mut self, client: Client) -> bool {
        // A backlog that begins later pokes its members, so a member of many groups need not look.
        if !std::mem::take(&mut self.sessions[client.session].may_pull) {
            return false;
        }
        let keys: SmallVec<[_; 4]> = self.sessions[client.session].subscriptions.shared().collect();
        let mut pulled = false;
        for key in keys {
            self.set_member_behind(key, client.session, false);
            let group = self.audiences[key].group.as_ref().map(|local| &local.group);
            let Some(group) = group.filter(|group| group.has_backlog()).cloned() else { continue };
            self.sessions[client.session].may_pull = true;
            pulled |= group.with_backlog(self, |shard, backlog| {
                (0..PULL_MESSAGES).take_while(|_| shard.pull(client, key, &group, backlog)).count()
                    > 0
            });
        }
        pulled
    }

    fn pull(
        &mut self,
        client: Client,
        key: AudienceKey,
        group: &Arc<Group>,
        backlog: &mut Backlog,
    ) -> bool {
        match backlog.queue.front() {
            Front::Ready(slip) if self.has_room(client, slip.qos) => {}
            Front::OnDisk(qos) if self.has_room(client, qos) => {
                let load = |ids| Effect::Load(LoadFor::Group(group.clone()), ids);
                self.effects.extend(backlog.queue.start_load().map(load));
                return false;
            }
            _ => return false,
        }
        if let Some(Entry { slip, body: Some(body) }) =
            backlog.queue.pop(group.id, &mut self.ledger)
        {
            let mut out = Outgoing::from_body(&body, slip.stored);
            self.serve(client.session, key, &mut out, |shard, out, terms| {
                shard.send_unless_expired(client, out, terms);
            });
        }
        true
    }

    pub(super) fn fill_backlog(&mut self, group: &Group, bodies: Bodies) {
        let lost = group.with_backlog(self, |shard, backlog| {
            backlog.queue.finish_load(group.id, bodies, &mut shard.ledger)
        });
        self.note_group_drops(group, DropReason::StoreFailed, lost, Origin::Client);
        self.poke_members(group);
    }

    pub(super) fn local_groups(&self) -> Vec<Arc<Group>> {
        let locals =
            self.audiences.by_group.values().filter_map(|&key| self.audiences[key].group.as_ref());
        locals.map(|local| local.group.clone()).collect()
    }
}
