//! Decodes the packets that a client receives.

use super::properties::{self, id::*, set};
use super::publish::DUP;
use super::reader::Reader;
use super::{Ack, AckKind, DecodeError, Frame, PacketId, Publish, QoS, ReasonCode, Version};

const REASON_PROPERTIES: u64 = set(&[REASON_STRING, USER_PROPERTY]);

/// A packet that a server may send to a client that began no enhanced authentication.
#[derive(Clone, Copy, Debug)]
pub enum ServerPacket<'a> {
    ConnAck(ServerConnAck<'a>),
    Publish(Publish<'a>),
    Ack(Ack),
    /// A code for each filter: the QoS that was granted, or from 0x80 a refusal.
    SubAck(PacketId, &'a [u8]),
    /// MQTT 3.x has no codes.
    UnsubAck(PacketId, &'a [u8]),
    PingResp,
    /// The reason code, and the reason string if there is one.
    Disconnect(ReasonCode, Option<&'a str>),
}

/// A CONNACK as a client receives it, with the default of each property that it leaves out.
#[derive(Clone, Copy, Debug)]
pub struct ServerConnAck<'a> {
    /// A return code of MQTT 3.x is given as the MQTT 5 code that means the same.
    pub code: ReasonCode,
    pub reason: Option<&'a str>,
    pub session_present: bool,
    pub receive_maximum: u16,
    pub maximum_packet_size: u32,
    pub maximum_qos: QoS,
    pub retain_available: bool,
    pub assigned_client_id: Option<&'a str>,
    pub server_keep_alive_s: Option<u16>,
}

impl<'a> ServerPacket<'a> {
    #[inline(always)]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, DecodeError> {
        frame.check_length(version)?;
        let reader = Reader(frame.body);
        let ack = |kind| read_ack(kind, reader, version).map(Self::Ack);
        match frame.first {
            0x30..=0x3f => Publish::decode::<true>(frame, version).map(Self::Publish),
            0x40 => ack(AckKind::PubAck),
            0x50 => ack(AckKind::PubRec),
            0x62 => ack(AckKind::PubRel),
            0x70 => ack(AckKind::PubComp),
            // MQTT 3.1 sets DUP on a resent PUBREL.
            first if version == Version::V31 && first == 0x62 | DUP => ack(AckKind::PubRel),
            first => Self::decode_control(first, reader, version),
        }
    }

    fn decode_control(
        first: u8,
        mut reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        match first {
            0x20 => ServerConnAck::decode(reader, version).map(Self::ConnAck),
            0x90 | 0xb0 => {
                let id = reader.packet_id()?;
                if version == Version::V5 {
                    properties::read(&mut reader, REASON_PROPERTIES, drop)?;
                }
                let packet = if first == 0x90 { Self::SubAck } else { Self::UnsubAck };
                Ok(packet(id, reader.0))
            }
            0xd0 => reader.finish().map(|()| Self::PingResp),
            0xe0 => {
                let (code, reason) = read_tail(reader, set(&[SERVER_REFERENCE]))?;
                Ok(Self::Disconnect(code, reason))
            }
            _ => Err(DecodeError::Protocol("a packet that a server does not send")),
        }
    }
}

impl<'a> ServerConnAck<'a> {
    fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        const ALLOWED: u64 = REASON_PROPERTIES
            | set(&[SESSION_EXPIRY, RECEIVE_MAXIMUM, MAXIMUM_QOS, RETAIN_AVAILABLE])
            | set(&[MAXIMUM_PACKET_SIZE, ASSIGNED_CLIENT_ID, TOPIC_ALIAS_MAXIMUM])
            | set(&[WILDCARDS_AVAILABLE, SUBSCRIPTION_IDS_AVAILABLE, SHARING_AVAILABLE])
            | set(&[SERVER_KEEP_ALIVE, RESPONSE_INFO, SERVER_REFERENCE, AUTH_METHOD, AUTH_DATA]);
        let flags = reader.byte()?;
        let code = reader.byte()?;
        let mut connack = Self {
            // A server without MQTT 5 answers in its own version, and no code of MQTT 5 is below 0x80.
            code: ReasonCode::from_connect_code(code),
            reason: None,
            session_present: flags & 1 != 0 && version != Version::V31,
            receive_maximum: u16::MAX,
            maximum_packet_size: u32::MAX,
            maximum_qos: QoS::ExactlyOnce,
            retain_available: true,
            assigned_client_id: None,
            server_keep_alive_s: None,
        };
        if version == Version::V5 && !reader.is_empty() {
            properties::read(&mut reader, ALLOWED, |property| match property.id {
                REASON_STRING => connack.reason = Some(property.text),
                RECEIVE_MAXIMUM => connack.receive_maximum = property.number as u16,
                MAXIMUM_PACKET_SIZE => connack.maximum_packet_size = property.number,
                MAXIMUM_QOS if property.number == 0 => connack.maximum_qos = QoS::AtMostOnce,
                MAXIMUM_QOS if property.number == 1 => connack.maximum_qos = QoS::AtLeastOnce,
                RETAIN_AVAILABLE => connack.retain_available = property.number != 0,
                ASSIGNED_CLIENT_ID => connack.assigned_client_id = Some(property.text),
                SERVER_KEEP_ALIVE => connack.server_keep_alive_s = Some(property.number as u16),
                _ => {}
            })?;
        }
        reader.finish().map(|()| connack)
    }
}

/// Reads an acknowledgement with any reason code: brokers send some that the standard does not list,
/// such as 0x95 in PUBACK.
#[inline(always)]
fn read_ack(kind: AckKind, mut reader: Reader, version: Version) -> Result<Ack, DecodeError> {
    let id = reader.packet_id()?;
    let code = match version {
        Version::V5 if !reader.is_empty() => read_tail(reader, 0)?.0,
        _ => reader.finish().map(|()| ReasonCode::SUCCESS)?,
    };
    Ok(Ack { kind, id, code })
}

fn read_tail(mut reader: Reader<'_>, more: u64) -> Result<(ReasonCode, Option<&str>), DecodeError> {
    let code = if reader.is_empty() { 0 } else { reader.byte()? };
    let mut reason = None;
    if !reader.is_empty() {
        properties::read(&mut reader, REASON_PROPERTIES | more, |property| {
            if property.id == REASON_STRING {
                reason = Some(property.text);
            }
        })?;
    }
    reader.finish().map(|()| (ReasonCode(code), reason))
}

impl ReasonCode {
    fn from_connect_code(code: u8) -> Self {
        match code {
            0 | 0x80.. => Self(code),
            1 => Self::UNSUPPORTED_PROTOCOL_VERSION,
            2 => Self::CLIENT_ID_NOT_VALID,
            3 => Self::SERVER_UNAVAILABLE,
            4 => Self::BAD_USER_NAME_OR_PASSWORD,
            5 => Self::NOT_AUTHORIZED,
            _ => Self::UNSPECIFIED_ERROR,
        }
    }

    /// Returns the meaning of the code, for error messages.
    pub(crate) fn meaning(self) -> &'static str {
        match self.0 {
            0x00 => "no reason given",
            0x81 => "malformed packet",
            0x82 => "protocol error",
            0x84 => "unsupported protocol version",
            0x85 => "client id not valid",
            0x86 => "bad user name or password",
            0x87 => "not authorized",
            0x88 => "server unavailable",
            0x89 => "server busy",
            0x8A => "banned",
            0x8B => "server shutting down",
            0x8C => "bad authentication method",
            0x8D => "keep-alive timeout",
            0x8E => "session taken over",
            0x8F => "topic filter invalid",
            0x90 => "topic name invalid",
            0x91 => "packet id in use",
            0x93 => "receive maximum exceeded",
            0x95 => "packet too large",
            0x96 => "message rate too high",
            0x97 => "quota exceeded",
            0x98 => "administrative action",
            0x99 => "payload format invalid",
            0x9A => "retain not supported",
            0x9B => "QoS not supported",
            0x9C | 0x9D => "use another server",
            0x9E => "shared subscriptions not supported",
            0x9F => "connection rate exceeded",
            0xA0 => "maximum connect time",
            0xA2 => "wildcard subscriptions not supported",
            _ => "unspecified error",
        }
    }
}
