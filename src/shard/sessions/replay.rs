//! Retained messages for a new subscription, sent by cursor at the pace that the client takes them.

use super::{Progress, Sessions};
use crate::routing::{RetainedMessage, Scan};
use crate::session::{Replay, SessionKey};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::keys::Client;
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::pool::Handle;
use crate::topic::TopicFilter;
use crate::wal::Record;
use smallvec::SmallVec;

/// How many topics are looked at for one hold of the lock.
const TOPICS_PER_STEP: usize = 16;
/// What it counts for to look up one topic in a large index.
const SCAN_WORK: usize = 2048;

impl Sessions {
    /// Puts a replay at the end of a session's queue. [`Sessions::log_replay`] has logged it.
    pub fn push_replay(&mut self, key: SessionKey, replay: Replay) {
        let handle = self.lend_flows(key);
        self.flows[handle].queue.push_replay(replay);
    }

    /// Logs that a subscription is to be sent its retained messages.
    pub fn log_replay(&self, cx: &mut Context, key: SessionKey, filter: TopicFilter) {
        if let Some(session) = self[key].durable_id() {
            cx.accounting.wal.record(Record::Replay { session, filter });
        }
    }

    /// Logs how far a replay has come: `next` is the topic to go on from, unless it is over.
    pub fn log_replayed(
        &self,
        cx: &mut Context,
        key: SessionKey,
        filter: TopicFilter,
        next: Option<&[u8]>,
    ) {
        if let Some(session) = self[key].durable_id() {
            cx.accounting.wal.record(Record::Replayed { session, filter, next });
        }
    }

    /// Takes up a replay that a restart or a move has cut short. It goes last, with the values of
    /// now, so that the client does not end on an older one.
    pub fn resume_replay(
        &mut self,
        cx: &mut Context,
        session: SessionKey,
        filter: TopicFilter,
        from: Vec<u8>,
    ) {
        let key = self.find_subscription(cx, session, filter);
        let Some((key, member)) = key.and_then(|key| Some((key, self.member(session, key)?)))
        else {
            return self.log_replayed(cx, session, filter, None);
        };
        let replay = Replay {
            filter: self.subscribers(key).filter.clone(),
            options: member.options,
            up_to_version: cx.shared.retained.read().version(),
            from,
            remote: cx.cluster.begin_replay(cx.now),
        };
        self.push_replay(session, replay);
    }

    /// Takes a step with the replay at the front of the queue.
    pub(super) fn send_retained(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        handle: Handle,
    ) -> Progress {
        let front = self.flows[handle].queue.front_replay().expect("a replay is at the front");
        if !self.has_room(connections, client, front.options.qos) {
            return Progress::Blocked;
        }
        if front.remote.is_some() {
            return self.advance_remote_replay(cx, connections, client, handle);
        }
        let mut replay = front.clone();
        if self.advance_replay(cx, connections, client, &mut replay) {
            self.flows[handle].queue.finish_replay();
        } else {
            self.flows[handle].queue.change_replay(|front| front.from = replay.from);
        }
        Progress::Sent
    }

    /// Returns whether a session has this subscription, and may read by it.
    pub(super) fn is_reading(
        &self,
        cx: &Context,
        session: SessionKey,
        filter: TopicFilter,
    ) -> bool {
        let key = self.find_subscription(cx, session, filter);
        key.and_then(|key| self.member(session, key)).is_some_and(|member| !member.is_suspended)
    }

    /// Sends the next few retained messages, and returns whether those were the last.
    fn advance_replay(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        client: Client,
        Replay { filter, options, up_to_version, from, .. }: &mut Replay,
    ) -> bool {
        let filter = TopicFilter::trusted(filter);
        let mut is_finished = !self.is_reading(cx, client.session, filter); // [MQTT-3.10.4-2]
        let shared = cx.shared.clone();
        let mut found = SmallVec::<[RetainedMessage; TOPICS_PER_STEP]>::new();
        let index = shared.retained.read();
        let version = index.version();
        for _ in 0..TOPICS_PER_STEP {
            if is_finished {
                break;
            }
            cx.work.add(SCAN_WORK);
            match index.scan(filter, from) {
                Scan::Found(retained) if retained.version <= *up_to_version => {
                    found.push(retained.clone())
                }
                Scan::Found(_) | Scan::Missed => {}
                Scan::Finished => is_finished = true,
            }
        }
        // Permissions are the embedding program's code, so they are checked without the lock.
        drop(index);
        let is_permitted = self[client.session].is_restricted();
        if is_permitted {
            found.retain(|retained| {
                self.check_receive(cx, client.session, &retained.message.view())
            });
        }

        // The log must have the references to these messages before it has their replacements.
        let index = self[client.session].is_durable().then(|| shared.retained.read());
        let changed = index.as_ref().filter(|index| index.version() != version);
        for retained in found.iter().filter(|it| changed.is_none_or(|now| now.is_current(it))) {
            if !self.has_room(connections, client, options.qos) {
                retained.message.topic().as_bytes().clone_into(from);
                is_finished = false;
                break;
            }
            let mut out = Outgoing {
                is_permitted,
                ..Outgoing::from_body(&retained.message, retained.stored)
            };
            let options = DeliveryOptions::retained(&out.message, options);
            self.send_stored(cx, connections, client, &mut out, options);
        }
        self.log_replayed(cx, client.session, filter, (!is_finished).then_some(from));
        if index.is_some() {
            cx.accounting.wal.submit();
        }
        is_finished
    }
}
