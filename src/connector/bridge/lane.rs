//! One direction of a bridge, for one pair of connections: PUBLISH and PUBREL go from the source to
//! the target, and the answers go back. It does no I/O.

use super::kept::Kept;
use super::rules::{Mapped, Rules};
use super::tally::Tally;
use crate::client::link::{Caution, Granted, Loss};
use crate::codec::{Ack, AckKind, Frame, OutPublish, PacketId, Publish, QoS, ReasonCode};
use crate::codec::{Encoder, ServerPacket, Version};
use std::collections::VecDeque;
use std::time::Instant;

/// With this much waiting the source is no longer read. Only an MQTT 3.x source, which cannot be told
/// of a window, gets anywhere near.
const WAITING_BYTES: usize = 64 << 20;

const CLOSES: &str = "the broker closes the connection when it gets it";

pub struct Lane<'a> {
    route: Route<'a>,
    /// Messages wait, and only the flows that are open go on.
    pub is_held: bool,
    /// By packet id.
    steps: Vec<Step>,
    /// Flows that the target has not ended, and those of them that wait for the source's PUBREL.
    open: usize,
    unreleased: usize,
    /// Messages that it has not answered, and the PUBRELs that went ahead of them.
    unanswered: usize,
    clearing: usize,
    last_sent: PacketId,
    /// Whole PUBLISH packets. They are set aside so that the acknowledgements behind them are read.
    waiting: VecDeque<u8>,
    /// `waiting` was full, and only PUBRELs that were still unread could make room. So the source is
    /// read on, and its further messages are passed over: it has them again for the next connection.
    is_overrun: bool,
    /// The target's code for a message that it may take another time.
    pub put_off: Option<ReasonCode>,
    scratch: [Vec<u8>; 2],
    pub tally: Tally,
}

/// What stays the same while the connections last.
pub struct Route<'a> {
    pub rules: &'a Rules,
    pub caution: &'a mut Caution,
    /// Without it, a message that is not authorized or that closes the connection is dropped.
    pub kept: Option<&'a mut Kept>,
    pub source_version: Version,
    pub target: Granted,
}

/// Where packets for the two brokers go.
pub struct Ends<'a> {
    pub source: &'a mut Vec<u8>,
    pub target: &'a mut Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Free,
    /// `qos` is the source's.
    Sent {
        qos: QoS,
        is_resent: bool,
        was_cleared: bool,
    },
    Received,
    Released,
    /// The source has had PUBREC, and the target has no part in the rest.
    Absorbed,
    /// The source gets no answer, and so keeps it for the next connection.
    PutOff,
}

impl<'a> Lane<'a> {
    pub fn new(label: String, route: Route<'a>) -> Self {
        Self {
            route,
            is_held: false,
            steps: vec![Step::Free; 1 << 16],
            open: 0,
            unreleased: 0,
            unanswered: 0,
            clearing: 0,
            last_sent: PacketId::MAX,
            waiting: VecDeque::new(),
            is_overrun: false,
            put_off: None,
            scratch: Default::default(),
            tally: Tally::new(label),
        }
    }

    pub fn wants_input(&self) -> bool {
        self.waiting.len() < WAITING_BYTES || self.is_overrun
    }

    /// All that is left are messages which were passed over.
    pub fn needs_resending(&self) -> bool {
        self.is_overrun && self.waiting.is_empty()
    }

    pub fn is_at_rest(&self) -> bool {
        self.open == 0
    }

    pub fn kept_count(&self) -> usize {
        self.route.kept.as_ref().map_or(0, |kept| kept.count())
    }

    /// When the messages that are kept are due to be tried again.
    pub fn retry_at(&self) -> Option<Instant> {
        self.route.kept.as_ref()?.retry_at()
    }

    pub fn caution(&mut self) -> &mut Caution {
        self.route.caution
    }

    /// The target has closed the connection, perhaps because of a message.
    pub fn note_close(&mut self) {
        self.route.caution.note_close(self.unanswered, self.last_sent);
    }

    /// The connections have ended. The source has all that waits here again, except QoS 0.
    pub fn abandon(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut rest = &*waiting.make_contiguous();
        while let Ok(Some(frame)) = Frame::split(rest, u32::MAX) {
            rest = &rest[frame.size..];
            if QoS::from_bits(frame.first >> 1) == Some(QoS::AtMostOnce) {
                self.tally.count_drop("the link ended ahead of it", None);
            }
        }
    }

    /// A PUBLISH from the source. `bytes` is all of it.
    #[inline]
    pub fn offer(&mut self, publish: &Publish, is_dup: bool, bytes: &[u8], ends: &mut Ends) {
        if self.is_overrun {
            if publish.qos == QoS::AtMostOnce {
                self.tally.count_drop("too much waits ahead of it", None);
            }
        } else if self.waiting.is_empty() && self.has_room(publish.qos) {
            self.forward(publish, is_dup, ends);
        } else {
            self.waiting.extend(bytes);
        }
    }

    /// A PUBLISH from the source that is not valid MQTT. Were the connection ended for it, a retained
    /// or queued one would come again on every next one.
    #[cold]
    pub fn discard(&mut self, qos: QoS, id: Option<PacketId>, ends: &mut Ends) {
        if id.is_none_or(|id| *self.step(id) == Step::Free) {
            self.tally.count_drop("its topic or properties are not valid MQTT", None);
            self.absorb(id, qos, ends);
        }
    }

    /// Forwards what has waited, as far as there is room.
    pub fn catch_up(&mut self, ends: &mut Ends) -> Result<(), Loss> {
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
                ServerPacket::decode(frame, self.route.source_version)?
            {
                if !self.has_room(publish.qos) {
                    self.is_overrun |=
                        waiting.len() >= WAITING_BYTES && self.unreleased == self.open;
                    self.waiting = waiting;
                    break;
                }
                self.forward(&publish, frame.is_dup(), ends);
            }
            waiting.drain(..frame.size);
        }
        Ok(())
    }

    #[inline]
    fn has_room(&self, qos: QoS) -> bool {
        let needed = 1 + usize::from(self.would_clear(qos));
        let fits = self.open + self.clearing + needed <= self.route.target.window.into();
        let is_safe = self.unanswered < self.route.caution.window().into();
        !self.is_held && is_safe && (fits || qos == QoS::AtMostOnce)
    }

    /// The target may hold QoS 2 ids from a session that the source has lost, and would take a new
    /// message under such an id for a repeat. So a PUBREL goes ahead of each. The PUBCOMP that
    /// answers it takes a place in the target's window.
    #[inline]
    fn would_clear(&self, qos: QoS) -> bool {
        let target = &self.route.target;
        qos.min(target.maximum_qos) == QoS::ExactlyOnce && target.window > 1
    }

    #[inline]
    fn forward(&mut self, publish: &Publish, is_dup: bool, ends: &mut Ends) {
        // MQTT 3.x may resend on an open connection. The answer is given or on its way.
        if publish.id.is_some_and(|id| *self.step(id) != Step::Free) {
            return;
        }
        let (target, clears) = (self.route.target, !is_dup && self.would_clear(publish.qos));
        let [name, properties] = &mut self.scratch;
        let topic = match publish.topic.map(|topic| self.route.rules.map(topic, name)) {
            Some(Mapped::To(topic)) => topic,
            Some(Mapped::Own) => return self.absorb(publish.id, publish.qos, ends),
            _ => return self.refuse(publish, "no topic of the bridge takes it", ends),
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
            return self.refuse(publish, code.meaning(), ends);
        }
        if let Some(id) = id {
            let is_condemned = is_dup && self.route.caution.condemns(id);
            if let Some(kept) = &mut self.route.kept {
                if is_condemned || kept.passes_over(id, is_dup) {
                    kept.add_closer(id);
                    self.tally.note_kept(CLOSES, kept.count());
                    return *self.step(id) = Step::PutOff;
                }
                if kept.is_behind_denied(id, topic) {
                    kept.add_denied(id);
                    self.tally.note_kept(ReasonCode::NOT_AUTHORIZED.meaning(), kept.count());
                    return *self.step(id) = Step::PutOff;
                }
            } else if is_condemned {
                return self.refuse(publish, CLOSES, ends);
            }
        }
        if let Some(id) = id.filter(|_| clears) {
            put_ack(ends.target, AckKind::PubRel, id);
        }
        target.encoder.publish(ends.target, &packet);
        ends.target.extend_from_slice(publish.payload);
        let Some(id) = id else {
            self.tally.passed += 1;
            return self.absorb(publish.id, publish.qos, ends);
        };
        *self.step(id) = Step::Sent { qos: publish.qos, is_resent: is_dup, was_cleared: clears };
        (self.open, self.unanswered, self.last_sent) = (self.open + 1, self.unanswered + 1, id);
        self.clearing += usize::from(clears);
    }

    /// A PUBREL from the source.
    pub fn release(&mut self, id: PacketId, ends: &mut Ends) {
        let has_qos_2 = self.route.target.maximum_qos == QoS::ExactlyOnce;
        match *self.step(id) {
            // It is free if an earlier connection has had the PUBREC.
            step @ (Step::Free | Step::Received) if has_qos_2 => {
                self.open += usize::from(step == Step::Free);
                self.unreleased -= usize::from(step == Step::Received);
                *self.step(id) = Step::Released;
                put_ack(ends.target, AckKind::PubRel, id);
            }
            Step::Free | Step::Absorbed => {
                *self.step(id) = Step::Free;
                put_ack(ends.source, AckKind::PubComp, id);
            }
            _ => {}
        }
    }

    /// A PUBACK, PUBREC or PUBCOMP from the target. False if no flow waits for it.
    #[inline]
    pub fn answer(&mut self, Ack { kind, id, code }: Ack, ends: &mut Ends) -> bool {
        match (kind, *self.step(id)) {
            (AckKind::PubComp, Step::Released) => {
                (*self.step(id), self.open) = (Step::Free, self.open - 1);
                put_ack(ends.source, AckKind::PubComp, id);
            }
            (AckKind::PubAck | AckKind::PubRec, Step::Sent { qos, is_resent, was_cleared }) => {
                self.route.caution.note_answer(is_resent);
                self.unanswered -= 1;
                self.clearing -= usize::from(was_cleared);
                // An id that is in use for a message sent again shows that it had arrived.
                let is_known = is_resent && kind == AckKind::PubRec && code.value() == 0x91;
                let is_refused = code.is_error() && !is_known;
                if is_refused && !is_final(code) {
                    (*self.step(id), self.open) = (Step::PutOff, self.open - 1);
                    self.put_off = Some(code);
                    return true;
                }
                if let Some(kept) = &mut self.route.kept {
                    if code == ReasonCode::NOT_AUTHORIZED {
                        kept.add_denied(id);
                        self.tally.note_kept(code.meaning(), kept.count());
                        *self.step(id) = Step::PutOff;
                        self.open -= 1;
                        return true;
                    }
                    kept.note_taken(id);
                }
                if is_refused {
                    self.tally.count_drop(code.meaning(), None);
                } else {
                    self.tally.passed += 1;
                }
                self.absorb(Some(id), qos, ends);
                if kind == AckKind::PubRec && qos == QoS::ExactlyOnce && !is_refused {
                    *self.step(id) = Step::Received;
                    self.unreleased += 1;
                } else {
                    self.open -= 1;
                }
            }
            _ => return false,
        }
        true
    }

    /// Tells the source that its message is taken.
    #[inline]
    fn absorb(&mut self, id: Option<PacketId>, qos: QoS, ends: &mut Ends) {
        let Some(id) = id else { return };
        let (kind, step) = match qos {
            QoS::ExactlyOnce => (AckKind::PubRec, Step::Absorbed),
            _ => (AckKind::PubAck, Step::Free),
        };
        *self.step(id) = step;
        put_ack(ends.source, kind, id);
    }

    #[cold]
    fn refuse(&mut self, publish: &Publish, reason: &'static str, ends: &mut Ends) {
        self.tally.count_drop(reason, publish.topic.map(|topic| topic.as_str()));
        self.absorb(publish.id, publish.qos, ends);
    }

    #[inline]
    fn step(&mut self, id: PacketId) -> &mut Step {
        &mut self.steps[usize::from(id.get())]
    }
}

/// Whether a refusal is about the message itself: its rights, topic, size, payload, retain flag or QoS.
fn is_final(code: ReasonCode) -> bool {
    matches!(code.value(), 0x87 | 0x90 | 0x95 | 0x99..=0x9b)
}

/// Success reads the same in every version.
#[inline]
fn put_ack(out: &mut Vec<u8>, kind: AckKind, id: PacketId) {
    Encoder::new(Version::V5).ack(out, kind, id, ReasonCode::SUCCESS);
}
