//! The MQTT state of one connection.

use super::event::{PoolEvent, ReceivedMessage};
use super::socket::{LayeredSocket, SocketEnd};
use super::target::{ConnectParams, KEEP_ALIVE_S};
use super::{BenchError, BenchResult, BenchTarget};
use crate::codec::{Ack, AckKind, Encoder, Frame, OutPublish, PacketId, QoS, ReasonCode};
use crate::codec::{DecodeError, Publish};
use crate::codec::{RetainHandling, ServerConnAck, ServerPacket, SubscriptionOptions};
use std::{mem, net};

/// A client stops publishing while this many bytes wait for the socket.
const UNSENT_BYTES_MAX: usize = 256 << 10;
/// Half of the packet ids, so that none is reused while it is in flight.
const UNACKNOWLEDGED_MAX: u16 = u16::MAX / 2;

pub struct BenchClient<'a> {
    pub socket: LayeredSocket,
    pub target: &'a BenchTarget,
    pub keep_alive_s: u16,
    /// Whether the broker has closed its end. `epoll` reports that only once.
    pub is_read_closed: bool,
    pub is_queued_for_flush: bool,
    pub is_queued_for_read: bool,
    pub expects_close: bool,
    client_id: String,
    encoder: Encoder,
    /// The start of an incomplete packet.
    partial: Vec<u8>,
    last_id: PacketId,
    unacknowledged: u16,
    receive_maximum: u16,
    unanswered: u32,
    /// How many keep-alive pings are unanswered. Their replies cause no event.
    heartbeats: u32,
    is_connected: bool,
}

/// A connection that failed.
#[derive(Debug, thiserror::Error)]
#[error("client {client_id} at {url}: {cause}")]
pub struct ClientError {
    client_id: String,
    url: String,
    cause: ClientFailure,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientFailure {
    #[error(transparent)]
    Ended(#[from] SocketEnd),
    #[error("the broker sent a {0}")]
    Decode(#[from] DecodeError),
    #[error("the broker acknowledged more than was published")]
    UnexpectedAck,
    #[error("the broker answered a request that was not made")]
    UnexpectedReply,
    #[error(
        "the broker refused {what}: {} ({:#04x}){}",
        code.meaning(),
        code.value(),
        reason.as_ref().map(|reason| format!(", {reason:?}")).unwrap_or_default()
    )]
    Refused { what: &'static str, code: ReasonCode, reason: Option<String> },
}

impl<'a> BenchClient<'a> {
    pub fn open(target: &'a BenchTarget, params: ConnectParams) -> BenchResult<Self> {
        let mut socket = LayeredSocket::open(target)?;
        params.encode(&target.options, &mut socket.out);
        Ok(Self {
            socket,
            target,
            keep_alive_s: KEEP_ALIVE_S,
            is_read_closed: false,
            is_queued_for_flush: false,
            is_queued_for_read: false,
            expects_close: false,
            client_id: params.client_id,
            encoder: Encoder::new(target.options.version),
            partial: Vec::new(),
            last_id: PacketId::MAX,
            unacknowledged: 0,
            receive_maximum: UNACKNOWLEDGED_MAX,
            unanswered: 0,
            heartbeats: 0,
            is_connected: false,
        })
    }

    /// Returns whether the client may publish another message.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.unacknowledged < self.receive_maximum && self.socket.out.len() < UNSENT_BYTES_MAX
    }

    pub fn unacknowledged(&self) -> u64 {
        self.unacknowledged.into()
    }

    /// Writes a PUBLISH up to its payload, and returns the buffer to which the caller appends that.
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
        self.encoder.publish(&mut self.socket.out, &publish);
        &mut self.socket.out
    }

    pub fn subscribe(&mut self, filters: &[String], qos: QoS) {
        let options = SubscriptionOptions { qos, ..Default::default() };
        let id = self.next_id();
        let filters = filters.iter().map(|filter| (&**filter, options, RetainHandling::Always));
        self.encoder.subscribe(&mut self.socket.out, id, &filters.collect::<Vec<_>>());
        self.unanswered += 1;
    }

    pub fn unsubscribe(&mut self, filter: &str) {
        let id = self.next_id();
        self.encoder.unsubscribe(&mut self.socket.out, id, &[filter]);
        self.unanswered += 1;
    }

    pub fn ping(&mut self) {
        self.encoder.pingreq(&mut self.socket.out);
        self.unanswered += 1;
    }

    pub fn send_heartbeat(&mut self) {
        if self.is_connected && !self.expects_close {
            self.encoder.pingreq(&mut self.socket.out);
            self.heartbeats += 1;
        }
    }

    pub fn disconnect(&mut self) {
        self.encoder.client_disconnect(&mut self.socket.out);
        self.expects_close = true;
    }

    /// Closes our half of the socket.
    pub fn hang_up(&mut self) {
        // It only fails on a socket that has ended, which the next read finds.
        let _ = self.socket.stream.shutdown(net::Shutdown::Write);
        self.expects_close = true;
    }

    #[inline]
    pub fn receive(
        &mut self,
        bytes: &[u8],
        at_ns: u64,
        handle: &mut impl FnMut(PoolEvent) -> BenchResult,
    ) -> BenchResult {
        let mut partial = mem::take(&mut self.partial);
        if partial.is_empty() {
            let used = self.handle_packets(bytes, at_ns, handle)?;
            partial.extend_from_slice(&bytes[used..]);
        } else {
            partial.extend_from_slice(bytes);
            let used = self.handle_packets(&partial, at_ns, handle)?;
            partial.drain(..used);
        }
        self.partial = partial;
        Ok(())
    }

    #[cold]
    pub fn failure(&self, cause: impl Into<ClientFailure>) -> BenchError {
        let client_id = self.client_id.clone();
        let url = self.target.dialer.to_string();
        Box::new(ClientError { client_id, url, cause: cause.into() }).into()
    }

    /// Handles the complete packets in `bytes`, and returns their total size.
    fn handle_packets(
        &mut self,
        bytes: &[u8],
        at_ns: u64,
        handle: &mut impl FnMut(PoolEvent) -> BenchResult,
    ) -> BenchResult<usize> {
        let mut used = 0;

        while let Some(frame) =
            Frame::split(&bytes[used..], u32::MAX).map_err(|error| self.failure(error))?
        {
            used += frame.size;
            let packet = ServerPacket::decode(frame, self.encoder.version);
            match packet.map_err(|error| self.failure(error))? {
                ServerPacket::Publish(publish) => {
                    if let Some(id) = publish.id {
                        let is_once = publish.qos == QoS::ExactlyOnce;
                        self.ack(if is_once { AckKind::PubRec } else { AckKind::PubAck }, id);
                    }
                    let topic = publish.topic.map_or(&[][..], |topic| topic.as_bytes());
                    let Publish { payload, qos, retain, .. } = publish;
                    handle(PoolEvent::Delivery(ReceivedMessage {
                        topic,
                        payload,
                        qos,
                        retain,
                        at_ns,
                    }))?;
                }
                ServerPacket::Ack(ack) => {
                    if let Some(event) = self.handle_ack(ack)? {
                        handle(event)?;
                    }
                }
                other => {
                    if let Some(event) = self.handle_reply(other)? {
                        handle(event)?;
                    }
                }
            }
        }
        Ok(used)
    }

    #[inline]
    fn handle_ack(
        &mut self,
        Ack { kind, id, code }: Ack,
    ) -> BenchResult<Option<PoolEvent<'static>>> {
        match kind {
            _ if code.is_error() => return Err(self.refusal("a PUBLISH", code, None)),
            AckKind::PubRec => self.ack(AckKind::PubRel, id),
            AckKind::PubRel => self.ack(AckKind::PubComp, id),
            _ if self.unacknowledged == 0 => {
                return Err(self.failure(ClientFailure::UnexpectedAck));
            }
            AckKind::PubAck | AckKind::PubComp => {
                self.unacknowledged -= 1;
                return Ok(Some(PoolEvent::Acknowledged));
            }
        }
        Ok(None)
    }

    fn handle_reply(&mut self, packet: ServerPacket) -> BenchResult<Option<PoolEvent<'static>>> {
        match packet {
            ServerPacket::ConnAck(connack) if !self.is_connected => {
                return self.handle_connack(connack).map(Some);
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
            _ => return Err(self.failure(ClientFailure::UnexpectedReply)),
        }
        self.unanswered -= 1;
        Ok(Some(PoolEvent::Answered))
    }

    fn handle_connack(&mut self, connack: ServerConnAck) -> BenchResult<PoolEvent<'static>> {
        if connack.code.is_error() {
            return Err(self.refusal("the connection", connack.code, connack.reason));
        }
        self.is_connected = true;
        self.receive_maximum = connack.receive_maximum.min(UNACKNOWLEDGED_MAX); // [MQTT-3.3.4-7]
        let keep_alive_s = connack.server_keep_alive_s.filter(|&seconds| seconds > 0);
        self.keep_alive_s = keep_alive_s.unwrap_or(KEEP_ALIVE_S);
        Ok(PoolEvent::Connected)
    }

    #[cold]
    fn refusal(&self, what: &'static str, code: ReasonCode, reason: Option<&str>) -> BenchError {
        self.failure(ClientFailure::Refused { what, code, reason: reason.map(Into::into) })
    }

    #[inline]
    fn ack(&mut self, kind: AckKind, id: PacketId) {
        self.encoder.ack(&mut self.socket.out, kind, id, ReasonCode::SUCCESS);
    }

    #[inline]
    fn next_id(&mut self) -> PacketId {
        self.last_id = self.last_id.next();
        self.last_id
    }
}
