//! Start-up: the shards are filled from the log, and finish what a crash left undone, before any
//! connection is accepted.

use super::audience::Member;
use super::deliver::Outgoing;
use super::node::HALF_COPIED;
use super::open::SESSION_LOG_BYTES;
use super::registry::{Logged, LoginSource, Session};
use super::rights::Rights;
use super::will::PendingWill;
use super::{Effect, Shard, SharedState};
use crate::access::{Admission, AuthChain, presume};
use crate::codec::QoS;
use crate::model::Class;
use crate::model::ClientId;
use crate::model::{DropReason, EndReason, MessageBuf, Now, Presence};
use crate::model::{ShardId, StoredId};
use crate::routing::{Group, Retained};
use crate::session::{Awaiting, Inflight, Queue, QueuedMessage};
use crate::topic::TopicFilter;
use crate::wal::{LogWriter, Record, WriteQueue};
use crate::wal::{Recovered, StoredInflight, StoredSession, Unsettled};
use ahash::HashMap;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

/// Mail is exchanged after this many sessions, so that batches stay small.
const SESSIONS_PER_EXCHANGE: usize = 1024;

/// A session from the log whose time without a connection has yet to be accounted for.
struct Restored {
    shard: ShardId,
    session: u32,
    presence: Option<Box<Presence>>,
    disconnected_at_ms: u64,
}

/// Makes a broker's shards. They are ready when the store has synced what this records.
pub fn boot(
    shared: &Arc<SharedState>,
    write_queue: Option<&Arc<WriteQueue>>,
    log: Recovered,
    auth_chains: &[Arc<AuthChain>],
    now: Now,
) -> Vec<Shard> {
    boot_with(shared, write_queue, log, auth_chains, now, |_, _| {})
}

/// `prepare` gets the empty shards.
pub(super) fn boot_with(
    shared: &Arc<SharedState>,
    write_queue: Option<&Arc<WriteQueue>>,
    mut log: Recovered,
    auth_chains: &[Arc<AuthChain>],
    now: Now,
    prepare: impl FnOnce(&mut [Shard], &mut Recovered),
) -> Vec<Shard> {
    let shard = |id| {
        let wal = LogWriter::new(write_queue.cloned(), id, log.last_counter);
        Shard::new(id, shared.clone(), wal, now)
    };
    let mut shards: Vec<Shard> = (0..shared.shards() as ShardId).map(shard).collect();

    prepare(&mut shards, &mut log);
    shards.iter_mut().for_each(|shard| shard.resume_clock(log.clock));
    for shard in shards.iter_mut().filter(|shard| shard.outlet.is_none()) {
        shard.epochs.start(log.epoch_ceiling, now, &mut shard.accounting.wal);
    }

    let retained = Retained::restore(mem::take(&mut log.retained), log.last_retained_version);
    shards[0].accounting.wal.note_live(retained.bytes() as isize);
    *shared.retained.write() = retained;

    let restored = restore_sessions(&mut shards, &mut log, auth_chains);
    route_again(&mut shards, &log);
    drop(log);
    super::connectors::settle_sessions(&mut shards);
    for chunk in restored.chunks(SESSIONS_PER_EXCHANGE) {
        chunk.iter().for_each(|restored| shards[usize::from(restored.shard)].resettle(restored));
        exchange(&mut shards);
    }
    shards.iter_mut().for_each(Shard::sweep);
    exchange(&mut shards);
    shards
}

fn restore_sessions(
    shards: &mut [Shard],
    log: &mut Recovered,
    auth_chains: &[Arc<AuthChain>],
) -> Vec<Restored> {
    let shared = shards[0].shared.clone();
    let mut groups = Vec::new();
    for (id, stored) in mem::take(&mut log.groups) {
        let accounting = &mut shards[0].accounting;
        let mut queue = Queue::restore(stored.queue, accounting);
        for &message in stored.held.keys() {
            accounting.wal.record(Record::HoldEnded { group: id, message });
        }
        let held = stored.held.into_values().map(|entry| QueuedMessage { entry, body: None });
        queue.push_front(id, held.collect(), accounting);
        accounting.wal.submit();
        groups.push(Arc::new(Group::restore(id, stored.filter.into(), queue)));
        groups.last().cloned().into_iter().for_each(|group| shared.interest.offer_group(group));
    }
    let mut restored = Vec::with_capacity(log.sessions.len());
    // Newest first, since a repaired log may have two sessions for one client id.
    for (id, stored) in mem::take(&mut log.sessions).into_iter().rev() {
        let shard = &mut shards[usize::from(shared.owner(&stored.client_id))];
        restored.extend(shard.restore_session(id, stored, &log.bodies, auth_chains));
    }
    shared.interest.withdraw_offers();
    let deserted = groups.iter().filter(|group| shared.interest.group(group.id).is_none());
    deserted.for_each(|group| shards[0].end_group(group));
    restored.reverse();
    restored
}

/// Gives each unsettled message to the recipients that have not logged it.
fn route_again(shards: &mut [Shard], log: &Recovered) {
    let mut last_of_lane = BTreeMap::new();
    for unsettled in &log.unsettled {
        last_of_lane.insert(unsettled.id.lane(), unsettled.id);
        let Some(body) = log.bodies.get(&unsettled.id) else { continue };
        if body.view().qos > QoS::AtMostOnce {
            let groups = shards[0].with_route(body.topic(), |shard, route| {
                let unserved =
                    route.groups.iter().filter(|g| !unsettled.served.contains(&g.group.id));
                unserved
                    .map(|group| (group.pick(&mut shard.turns, &body.view()), group.group.id))
                    .collect::<Vec<_>>()
            });
            shards.iter_mut().for_each(|shard| shard.deliver_again(unsettled, body, &groups, log));
        }
    }
    shards.iter_mut().for_each(|shard| shard.accounting.wal.submit());
    for up_to in last_of_lane.into_values() {
        shards[0].accounting.wal.record(Record::Settled { up_to });
    }
    shards[0].accounting.wal.submit();
}

/// Ends turns and delivers mail until there is none.
fn exchange(shards: &mut [Shard]) {
    let mut busy = true;
    while mem::take(&mut busy) {
        for at in 0..shards.len() {
            let shard = &mut shards[at];
            shard.inbox.begin_turn();
            shard.work_inbox();
            shard.end_turn();
            busy |= !shard.inbox.is_empty();
            while let Some(effect) = shards[at].poll_effect() {
                let Effect::Send(to, mail) = effect else { continue };
                shards[usize::from(to)].handle_input(mail);
                busy = true;
            }
        }
    }
}

impl Shard {
    fn restore_session(
        &mut self,
        id: StoredId,
        stored: StoredSession,
        bodies: &HashMap<StoredId, MessageBuf>,
        auth_chains: &[Arc<AuthChain>],
    ) -> Option<Restored> {
        if self.sessions.find(&stored.client_id).is_some() || stored.epoch == HALF_COPIED {
            self.accounting.wal.record(Record::End { owner: id });
            self.accounting.wal.record(Record::WillGone { session: id });
            self.accounting.wal.record(Record::Disconnected { session: id, at_ms: 0 });
            return None;
        }
        let class = match stored.application {
            true => Class::Application,
            // Its login may have chosen, so a pattern that is new counts only for the anonymous.
            false if stored.owner.is_some() => Class::Device,
            false => self.settings.queue.class_of(stored.client_id.as_str()),
        };
        let logged = if stored.expiry_s.is_some() { Logged::Everything } else { Logged::Presence };
        self.accounting
            .wal
            .note_live(isize::from(logged == Logged::Everything) * SESSION_LOG_BYTES);
        self.shared.sessions.add();
        let is_ours = ClientId::is_reserved(stored.client_id.as_str().as_bytes());
        let session = self.sessions.insert(Session {
            expiry_s: stored.expiry_s.unwrap_or(0),
            will: stored.will.map(|will| PendingWill::new(*will, u64::MAX)),
            reads_system: true,
            embedded: is_ours,
            rights: Rights::new(stored.owner, stored.queue_caps, &mut Admission::default()),
            ..Session::new(stored.client_id, id, logged)
        });
        if let Some(login) = stored.last_login {
            let state = &mut self.sessions[session];
            (state.login_source, state.reads_system) = (LoginSource::Log, login.reads_system);
            state.set_claimed_name(login.claimed_name);
        }
        if !is_ours {
            self.set_presumed(session, presume(auth_chains, &self.absent_client(session)));
        }
        self.set_class(session, class);
        self.swap_claimed(session, stored.epoch);
        for subscription in &stored.subscriptions {
            let member = Member::new(session, subscription.options, subscription.since);
            self.join_audience(TopicFilter::trusted(&subscription.filter), member);
        }
        if self.is_restricted(session) {
            self.apply_rights(session);
        }
        let flows = self.flows_of(session);
        self.flows[flows].queue = Queue::restore(stored.queue, &mut self.accounting);
        for replay in stored.replays {
            self.resume_replay(session, TopicFilter::trusted(&replay.filter), replay.from);
        }
        self.watch_expiry(session);
        self.review_queue(session, &self.queue_limits(session));
        stored
            .awaiting_release
            .into_iter()
            .for_each(|id| self.flows[flows].awaiting_release.insert(id));
        stored.flights.into_iter().for_each(|flight| self.restore_flight(session, flight, bodies));
        self.rest_flows(session);
        if is_ours {
            self.park_session(session, stored.disconnected_at_ms);
        }
        let (presence, disconnected_at_ms) = (stored.presence, stored.disconnected_at_ms);
        // A connector's session has no will and no expiry, and may be about to be removed.
        (!is_ours).then_some(Restored { shard: self.id, session, presence, disconnected_at_ms })
    }

    fn restore_flight(
        &mut self,
        session: u32,
        flight: StoredInflight,
        bodies: &HashMap<StoredId, MessageBuf>,
    ) {
        let StoredInflight { id, entry } = flight;
        let (awaiting, kept) = match entry {
            None => (Awaiting::Comp, None),
            Some(entry) => {
                let Some(body) = entry.stored.and_then(|stored| bodies.get(&stored)) else {
                    let session = self.sessions[session].id;
                    self.accounting.wal.record(Record::InflightDone { session, id });
                    return self.counters.count_drops(DropReason::StoreFailed, 1);
                };
                let exactly_once = entry.qos == QoS::ExactlyOnce;
                (
                    if exactly_once { Awaiting::Rec } else { Awaiting::Ack },
                    Some((entry, body.clone())),
                )
            }
        };
        let flows = self.flows_of(session);
        self.flows[flows].flights.restore(Inflight { id, awaiting, sent_at_ms: 0, kept });
        self.sessions[session].last_packet_id = id;
    }

    /// `groups` are those that have not had it, each with the shard that serves it.
    fn deliver_again(
        &mut self,
        unsettled: &Unsettled,
        body: &MessageBuf,
        groups: &[(ShardId, StoredId)],
        log: &Recovered,
    ) {
        let Unsettled { id, routing, .. } = unsettled;
        let mut out =
            Outgoing { routed: true, routing: *routing, ..Outgoing::from_body(body, Some(*id)) };
        // A lane's messages reach a session in order, so it has had all up to the last that it logged.
        let missed_it = |session: &Session| {
            log.routed_up_to.get(&(id.lane(), session.id)).is_none_or(|up_to| up_to < id)
        };
        self.with_route(body.topic(), |shard, route| {
            for &(to, group) in groups {
                if to == shard.id {
                    shard.deliver_to_group(group, &mut out);
                }
            }
            shard.deliver_to_audiences(&route.local, &mut out, missed_it);
        });
        self.accounting.wal.boundary();
    }

    /// A connection that died with the broker counts as having ended now, so that its client gets
    /// all of its will delay and session expiry to come back in.
    fn resettle(&mut self, restored: &Restored) {
        let Restored { session, disconnected_at_ms, .. } = *restored;
        let away_ms = self.steady_ms().saturating_sub(disconnected_at_ms);
        let state = &mut self.sessions[session];
        if let Some(pending) = &mut state.will {
            let delay_ms = u64::from(pending.will.delay_s) * 1000;
            let delay_ms = if state.expiry_s > 0 { delay_ms } else { 0 };
            let held_until_ms = self.now.ms + pending.will.held_ms.unwrap_or(0);
            pending.due_at_ms = (self.now.ms + delay_ms.saturating_sub(away_ms)).max(held_until_ms);
        }
        if let Some(presence) = &restored.presence {
            self.remember_end(presence, None, EndReason::BrokerCrashed, None);
            return self.leave_session(session, Some(presence), EndReason::BrokerCrashed);
        }
        self.park_session(session, disconnected_at_ms);
        self.review_session(session);
        self.accounting.wal.boundary();
    }
}
