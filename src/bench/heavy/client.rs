//! A connection that follows a script, in steps that each move about `STEP_BYTES` each way.

use super::script::{Action, Script};
use crate::bench::client::ClientFailure;
use crate::bench::socket::{LayeredSocket, ReadStatus, SocketEnd};
use crate::bench::{BenchError, BenchResult, BenchTarget};
use crate::codec::{DecodeError, Encoder, Frame, OutPublish, PacketId, QoS, ReasonCode};
use crate::codec::{RetainHandling, ServerPacket, SubscriptionOptions};
use mio::event::Event;
use mio::{Interest, Registry, Token};
use socket2::SockRef;
use std::mem;

const STEP_BYTES: usize = 32 << 10;
/// Paused clients would otherwise fill the kernel's TCP memory, which all connections share.
const SEND_BUFFER_BYTES: usize = 128 << 10;
const UNANSWERED_MAX: u16 = 256;
/// The most that a PUBLISH has besides its topic and its payload.
const PUBLISH_OVERHEAD_BYTES: usize = 10;
const PUBLISH_TYPE: u8 = 3;

/// What became of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It came to the end of its script, and nothing was refused.
    Served,
    /// The broker refused its CONNECT, a filter or a message.
    Refused,
    /// The broker closed its connection.
    Disconnected,
    /// It has not come to the end of its script.
    Waiting,
}

/// The buffers that all clients share.
pub struct StepBuffers {
    /// Every payload is a repetition of these bytes.
    payload: Box<[u8]>,
    raw: Box<[u8]>,
    plain: Vec<u8>,
}

pub struct HeavyClient {
    /// This is `None` once the connection has ended.
    socket: Option<LayeredSocket>,
    next_action: Option<Action>,
    later_actions: Box<dyn Iterator<Item = Action>>,
    phase: Phase,
    encoder: Encoder,
    limits: BrokerLimits,
    last_id: PacketId,
    unanswered: u16,
    /// How much of the current PUBLISH's payload is still to be written.
    unwritten_bytes: usize,
    /// The start of an incomplete packet.
    partial: Vec<u8>,
    /// How much of the current delivery is still to be read and discarded.
    unread_bytes: usize,
    is_readable: bool,
    is_closed: bool,
    /// The first refusal.
    refusal: Option<ClientFailure>,
    /// Why the connection ended, unless the script ended it.
    disconnect: Option<ClientFailure>,
    sent_bytes: u64,
    deliveries: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    Reading,
    NotReading,
    /// The client has begun a packet that it will not complete.
    InPacket,
    Disconnecting,
}

/// What the broker's CONNACK allows.
#[derive(Default)]
struct BrokerLimits {
    unanswered: u16,
    packet_bytes: usize,
    has_qos_1: bool,
    has_retain: bool,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Served, Self::Refused, Self::Disconnected, Self::Waiting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Refused => "refused",
            Self::Disconnected => "disconnected",
            Self::Waiting => "waiting",
        }
    }
}

impl Default for StepBuffers {
    fn default() -> Self {
        let mut payload = vec![0; STEP_BYTES];
        fastrand::Rng::new().fill(&mut payload);
        Self { payload: payload.into(), raw: vec![0; STEP_BYTES].into(), plain: Vec::new() }
    }
}

impl HeavyClient {
    pub fn open(
        target: &BenchTarget,
        mut script: Script,
        registry: &Registry,
        token: Token,
    ) -> BenchResult<Self> {
        let mut socket = LayeredSocket::open(target)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut socket.stream, token, interest).map_err(BenchError::Epoll)?;
        // The client also works with the default size.
        let _ = SockRef::from(&socket.stream).set_send_buffer_size(SEND_BUFFER_BYTES);
        script.connect.encode(&target.options, &mut socket.out);
        Ok(Self {
            sent_bytes: socket.out.len() as u64,
            socket: Some(socket),
            next_action: script.actions.next(),
            later_actions: script.actions,
            phase: Phase::Connecting,
            encoder: Encoder::new(target.options.version),
            limits: BrokerLimits::default(),
            last_id: PacketId::MAX,
            unanswered: 0,
            unwritten_bytes: 0,
            partial: Vec::new(),
            unread_bytes: 0,
            is_readable: false,
            is_closed: false,
            refusal: None,
            disconnect: None,
            deliveries: 0,
        })
    }

    pub fn handle_event(&mut self, event: &Event) {
        self.is_closed |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable();
    }

    /// Reads once and writes once. Returns whether another step can follow without an event.
    pub fn step(&mut self, buffers: &mut StepBuffers) -> bool {
        let Some(mut socket) = self.socket.take() else { return false };
        if self.wants_read()
            && let Err(cause) = self.read(&mut socket, buffers)
        {
            match self.phase {
                Phase::Disconnecting => {}
                Phase::Connecting if self.refusal.is_some() => {}
                _ => self.disconnect = Some(cause),
            }
            return false;
        }
        let mut has_work = socket.has_unsent();
        if !has_work {
            match self.take_due_action() {
                Some(Action::HangUp) => return false,
                Some(action) => {
                    self.begin(action, &mut socket.out);
                    has_work = true;
                }
                None => has_work = self.unwritten_bytes > 0,
            }
            let bytes = self.unwritten_bytes.min(STEP_BYTES);
            socket.out.extend_from_slice(&buffers.payload[..bytes]);
            self.unwritten_bytes -= bytes;
            self.sent_bytes += socket.out.len() as u64;
        }
        self.is_closed |= !socket.flush();
        let can_write = has_work && !socket.has_unsent();
        self.socket = Some(socket);
        can_write || self.wants_read()
    }

    /// Queues a PINGREQ if the client is idle, and returns whether it did. Besides keeping the
    /// connection alive, that shows a close to a client that does not read.
    pub fn send_heartbeat(&mut self) -> bool {
        let is_idle = self.unwritten_bytes == 0
            && self.unanswered == 0
            && matches!(self.phase, Phase::Reading | Phase::NotReading);
        let Some(socket) = self.socket.as_mut().filter(|_| is_idle) else { return false };
        self.encoder.pingreq(&mut socket.out);
        true
    }

    pub fn is_connecting(&self) -> bool {
        self.socket.is_some() && self.phase == Phase::Connecting
    }

    /// Returns whether the script or the connection has ended.
    pub fn is_finished(&self) -> bool {
        self.socket.is_none()
            || (!matches!(self.phase, Phase::Connecting | Phase::Disconnecting)
                && self.next_action.is_none()
                && self.unwritten_bytes == 0
                && self.unanswered == 0)
    }

    pub fn outcome(&self) -> Outcome {
        if self.disconnect.is_some() {
            Outcome::Disconnected
        } else if self.refusal.is_some() {
            Outcome::Refused
        } else if self.is_finished() {
            Outcome::Served
        } else {
            Outcome::Waiting
        }
    }

    /// Returns why the client was disconnected or refused.
    pub fn cause(&self) -> Option<&ClientFailure> {
        self.disconnect.as_ref().or(self.refusal.as_ref())
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    pub fn deliveries(&self) -> u64 {
        self.deliveries
    }

    /// Returns the next action, unless it has to wait.
    fn take_due_action(&mut self) -> Option<Action> {
        let is_due = match self.next_action.as_ref()? {
            _ if self.phase == Phase::Connecting || self.unwritten_bytes > 0 => false,
            Action::Subscribe { .. } | Action::Publish { .. } | Action::PublishPartly { .. } => {
                self.unanswered < self.limits.unanswered // [MQTT-3.3.4-7]
            }
            Action::AwaitDeliveries(count) => self.deliveries >= *count || self.refusal.is_some(),
            Action::StopReading | Action::HangUp | Action::Disconnect => self.unanswered == 0,
        };
        if is_due { mem::replace(&mut self.next_action, self.later_actions.next()) } else { None }
    }

    /// Writes an action's packet, up to its payload.
    fn begin(&mut self, action: Action, out: &mut Vec<u8>) {
        match action {
            Action::Subscribe { filters, qos } => self.subscribe(&filters, qos, out),
            Action::Publish { topic, payload_bytes, retain } => {
                self.publish(&topic, payload_bytes, retain, out);
            }
            Action::PublishPartly { topic, payload_bytes } => {
                self.publish(&topic, payload_bytes, false, out);
                self.unwritten_bytes = self.unwritten_bytes.saturating_sub(1);
                self.unanswered = 0;
                self.phase = Phase::InPacket;
            }
            Action::StopReading => self.phase = Phase::NotReading,
            Action::Disconnect => {
                self.encoder.client_disconnect(out);
                self.phase = Phase::Disconnecting;
            }
            Action::AwaitDeliveries(_) | Action::HangUp => {}
        }
    }

    fn subscribe(&mut self, filters: &[String], qos: QoS, out: &mut Vec<u8>) {
        let options = SubscriptionOptions { qos, ..Default::default() };
        let filters = filters.iter().map(|filter| (&**filter, options, RetainHandling::Always));
        let start = out.len();
        self.last_id = self.last_id.next();
        self.encoder.subscribe(out, self.last_id, &filters.collect::<Vec<_>>());
        if out.len() - start > self.limits.packet_bytes {
            out.truncate(start); // [MQTT-3.2.2-15]
            self.note_refusal("a SUBSCRIBE", ReasonCode::PACKET_TOO_LARGE, None);
        } else {
            self.unanswered += 1;
        }
    }

    fn publish(&mut self, topic: &str, payload_bytes: usize, retain: bool, out: &mut Vec<u8>) {
        let room = self.limits.packet_bytes.checked_sub(topic.len() + PUBLISH_OVERHEAD_BYTES);
        let Some(room) = room else {
            return self.note_refusal("a PUBLISH", ReasonCode::PACKET_TOO_LARGE, None);
        };
        // [MQTT-3.2.2-14]
        if retain && !self.limits.has_retain {
            return self.note_refusal("a PUBLISH", ReasonCode::RETAIN_NOT_SUPPORTED, None);
        }
        // [MQTT-3.2.2-11]
        let qos = if self.limits.has_qos_1 { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        self.last_id = self.last_id.next();
        let id = self.limits.has_qos_1.then_some(self.last_id);
        let topic = topic.as_bytes();
        let payload_bytes = payload_bytes.min(room);
        let publish = OutPublish { topic, qos, id, retain, payload_bytes, ..OutPublish::default() };
        self.encoder.publish(out, &publish);
        self.unwritten_bytes = payload_bytes;
        self.unanswered += u16::from(id.is_some() && self.phase != Phase::NotReading);
    }

    /// A closed socket is always read, since it may hold the broker's reason.
    fn wants_read(&self) -> bool {
        self.is_closed || (self.is_readable && self.phase != Phase::NotReading)
    }

    /// Reads once, and fails if the connection has ended.
    fn read(
        &mut self,
        socket: &mut LayeredSocket,
        buffers: &mut StepBuffers,
    ) -> Result<(), ClientFailure> {
        let (bytes, status) = socket.read(&mut buffers.raw, &mut buffers.plain);
        let skipped = self.unread_bytes.min(bytes.len());
        self.unread_bytes -= skipped;
        let mut partial = mem::take(&mut self.partial);
        partial.extend_from_slice(&bytes[skipped..]);
        let used = self.handle_packets(&partial)?;
        partial.drain(..used);
        self.partial = partial;
        match status {
            ReadStatus::Drained => self.is_readable = false,
            ReadStatus::More => {}
            ReadStatus::Ended(cause) => return Err(cause.into()),
        }
        Ok(())
    }

    /// Handles the replies in `bytes`, skips the deliveries, and returns how many bytes that used.
    fn handle_packets(&mut self, bytes: &[u8]) -> Result<usize, ClientFailure> {
        let mut used = 0;
        while let Some(&first) = bytes.get(used) {
            // With a limit of 0, a delivery's size is known from its header alone.
            let limit = if first >> 4 == PUBLISH_TYPE { 0 } else { u32::MAX };
            match Frame::split(&bytes[used..], limit) {
                Ok(None) => break,
                Ok(Some(frame)) => {
                    used += frame.size;
                    self.handle_reply(ServerPacket::decode(frame, self.encoder.version)?)?;
                }
                Err(DecodeError::TooLarge { size, .. }) => {
                    let present = (size as usize).min(bytes.len() - used);
                    used += present;
                    self.unread_bytes = size as usize - present;
                    self.deliveries += 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(used)
    }

    fn handle_reply(&mut self, packet: ServerPacket) -> Result<(), ClientFailure> {
        match packet {
            ServerPacket::ConnAck(connack) if connack.code.is_error() => {
                self.note_refusal("the connection", connack.code, connack.reason);
                return Err(SocketEnd::Closed.into());
            }
            ServerPacket::ConnAck(connack) => {
                self.phase = Phase::Reading;
                self.limits = BrokerLimits {
                    unanswered: connack.receive_maximum.min(UNANSWERED_MAX),
                    packet_bytes: connack.maximum_packet_size as usize,
                    has_qos_1: connack.maximum_qos != QoS::AtMostOnce,
                    has_retain: connack.retain_available,
                };
            }
            ServerPacket::Ack(ack) => self.handle_answer("a PUBLISH", &[ack.code.value()]),
            ServerPacket::SubAck(_, codes) => self.handle_answer("a filter", codes),
            ServerPacket::Disconnect(code, reason) => {
                let reason = reason.map(Into::into);
                return Err(ClientFailure::Refused { what: "to go on", code, reason });
            }
            ServerPacket::Publish(_) | ServerPacket::UnsubAck(..) | ServerPacket::PingResp => {}
        }
        Ok(())
    }

    fn handle_answer(&mut self, what: &'static str, codes: &[u8]) {
        self.unanswered = self.unanswered.saturating_sub(1);
        if let Some(code) = codes.iter().map(|&code| ReasonCode(code)).find(|code| code.is_error())
        {
            self.note_refusal(what, code, None);
        }
    }

    fn note_refusal(&mut self, what: &'static str, code: ReasonCode, reason: Option<&str>) {
        let reason = reason.map(Into::into);
        self.refusal.get_or_insert(ClientFailure::Refused { what, code, reason });
    }
}
