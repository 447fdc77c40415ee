use super::DecodeError;
use super::reader::Reader;
use crate::topic::TopicName;

pub(super) mod id {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0B;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const SERVER_KEEP_ALIVE: u8 = 0x13;
    pub const AUTH_METHOD: u8 = 0x15;
    pub const AUTH_DATA: u8 = 0x16;
    pub const REQUEST_PROBLEM_INFO: u8 = 0x17;
    pub const WILL_DELAY: u8 = 0x18;
    pub const REQUEST_RESPONSE_INFO: u8 = 0x19;
    pub const RESPONSE_INFO: u8 = 0x1A;
    pub const SERVER_REFERENCE: u8 = 0x1C;
    pub const REASON_STRING: u8 = 0x1F;
    pub const RECEIVE_MAXIMUM: u8 = 0x21;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const MAXIMUM_QOS: u8 = 0x24;
    pub const RETAIN_AVAILABLE: u8 = 0x25;
    pub const USER_PROPERTY: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
    pub const WILDCARDS_AVAILABLE: u8 = 0x28;
    pub const SUBSCRIPTION_IDS_AVAILABLE: u8 = 0x29;
    pub const SHARING_AVAILABLE: u8 = 0x2A;
}
use id::*;

/// Returns a bit set of property ids.
pub(super) const fn set(ids: &[u8]) -> u64 {
    match ids {
        [] => 0,
        [id, rest @ ..] => 1 << *id | set(rest),
    }
}

/// The properties that a subscriber gets unaltered: [MQTT-3.3.2-4] and [MQTT-3.3.2-15] to
/// [MQTT-3.3.2-20].
pub(super) const FORWARDED: u64 =
    set(&[PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY]);

/// One property. It has a number, text or data, according to its id.
#[derive(Default)]
pub(super) struct Property<'a> {
    pub id: u8,
    pub number: u32,
    pub text: &'a str,
    pub data: &'a [u8],
    /// Whether its text holds a control character or a noncharacter.
    pub is_disallowed: bool,
}

/// Reads a property section, checks it against the ids `allowed` there, and passes each property to
/// `visit`. Returns the section without its length.
#[inline]
pub(super) fn read<'a>(
    reader: &mut Reader<'a>,
    allowed: u64,
    visit: impl FnMut(Property<'a>),
) -> Result<&'a [u8], DecodeError> {
    read_repeating(reader, allowed, 0, visit)
}

/// Reads like [`read`], but allows the ids in `repeats` more than once. User properties may always
/// repeat.
#[inline]
pub(super) fn read_repeating<'a>(
    reader: &mut Reader<'a>,
    allowed: u64,
    repeats: u64,
    mut visit: impl FnMut(Property<'a>),
) -> Result<&'a [u8], DecodeError> {
    let length = reader.varint()?;
    let section = reader.take(length as usize)?;
    let mut rest = Reader(section);
    let mut seen = 0;
    while !rest.is_empty() {
        let property = read_one(&mut rest, allowed)?;
        if seen & !repeats & (1 << property.id) != 0 && property.id != USER_PROPERTY {
            return Err(DecodeError::BadProperty(property.id));
        }
        seen |= 1u64 << property.id;
        visit(property);
    }
    Ok(section)
}

pub(super) fn read_one<'a>(
    reader: &mut Reader<'a>,
    allowed: u64,
) -> Result<Property<'a>, DecodeError> {
    let id = reader.byte()?;
    if id >= 64 || allowed & (1 << id) == 0 {
        return Err(DecodeError::UnexpectedProperty(id));
    }
    let mut property = Property { id, ..Property::default() };
    match id {
        PAYLOAD_FORMAT | REQUEST_PROBLEM_INFO | REQUEST_RESPONSE_INFO => {
            property.number = reader.byte()?.into();
        }
        MAXIMUM_QOS | RETAIN_AVAILABLE | WILDCARDS_AVAILABLE..=SHARING_AVAILABLE => {
            property.number = reader.byte()?.into();
        }
        RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS | SERVER_KEEP_ALIVE => {
            property.number = reader.u16()?.into();
        }
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => {
            property.number = reader.u32()?;
        }
        SUBSCRIPTION_ID => property.number = reader.varint()?,
        CORRELATION_DATA | AUTH_DATA => property.data = reader.binary()?,
        USER_PROPERTY => {
            let (name, in_name) = reader.scan_string()?;
            let (value, in_value) = reader.scan_string()?;
            property.text = name;
            property.data = value.as_bytes();
            property.is_disallowed = in_name || in_value;
        }
        _ => {
            let (text, is_disallowed) = reader.scan_string()?;
            property.text = text;
            property.is_disallowed = is_disallowed;
        }
    }
    let valid = match id {
        PAYLOAD_FORMAT | REQUEST_PROBLEM_INFO | REQUEST_RESPONSE_INFO => property.number <= 1,
        RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_ID => property.number != 0,
        RESPONSE_TOPIC => TopicName::new(property.text.as_bytes()).is_ok(), // [MQTT-3.3.2-14]
        _ => true,
    };
    if valid { Ok(property) } else { Err(DecodeError::BadProperty(id)) }
}

/// The checked properties of a PUBLISH or a will.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageProperties<'a> {
    pub(super) section: &'a [u8],
    /// Whether some apply only to the hop to the broker, and are not forwarded.
    pub(super) has_hop_properties: bool,
    /// Whether one holds a control character or a noncharacter.
    pub(super) is_disallowed: bool,
    pub expiry_s: Option<u32>,
}

impl<'a> MessageProperties<'a> {
    /// Wraps a section that [`Self::forwarded`] returned.
    pub fn new(section: &'a [u8], expiry_s: Option<u32>) -> Self {
        Self { section, has_hop_properties: false, is_disallowed: false, expiry_s }
    }

    /// Returns the encoded properties that are forwarded to subscribers, in order.
    #[inline]
    pub fn forwarded<'b>(self, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if !self.has_hop_properties {
            return self.section;
        }
        scratch.clear();
        let mut rest = Reader(self.section);
        loop {
            let before = rest.0;
            let Ok(property) = read_one(&mut rest, u64::MAX) else { return scratch };
            if FORWARDED & (1 << property.id) != 0 {
                scratch.extend_from_slice(&before[..before.len() - rest.0.len()]);
            }
        }
    }

    pub(super) fn record(&mut self, property: &Property) {
        self.has_hop_properties |= FORWARDED & (1 << property.id) == 0;
        self.is_disallowed |= property.is_disallowed;
        if property.id == MESSAGE_EXPIRY {
            self.expiry_s = Some(property.number);
        }
    }
}
