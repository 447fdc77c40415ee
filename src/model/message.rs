use super::SharedBytes;
use crate::codec::QoS;
use crate::topic::TopicName;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const RETAIN: u8 = 0x04;
const EXPIRES: u8 = 0x08;
const PROPERTIES: u8 = 0x10;
const ORIGIN_SHIFT: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Client = 0,
    /// A `connected` or `disconnected` event.
    Presence = 1,
    /// An event that reports drops.
    Notice = 2,
}

/// An application message, borrowed from a read buffer, a batch or a [`MessageBuf`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageRef<'a> {
    pub topic: TopicName<'a>,
    pub qos: QoS,
    pub retain: bool,
    pub origin: Origin,
    /// Inside the broker by its steady clock, and elsewhere by the wall clock.
    pub expires_at_ms: Option<u64>,
    /// The MQTT 5 properties that subscribers get, encoded.
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

/// A message in one shared allocation, in the encoding that batches and the log use too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageBuf(SharedBytes);

impl<'a> MessageRef<'a> {
    pub fn new(topic: TopicName<'a>, payload: &'a [u8], qos: QoS) -> Self {
        let retain = false;
        let origin = Origin::Client;
        Self { topic, qos, retain, origin, expires_at_ms: None, properties: &[], payload }
    }

    #[inline]
    pub fn encoded_bytes(&self) -> usize {
        let properties = if self.properties.is_empty() { 0 } else { 4 + self.properties.len() };
        let expiry = self.expires_at_ms.map_or(0, |_| 8);
        3 + self.topic.as_bytes().len() + expiry + properties + self.payload.len()
    }

    /// Hands the encoding to `put` piece by piece.
    #[inline(always)]
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        let flags = self.qos as u8
            | (u8::from(self.retain) * RETAIN)
            | (u8::from(self.expires_at_ms.is_some()) * EXPIRES)
            | (u8::from(!self.properties.is_empty()) * PROPERTIES)
            | (self.origin as u8) << ORIGIN_SHIFT;
        let [low, high] = (self.topic.as_bytes().len() as u16).to_le_bytes();
        put(&[flags, low, high]);
        put(self.topic.as_bytes());
        if let Some(deadline) = self.expires_at_ms {
            put(&deadline.to_le_bytes());
        }
        if !self.properties.is_empty() {
            put(&(self.properties.len() as u32).to_le_bytes());
            put(self.properties);
        }
        put(self.payload);
    }

    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[flags, low, high], rest) = bytes.split_first_chunk()?;
        let (topic, mut rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        let mut message = Self::new(TopicName::trusted(topic), &[], QoS::from_bits(flags)?);
        message.retain = flags & RETAIN != 0;
        message.origin = match flags >> ORIGIN_SHIFT {
            0 => Origin::Client,
            1 => Origin::Presence,
            2 => Origin::Notice,
            _ => return None,
        };
        if flags & EXPIRES != 0 {
            let (deadline, after) = rest.split_first_chunk()?;
            message.expires_at_ms = Some(u64::from_le_bytes(*deadline));
            rest = after;
        }
        if flags & PROPERTIES != 0 {
            let (length, after) = rest.split_first_chunk()?;
            let length = u32::from_le_bytes(*length) as usize;
            (message.properties, rest) = after.split_at_checked(length)?;
        }
        message.payload = rest;
        Some(message)
    }

    #[inline]
    pub fn is_expired(&self, wall_ms: u64) -> bool {
        self.expires_at_ms.is_some_and(|deadline| deadline < wall_ms)
    }

    /// For one from another node, since `decode` trusts its topic.
    #[inline]
    pub fn is_sound(&self) -> bool {
        TopicName::new(self.topic.as_bytes()).is_ok()
    }

    pub fn to_message(self) -> MessageBuf {
        MessageBuf(SharedBytes::filled(self.encoded_bytes(), |mut rest| {
            self.encode(|piece| {
                rest.split_off_mut(..piece.len()).expect("sized to fit").copy_from_slice(piece);
            })
        }))
    }
}

impl Serialize for MessageBuf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for MessageBuf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let is_sound = MessageRef::decode(bytes).is_some_and(|message| message.is_sound());
        is_sound.then(|| Self(bytes.into())).ok_or_else(|| de::Error::custom("it is no message"))
    }
}

impl From<MessageBuf> for SharedBytes {
    fn from(message: MessageBuf) -> Self {
        message.0
    }
}

impl MessageBuf {
    #[inline(always)]
    pub fn view(&self) -> MessageRef<'_> {
        MessageRef::decode(&self.0).expect("a message holds its own encoding")
    }

    #[inline]
    pub fn topic(&self) -> TopicName<'_> {
        let length = u16::from_le_bytes([self.0[1], self.0[2]]);
        TopicName::trusted(&self.0[3..3 + usize::from(length)])
    }

    /// Returns the message with its expiry time shifted by `by_ms`, to convert it to another clock.
    pub fn with_deadline_moved(self, by_ms: i64) -> Self {
        let view = self.view();
        let Some(deadline) = view.expires_at_ms.filter(|_| by_ms != 0) else { return self };
        let expires_at_ms = Some(deadline.saturating_add_signed(by_ms));
        MessageRef { expires_at_ms, ..view }.to_message()
    }

    /// Returns the whole encoding, which ends with the payload.
    #[inline]
    pub fn bytes(&self) -> &SharedBytes {
        &self.0
    }
}
