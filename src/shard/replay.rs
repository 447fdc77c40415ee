//! Retained messages for a new subscription, sent by cursor at the pace that the client takes them.

use super::deliver::{Outgoing, Terms};
use super::input::Client;
use super::links::Marks;
use super::pause::Pause;
use super::pool::Handle;
use super::{ConnectionKey, Shard};
use crate::model::StoredId;
use crate::routing::Scan;
use crate::session::{AudienceKey, Front, Replay};
use crate::topic::TopicFilter;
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
        new: Option<AudienceKey>,
    ) -> bool {
        let session = &self.sessions[client.session];
        let filter = TopicFilter::trusted(&replay.filter);
        let overlaps = |key: AudienceKey| {
            Some(key) != new
                && filter.may_overlap(TopicFilter::trusted(&self.audiences[key].filter))
        };
        let waits = self.commons.shards() > 1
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
        let mut finished = self.find_member(client.session, filter).is_none(); // [MQTT-3.10.4-2]

        let commons = self.commons.clone();
        let retained = commons.retained.read();
        for _ in 0..TOPICS_PER_STEP {
            if finished || !self.has_room(client, options.qos) {
                break;
            }
            match retained.scan(filter, &mut from) {
                Scan::Found(kept) if kept.version <= up_to => {
                    let mut out = Outgoing::from_body(&kept.message, kept.stored);
                    let terms = Terms { retain: true, ..Terms::new(&out.message, &options) };
                    self.send_unless_expired(client, &mut out, terms);
                }
                Scan::Found(_) | Scan::Missed => self.work += 256,
                Scan::Finished => finished = true,
            }
        }
        // The log must have the references to these messages before it has their replacements.
        if self.sessions[client.session].is_durable() {
            self.ledger.journal.submit();
        }
        drop(retained);

        let has_room = self.has_room(client, options.qos);
        let queue = &mut self.flows[flows].queue;
        if finished {
            queue.finish_replay();
        } else if let Front::Replay(replay) = queue.front() {
            replay.from = from;
        }
        finished || has_room
    }
}
