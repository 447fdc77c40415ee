//! How members take their messages from a backlog.

use crate::model::ShardId;
use crate::routing::{Backlog, Eligible, Group};
use crate::session::{Front, QueuedMessage, SubscribersKey};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::effect::LoadTarget;
use crate::shard::keys::Client;
use crate::shard::links::PeerCommand;
use crate::shard::outgoing::Outgoing;
use crate::shard::router::Groups;
use crate::shard::router::local_group::LocalGroup;
use crate::shard::sessions::Sessions;
use crate::topic::TopicFilter;
use smallvec::SmallVec;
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

/// The shards where members can be sent a message.
type Shards = SmallVec<[ShardId; 8]>;

impl Groups {
    /// Sends a member whose own queue is empty some of its groups' backlogs. Returns false if it could
    /// send nothing.
    pub(in crate::shard::router) fn pull(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        client: Client,
    ) -> bool {
        // A backlog that begins later wakes its members, so a member of many groups need not look.
        if !sessions.take_may_pull(client.session) {
            return false;
        }
        let mut has_sent = false;
        for key in sessions.groups_of(client.session) {
            let local = self.by_key_mut(key);
            local.set_behind(cx, client.session, false);
            if local.group.has_backlog() {
                sessions.set_may_pull(client.session);
                has_sent |= self.pull_some(cx, connections, sessions, client, key);
            }
        }
        has_sent
    }

    fn pull_some(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        client: Client,
        key: SubscribersKey,
    ) -> bool {
        let group = self.by_key_mut(key).group.clone();
        let mut count = 0;
        let mut last = Pull::Sent;
        let was_awaited = group.with_backlog(cx, |cx, backlog| {
            let was_awaited = backlog.is_awaited;
            let local = self.by_key_mut(key);
            while count < PULL_MESSAGES && last == Pull::Sent {
                last = pull_first(cx, connections, sessions, client, local, backlog);
                count += usize::from(last == Pull::Sent);
            }
            if count > 0 {
                backlog.is_awaited = last == Pull::ForAnother;
                self.check_backlog(cx, &group, backlog);
            }
            was_awaited
        });
        if count > 0 && was_awaited {
            self.wake_members(cx, sessions, &group);
        }
        if last == Pull::ForAnother {
            for shard in self.assign_front(cx, connections, sessions, &group) {
                if shard != cx.id {
                    cx.links.post_command(shard, PeerCommand::AssignBacklog(group.clone()));
                }
            }
        }
        count > 0
    }

    /// Moves the first messages into the queues of members here that can be sent them, so that they
    /// do not hold up a member that cannot. If it moves none, it returns the shards that could.
    pub fn assign_front(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        group: &Group,
    ) -> Shards {
        let assigned = group.with_backlog(cx, |cx, backlog| {
            self.assign_first(cx, connections, sessions, group, backlog)?;
            for _ in 1..PULL_MESSAGES {
                if self.assign_first(cx, connections, sessions, group, backlog).is_err() {
                    break;
                }
            }
            self.check_backlog(cx, group, backlog);
            Ok(())
        });
        if assigned.is_ok() {
            self.wake_members(cx, sessions, group);
        }
        assigned.err().unwrap_or_default()
    }

    /// The error has the shards where members can be sent the first message.
    fn assign_first(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        group: &Group,
        backlog: &mut Backlog,
    ) -> Result<(), Shards> {
        let body = backlog.queue.front_body().cloned().ok_or_else(Shards::new)?;
        let message = body.view();
        let (shards, is_connected) = match group.members.eligible(&message) {
            Eligible::Connected(shards) => (shards, true),
            Eligible::Absent(shards) => (shards, false),
            Eligible::Nobody(reason) => {
                backlog.queue.pop(group.id, &mut cx.accounting);
                cx.counters.count_drops(reason, 1);
                return Ok(());
            }
        };
        let Some(local) = self.by_id.get_mut(&group.id) else { return Err(shards) };
        let member = if is_connected {
            local.pick_connected(cx, connections, sessions, &message)
        } else {
            local.pick_absent(cx, connections, sessions, &message)
        };
        let member =
            member.filter(|&member| !sessions.is_queue_half_full(cx, member)).ok_or(shards)?;
        if !is_connected {
            group.members.note_assigned(message.topic);
        }
        let stored = backlog.queue.pop(group.id, &mut cx.accounting).and_then(|it| it.entry.stored);
        let mut out = Outgoing::from_body(&body, stored);
        let delivery = local.prepare_delivery(cx, sessions, member, &mut out);
        cx.work.add(out.work());
        sessions.enqueue(cx, member, &mut out, delivery.options(&message));
        sessions.mark_sendable(member);
        Ok(())
    }

    /// Asks the store for the first bodies of a backlog, unless it has been asked already.
    pub fn load_front(cx: &mut Context, group: &Arc<Group>, backlog: &mut Backlog) {
        if let Some(load) = backlog.queue.start_load(cx.load_bytes()) {
            cx.load(LoadTarget::Group(group.clone()), load);
        }
    }
}

fn pull_first(
    cx: &mut Context,
    connections: &mut Connections,
    sessions: &mut Sessions,
    client: Client,
    local: &LocalGroup,
    backlog: &mut Backlog,
) -> Pull {
    let group = &local.group;
    match backlog.queue.front() {
        Front::Ready(entry) if sessions.has_room(connections, client, entry.qos) => {}
        Front::OnDisk(qos) if sessions.has_room(connections, client, qos) => {
            Groups::load_front(cx, group, backlog);
            return Pull::NotNow;
        }
        _ => return Pull::NotNow,
    }
    if group.members.is_restricted()
        && let Some(message) = backlog.queue.front_body().map(|body| body.view())
        && !local.can_take(connections, sessions, client.session, &message)
    {
        // Where all messages have one topic, none is for a member that may not read the first.
        let has_wildcard = TopicFilter::trusted(&group.filter).has_wildcard();
        let is_active =
            sessions.member(client.session, local.key).is_some_and(|it| !it.is_suspended);
        let may_read_some =
            is_active && (has_wildcard || sessions.may_receive(client.session, &message));
        backlog.is_awaited |= may_read_some;
        return if may_read_some { Pull::ForAnother } else { Pull::NotNow };
    }
    if let Some(QueuedMessage { entry, body: Some(body) }) =
        backlog.queue.pop(group.id, &mut cx.accounting)
    {
        let mut out = Outgoing::from_body(&body, entry.stored);
        let delivery = local.prepare_delivery(cx, sessions, client.session, &mut out);
        sessions.send_stored(cx, connections, client, &mut out, delivery.options(&body.view()));
    }
    Pull::Sent
}
