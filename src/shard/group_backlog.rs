//! A shared group's backlog: what waits in it, and how members take their messages from it.

use super::deliver::{DeliveryOptions, Outgoing};
use super::input::Client;
use super::{Effect, LoadFor, Shard};
use crate::codec::QoS;
use crate::model::{Bodies, DropReason, Origin, ShardId, StoredId};
use crate::routing::{Backlog, Eligible, Group};
use crate::session::{Front, QueuedMessage, SubscribersKey};
use crate::topic::TopicFilter;
use smallvec::SmallVec;
use std::mem;
use std::sync::Arc;

/// How many messages are taken for one hold of the backlog's lock.
const PULL_MESSAGES: usize = 32;

/// What came of a member's try for the first message.
#[derive(PartialEq, Eq)]
enum Pull {
    Sent,
    /// There is no message, it is being read from the disk, or the member has no room.
    NotNow,
    /// It is for another member, and a later one may be for this one.
    ForAnother,
}

impl Shard {
    pub(super) fn push_backlog(&mut self, group: &Group, out: &mut Outgoing) {
        if group.members.is_restricted()
            && let Eligible::Nobody(reason) = group.members.eligible(&out.message)
        {
            return self.counters.count_drops(reason, 1);
        }
        let away = self.shared.interest.connected_shards(self.id, group).is_empty();
        self.queue_for_group(group, out, away);
    }

    /// `away` says that no member will take it soon.
    pub(super) fn queue_for_group(&mut self, group: &Group, out: &mut Outgoing, away: bool) {
        // In a cluster, a member on another node may get the backlog.
        let is_unpromised = self.outlet.is_none() && group.members.are_all_at_qos_0();
        let qos = if is_unpromised { QoS::AtMostOnce } else { out.message.qos };
        let retain = out.message.retain;
        if away && qos == QoS::AtMostOnce {
            return self.counters.count_drops(DropReason::Offline, 1);
        }
        let is_open = self.add_to_backlog(group, |shard, backlog| {
            let terms = DeliveryOptions { qos, retain, subscription_ids: &[], share: None };
            let entry = shard.entry(out, terms, group.is_durable());
            let limits = shard.backlog_limits(group, backlog);
            if backlog.queue.lacks_room(&entry, &limits) {
                shard.expire_backlog(group, backlog);
            }
            let accounting = &mut shard.accounting;
            let (fits, pushed_out) = backlog.queue.make_room(group.id, &entry, &limits, accounting);
            if fits {
                backlog.queue.push_back(
                    group.id,
                    entry,
                    || out.shared(),
                    (false, away),
                    accounting,
                );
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
        let has_new_front = group.with_backlog(self, |shard, backlog| {
            if backlog.ended {
                return None;
            }
            let was_empty = backlog.queue.is_empty();
            let front = |backlog: &Backlog| backlog.is_awaited.then(|| backlog.queue.oldest());
            let awaited = front(backlog);
            add(shard, backlog);
            shard.watch_backlog(backlog);
            shard.review_backlog(group, backlog);
            Some(was_empty || front(backlog) != awaited)
        });
        if has_new_front == Some(true) {
            self.poke_members(group);
        }
        has_new_front.is_some()
    }

    fn poke_members(&mut self, group: &Group) {
        for shard in self.shared.interest.connected_shards(self.id, group) {
            if shard == self.id {
                self.handle_poke(group.id);
            } else {
                self.links.batch(shard).pokes.push(group.id);
            }
        }
    }

    /// For when the first message may have changed, or who can be sent it.
    pub(super) fn poke_if_awaited(&mut self, group: &Group) {
        if group.has_backlog() && group.with_backlog(self, |_, b| mem::take(&mut b.is_awaited)) {
            self.poke_members(group);
        }
    }

    pub(super) fn handle_poke(&mut self, group: StoredId) {
        for session in self.connected_members(group) {
            self.sessions[session].may_pull = true;
            self.mark_hungry(session);
        }
    }

    /// Sends a member whose own queue is empty some of its groups' backlogs.
    /// False if it could send nothing.
    pub(super) fn pull_from_groups(&mut self, client: Client) -> bool {
        // A backlog that begins later pokes its members, so a member of many groups need not look.
        if !mem::take(&mut self.sessions[client.session].may_pull) {
            return false;
        }
        let keys: SmallVec<[_; 4]> = self.sessions[client.session].subscriptions.shared().collect();
        let mut pulled = false;
        for key in keys {
            self.set_member_behind(key, client.session, false);
            let group = self.audiences[key].group.as_ref().map(|local| &local.group);
            let Some(group) = group.filter(|group| group.has_backlog()).cloned() else { continue };
            self.sessions[client.session].may_pull = true;
            pulled |= self.pull_some(client, key, &group);
        }
        pulled
    }

    fn pull_some(&mut self, client: Client, key: SubscribersKey, group: &Arc<Group>) -> bool {
        let (count, last, was_awaited) = group.with_backlog(self, |shard, backlog| {
            let was_awaited = backlog.is_awaited;
            let mut count = 0;
            let mut last = Pull::Sent;
            while count < PULL_MESSAGES && last == Pull::Sent {
                last = shard.pull(client, key, group, backlog);
                count += usize::from(last == Pull::Sent);
            }
            if count > 0 {
                backlog.is_awaited = last == Pull::ForAnother;
                shard.review_backlog(group, backlog);
            }
            (count, last, was_awaited)
        });
        if count > 0 && was_awaited {
            self.poke_members(group);
        }
        if last == Pull::ForAnother {
            for shard in self
                .assign_front(group)
                .into_iter()
                .filter(|&shard| shard != self.id)
                .collect::<Vec<_>>()
            {
                let group = group.clone();
                self.links
                    .post_call(shard, Box::new(move |shard| drop(shard.assign_front(&group))));
            }
        }
        count > 0
    }

    fn pull(
        &mut self,
        client: Client,
        key: SubscribersKey,
        group: &Arc<Group>,
        backlog: &mut Backlog,
    ) -> Pull {
        match backlog.queue.front() {
            Front::Ready(entry) if self.has_room(client, entry.qos) => {}
            Front::OnDisk(qos) if self.has_room(client, qos) => {
                let load = |ids| Effect::Load(LoadFor::Group(group.clone()), ids);
                self.effects.extend(backlog.queue.start_load().map(load));
                return Pull::NotNow;
            }
            _ => return Pull::NotNow,
        }
        if group.members.is_restricted()
            && let Some(message) = backlog.queue.front_body().map(|body| body.view())
            && !self.can_take(client.session, key, &message)
        {
            // Where all messages have one topic, none is for a member that may not read the first.
            let has_wildcard = TopicFilter::trusted(&group.filter).has_wildcard();
            let may_read_some = !self.is_suspended(client.session, key)
                && (has_wildcard || self.is_readable(client.session, &message));
            backlog.is_awaited |= may_read_some;
            return if may_read_some { Pull::ForAnother } else { Pull::NotNow };
        }
        if let Some(QueuedMessage { entry, body: Some(body) }) =
            backlog.queue.pop(group.id, &mut self.accounting)
        {
            let mut out = Outgoing::from_body(&body, entry.stored);
            self.serve(client.session, key, &mut out, |shard, out, terms| {
                shard.send_unless_expired(client, out, terms);
            });
        }
        Pull::Sent
    }

    /// Moves the first messages into the queues of members here that can be sent them, so that they
    /// do not hold up a member that cannot. If it moves none, returns the shards that could.
    fn assign_front(&mut self, group: &Group) -> SmallVec<[ShardId; 8]> {
        let others = group.with_backlog(self, |shard, backlog| {
            let others = shard.assign_first(group, backlog).err();
            if others.is_none() {
                for _ in 1..PULL_MESSAGES {
                    if shard.assign_first(group, backlog).is_err() {
                        break;
                    }
                }
                shard.review_backlog(group, backlog);
            }
            others
        });
        if others.is_none() {
            self.poke_members(group);
        }
        others.unwrap_or_default()
    }

    /// The error has the shards where members can be sent the first message.
    fn assign_first(
        &mut self,
        group: &Group,
        backlog: &mut Backlog,
    ) -> Result<(), SmallVec<[ShardId; 8]>> {
        let body = backlog.queue.front_body().cloned().ok_or_else(SmallVec::new)?;
        let (shards, connected) = match group.members.eligible(&body.view()) {
            Eligible::Connected(shards) => (shards, true),
            Eligible::Absent(shards) => (shards, false),
            Eligible::Nobody(reason) => {
                backlog.queue.pop(group.id, &mut self.accounting);
                self.counters.count_drops(reason, 1);
                return Ok(());
            }
        };
        let key = self.audiences.by_group.get(&group.id).copied();
        let session = key.and_then(|key| match connected {
            true => self.pick_member(key, &body.view()),
            false => self.absent_taker(key, &body.view()),
        });
        let session = session.filter(|&session| !self.is_queue_half_full(session));
        let (key, session) = key.zip(session).ok_or(shards)?;
        if !connected {
            group.members.note_assigned(body.topic());
        }
        let stored = backlog.queue.pop(group.id, &mut self.accounting).and_then(|e| e.entry.stored);
        self.serve(session, key, &mut Outgoing::from_body(&body, stored), |shard, out, terms| {
            shard.work += out.work();
            shard.enqueue(session, out, terms);
        });
        self.mark_hungry(session);
        Ok(())
    }

    pub(super) fn fill_backlog(&mut self, group: &Group, bodies: Bodies) {
        let lost = group.with_backlog(self, |shard, backlog| {
            let lost = backlog.queue.finish_load(group.id, bodies, &mut shard.accounting);
            shard.review_backlog(group, backlog);
            lost
        });
        self.note_group_drops(group, DropReason::StoreFailed, lost, Origin::Client);
        self.poke_members(group);
    }
}
