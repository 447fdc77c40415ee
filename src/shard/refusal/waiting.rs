//! MQTT 3.x has no way to refuse a message. One that cannot be kept waits here for room, and the
//! client's later messages behind it. Its other packets are handled: its acknowledgements may be what
//! makes the room.

use super::{PublishHeader, lack_of_room};
use crate::codec::{PacketId, QoS};
use crate::history::DeniedAction;
use crate::model::{EndReason, MessageBuf, NoRoom};
use crate::session::Session;
use crate::shard::connections::Pause;
use crate::shard::context::{Context, PeriodicTask};
use crate::shard::keys::ConnectionKey;
use crate::shard::router::Router;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// With this much waiting, the connection is not read.
const WAITING_BYTES: usize = 1 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 64;
const RETRY_MS: u64 = 20;
/// The time between retries grows by a millisecond for each this many publishers.
const PUBLISHERS_PER_MS: usize = 500;

/// Each has at least one message.
#[derive(Default)]
pub struct WaitingPublishers(BTreeMap<ConnectionKey, WaitingPublisher>);

pub struct WaitingMessage {
    pub message: MessageBuf,
    pub header: PublishHeader,
}

struct WaitingPublisher {
    messages: VecDeque<WaitingMessage>,
    bytes: usize,
    why: NoRoom,
    until_ms: u64,
    /// The tick since which its first message has been first. A queue that has had room since then
    /// takes it, so that a faster publisher cannot starve this one.
    since: u64,
    /// Those of its QoS 2 messages, which it may send again while they wait.
    exactly_once_ids: BTreeSet<PacketId>,
}

impl WaitingPublishers {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn connections(&self) -> Vec<ConnectionKey> {
        self.0.keys().copied().collect()
    }

    /// Returns what a connection's messages wait for, if any do.
    pub fn reason(&self, key: ConnectionKey) -> Option<NoRoom> {
        self.0.get(&key).map(|publisher| publisher.why)
    }

    /// Returns the memory of a connection's waiting messages.
    pub fn bytes(&self, key: ConnectionKey) -> usize {
        self.0.get(&key).map_or(0, |publisher| publisher.bytes)
    }

    /// Returns whether a connection may be read, as far as its waiting messages go.
    pub fn has_room(&self, key: ConnectionKey) -> bool {
        self.bytes(key) <= WAITING_BYTES
    }

    /// Has a message wait. Returns the pause that is due if many do.
    pub fn push(
        &mut self,
        cx: &mut Context,
        key: ConnectionKey,
        why: NoRoom,
        waiting: WaitingMessage,
    ) -> Option<Pause> {
        let publisher = self.0.entry(key).or_insert_with(|| WaitingPublisher {
            messages: VecDeque::new(),
            bytes: 0,
            why,
            until_ms: cx.now.ms + cx.settings.queue.wait.ms(),
            since: cx.shared.large_queues.tick(),
            exactly_once_ids: BTreeSet::new(),
        });
        if let PublishHeader { qos: QoS::ExactlyOnce, id: Some(id) } = waiting.header
            && !publisher.exactly_once_ids.insert(id)
        {
            return None; // [MQTT-4.3.3-10]
        }
        publisher.bytes += waiting.bytes();
        publisher.messages.push_back(waiting);
        cx.timers.schedule(PeriodicTask::RetryPublishers, cx.now.ms + RETRY_MS);
        (publisher.bytes > WAITING_BYTES).then_some(Pause::Room)
    }

    /// Returns a connection's first message if it can be taken now. Fails if it has waited for too long.
    pub fn pop_ready(
        &mut self,
        cx: &mut Context,
        router: &mut Router,
        key: ConnectionKey,
        session: &Session,
    ) -> Result<Option<WaitingMessage>, EndReason> {
        let Some(publisher) = self.0.get_mut(&key) else { return Ok(None) };
        let first = &publisher.messages[0];
        let message = first.message.view();
        if first.header.id.is_some()
            && let Some(why) = lack_of_room(cx, router, session, &message, Some(publisher.since))
        {
            publisher.why = why;
            if cx.now.ms < publisher.until_ms {
                return Ok(None);
            }
            cx.monitor.record_denial(
                session,
                DeniedAction::Publish,
                message.topic.as_str(),
                why.cause(),
            );
            return Err(EndReason::NoRoom(why));
        }
        if !(cx.has_store_credit() && cx.has_link_credit()) || cx.work.is_turn_spent() {
            return Ok(None);
        }
        let first = publisher.messages.pop_front().expect("it has a message");
        publisher.bytes -= first.bytes();
        publisher.until_ms = cx.now.ms + cx.settings.queue.wait.ms();
        publisher.since = cx.shared.large_queues.tick();
        if let Some(id) = first.header.id {
            publisher.exactly_once_ids.remove(&id);
        }
        if publisher.messages.is_empty() {
            self.0.remove(&key);
        }
        Ok(Some(first))
    }

    /// Removes and returns the messages of a connection that ends.
    #[inline]
    pub fn remove(&mut self, key: ConnectionKey) -> VecDeque<WaitingMessage> {
        self.0.remove(&key).map(|publisher| publisher.messages).unwrap_or_default()
    }

    /// Schedules the next look for room, if anyone still waits.
    pub fn retry_later(&self, cx: &mut Context) {
        if !self.is_empty() {
            let rest_ms = RETRY_MS + (self.0.len() / PUBLISHERS_PER_MS) as u64;
            cx.timers.schedule(PeriodicTask::RetryPublishers, cx.now.ms + rest_ms);
        }
    }
}

impl WaitingMessage {
    fn bytes(&self) -> usize {
        self.message.bytes().len() + MESSAGE_OVERHEAD_BYTES
    }
}
