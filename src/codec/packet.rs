use super::properties::{self, id::*, set};
use super::publish::DUP;
use super::reader::Reader;
use super::{AckKind, DecodeError, Frame, PacketId, Publish, ReasonCode, Version};
use super::{Subscribe, Unsubscribe};

/// A packet that a client may send after CONNECT.
#[derive(Clone, Copy, Debug)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    Ack(Ack),
    Subscribe(Subscribe<'a>),
    Unsubscribe(Unsubscribe<'a>),
    PingReq,
    Disconnect(Disconnect),
    Auth(Auth<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub kind: AckKind,
    pub id: PacketId,
    pub code: ReasonCode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disconnect {
    pub code: ReasonCode,
    pub session_expiry_s: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auth<'a> {
    pub code: ReasonCode,
    pub method: Option<&'a str>,
    pub data: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, DecodeError> {
        match Ack::decode_frame(frame, version) {
            Some(ack) => ack.map(Self::Ack),
            None if frame.is_publish() => {
                Publish::decode::<false>(frame, version).map(Self::Publish)
            }
            None => {
                frame.check_length(version)?;
                Self::decode_control(frame.first, Reader(frame.body), version)
            }
        }
    }

    /// Decodes a SUBSCRIBE or an UNSUBSCRIBE that has been decoded before, and does not check its list
    /// again.
    pub fn decode_again(frame: Frame<'a>, version: Version) -> Result<Self, DecodeError> {
        let reader = Reader(frame.body);
        if frame.is_subscribe() {
            Subscribe::decode_head(reader, version).map(Self::Subscribe)
        } else {
            Unsubscribe::decode_head(reader, version).map(Self::Unsubscribe)
        }
    }

    fn decode_control(
        first: u8,
        reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        // MQTT 3.1 sets DUP on a resent PUBREL, SUBSCRIBE or UNSUBSCRIBE.
        match if version == Version::V31 { first & !DUP } else { first } {
            0x62 => Ack::decode(AckKind::PubRel, reader, version).map(Self::Ack),
            0x82 => Subscribe::decode(reader, version).map(Self::Subscribe),
            0xa2 => Unsubscribe::decode(reader, version).map(Self::Unsubscribe),
            0xc0 => reader.finish().map(|()| Self::PingReq),
            0xe0 => Disconnect::decode(reader, version).map(Self::Disconnect),
            0xf0 if version == Version::V5 => Auth::decode(reader).map(Self::Auth),
            _ => Err(match first >> 4 {
                1 => DecodeError::Protocol("a second CONNECT"), // [MQTT-3.1.0-2]
                2 | 9 | 11 | 13 => DecodeError::Protocol("a packet that only a server sends"),
                0 | 15 => DecodeError::Malformed("reserved packet type or flags"),
                _ => DecodeError::Malformed("reserved flags are wrong"), // [MQTT-2.1.3-1]
            }),
        }
    }
}

impl Ack {
    /// Returns the answer to a PUBLISH at QoS 1 or 2.
    #[inline(always)]
    pub fn for_publish(qos: super::QoS, id: PacketId, code: ReasonCode) -> Self {
        let kind = if qos == super::QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
        Self { kind, id, code }
    }

    /// Splits an acknowledgement without a reason code off the start of `bytes`. This form is the
    /// same in every version.
    #[inline(always)]
    pub fn split_plain(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[first, 2, high, low], rest) = bytes.split_first_chunk()? else { return None };
        let kind = AckKind::from_first_byte(first)?;
        let id = PacketId::new(u16::from_be_bytes([high, low]))?;
        Some((Self { kind, id, code: ReasonCode::SUCCESS }, rest))
    }

    /// Decodes an acknowledgement, or returns `None` for a packet of another kind.
    #[inline(always)]
    pub fn decode_frame(frame: Frame, version: Version) -> Option<Result<Self, DecodeError>> {
        let kind = AckKind::from_first_byte(frame.first)?;
        Some(
            frame
                .check_length(version)
                .and_then(|()| Self::decode(kind, Reader(frame.body), version)),
        )
    }

    #[inline(always)]
    fn decode(kind: AckKind, mut reader: Reader, version: Version) -> Result<Self, DecodeError> {
        let id = reader.packet_id()?;
        if reader.is_empty() {
            return Ok(Self { kind, id, code: ReasonCode::SUCCESS });
        }
        let codes: &[u8] = match kind {
            AckKind::PubAck | AckKind::PubRec => {
                &[0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99]
            }
            AckKind::PubRel | AckKind::PubComp => &[0x00, 0x92],
        };
        Ok(Self { kind, id, code: read_tail(reader, version, codes, 0, drop)? })
    }
}

impl Disconnect {
    fn decode(reader: Reader, version: Version) -> Result<Self, DecodeError> {
        const CODES: &[u8] =
            &[0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99];
        let mut session_expiry_s = None;
        let allowed = set(&[SESSION_EXPIRY, SERVER_REFERENCE]);
        let code = read_tail(reader, version, CODES, allowed, |property| {
            if property.id == SESSION_EXPIRY {
                session_expiry_s = Some(property.number);
            }
        })?;
        Ok(Self { code, session_expiry_s })
    }
}

impl<'a> Auth<'a> {
    fn decode(reader: Reader<'a>) -> Result<Self, DecodeError> {
        let mut method = None;
        let mut data: &[u8] = &[];
        let allowed = set(&[AUTH_METHOD, AUTH_DATA]);
        let code = read_tail(reader, Version::V5, &[0x18, 0x19], allowed, |p| match p.id {
            AUTH_METHOD => method = Some(p.text),
            AUTH_DATA => data = p.data,
            _ => {}
        })?;
        Ok(Self { code, method, data })
    }
}

/// Reads the optional reason code and properties that end several packets.
fn read_tail<'a>(
    mut reader: Reader<'a>,
    version: Version,
    codes: &[u8],
    allowed: u64,
    visit: impl FnMut(properties::Property<'a>),
) -> Result<ReasonCode, DecodeError> {
    if version != Version::V5 || reader.is_empty() {
        return reader.finish().map(|()| ReasonCode::SUCCESS);
    }
    let code = reader.byte()?;
    if !codes.contains(&code) {
        return Err(DecodeError::Protocol("a reason code that the packet cannot have"));
    }
    if !reader.is_empty() {
        properties::read(&mut reader, allowed | set(&[REASON_STRING, USER_PROPERTY]), visit)?;
    }
    reader.finish().map(|()| ReasonCode(code))
}
