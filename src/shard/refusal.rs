//! A message that cannot be kept is refused, and never acknowledged.
//!
//! MQTT 3.x has no way to refuse one. Its message waits here for room, and its later messages behind
//! it. The client's other packets are handled: its acknowledgements may be what makes the room.

use super::deliver::Outgoing;
use super::input::{Client, Handled};
use super::pause::Pause;
use super::timers::Chore;
use super::{ConnectionKey, PendingConnect, Shard};
use crate::codec::{Connect, PacketId, QoS, ReasonCode};
use crate::history::DeniedAction;
use crate::model::{DropReason, EndReason, MessageBuf, MessageRef, NoRoom, Origin};
use crate::topic::TopicName;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// With this much waiting, the connection is not read.
const WAITING_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 64;
const RETRY_MS: u64 = 20;
/// The time between retries grows by a millisecond for each this many publishers.
const PUBLISHERS_PER_MS: usize = 500;

#[derive(Default)]
pub struct WaitingPublishers(BTreeMap<ConnectionKey, Publisher>);

struct Publisher {
    /// Each with the QoS and the id of its PUBLISH.
    messages: VecDeque<(MessageBuf, QoS, Option<PacketId>)>,
    bytes: usize,
    why: NoRoom,
    until_ms: u64,
    /// The tick since which its first message has been first. A queue that has had room since then
    /// takes it, so that a faster publisher cannot starve this one.
    since: u64,
    /// Those of its QoS 2 messages, which it may send again while they wait.
    exactly_once_ids: BTreeSet<PacketId>,
}

impl Shard {
    /// False for nearly all messages, and cheap.
    #[inline(always)]
    pub(super) fn may_have_to_refuse(&self, message: &MessageRef, qos: QoS) -> bool {
        !self.waiting_publishers.0.is_empty()
            || (qos.max(message.qos) > QoS::AtMostOnce
                && (self.shared.large_queues.blocks_any() || !self.has_room_to_store(message)))
    }

    /// Refuses the message or has it wait, unless it can be taken now.
    #[inline(never)]
    pub(super) fn refuse_unless_kept(
        &mut self,
        client: Client,
        out: &mut Outgoing,
        qos: QoS,
        id: Option<PacketId>,
    ) -> Option<Handled> {
        let key = self.connections.key(client.slot);
        let why = match self.waiting_publishers.0.get(&key) {
            Some(publisher) => publisher.why,
            None if id.is_none() => return self.drop_unless_kept(client, out).then_some(Ok(None)),
            None => self.lack_of_room(client, &out.message, u64::MAX)?,
        };
        if self.connections[client.slot].is_v5() {
            self.note_refusal(client.session, &out.message, why);
            self.nack(client, qos, id, ReasonCode::QUOTA_EXCEEDED, why.cause());
            return Some(Ok(None));
        }
        let until_ms = self.now.ms + self.settings.queue.wait.ms();
        let publisher = self.waiting_publishers.0.entry(key).or_insert_with(|| Publisher {
            messages: VecDeque::new(),
            bytes: 0,
            why,
            until_ms,
            since: self.shared.large_queues.tick(),
            exactly_once_ids: BTreeSet::new(),
        });
        if id.is_some_and(|id| qos == QoS::ExactlyOnce && !publisher.exactly_once_ids.insert(id)) {
            return Some(Ok(None)); // [MQTT-4.3.3-10]
        }
        publisher.bytes += out.message.encoded_bytes() + ENTRY_OVERHEAD_BYTES;
        publisher.messages.push_back((out.shared(), qos, id));
        self.timers.schedule(Chore::Retry, self.now.ms + RETRY_MS);
        Some(Ok((publisher.bytes > WAITING_BYTES).then_some(Pause::Room)))
    }

    /// For a PUBLISH at QoS 0, whose QoS an interceptor may have raised. Returns whether it is dropped.
    fn drop_unless_kept(&mut self, client: Client, out: &Outgoing) -> bool {
        let is_dropped = out.message.qos > QoS::AtMostOnce
            && self.lack_of_room(client, &out.message, u64::MAX).is_some();
        if is_dropped {
            self.note_drops(client.session, DropReason::QueueFull, 1, Origin::Client);
        }
        is_dropped
    }

    /// Only a queue that has been full since the tick `since` counts.
    fn lack_of_room(&mut self, client: Client, message: &MessageRef, since: u64) -> Option<NoRoom> {
        let is_promised = message.qos > QoS::AtMostOnce;
        let (queues, source) = (&self.shared.large_queues, self.sessions[client.session].id);
        if is_promised && queues.blocks(self.id, Some(source), message.topic, |it| it.since < since)
        {
            return Some(NoRoom::Queue);
        }
        if self.has_room_to_store(message) {
            return None;
        }
        let is_on_disk = self.accounting.wal.is_on();
        let is_retained = is_on_disk && message.retain && !message.payload.is_empty();
        let is_queued = is_promised
            && (self.outlet.is_some() || self.with_route(message.topic, |_, route| route.durable));
        (is_retained || is_queued).then_some(if is_on_disk { NoRoom::Disk } else { NoRoom::Memory })
    }

    /// A connection's will and events cannot be refused, so the connection is, once the room that is
    /// kept for those is spent. A client that has a session may always come to read it, or to end it.
    pub(super) fn lack_of_room_to_connect(
        &mut self,
        candidate: &PendingConnect,
        connect: &Connect,
    ) -> Option<NoRoom> {
        let (is_spent, client_id) = (self.is_reserve_spent(), &candidate.client_id);
        if !(is_spent || self.shared.large_queues.blocks_any())
            || candidate.is_embedded()
            || self.sessions.find(client_id).is_some_and(|old| self.sessions[old].is_persistent)
        {
            return None;
        }
        let adds = connect.session_expiry_s > 0 || connect.will.is_some();
        if is_spent && (adds || self.presence_is_durable(client_id)) {
            return Some(if self.accounting.wal.is_on() { NoRoom::Disk } else { NoRoom::Memory });
        }
        let events = self.presence_topics(client_id);
        let will = connect.will.filter(|will| will.qos > QoS::AtMostOnce).map(|will| will.topic);
        let mut topics =
            events.iter().map(|topic| TopicName::trusted(topic.as_bytes())).chain(will);
        let queues = &self.shared.large_queues;
        let is_blocked = |topic| queues.blocks(self.id, None, topic, |queue| queue.is_spent);
        topics.any(is_blocked).then_some(NoRoom::Presence)
    }

    fn note_refusal(&mut self, session: u32, message: &MessageRef, why: NoRoom) {
        self.counters.refused.add(1);
        self.remember_denial(session, DeniedAction::Publish, message.topic.as_str(), why.cause());
    }

    /// Takes the waiting messages that there is room for, and ends the connections that have
    /// waited for too long.
    pub(super) fn retry_waiting_publishers(&mut self) {
        for key in self.waiting_publishers.0.keys().copied().collect::<Vec<_>>() {
            let Some(mut publisher) = self.waiting_publishers.0.remove(&key) else { continue };
            let session = self.connections[key.slot].session().expect("its end removes it");
            let client = Client { slot: key.slot, session };
            let taken = self.take_waiting(client, &mut publisher);
            if publisher.bytes <= WAITING_BYTES {
                self.release(key, Pause::Room);
            }
            if !publisher.messages.is_empty() {
                self.waiting_publishers.0.insert(key, publisher);
            }
            if let Err(reason) = taken {
                self.end_connection(client.slot, reason);
            }
        }
        let count = self.waiting_publishers.0.len();
        if count > 0 {
            let rest_ms = RETRY_MS + (count / PUBLISHERS_PER_MS) as u64;
            self.timers.schedule(Chore::Retry, self.now.ms + rest_ms);
        }
    }

    fn take_waiting(&mut self, client: Client, publisher: &mut Publisher) -> Result<(), EndReason> {
        while let Some((message, qos, id)) = publisher.messages.front().cloned() {
            let mut out = Outgoing::from_body(&message, None);
            if let Some(why) =
                id.and_then(|_| self.lack_of_room(client, &out.message, publisher.since))
            {
                publisher.why = why;
                if self.now.ms < publisher.until_ms {
                    return Ok(());
                }
                let topic = out.message.topic.as_str();
                self.remember_denial(client.session, DeniedAction::Publish, topic, why.cause());
                return Err(EndReason::NoRoom(why));
            }
            let has_credit = self.has_credit(Pause::Store) && self.has_credit(Pause::Mailbox);
            if !has_credit || self.is_turn_spent() {
                return Ok(());
            }
            publisher.messages.pop_front();
            publisher.bytes -= message.bytes().len() + ENTRY_OVERHEAD_BYTES;
            publisher.until_ms = self.now.ms + self.settings.queue.wait.ms();
            publisher.since = self.shared.large_queues.tick();
            if let Some(id) = id {
                publisher.exactly_once_ids.remove(&id);
            }
            let is_new = match id {
                Some(id) => self.admit_flow(client, qos, id)?,
                None => !self.drop_unless_kept(client, &out),
            };
            if is_new {
                self.take_kept_message(client, &mut out, qos, id)?;
                self.flush_burst();
                self.accounting.wal.boundary();
            }
        }
        Ok(())
    }

    /// At the end of a connection. The client sends again what was not acknowledged, and QoS 0
    /// goes out now.
    #[inline]
    pub(super) fn end_waiting(&mut self, client: Client) {
        let key = self.connections.key(client.slot);
        let Some(publisher) = self.waiting_publishers.0.remove(&key) else { return };
        for (message, qos, id) in publisher.messages {
            let mut out = Outgoing::from_body(&message, None);
            if id.is_some() {
                self.counters.refused.add(1);
            } else if !self.drop_unless_kept(client, &out) {
                // A refusal has been counted, and there is no connection left to end for it.
                let _ = self.take_kept_message(client, &mut out, qos, None);
                self.flush_burst();
                self.accounting.wal.boundary();
            }
        }
    }
}
