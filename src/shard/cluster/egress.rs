//! Messages on their way out of a shard, to the nodes that have subscribers.
//!
//! One that is acknowledged or retained is logged here first, and stays unsettled until each of
//! those nodes has logged it. Recovery sends it again, and a node that has had it knows it by its id.

use super::output::{ClusterOutput, TurnOutput, Uplink};
use crate::codec::QoS;
use crate::model::{MessageBuf, MessageRef, Now, SHARDS_MAX, StoredId};
use crate::shard::outgoing::{Published, Publisher};
use crate::topic::TopicName;
use crate::wal::{ClusterMessage, LogWriter, Record, Recovered, RoutingInfo, Unsettled};
use std::mem;
use std::sync::Arc;

/// A shard logs what it sends out in two lanes of their own, this far above its number.
const PUBLISHED_LANES: u64 = 2 * SHARDS_MAX as u64;
/// Here a body has a group's filter for its topic, and the message for that group as its payload.
const GROUP_LANES: u64 = 3 * SHARDS_MAX as u64;

pub struct Egress {
    pub(super) uplink: Arc<Uplink>,
    /// What this turn sends.
    pub(super) turn: TurnOutput,
}

impl Egress {
    pub(super) fn new(uplink: Arc<Uplink>) -> Self {
        Self { uplink, turn: TurnOutput::default() }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.uplink.room_bytes() < self.turn.messages.len() as isize
    }

    /// Hands this turn's output to the cluster's thread. The log has been committed.
    pub(super) fn end_turn(&mut self, logged: bool) {
        self.turn.logged |= logged;
        let TurnOutput {
            messages,
            interest_changes,
            flags,
            on_sent,
            ended,
            orphans,
            shutdown_marker,
            ..
        } = &self.turn;
        let changes = interest_changes.len() + flags.len() + ended.len() + orphans.len();
        if messages.len() + on_sent.len() + changes > 0 || *shutdown_marker {
            self.uplink.count_bytes(messages.len() as isize);
            self.uplink.send(ClusterOutput::Turn(mem::take(&mut self.turn)));
        }
    }

    /// Sends a message to all nodes that have subscribers to its topic.
    pub fn publish(
        &mut self,
        message: MessageRef,
        publisher: Option<Publisher>,
        now: Now,
        wal: &mut LogWriter,
    ) -> Published {
        let mut is_accepted = false;
        if let Some(Publisher { session, accepted: Some(id), .. }) = publisher {
            wal.record(Record::Accepted { session, id });
            is_accepted = true;
        }
        let source = publisher.map(|publisher| publisher.session);
        let mut outgoing = ClusterMessage { source, ..ClusterMessage::new(message) };
        if message.retain {
            outgoing.stamp = self.uplink.hybrid_clock.next(now.wall_us);
        }
        // A will at QoS 0 is logged too, or a crash could lose it and keep the record that it went out.
        let is_logged = message.qos > QoS::AtMostOnce || message.retain || publisher.is_none();
        if is_logged {
            let routing = RoutingInfo { source, version: outgoing.stamp };
            outgoing.id = log(wal, PUBLISHED_LANES, message, routing);
        }
        outgoing.encode(&mut self.turn.messages);
        Published { matched: true, logged: is_logged || is_accepted, congested: self.is_full() }
    }

    /// Sends a message to a member of a group on another node.
    pub(super) fn send_to_group(&mut self, filter: &str, message: MessageRef, wal: &mut LogWriter) {
        let mut id = None;
        if message.qos > QoS::AtMostOnce {
            let inner = message.to_message();
            let body =
                MessageRef::new(TopicName::trusted(filter.as_bytes()), inner.bytes(), message.qos);
            id = log(wal, GROUP_LANES, body, RoutingInfo::default());
        }
        self.encode_for_group(id, filter, message);
    }

    fn encode_for_group(&mut self, id: Option<StoredId>, filter: &str, message: MessageRef) {
        let mut groups = Vec::new();
        ClusterMessage::put_group(&mut groups, filter);
        ClusterMessage { id, ordinary: false, groups: &groups, ..ClusterMessage::new(message) }
            .encode(&mut self.turn.messages);
    }

    /// Sends what an earlier run had not got out, and removes that from `log`.
    pub(super) fn send_unsettled(&mut self, log: &mut Recovered) {
        let is_outbound = |unsettled: &mut Unsettled| unsettled.id.lane() >= PUBLISHED_LANES;
        for unsettled in log.unsettled.extract_if(.., is_outbound) {
            if let Some(body) = log.bodies.get(&unsettled.id) {
                self.send_again(&unsettled, body);
            }
        }
    }

    fn send_again(&mut self, unsettled: &Unsettled, body: &MessageBuf) {
        let id = Some(unsettled.id);
        let body = body.view();
        if unsettled.id.lane() < GROUP_LANES {
            let RoutingInfo { source, version: stamp } = unsettled.routing;
            ClusterMessage { id, stamp, source, ..ClusterMessage::new(body) }
                .encode(&mut self.turn.messages);
        } else if let Some(message) = MessageRef::decode(body.payload) {
            self.encode_for_group(id, body.topic.as_str(), message);
        }
    }
}

fn log(
    wal: &mut LogWriter,
    lanes: u64,
    body: MessageRef,
    routing: RoutingInfo,
) -> Option<StoredId> {
    let own = wal.new_id();
    let id = StoredId::new(lanes + own.lane(), own.counter())?;
    wal.record(Record::Message { id, routing: Some(routing), retained: false, body });
    Some(id)
}
