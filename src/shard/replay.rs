//! Retained messages for a new subscription, sent by cursor at the pace that the client takes them.

use super::deliver::{DeliveryOptions, Outgoing};
use super::input::Client;
use super::links::Marks;
use super::pause::Pause;
use super::pool::Handle;
use super::{ConnectionKey, Shard};
use crate::model::StoredId;
use crate::routing::{RetainedMessage, Scan};
use crate::session::{Front, Replay, SubscribersKey};
use crate::topic::TopicFilter;
use crate::wal::Record;
use smallvec::SmallVec;
use std::mem;

/// How many topics are looked at for one hold of the lock.
const TOPICS_PER_STEP: usize = 16;
/// With more subscriptions than this, an overlap is assumed and not looked for.
const OVERLAP_SEARCH: usize = 32;

/// A new subscription ignores retained writes from before it, but an older one of the same session
/// is owed them. If they are still under way from another shard, they would follow the replay of a
/// newer value. So such a replay waits until every shard has answered through its link.
#[derive(Default)]
pub struct Barriers {
    next: Vec<Waiter>,
    current: Option<(Marks, Vec<Waiter>)>,
    /// No write up to this version is under way to this shard.
    arrived_version: u64,
}

struct Waiter {
    connection: ConnectionKey,
    session: (u32, StoredId),
    replay: Replay,
}

impl Shard {
    /// Queues a replay, now or behind a barrier; true if the latter. `new` is its subscription,
    /// unless the session had that before.
    pub(super) fn owe_retained(
        &mut self,
        client: Client,
        replay: Replay,
        new: Option<SubscribersKey>,
    ) -> bool {
        let filter = TopicFilter::trusted(&replay.filter);
        self.log_replay(client.session, filter);
        let session = &self.sessions[client.session];
        let overlaps = |key: SubscribersKey| {
            Some(key) != new
                && filter.may_overlap(TopicFilter::trusted(&self.audiences[key].filter))
        };
        let waits = self.shared.shards() > 1
            && replay.up_to_version > self.barriers.arrived_version
            && (session.subscriptions.count() > OVERLAP_SEARCH
                || session.subscriptions.iter().any(overlaps));
        if waits {
            let (connection, session) =
                (self.connections.key(client.slot), (client.session, session.id));
            self.barriers.next.push(Waiter { connection, session, replay });
        } else {
            let flows = self.flows_of(client.session);
            self.flows[flows].queue.push_replay(replay);
        }
        waits
    }

    pub(super) fn log_replay(&mut self, session: u32, filter: TopicFilter) {
        let session = &self.sessions[session];
        if session.is_durable() {
            self.accounting.wal.record(Record::Replay { session: session.id, filter });
        }
    }

    /// `next` is the topic to go on from, unless the replay is over.
    pub(super) fn log_replayed(&mut self, session: u32, filter: TopicFilter, next: Option<&[u8]>) {
        let session = &self.sessions[session];
        if session.is_durable() {
            self.accounting.wal.record(Record::Replayed { session: session.id, filter, next });
        }
    }

    /// Takes up a replay that a restart or a move has cut short. It goes last, with the values of
    /// now, so that the client does not end on an older one.
    pub(super) fn resume_replay(&mut self, session: u32, filter: TopicFilter, from: Vec<u8>) {
        let Some((key, place)) = self.find_member(session, filter) else {
            return self.log_replayed(session, filter, None);
        };
        let audience = &self.audiences[key];
        let replay = Replay {
            filter: audience.filter.clone(),
            options: audience.members[place].options,
            up_to_version: self.shared.retained.read().version(),
            from,
        };
        let flows = self.flows_of(session);
        self.flows[flows].queue.push_replay(replay);
    }

    pub(super) fn advance_barriers(&mut self) {
        let passed = self.barriers.current.take_if(|(marks, _)| self.links.has_passed(marks));
        for Waiter { connection, session: (slot, id), replay } in
            passed.into_iter().flat_map(|p| p.1)
        {
            self.barriers.arrived_version = self.barriers.arrived_version.max(replay.up_to_version);
            if self.sessions.get(slot).is_some_and(|session| session.id == id) {
                let flows = self.flows_of(slot);
                self.flows[flows].queue.push_replay(replay);
                self.pump(slot);
            }
            self.release(connection, Pause::Barrier);
        }
        if self.barriers.current.is_none() && !self.barriers.next.is_empty() {
            self.barriers.current =
                Some((self.links.ask_all(), mem::take(&mut self.barriers.next)));
        }
    }

    /// Takes a step with the replay at the front of the queue. False if there is no room.
    pub(super) fn replay_retained(&mut self, client: Client, flows: Handle) -> bool {
        let Front::Replay(replay) = self.flows[flows].queue.front() else { return false };
        let (text, options, up_to) = (replay.filter.clone(), replay.options, replay.up_to_version);
        let (filter, mut from) = (TopicFilter::trusted(&text), mem::take(&mut replay.from));
        if !self.has_room(client, options.qos) {
            self.set_replay_cursor(flows, from);
            return false;
        }
        let member = self.find_member(client.session, filter);
        let mut finished =
            member.is_none_or(|(key, place)| self.audiences[key].members[place].is_suspended); // [MQTT-3.10.4-2]
        let shared = self.shared.clone();
        let mut found = SmallVec::<[RetainedMessage; TOPICS_PER_STEP]>::new();
        let retained = shared.retained.read();
        let version = retained.version();
        for _ in 0..TOPICS_PER_STEP {
            if finished {
                break;
            }
            match retained.scan(filter, &mut from) {
                Scan::Found(kept) if kept.version <= up_to => found.push(kept.clone()),
                Scan::Found(_) | Scan::Missed => self.work += 256,
                Scan::Finished => finished = true,
            }
        }
        // Permissions are the embedding program's code, so they are asked without the lock.
        drop(retained);
        let is_permitted = self.is_restricted(client.session);
        if is_permitted {
            found.retain(|kept| self.may_read(client.session, &kept.message.view()));
        }

        // The log must have the references to these messages before it has their replacements.
        let retained = self.sessions[client.session].is_durable().then(|| shared.retained.read());
        let changed = retained.as_ref().filter(|retained| retained.version() != version);
        for kept in found.iter().filter(|kept| changed.is_none_or(|now| now.is_current(kept))) {
            if !self.has_room(client, options.qos) {
                kept.message.topic().as_bytes().clone_into(&mut from);
                finished = false;
                break;
            }
            let mut out =
                Outgoing { is_permitted, ..Outgoing::from_body(&kept.message, kept.stored) };
            let terms =
                DeliveryOptions { retain: true, ..DeliveryOptions::new(&out.message, &options) };
            self.send_unless_expired(client, &mut out, terms);
        }
        self.log_replayed(client.session, filter, (!finished).then_some(&from));
        if retained.is_some() {
            self.accounting.wal.submit();
        }
        drop(retained);

        if finished {
            self.flows[flows].queue.finish_replay();
        } else {
            self.set_replay_cursor(flows, from);
        }
        true
    }

    fn set_replay_cursor(&mut self, flows: Handle, from: Vec<u8>) {
        if let Front::Replay(replay) = self.flows[flows].queue.front() {
            replay.from = from;
        }
    }
}
