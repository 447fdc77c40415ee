//! One direction of a bridge, for one pair of connections: PUBLISH and PUBREL go from the source to
//! the target, and the answers go back. It does no I/O.

use super::counters::ForwardCounters;
use super::deferred::DeferredMessages;
use super::rules::{BridgeRules, Mapped};
use crate::client::connection::{ConnectionError, Negotiated, PoisonDetector};
use crate::codec::{Ack, AckKind, Frame, OutPublish, PacketId, Publish, QoS, ReasonCode};
use crate::codec::{Encoder, ServerPacket, Version};
use std::collections::VecDeque;
use std::time::Instant;

/// With this much waiting, the source is no longer read. Only an MQTT 3.x source, which has no
/// Receive Maximum, comes near it.
const WAITING_BYTES: usize = 64 << 20;

const POISON_REASON: &str = "the broker closes the connection when it gets it";

pub struct Forwarder<'a> {
    parts: ForwarderParts<'a>,
    /// While it is set, new messages wait, and only open flows go on.
    pub is_paused: bool,
    /// The state of each flow, by packet id.
    flows: Vec<FlowState>,
    /// Flows that the target has not ended, and those of them that wait for the source's PUBREL.
    open: usize,
    unreleased: usize,
    /// Messages that the target has not answered, and the PUBRELs that went ahead of them.
    unanswered: usize,
    clearing: usize,
    last_sent: PacketId,
    /// Whole PUBLISH packets that wait for room. They are buffered so that the acknowledgements
    /// behind them can be read.
    waiting: VecDeque<u8>,
    /// `waiting` was full, and only unread PUBRELs could make room. So the source is still read,
    /// and its further messages are skipped. It resends them on the next connection.
    is_overrun: bool,
    /// The reason code with which the target has refused a message that it may accept later.
    pub temporary_refusal: Option<ReasonCode>,
    scratch: [Vec<u8>; 2],
    pub counters: ForwardCounters,
}

/// What stays the same while the connections last.
pub struct ForwarderParts<'a> {
    pub rules: &'a BridgeRules,
    pub detector: &'a mut PoisonDetector,
    /// Without it, a message that is not authorized or that closes the connection is dropped.
    pub deferred: Option<&'a mut DeferredMessages>,
    pub source_version: Version,
    pub target: Negotiated,
}

/// The output buffers of the two connections.
pub struct Outputs<'a> {
    pub source: &'a mut Vec<u8>,
    pub target: &'a mut Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum FlowState {
    Free,
    /// `qos` is the source's.
    Sent {
        qos: QoS,
        is_resent: bool,
        was_cleared: bool,
    },
    /// The target has sent PUBREC.
    Received,
    /// The source's PUBREL has gone to the target.
    Released,
    /// The source has had PUBREC, and the target has no part in the rest.
    AckedLocally,
    /// The source gets no acknowledgement, so it resends the message on the next connection.
    Deferred,
}

impl<'a> Forwarder<'a> {
    pub fn new(label: String, parts: ForwarderParts<'a>) -> Self {
        Self {
            parts,
            is_paused: false,
            flows: vec![FlowState::Free; 1 << 16],
            open: 0,
            unreleased: 0,
            unanswered: 0,
            clearing: 0,
            last_sent: PacketId::MAX,
            waiting: VecDeque::new(),
            is_overrun: false,
            temporary_refusal: None,
            scratch: Default::default(),
            counters: ForwardCounters::new(label),
        }
    }

    pub fn wants_input(&self) -> bool {
        self.waiting.len() < WAITING_BYTES || self.is_overrun
    }

    /// Returns whether only skipped messages are left, which takes a new connection.
    pub fn needs_resending(&self) -> bool {
        self.is_overrun && self.waiting.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.open == 0
    }

    pub fn deferred_count(&self) -> usize {
        self.parts.deferred.as_ref().map_or(0, |deferred| deferred.count())
    }

    /// Returns when the deferred messages are due to be tried again.
    pub fn retry_at(&self) -> Option<Instant> {
        self.parts.deferred.as_ref()?.retry_at()
    }

    pub fn detector(&mut self) -> &mut PoisonDetector {
        self.parts.detector
    }

    /// Notes that the target has closed the connection, perhaps because of a message.
    pub fn note_close(&mut self) {
        self.parts.detector.note_close(self.unanswered, self.last_sent);
    }

    /// Empties the buffer after the connections have ended. The source resends all of it except QoS
    /// 0 messages, which count as dropped.
    pub fn drop_waiting(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut rest = &*waiting.make_contiguous();
        while let Ok(Some(frame)) = Frame::split(rest, u32::MAX) {
            rest = &rest[frame.size..];
            if QoS::from_bits(frame.first >> 1) == Some(QoS::AtMostOnce) {
                self.counters.count_drop("the link ended ahead of it", None);
            }
        }
    }

    /// Forwards a PUBLISH from the source, or buffers it. `bytes` is the whole packet.
    #[inline]
    pub fn handle_publish(
        &mut self,
        publish: &Publish,
        is_dup: bool,
        bytes: &[u8],
        outputs: &mut Outputs,
    ) {
        if self.is_overrun {
            if publish.qos == QoS::AtMostOnce {
                self.counters.count_drop("too much waits ahead of it", None);
            }
        } else if self.waiting.is_empty() && self.has_room(publish.qos) {
            self.forward(publish, is_dup, outputs);
        } else {
            self.waiting.extend(bytes);
        }
    }

    /// Drops and acknowledges a PUBLISH that is not valid MQTT. If the connection were closed
    /// instead, a retained or queued message would come again on every new one.
    #[cold]
    pub fn discard(&mut self, qos: QoS, id: Option<PacketId>, outputs: &mut Outputs) {
        if id.is_none_or(|id| *self.flow(id) == FlowState::Free) {
            self.counters.count_drop("its topic or properties are not valid MQTT", None);
            self.ack_source(id, qos, outputs);
        }
    }

    /// Forwards what has waited, as far as there is room.
    pub fn forward_waiting(&mut self, outputs: &mut Outputs) -> Result<(), ConnectionError> {
        if self.waiting.is_empty() || !self.has_room(QoS::AtMostOnce) {
            return Ok(());
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        while !waiting.is_empty() {
            let Some(frame) = Frame::split(waiting.as_slices().0, u32::MAX)? else {
                waiting.make_contiguous();
                continue;
            };
            if let ServerPacket::Publish(publish) =
                ServerPacket::decode(frame, self.parts.source_version)?
            {
                if !self.has_room(publish.qos) {
                    self.is_overrun |=
                        waiting.len() >= WAITING_BYTES && self.unreleased == self.open;
                    self.waiting = waiting;
                    break;
                }
                self.forward(&publish, frame.is_dup(), outputs);
            }
            waiting.drain(..frame.size);
        }
        Ok(())
    }

    #[inline]
    fn has_room(&self, qos: QoS) -> bool {
        let needed = 1 + usize::from(self.would_clear(qos));
        let fits = self.open + self.clearing + needed <= self.parts.target.window.into();
        let is_safe = self.unanswered < self.parts.detector.window().into();
        !self.is_paused && is_safe && (fits || qos == QoS::AtMostOnce)
    }

    /// Returns whether a PUBREL goes ahead of a new message at this QoS.
    ///
    /// The target may hold QoS 2 ids from a session that the source has lost, and would take a new
    /// message under such an id for a duplicate. The PUBCOMP that answers the PUBREL takes a place
    /// in the target's window.
    #[inline]
    fn would_clear(&self, qos: QoS) -> bool {
        let target = &self.parts.target;
        qos.min(target.maximum_qos) == QoS::ExactlyOnce && target.window > 1
    }

    #[inline]
    fn forward(&mut self, publish: &Publish, is_dup: bool, outputs: &mut Outputs) {
        // MQTT 3.x may resend on an open connection. The answer is given or on its way.
        if publish.id.is_some_and(|id| *self.flow(id) != FlowState::Free) {
            return;
        }
        let target = self.parts.target;
        let clears = !is_dup && self.would_clear(publish.qos);
        let [name, properties] = &mut self.scratch;
        let topic = match publish.topic.map(|topic| self.parts.rules.map(topic, name)) {
            Some(Mapped::To(topic)) => topic,
            Some(Mapped::Own) => return self.ack_source(publish.id, publish.qos, outputs),
            _ => return self.refuse(publish, "no topic of the bridge takes it", outputs),
        };
        let qos = publish.qos.min(target.maximum_qos);
        let id = publish.id.filter(|_| qos > QoS::AtMostOnce);
        let packet = OutPublish {
            topic,
            qos,
            id,
            retain: publish.retain && target.retain_available,
            dup: is_dup && id.is_some(),
            expiry_s: publish.properties.expiry_s,
            properties: publish.properties.forwarded(properties),
            payload_bytes: publish.payload.len(),
            ..OutPublish::default()
        };
        if let Err(code) = target.check(&packet) {
            return self.refuse(publish, code.meaning(), outputs);
        }
        if let Some(id) = id {
            let is_poison = is_dup && self.parts.detector.take_poison(id);
            if let Some(deferred) = &mut self.parts.deferred {
                if is_poison || deferred.should_skip(id, is_dup) {
                    deferred.add_poison(id);
                    self.counters.note_deferred(POISON_REASON, deferred.count());
                    *self.flow(id) = FlowState::Deferred;
                    return;
                }
                if deferred.is_behind_denied(id, topic) {
                    deferred.add_denied(id);
                    self.counters
                        .note_deferred(ReasonCode::NOT_AUTHORIZED.meaning(), deferred.count());
                    *self.flow(id) = FlowState::Deferred;
                    return;
                }
            } else if is_poison {
                return self.refuse(publish, POISON_REASON, outputs);
            }
        }
        if let Some(id) = id.filter(|_| clears) {
            put_ack(outputs.target, AckKind::PubRel, id);
        }
        target.encoder.publish(outputs.target, &packet);
        outputs.target.extend_from_slice(publish.payload);
        let Some(id) = id else {
            self.counters.forwarded += 1;
            return self.ack_source(publish.id, publish.qos, outputs);
        };
        *self.flow(id) =
            FlowState::Sent { qos: publish.qos, is_resent: is_dup, was_cleared: clears };
        self.open += 1;
        self.unanswered += 1;
        self.last_sent = id;
        self.clearing += usize::from(clears);
    }

    /// Handles a PUBREL from the source.
    pub fn handle_pubrel(&mut self, id: PacketId, outputs: &mut Outputs) {
        let has_qos_2 = self.parts.target.maximum_qos == QoS::ExactlyOnce;
        match *self.flow(id) {
            // It is free if an earlier connection has had the PUBREC.
            flow @ (FlowState::Free | FlowState::Received) if has_qos_2 => {
                self.open += usize::from(flow == FlowState::Free);
                self.unreleased -= usize::from(flow == FlowState::Received);
                *self.flow(id) = FlowState::Released;
                put_ack(outputs.target, AckKind::PubRel, id);
            }
            FlowState::Free | FlowState::AckedLocally => {
                *self.flow(id) = FlowState::Free;
                put_ack(outputs.source, AckKind::PubComp, id);
            }
            _ => {}
        }
    }

    /// Handles a PUBACK, PUBREC or PUBCOMP from the target. Returns whether a flow waited for it.
    #[inline]
    pub fn handle_ack(&mut self, Ack { kind, id, code }: Ack, outputs: &mut Outputs) -> bool {
        match (kind, *self.flow(id)) {
            (AckKind::PubComp, FlowState::Released) => {
                *self.flow(id) = FlowState::Free;
                self.open -= 1;
                put_ack(outputs.source, AckKind::PubComp, id);
            }
            (
                AckKind::PubAck | AckKind::PubRec,
                FlowState::Sent { qos, is_resent, was_cleared },
            ) => {
                self.parts.detector.note_answer(is_resent);
                self.unanswered -= 1;
                self.clearing -= usize::from(was_cleared);
                // An id that is in use for a message sent again shows that it had arrived.
                let is_known =
                    is_resent && kind == AckKind::PubRec && code == ReasonCode::PACKET_ID_IN_USE;
                let is_refused = code.is_error() && !is_known;
                if is_refused && !code.refuses_message() {
                    *self.flow(id) = FlowState::Deferred;
                    self.open -= 1;
                    self.temporary_refusal = Some(code);
                    return true;
                }
                if let Some(deferred) = &mut self.parts.deferred {
                    if code == ReasonCode::NOT_AUTHORIZED {
                        deferred.add_denied(id);
                        self.counters.note_deferred(code.meaning(), deferred.count());
                        *self.flow(id) = FlowState::Deferred;
                        self.open -= 1;
                        return true;
                    }
                    deferred.note_accepted(id);
                }
                if is_refused {
                    self.counters.count_drop(code.meaning(), None);
                } else {
                    self.counters.forwarded += 1;
                }
                self.ack_source(Some(id), qos, outputs);
                if kind == AckKind::PubRec && qos == QoS::ExactlyOnce && !is_refused {
                    *self.flow(id) = FlowState::Received;
                    self.unreleased += 1;
                } else {
                    self.open -= 1;
                }
            }
            _ => return false,
        }
        true
    }

    /// Acknowledges a message to the source.
    #[inline]
    fn ack_source(&mut self, id: Option<PacketId>, qos: QoS, outputs: &mut Outputs) {
        let Some(id) = id else { return };
        let (kind, flow) = match qos {
            QoS::ExactlyOnce => (AckKind::PubRec, FlowState::AckedLocally),
            _ => (AckKind::PubAck, FlowState::Free),
        };
        *self.flow(id) = flow;
        put_ack(outputs.source, kind, id);
    }

    #[cold]
    fn refuse(&mut self, publish: &Publish, reason: &'static str, outputs: &mut Outputs) {
        self.counters.count_drop(reason, publish.topic.map(|topic| topic.as_str()));
        self.ack_source(publish.id, publish.qos, outputs);
    }

    #[inline]
    fn flow(&mut self, id: PacketId) -> &mut FlowState {
        &mut self.flows[usize::from(id.get())]
    }
}

/// Encodes a successful acknowledgement, which has the same bytes in every version.
#[inline]
fn put_ack(out: &mut Vec<u8>, kind: AckKind, id: PacketId) {
    Encoder::new(Version::V5).ack(out, kind, id, ReasonCode::SUCCESS);
}
