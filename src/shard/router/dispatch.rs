//! Follows a route: to other shards, to shared groups, and to this shard's subscribers.

use super::NODE_WORK;
use super::fanout_batch::FanoutBatch;
use super::groups::Groups;
use crate::codec::QoS;
use crate::model::{ShardId, StoredId};
use crate::routing::{GroupRoute, RoundRobin, Route};
use crate::session::{Session, SubscribersKey};
use crate::shard::connections::Connections;
use crate::shard::context::{Context, QUEUE_WORK};
use crate::shard::outgoing::{DeliveryOptions, Outgoing, Published, Publisher};
use crate::shard::sessions::{Member, Sessions};
use crate::wal::Record;
use smallvec::SmallVec;

/// A plain delivery includes a search that visits this many nodes of the filter tree.
const ORDINARY_NODES: usize = 16;
/// What it may take to find a member for a message, or to put it in a backlog.
const GROUP_WORK: usize = 2 * QUEUE_WORK;

pub struct Dispatcher {
    pub(super) groups: Groups,
    round_robin: RoundRobin<StoredId>,
    batch: FanoutBatch,
}

impl Dispatcher {
    pub(super) fn new(shard: ShardId) -> Self {
        Self {
            groups: Groups::default(),
            round_robin: RoundRobin::starting_at(shard.into()),
            batch: FanoutBatch::default(),
        }
    }

    /// Logs a message if a recipient has to keep it, and gives it to all on its route.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        out: &mut Outgoing,
        publisher: Option<Publisher>,
        route: &Route,
    ) -> Published {
        let is_kept = route.durable && out.message.qos > QoS::AtMostOnce;
        let is_accepted = publisher.is_some_and(|publisher| publisher.accepted.is_some());
        if out.stored.is_none() {
            log_accepted(cx, publisher);
            if is_kept {
                log_message(cx, out, false, &[]);
            }
        }
        if !route.durable {
            // Nobody will be waited for before it is settled, so nobody may refer to it.
            out.stored = None;
        }
        out.routed = out.stored.is_some();

        let mut congested = false;
        if !route.remote.is_empty() {
            let queueing_work = if is_kept { QUEUE_WORK } else { 0 };
            let work = route.further_deliveries * (out.work() + queueing_work)
                + route.visited_nodes.saturating_sub(ORDINARY_NODES) * NODE_WORK;
            for &shard in &route.remote {
                congested |= cx.links.post(shard, out, None, work);
            }
            cx.work.add(work);
        }
        for group in &route.groups {
            let id = group.group.id;
            match self.pick_shard(group, out) {
                shard if shard == cx.id => {
                    self.deliver_to_group(cx, connections, sessions, id, out)
                }
                shard => congested |= cx.links.post(shard, out, Some(id), GROUP_WORK),
            }
        }
        cx.work.add((route.remote.len() + route.groups.len()) * out.work());
        self.deliver_locally(cx, connections, sessions, &route.local, out);
        let logged = cx.accounting.wal.is_on() && (is_kept || is_accepted || out.message.retain);
        Published { matched: !route.is_empty(), logged, congested }
    }

    /// Returns the shard whose member is next to get a group's message.
    #[inline]
    pub fn pick_shard(&mut self, group: &GroupRoute, out: &Outgoing) -> ShardId {
        group.pick(&mut self.round_robin, &out.message)
    }

    /// Gives a message to one of a group's members here, or else to its backlog.
    #[inline(never)]
    pub fn deliver_to_group(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        group: StoredId,
        out: &mut Outgoing,
    ) {
        self.flush(cx, connections, sessions);
        self.groups.deliver(cx, connections, sessions, group, out);
    }

    /// Delivers to this shard's ordinary subscribers, now or with the fan-out batch.
    #[inline(always)]
    pub(super) fn deliver_locally(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        keys: &[SubscribersKey],
        out: &mut Outgoing,
    ) {
        if let &[key] = keys
            && FanoutBatch::takes(sessions.subscribers(key).members.len(), &out.message)
        {
            return self.batch.add(cx, connections, sessions, key, out);
        }
        self.deliver_to_subscribers(cx, connections, sessions, keys, out, |_| true);
    }

    /// Delivers now to the ordinary subscribers whose sessions pass `wanted`.
    #[inline(always)]
    pub fn deliver_to_subscribers(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        keys: &[SubscribersKey],
        out: &mut Outgoing,
        wanted: impl Fn(&Session) -> bool,
    ) {
        self.flush(cx, connections, sessions);
        let &[key] = keys else {
            return deliver_merged(cx, connections, sessions, keys, out, &wanted);
        };
        let count = sessions.subscribers(key).members.len();
        cx.work.add(count * out.work());
        out.is_for_one = count == 1;
        for place in 0..count {
            let member = sessions.subscribers(key).members[place];
            if sessions.is_for(&member, out) && wanted(&sessions[member.session]) {
                let options = DeliveryOptions::new(&out.message, &member.options);
                sessions.deliver(cx, connections, member.session, out, options);
            }
        }
    }

    #[inline(always)]
    pub(super) fn flush(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
    ) {
        self.batch.flush(cx, connections, sessions);
    }

    #[cfg(feature = "internals")]
    pub(super) fn is_flushed(&self) -> bool {
        self.batch.is_empty()
    }
}

/// Gives one copy to each session, however many of its subscriptions match.
#[inline(never)]
fn deliver_merged(
    cx: &mut Context,
    connections: &mut Connections,
    sessions: &mut Sessions,
    keys: &[SubscribersKey],
    out: &mut Outgoing,
    wanted: &dyn Fn(&Session) -> bool,
) {
    let all = keys.iter().flat_map(|&key| sessions.subscribers(key).members.iter().copied());
    let mut members: SmallVec<[Member; 16]> =
        all.filter(|member| sessions.is_for(member, out)).collect();
    cx.work.add(members.len() * out.work());
    members.sort_by_key(|member| member.session);
    for matches in members.chunk_by(|a, b| a.session == b.session) {
        let session = matches[0].session;
        let mut ids = SmallVec::new();
        let matching = matches.iter().map(|member| &member.options);
        if let Some(options) = DeliveryOptions::merged(&out.message, matching, &mut ids)
            && wanted(&sessions[session])
        {
            sessions.deliver(cx, connections, session, out, options);
        }
    }
}

/// Logs the packet id of a QoS 2 PUBLISH from a durable session, in one frame with its message.
#[inline(always)]
pub(super) fn log_accepted(cx: &mut Context, publisher: Option<Publisher>) {
    if let Some(Publisher { session, accepted: Some(id), .. }) = publisher {
        cx.accounting.wal.record(Record::Accepted { session, id });
    }
}

/// Logs a message as unsettled: recovery routes it again, but not to the groups in `passed_over`.
#[inline]
pub fn log_message(
    cx: &mut Context,
    out: &mut Outgoing,
    is_retained: bool,
    passed_over: &[StoredId],
) {
    let wal = &mut cx.accounting.wal;
    out.stored = wal.record_message(out.message, Some(out.routing), is_retained);
    cx.links.note_unsettled(out.stored);
    if let Some(message) = out.stored {
        for &group in passed_over {
            wal.record(Record::Served { message, group });
        }
    }
}
