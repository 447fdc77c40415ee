//! One connection's MQTT.

use super::event::{Delivery, Event};
use super::pipe::Pipe;
use super::target::{Hello, KEEP_ALIVE_S};
use super::{Outcome, Target};
use crate::codec::{Ack, AckKind, Encoder, Frame, OutPublish, PacketId, QoS, ReasonCode};
use crate::codec::{RetainHandling, ServerConnAck, ServerPacket, SubscriptionOptions};
use std::{mem, net};

/// No more is added behind this much that the socket has not taken.
const UNSENT_BYTES_MAX: usize = 256 << 10;
/// Half of the ids, so that none comes round while it is in use.
const UNACKNOWLEDGED_MAX: u16 = u16::MAX / 2;

pub struct Link<'a> {
    pub pipe: Pipe,
    pub target: &'a Target,
    pub keep_alive_s: u16,
    /// The broker has closed its end, which gives no further event.
    pub is_read_closed: bool,
    pub is_to_flush: bool,
    pub is_to_read: bool,
    pub expects_close: bool,
    client_id: String,
    encoder: Encoder,
    /// The start of a packet.
    partial: Vec<u8>,
    last_id: PacketId,
    unacknowledged: u16,
    receive_maximum: u16,
    unanswered: u32,
    /// Pings whose answers nobody waits for.
    heartbeats: u32,
    is_admitted: bool,
}

impl<'a> Link<'a> {
    pub fn open(target: &'a Target, hello: Hello) -> Outcome<Self> {
        let mut pipe = Pipe::open(target)?;
        hello.encode(&target.access, &mut pipe.out);
        Ok(Self {
            pipe,
            target,
            keep_alive_s: KEEP_ALIVE_S,
            is_read_closed: false,
            is_to_flush: false,
            is_to_read: false,
            expects_close: false,
            client_id: hello.client_id,
            encoder: Encoder::new(target.access.version),
            partial: Vec::new(),
            last_id: PacketId::MAX,
            unacknowledged: 0,
            receive_maximum: UNACKNOWLEDGED_MAX,
            unanswered: 0,
            heartbeats: 0,
            is_admitted: false,
        })
    }

    /// For another publish.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.unacknowledged < self.receive_maximum && self.pipe.out.len() < UNSENT_BYTES_MAX
    }

    pub fn unacknowledged(&self) -> u64 {
        self.unacknowledged.into()
    }

    /// The caller adds the payload to what this returns.
    #[inline]
    pub fn publish(
        &mut self,
        topic: &[u8],
        qos: QoS,
        retain: bool,
        payload_bytes: usize,
    ) -> &mut Vec<u8> {
        let id = (qos != QoS::AtMostOnce).then(|| self.next_id());
        self.unacknowledged += u16::from(id.is_some());
        let publish = OutPublish { topic, qos, id, retain, payload_bytes, ..OutPublish::default() };
        self.encoder.publish(&mut self.pipe.out, &publish);
        &mut self.pipe.out
    }

    pub fn subscribe(&mut self, filters: &[String], qos: QoS) {
        let (options, id) = (SubscriptionOptions { qos, ..Default::default() }, self.next_id());
        let filters = filters.iter().map(|filter| (&**filter, options, RetainHandling::Always));
        self.encoder.subscribe(&mut self.pipe.out, id, &filters.collect::<Vec<_>>());
        self.unanswered += 1;
    }

    pub fn unsubscribe(&mut self, filter: &str) {
        let id = self.next_id();
        self.encoder.unsubscribe(&mut self.pipe.out, id, &[filter]);
        self.unanswered += 1;
    }

    pub fn ping(&mut self) {
        self.encoder.pingreq(&mut self.pipe.out);
        self.unanswered += 1;
    }

    pub fn send_heartbeat(&mut self) {
        if self.is_admitted && !self.expects_close {
            self.encoder.pingreq(&mut self.pipe.out);
            self.heartbeats += 1;
        }
    }

    pub fn disconnect(&mut self) {
        self.encoder.client_disconnect(&mut self.pipe.out);
        self.expects_close = true;
    }

    /// Closes our half of the socket.
    pub fn hang_up(&mut self) {
        // It only fails on a socket that has ended, which the next read finds.
        let _ = self.pipe.socket.shutdown(net::Shutdown::Write);
        self.expects_close = true;
    }

    #[inline]
    pub fn receive(
        &mut self,
        bytes: &[u8],
        at_ns: u64,
        handle: &mut impl FnMut(Event) -> Outcome,
    ) -> Outcome {
        let mut partial = mem::take(&mut self.partial);
        if partial.is_empty() {
            let used = self.take_packets(bytes, at_ns, handle)?;
            partial.extend_from_slice(&bytes[used..]);
        } else {
            partial.extend_from_slice(bytes);
            let used = self.take_packets(&partial, at_ns, handle)?;
            partial.drain(..used);
        }
        self.partial = partial;
        Ok(())
    }

    #[cold]
    pub fn failure(&self, cause: impl std::fmt::Display) -> String {
        format!("client {} at {}: {cause}", self.client_id, self.target.dialer)
    }

    /// Returns how many bytes were whole packets.
    fn take_packets(
        &mut self,
        bytes: &[u8],
        at_ns: u64,
        handle: &mut impl FnMut(Event) -> Outcome,
    ) -> Outcome<usize> {
        let mut used = 0;
        let garbled = |link: &Self, error| link.failure(format_args!("the broker sent a {error}"));
        while let Some(frame) =
            Frame::split(&bytes[used..], u32::MAX).map_err(|error| garbled(self, error))?
        {
            used += frame.size;
            let packet = ServerPacket::decode(frame, self.encoder.version);
            match packet.map_err(|error| garbled(self, error))? {
                ServerPacket::Publish(publish) => {
                    if let Some(id) = publish.id {
                        let is_once = publish.qos == QoS::ExactlyOnce;
                        self.ack(if is_once { AckKind::PubRec } else { AckKind::PubAck }, id);
                    }
                    let topic = publish.topic.map_or(&[][..], |topic| topic.as_bytes());
                    let (payload, qos, retain) = (publish.payload, publish.qos, publish.retain);
                    handle(Event::Delivery(Delivery { topic, payload, qos, retain, at_ns }))?;
                }
                ServerPacket::Ack(ack) => self.take_ack(ack)?.map_or(Ok(()), &mut *handle)?,
                other => self.take_answer(other)?.map_or(Ok(()), &mut *handle)?,
            }
        }
        Ok(used)
    }

    #[inline]
    fn take_ack(&mut self, Ack { kind, id, code }: Ack) -> Outcome<Option<Event<'static>>> {
        match kind {
            _ if code.is_error() => return Err(self.refusal("a PUBLISH", code, None)),
            AckKind::PubRec => self.ack(AckKind::PubRel, id),
            AckKind::PubRel => self.ack(AckKind::PubComp, id),
            _ if self.unacknowledged == 0 => {
                return Err(self.failure("the broker acknowledged more than was published"));
            }
            AckKind::PubAck | AckKind::PubComp => {
                self.unacknowledged -= 1;
                return Ok(Some(Event::Acknowledged));
            }
        }
        Ok(None)
    }

    fn take_answer(&mut self, packet: ServerPacket) -> Outcome<Option<Event<'static>>> {
        match packet {
            ServerPacket::ConnAck(connack) if !self.is_admitted => {
                return self.admit(connack).map(Some);
            }
            ServerPacket::Disconnect(..) if self.expects_close => return Ok(None),
            ServerPacket::Disconnect(code, why) => return Err(self.refusal("to go on", code, why)),
            ServerPacket::PingResp if self.heartbeats > 0 => {
                self.heartbeats -= 1;
                return Ok(None);
            }
            ServerPacket::SubAck(_, codes) | ServerPacket::UnsubAck(_, codes)
                if self.unanswered > 0 =>
            {
                if let Some(code) =
                    codes.iter().map(|&code| ReasonCode(code)).find(|code| code.is_error())
                {
                    return Err(self.refusal("a filter", code, None));
                }
            }
            ServerPacket::PingResp if self.unanswered > 0 => {}
            _ => return Err(self.failure("the broker answered a request that was not made")),
        }
        self.unanswered -= 1;
        Ok(Some(Event::Answered))
    }

    fn admit(&mut self, connack: ServerConnAck) -> Outcome<Event<'static>> {
        if connack.code.is_error() {
            return Err(self.refusal("the connection", connack.code, connack.reason));
        }
        self.is_admitted = true;
        self.receive_maximum = connack.receive_maximum.min(UNACKNOWLEDGED_MAX); // [MQTT-3.3.4-7]
        let keep_alive_s = connack.server_keep_alive_s.filter(|&seconds| seconds > 0);
        self.keep_alive_s = keep_alive_s.unwrap_or(KEEP_ALIVE_S);
        Ok(Event::Admitted)
    }

    #[cold]
    fn refusal(&self, what: &str, code: ReasonCode, why: Option<&str>) -> String {
        let (meaning, code) = (code.meaning(), code.value());
        let why = why.map(|why| format!(", {why:?}")).unwrap_or_default();
        self.failure(format_args!("the broker refused {what}: {meaning} ({code:#04x}){why}"))
    }

    #[inline]
    fn ack(&mut self, kind: AckKind, id: PacketId) {
        self.encoder.ack(&mut self.pipe.out, kind, id, ReasonCode::SUCCESS);
    }

    #[inline]
    fn next_id(&mut self) -> PacketId {
        self.last_id = self.last_id.next();
        self.last_id
    }
}
