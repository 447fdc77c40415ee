//! Messages on their way out of a shard, to the nodes that have subscribers.
//!
//! One that must outlast a crash of this node is logged here first, and stays unsettled until each of
//! those nodes has confirmed it. Recovery sends it again, and a node that has had it knows it by its id.

use super::held_acks::HeldAcks;
use super::node_router::NodeRouter;
use super::output::{ClusterOutput, TurnOutput, Uplink};
use crate::codec::QoS;
use crate::model::{MessageBuf, MessageRef, Now, ShardId, StoredId};
use crate::shard::context::WorkMeter;
use crate::shard::outgoing::{Published, Publisher};
use crate::topic::TopicName;
use crate::wal::{ClusterMessage, LogWriter, Record, Recovered, RoutingInfo, Unsettled};
use crate::wal::{GROUP_LANES, PUBLISHED_LANES};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// What waited for the start of routing is cut into pieces of this size, since a packet is at least one.
const BACKLOG_PIECE_BYTES: usize = 256 << 10;

pub struct Egress {
    pub(super) uplink: Arc<Uplink>,
    /// What this turn sends.
    pub(super) turn: TurnOutput,
    pub(super) acks: HeldAcks,
    router: NodeRouter,
    /// `ClusterMessage`s, until every node has announced its filters.
    unrouted: Option<Vec<u8>>,
}

impl Egress {
    pub(super) fn new(uplink: Arc<Uplink>) -> Self {
        Self {
            router: NodeRouter::new(uplink.clone()),
            uplink,
            turn: TurnOutput::default(),
            acks: HeldAcks::default(),
            unrouted: Some(Vec::new()),
        }
    }

    pub(super) fn begin_turn(&mut self, now: Now) {
        self.router.sends_to_all = self.uplink.may_have_missed_filters(now.ms);
    }

    pub(super) fn may_want_system(&self) -> bool {
        self.router.sends_to_all || self.uplink.may_want_system()
    }

    /// Returns whether all who add to the buffers have to wait. A silent node holds up only its own
    /// publishers, until what cannot be paused has filled its buffer a second time.
    pub(super) fn is_full(&self) -> bool {
        let limit_bytes = self.uplink.limit_bytes();
        self.unrouted.as_ref().is_some_and(|unrouted| unrouted.len() as isize > limit_bytes)
            || self.router.has_full_node(|destination, room_bytes| {
                room_bytes < if destination.is_responsive.load(SeqCst) { 0 } else { -limit_bytes }
            })
    }

    pub(super) fn has_full_buffer(&self) -> bool {
        self.router.has_full_node(|_, room_bytes| room_bytes < 0)
    }

    /// Logs the messages that other nodes have not confirmed in time. Returns when to look again.
    pub(super) fn log_overdue(&mut self, now_ms: u64, wal: &mut LogWriter) -> Option<u64> {
        let deadline_ms = self.acks.deadline_ms()?;
        if now_ms < deadline_ms {
            return Some(deadline_ms);
        }
        self.acks.take_unlogged(|message| {
            wal.boundary();
            log_published(&message, &mut self.turn, wal);
        });
        self.acks.time_out(wal.sync_point());
        None
    }

    /// Hands this turn's output to the cluster's thread. The log has been committed.
    pub(super) fn end_turn(&mut self, shard: ShardId, logged: bool) {
        self.router.end_turn(&mut self.turn);
        if self.unrouted.is_some() {
            // `start_routing` has them settled.
            self.turn.settles.clear();
        }
        self.turn.logged |= logged;
        if !self.turn.is_empty() {
            self.uplink
                .send(ClusterOutput::Turn(TurnOutput { shard, ..mem::take(&mut self.turn) }));
        }
    }

    /// Routes what has waited for the other nodes' filters.
    pub(super) fn start_routing(&mut self, wal: &mut LogWriter) {
        let mut rest = &self.unrouted.take().unwrap_or_default()[..];
        let mut handed_over_at = rest.len();
        while let Some(message) = ClusterMessage::decode(&mut rest) {
            self.send_logged(message, wal);
            wal.boundary();
            if handed_over_at - rest.len() > BACKLOG_PIECE_BYTES {
                handed_over_at = rest.len();
                self.router.end_turn(&mut self.turn);
            }
        }
        self.router.assigned = Default::default();
        // A shard that never publishes has to know the nodes too, to tell when they are full.
        self.router.follow_nodes(&self.uplink.routes(), &mut self.turn);
    }

    /// Sends a message to all nodes that have subscribers to its topic.
    pub fn publish(
        &mut self,
        message: MessageRef,
        publisher: Option<Publisher>,
        (now, work): (Now, &WorkMeter),
        wal: &mut LogWriter,
    ) -> Published {
        let accepted = publisher.and_then(|it| Some((it.session, it.accepted?)));
        let log_accepted = |wal: &mut LogWriter| {
            if let Some((session, id)) = accepted {
                wal.record(Record::Accepted { session, id });
            }
        };
        work.add(self.router.look_up(message.topic, &mut self.turn));
        let source = publisher.map(|publisher| publisher.session);
        let mut outgoing = ClusterMessage { source, ..ClusterMessage::new(message) };
        // A will at QoS 0 is logged too, or a crash could lose it and keep the record that it went out.
        if message.qos == QoS::AtMostOnce && !message.retain && publisher.is_some() {
            log_accepted(wal);
            let congested = self.send(outgoing, wal);
            return Published { matched: true, logged: accepted.is_some(), congested };
        }
        let id = new_id(PUBLISHED_LANES, wal);
        outgoing.id = Some(id);
        if message.retain {
            outgoing.stamp = self.uplink.hybrid_clock.next(now.wall_us);
        }
        let is_acknowledged =
            publisher.is_some() && message.qos > QoS::AtMostOnce && self.unrouted.is_none();
        // If this node fails, its publisher sends it again, and a duplicate does no harm.
        let is_unlogged = is_acknowledged
            && message.qos == QoS::AtLeastOnce
            && !(message.retain || accepted.is_some() || self.router.has_groups())
            && self.acks.may_skip_log(id, message.encoded_bytes(), wal);
        if !is_unlogged {
            // A lane reaches the log in order.
            self.acks.take_unlogged(|earlier| {
                // A will has to stay in one frame with the records around it.
                if publisher.is_some() {
                    wal.boundary();
                }
                log_published(&earlier, &mut self.turn, wal);
            });
            log_accepted(wal);
            log_published(&outgoing, &mut self.turn, wal);
        }
        // A retained write that follows this one's acknowledgement must not overtake it anywhere.
        if is_unlogged || (is_acknowledged && message.retain) {
            let held = self.acks.hold(is_unlogged.then_some(&outgoing), now.ms, wal);
            self.turn.awaits_confirmation = held.or(self.turn.awaits_confirmation);
        }
        let congested = self.send(outgoing, wal) || self.acks.is_full();
        Published { matched: true, logged: true, congested }
    }

    /// Sends a message to a member of a group on another node.
    pub(super) fn send_to_group(&mut self, filter: &str, message: MessageRef, wal: &mut LogWriter) {
        let id = (message.qos > QoS::AtMostOnce).then(|| new_id(GROUP_LANES, wal));
        if let Some(id) = id {
            let inner = message.to_message();
            let body =
                MessageRef::new(TopicName::trusted(filter.as_bytes()), inner.bytes(), message.qos);
            let routing = Some(RoutingInfo::default());
            wal.record(Record::Message { id, routing, retained: false, body });
        }
        self.address_to_group(id, filter, message, wal);
    }

    fn address_to_group(
        &mut self,
        id: Option<StoredId>,
        filter: &str,
        message: MessageRef,
        wal: &mut LogWriter,
    ) {
        let mut groups = Vec::new();
        ClusterMessage::put_group(&mut groups, filter);
        let plain = ClusterMessage::new(message);
        self.send_logged(ClusterMessage { id, ordinary: false, groups: &groups, ..plain }, wal);
    }

    /// Sends what an earlier run had not got out, and removes that from `log`.
    pub(super) fn send_unsettled(&mut self, log: &mut Recovered, wal: &mut LogWriter) {
        let is_outbound = |unsettled: &mut Unsettled| unsettled.id.lane() >= PUBLISHED_LANES;
        for unsettled in log.unsettled.extract_if(.., is_outbound) {
            if let Some(body) = log.bodies.get(&unsettled.id) {
                self.send_again(unsettled, body, wal);
            }
        }
    }

    fn send_again(&mut self, unsettled: Unsettled, body: &MessageBuf, wal: &mut LogWriter) {
        let Unsettled { id, routing: RoutingInfo { source, version: stamp }, served } = unsettled;
        if !served.is_empty() {
            self.router.assigned.insert(id, served);
        }
        let body = body.view();
        if id.lane() < GROUP_LANES {
            let plain = ClusterMessage::new(body);
            self.send_logged(ClusterMessage { id: Some(id), stamp, source, ..plain }, wal);
        } else if let Some(message) = MessageRef::decode(body.payload) {
            self.address_to_group(Some(id), body.topic.as_str(), message, wal);
        }
    }

    /// Sends a message that is in the log if it has an id.
    fn send_logged(&mut self, message: ClusterMessage, wal: &mut LogWriter) {
        if let Some(id) = message.id {
            self.turn.settle_up_to(id);
        }
        self.router.look_up(message.message.topic, &mut self.turn);
        self.send(message, wal);
    }

    /// Sends a message whose topic has been looked up. Returns whether its publisher has to wait.
    #[inline]
    fn send(&mut self, message: ClusterMessage, wal: &mut LogWriter) -> bool {
        let Some(unrouted) = &mut self.unrouted else {
            return self.router.route(message, &mut self.turn, wal);
        };
        message.encode(unrouted);
        self.is_full()
    }
}

fn new_id(lanes: u64, wal: &mut LogWriter) -> StoredId {
    let own = wal.new_id();
    StoredId::new(lanes + own.lane(), own.counter()).expect("there are lanes for every shard")
}

fn log_published(message: &ClusterMessage, turn: &mut TurnOutput, wal: &mut LogWriter) {
    let id = message.id.expect("a message that is logged has an id");
    let routing = Some(RoutingInfo { source: message.source, version: message.stamp });
    wal.record(Record::Message { id, routing, retained: false, body: message.message });
    turn.settle_up_to(id);
}
