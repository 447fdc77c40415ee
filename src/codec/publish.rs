use super::properties::{self, FORWARDED, id::*, set};
use super::reader::Reader;
use super::{DecodeError, Frame, MessageProperties, PacketId, QoS, Version};
use crate::topic::TopicName;

pub(super) const DUP: u8 = 0x08;

#[derive(Clone, Copy, Debug)]
pub struct Publish<'a> {
    /// `None` only if `alias` replaces it.
    pub topic: Option<TopicName<'a>>,
    pub alias: Option<u16>,
    pub qos: QoS,
    /// `None` at QoS 0.
    pub id: Option<PacketId>,
    pub retain: bool,
    pub properties: MessageProperties<'a>,
    pub payload: &'a [u8],
    /// Whether the topic or a property holds a control character or a noncharacter.
    pub has_disallowed_text: bool,
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub fn decode<const FROM_SERVER: bool>(
        frame: Frame<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        frame.check_length(version)?;
        // [MQTT-3.3.1-4]
        let qos = QoS::from_bits(frame.first >> 1).ok_or(DecodeError::Malformed("QoS is 3"))?;
        let mut reader = Reader(frame.body);
        let topic = reader.binary()?;
        let id = match qos {
            QoS::AtMostOnce if frame.first & DUP != 0 && version != Version::V31 => {
                return Err(DecodeError::Malformed("DUP is set at QoS 0")); // [MQTT-3.3.1-2]
            }
            QoS::AtMostOnce => None,
            _ => Some(reader.packet_id()?),
        };
        let (properties, alias) = match (version, reader.0) {
            (Version::V5, [0, payload @ ..]) => {
                reader.0 = payload;
                Default::default()
            }
            (Version::V5, _) => read_properties::<FROM_SERVER>(&mut reader)?,
            _ => Default::default(),
        };
        let (topic, in_topic) = match (topic, alias) {
            ([], Some(_)) => (None, false),
            _ => {
                let (name, in_topic) = TopicName::scan(topic).map_err(DecodeError::TopicName)?;
                (Some(name), in_topic)
            }
        };
        let retain = frame.first & 1 != 0;
        let has_disallowed_text = in_topic | properties.is_disallowed;
        Ok(Self {
            topic,
            alias,
            qos,
            id,
            retain,
            properties,
            payload: reader.0,
            has_disallowed_text,
        })
    }

    /// Returns the QoS and packet id, which are enough to acknowledge a PUBLISH whose topic or
    /// properties cannot be decoded.
    pub fn peek_flow(frame: Frame) -> Option<(QoS, Option<PacketId>)> {
        let qos = QoS::from_bits(frame.first >> 1).filter(|_| frame.is_publish())?;
        let mut reader = Reader(frame.body);
        reader.binary().ok()?;
        let id = if qos == QoS::AtMostOnce { None } else { Some(reader.packet_id().ok()?) };
        Some((qos, id))
    }
}

fn read_properties<'a, const FROM_SERVER: bool>(
    reader: &mut Reader<'a>,
) -> Result<(MessageProperties<'a>, Option<u16>), DecodeError> {
    const ALLOWED: u64 = FORWARDED | set(&[MESSAGE_EXPIRY, TOPIC_ALIAS, SUBSCRIPTION_ID]);
    let mut properties = MessageProperties::default();
    let mut alias = None;
    let mut has_subscription_id = false;
    // A server names each subscription that matched.
    let repeats = if FROM_SERVER { set(&[SUBSCRIPTION_ID]) } else { 0 };
    properties.section = properties::read_repeating(reader, ALLOWED, repeats, |property| {
        properties.record(&property);
        has_subscription_id |= property.id == SUBSCRIPTION_ID;
        if property.id == TOPIC_ALIAS {
            alias = Some(property.number as u16);
        }
    })?;
    if has_subscription_id && !FROM_SERVER {
        // [MQTT-3.3.4-6]
        return Err(DecodeError::Protocol("a client's PUBLISH has a subscription identifier"));
    }
    Ok((properties, alias))
}
