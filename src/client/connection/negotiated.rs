use super::{ConnectionError, PacketStream, StreamSocket, Wait};
use crate::client::packets;
use crate::codec::{
    Connect, Encoder, OutPublish, PacketId, QoS, ReasonCode, ServerConnAck, ServerPacket,
};
use crate::model::MessageRef;
use std::time::{Duration, Instant};

/// The first byte of a CONNACK.
const CONNACK: u8 = 0x20;

/// What CONNECT and CONNACK have settled for a connection.
#[derive(Clone, Copy)]
pub struct Negotiated {
    pub encoder: Encoder,
    pub session_present: bool,
    /// The broker's Receive Maximum.
    pub window: u16,
    pub maximum_qos: QoS,
    pub retain_available: bool,
    pub(super) keep_alive: Duration,
}

impl Negotiated {
    /// Sends CONNECT and waits for CONNACK.
    pub(super) fn handshake(
        stream: &mut PacketStream<impl StreamSocket>,
        connect: &Connect,
        deadline: Option<Instant>,
        waiter: &mut impl Wait,
    ) -> Result<Self, ConnectionError> {
        connect.encode(&mut stream.output);
        let frame = stream.await_frame(deadline, waiter)?;
        let negotiated = match ServerPacket::decode(frame, connect.version) {
            Ok(ServerPacket::ConnAck(connack)) if connack.code.is_error() => {
                return Err(ConnectionError::Refused(
                    connack.code,
                    connack.reason.map(String::from),
                ));
            }
            Ok(ServerPacket::ConnAck(connack)) => Self::new(connect, &connack),
            Ok(ServerPacket::Disconnect(code, reason)) => {
                return Err(ConnectionError::disconnected(code, reason));
            }
            Err(error) if frame.first == CONNACK => return Err(error.into()),
            _ => return Err(ConnectionError::NotMqtt),
        };
        let size = frame.size;
        stream.input.consume(size);
        Ok(negotiated)
    }

    /// Fails with the broker's reason code if CONNACK has ruled the packet out.
    #[inline]
    pub fn check(&self, publish: &OutPublish) -> Result<(), ReasonCode> {
        // [MQTT-3.2.2-11] [MQTT-3.2.2-14] [MQTT-3.2.2-15]
        if publish.qos > self.maximum_qos {
            Err(ReasonCode::QOS_NOT_SUPPORTED)
        } else if publish.retain && !self.retain_available {
            Err(ReasonCode::RETAIN_NOT_SUPPORTED)
        } else if !self.encoder.accepts(publish) {
            Err(ReasonCode::PACKET_TOO_LARGE)
        } else {
            Ok(())
        }
    }

    /// Encodes a message with as much of its QoS and retain flag as the broker allows, and returns
    /// the QoS.
    pub fn encode_downgraded(
        &self,
        out: &mut Vec<u8>,
        mut message: MessageRef,
        id: PacketId,
    ) -> QoS {
        message.qos = message.qos.min(self.maximum_qos);
        message.retain &= self.retain_available;
        self.encoder.publish(out, &packets::to_publish(&message, id));
        out.extend_from_slice(message.payload);
        message.qos
    }

    fn new(connect: &Connect, connack: &ServerConnAck) -> Self {
        let keep_alive_s = connack.server_keep_alive_s.unwrap_or(connect.keep_alive_s);
        Self {
            encoder: Encoder::for_server(connect.version, connack),
            session_present: connack.session_present,
            window: connack.receive_maximum,
            maximum_qos: connack.maximum_qos,
            retain_available: connack.retain_available,
            keep_alive: Duration::from_secs(keep_alive_s.into()), // [MQTT-3.2.2-21]
        }
    }
}
