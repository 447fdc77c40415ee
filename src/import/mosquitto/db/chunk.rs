//! The chunks of formats 5 and 6. Each starts with a C struct, written as it lay in memory, so its
//! padding and the byte order of its 64-bit fields are those of the machine. The rest is big-endian.

use super::error::Corruption::{self, Malformed};
use super::fields::{ChunkReader, Decoded, as_text};
use crate::codec::{
    DecodeError, Frame, Packet, PacketId, QoS, SubscriptionOptions, Version, put_varint,
};
use crate::model::MessageRef;
use crate::topic::{TopicFilter, TopicName};
use std::num::NonZeroU32;

const SETTINGS: u32 = 1;
const MESSAGE: u32 = 2;
const CLIENT_MESSAGE: u32 = 3;
const RETAIN: u32 = 4;
const SUBSCRIPTION: u32 = 5;
const CLIENT: u32 = 6;

/// A struct and up to four strings.
const SMALL_BYTES_MAX: u32 = 64 + 4 * 65_535;
const MQTT_BYTES_MAX: u32 = 268_435_455;
const SUBSCRIPTION_ID: u8 = 0x0b;

pub enum Chunk<'a> {
    Settings,
    /// `lost_properties` is set if it had a property that MQTT forbids, and so is imported with none.
    Message {
        id: u64,
        body: MessageRef<'a>,
        lost_properties: bool,
    },
    ClientMessage {
        client_id: &'a str,
        client_message: ClientMessage,
    },
    Retain {
        message: u64,
    },
    Subscription {
        client_id: &'a str,
        filter: TopicFilter<'a>,
        options: SubscriptionOptions,
    },
    Client(ClientChunk<'a>),
}

pub struct ClientChunk<'a> {
    pub id: &'a str,
    pub user: &'a str,
    pub expiry_s: u32,
    pub expires_at_s: u64,
}

/// A message that is queued or in flight in one session.
#[derive(Clone, Copy)]
pub struct ClientMessage {
    pub message: u64,
    pub packet_id: Option<PacketId>,
    pub subscription_id: Option<NonZeroU32>,
    pub qos: QoS,
    pub retain: bool,
    pub is_outgoing: bool,
    pub delivery: DeliveryState,
}

/// How far an outgoing message has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeliveryState {
    Queued,
    /// The client may have seen its packet id.
    Sent,
    /// Its PUBREC came.
    Received,
}

#[derive(Default)]
pub struct Scratch {
    packet: Vec<u8>,
    properties: Vec<u8>,
}

/// Checks a chunk's kind and length, before any memory is allocated for it.
pub fn check_header(kind: u32, length: u32) -> Decoded<()> {
    let max = match kind {
        MESSAGE => SMALL_BYTES_MAX + MQTT_BYTES_MAX,
        SETTINGS..=CLIENT => SMALL_BYTES_MAX,
        _ => return Err(Corruption::UnknownKind(kind)),
    };
    if length <= max { Ok(()) } else { Err(Corruption::TooLong { kind, length }) }
}

impl<'a> Chunk<'a> {
    pub fn decode(
        kind: u32,
        version: u32,
        bytes: &'a [u8],
        scratch: &'a mut Scratch,
    ) -> Decoded<Self> {
        let fields = &mut ChunkReader(bytes);
        let chunk = match kind {
            SETTINGS => match std::mem::take(&mut fields.0) {
                [_, _, _, _, _, _, _, _, _, 8, padding @ ..] if padding.len() <= 6 => {
                    Self::Settings
                }
                _ => return Err(Malformed("its settings do not say that ids have 8 bytes")),
            },
            MESSAGE => message(fields, scratch)?,
            CLIENT_MESSAGE => client_message(fields)?,
            RETAIN => Self::Retain { message: fields.id()? },
            SUBSCRIPTION => subscription(fields)?,
            _ => Self::Client(client(fields, version)?),
        };
        if fields.0.is_empty() {
            Ok(chunk)
        } else {
            Err(Malformed("a chunk is longer than its fields"))
        }
    }
}

impl ClientMessage {
    pub fn is_exactly_once(self) -> bool {
        self.qos == QoS::ExactlyOnce
    }
}

fn message<'a>(fields: &mut ChunkReader<'a>, scratch: &'a mut Scratch) -> Decoded<Chunk<'a>> {
    let id = fields.id()?;
    let expires_at_s = fields.time()?.ok_or(Malformed("a message's expiry is no time"))?;
    let payload_bytes = fields.u32()? as usize;
    let [_source_packet_id, source_id, source_user, topic, _source_port] = fields.lengths()?;
    let [qos, retain] = fields.array()?;
    fields.take(source_id + source_user)?;
    let topic = TopicName::new(fields.take(topic)?).map_err(Corruption::Topic)?;
    let mut body = MessageRef::new(topic, fields.take(payload_bytes)?, decode_qos(qos)?);
    body.retain = retain != 0;
    body.expires_at_ms = (expires_at_s > 0).then_some(expires_at_s * 1000);
    let properties = properties(std::mem::take(&mut fields.0), scratch)?;
    body.properties = properties.unwrap_or_default();
    Ok(Chunk::Message { id, body, lost_properties: properties.is_none() })
}

/// Has the codec check a message's properties, as those of a PUBLISH. Returns `None` for a value that
/// only Mosquitto accepts.
fn properties<'a>(section: &[u8], scratch: &'a mut Scratch) -> Decoded<Option<&'a [u8]>> {
    if section.is_empty() {
        return Ok(Some(&[]));
    }
    let Scratch { packet, properties } = scratch;
    packet.clear();
    packet.push(0x30);
    put_varint(packet, 3 + section.len() as u64);
    packet.extend([0, 1, b't']);
    packet.extend(section);
    let frame = Frame::split(packet, u32::MAX)
        .ok()
        .flatten()
        .ok_or(Malformed("properties are too long"))?;
    match Packet::decode(frame, Version::V5) {
        Ok(Packet::Publish(publish)) if publish.payload.is_empty() => {
            Ok(Some(publish.properties.forwarded(properties)))
        }
        Ok(_) => Err(Malformed("bytes follow a message's properties")),
        Err(DecodeError::BadProperty(_)) => Ok(None),
        Err(error) => Err(Corruption::Properties(error)),
    }
}

fn client_message<'a>(fields: &mut ChunkReader<'a>) -> Decoded<Chunk<'a>> {
    let message = fields.id()?;
    let [packet_id, id_bytes] = fields.lengths()?;
    let [qos, state, retain_and_dup, direction] = fields.array()?;
    let client_id = fields.text(id_bytes)?;
    let subscription_id = match std::mem::take(&mut fields.0) {
        [] | [0] => None,
        [length, SUBSCRIPTION_ID, digits @ ..]
            if usize::from(*length) == 1 + digits.len() && digits.len() <= 4 =>
        {
            NonZeroU32::new(digits.iter().rfold(0, |sum, digit| sum << 7 | u32::from(digit & 0x7f)))
        }
        _ => return Err(Malformed("a queued message has more than a subscription identifier")),
    };
    // The values of `enum mosquitto_msg_state`.
    let delivery = match state {
        2..=5 => DeliveryState::Sent,
        6 | 9 => DeliveryState::Received,
        0..=11 => DeliveryState::Queued,
        _ => return Err(Corruption::UnknownState(state)),
    };
    let client_message = ClientMessage {
        message,
        packet_id: PacketId::new(packet_id as u16),
        subscription_id,
        qos: decode_qos(qos)?,
        retain: retain_and_dup >> 4 != 0,
        is_outgoing: match direction {
            0 | 1 => direction == 1,
            _ => return Err(Malformed("a queued message goes neither in nor out")),
        },
        delivery,
    };
    Ok(Chunk::ClientMessage { client_id, client_message })
}

fn subscription<'a>(fields: &mut ChunkReader<'a>) -> Decoded<Chunk<'a>> {
    let id = fields.u32()?;
    let [id_bytes, filter_bytes] = fields.lengths()?;
    let [qos, options, _, _] = fields.array()?;
    let client_id = fields.text(id_bytes)?;
    let filter = TopicFilter::new(fields.text(filter_bytes)?);
    let filter = filter.map_err(Corruption::Filter)?;
    let bits = decode_qos(qos)? as u8 | options & !3;
    let options = SubscriptionOptions::from_bits(bits, NonZeroU32::new(id));
    let options = options
        .filter(|_| id <= MQTT_BYTES_MAX)
        .ok_or(Malformed("a subscription has bad options"))?;
    Ok(Chunk::Subscription { client_id, filter, options })
}

fn client<'a>(fields: &mut ChunkReader<'a>, version: u32) -> Decoded<ClientChunk<'a>> {
    // It overflows on a machine with 32-bit times, for a session that never ends.
    let expires_at_s = fields.time()?.unwrap_or(0);
    let expiry_s = fields.u32()?;
    let [_last_packet_id, id_bytes] = fields.lengths()?;
    let [_port, user_bytes] = if version > 5 { fields.lengths()? } else { [0, 0] };
    // The struct is padded to 24 bytes, except on 32-bit x86.
    if version > 5 && fields.0.len() == 4 + id_bytes + user_bytes {
        fields.take(4)?;
    }
    let id = fields.text(id_bytes)?;
    // Mosquitto 2.0.11 gives a client without a user name a length that is left over from the client
    // before it, and writes as many bytes of its memory.
    let user = as_text(fields.take(user_bytes)?).unwrap_or_default();
    if id.is_empty() {
        return Err(Malformed("a client has no id"));
    }
    Ok(ClientChunk { id, user, expiry_s, expires_at_s })
}

fn decode_qos(qos: u8) -> Decoded<QoS> {
    QoS::from_bits(qos).filter(|_| qos <= 2).ok_or(Corruption::Qos(qos))
}
