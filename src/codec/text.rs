//! Control characters and noncharacters in the text that a message carries to its subscribers.

use super::properties::{id::*, read_one};
use super::reader::Reader;
use crate::topic::{TopicName, first_disallowed};
use std::{fmt, iter};

/// Text that holds a control character or a noncharacter. MQTT lets a client that is sent such text
/// close its connection, so the broker refuses it unless `mqtt.allow_control_characters` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DisallowedText {
    field: Field,
    character: char,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Topic,
    ContentType,
    ResponseTopic,
    UserProperty,
    ClientId,
    UserName,
    WillTopic,
}

impl DisallowedText {
    #[inline]
    pub(crate) fn find(field: Field, text: &[u8]) -> Option<Self> {
        first_disallowed(text).map(|character| Self { field, character })
    }

    /// Searches a message's topic and its encoded `properties`, which must be valid.
    #[inline]
    pub(crate) fn in_message(topic: TopicName, properties: &[u8]) -> Option<Self> {
        Self::find(Field::Topic, topic.as_bytes()).or_else(|| Self::in_properties(properties))
    }

    #[inline]
    pub(crate) fn in_properties(section: &[u8]) -> Option<Self> {
        if section.is_empty() { None } else { split(section).find_map(|(_, found)| found) }
    }

    pub(crate) fn field(self) -> Field {
        self.field
    }
}

/// Returns the encoded properties without those that hold disallowed text.
pub fn without_disallowed(section: &[u8]) -> Vec<u8> {
    split(section)
        .filter(|(_, found)| found.is_none())
        .flat_map(|(bytes, _)| bytes)
        .copied()
        .collect()
}

/// Returns the bytes of each property, with its disallowed text if it has any.
fn split(section: &[u8]) -> impl Iterator<Item = (&[u8], Option<DisallowedText>)> {
    let mut rest = Reader(section);
    iter::from_fn(move || {
        let before = rest.0;
        let property = read_one(&mut rest, u64::MAX).ok()?;
        let (field, value) = match property.id {
            RESPONSE_TOPIC => (Field::ResponseTopic, &[][..]),
            USER_PROPERTY => (Field::UserProperty, property.data),
            _ => (Field::ContentType, &[][..]),
        };
        let found = property.is_disallowed.then(|| {
            let in_name = DisallowedText::find(field, property.text.as_bytes());
            in_name.or(DisallowedText::find(field, value))
        });
        Some((&before[..before.len() - rest.0.len()], found.flatten()))
    })
}

impl fmt::Display for DisallowedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = match self.field {
            Field::Topic => "the topic",
            Field::ContentType => "the content type",
            Field::ResponseTopic => "the response topic",
            Field::UserProperty => "a user property",
            Field::ClientId => "the client id",
            Field::UserName => "the user name",
            Field::WillTopic => "the will topic",
        };
        let kind = if self.character.is_control() { "control character" } else { "noncharacter" };
        let number = u32::from(self.character);
        write!(f, "{field} holds the {kind} U+{number:04X} (see mqtt.allow_control_characters)")
    }
}

impl std::error::Error for DisallowedText {}
