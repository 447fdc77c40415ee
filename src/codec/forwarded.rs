//! The MQTT 5 properties that the broker forwards with a message, read and written one at a time.

use super::properties::{FORWARDED, id::*, read_one};
use super::reader::Reader;
use crate::topic::{TopicError, TopicName};
use std::iter;

/// A property that subscribers get unaltered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForwardedProperty<'a> {
    IsText(bool),
    ContentType(&'a str),
    ResponseTopic(&'a str),
    CorrelationData(&'a [u8]),
    User(&'a str, &'a str),
}

/// Why a property cannot be encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PropertyError {
    #[error("the response topic {0}")]
    ResponseTopic(TopicError),
    #[error("a property holds U+0000")]
    NullCharacter,
    #[error("a property is longer than 65,535 bytes")]
    TooLong,
}

impl<'a> ForwardedProperty<'a> {
    /// Returns the properties of an encoded section, in order.
    pub fn all(section: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut rest = Reader(section);
        iter::from_fn(move || read_one(&mut rest, FORWARDED).ok()).map(|found| match found.id {
            PAYLOAD_FORMAT => Self::IsText(found.number == 1),
            CONTENT_TYPE => Self::ContentType(found.text),
            RESPONSE_TOPIC => Self::ResponseTopic(found.text),
            CORRELATION_DATA => Self::CorrelationData(found.data),
            _ => Self::User(found.text, str::from_utf8(found.data).unwrap_or_default()),
        })
    }

    /// Returns `section` with this property appended. It replaces an earlier property of its kind,
    /// unless it is a user property.
    pub fn added_to(self, section: &[u8]) -> Result<Vec<u8>, PropertyError> {
        let is_replaced =
            |old: &ForwardedProperty| old.id() == self.id() && self.id() != USER_PROPERTY;
        let mut out = Vec::new();
        for old in ForwardedProperty::all(section).filter(|old| !is_replaced(old)) {
            old.put(&mut out)?;
        }
        self.put(&mut out)?;
        Ok(out)
    }

    fn id(self) -> u8 {
        match self {
            Self::IsText(_) => PAYLOAD_FORMAT,
            Self::ContentType(_) => CONTENT_TYPE,
            Self::ResponseTopic(_) => RESPONSE_TOPIC,
            Self::CorrelationData(_) => CORRELATION_DATA,
            Self::User(..) => USER_PROPERTY,
        }
    }

    fn put(self, out: &mut Vec<u8>) -> Result<(), PropertyError> {
        out.push(self.id());
        match self {
            Self::IsText(is_text) => {
                out.push(is_text.into());
                Ok(())
            }
            Self::ContentType(text) => put_text(out, text),
            Self::ResponseTopic(topic) => match TopicName::new(topic.as_bytes()) {
                Ok(_) => put_text(out, topic),
                Err(error) => Err(PropertyError::ResponseTopic(error)),
            },
            Self::CorrelationData(data) => put_data(out, data),
            Self::User(name, value) => put_text(out, name).and_then(|()| put_text(out, value)),
        }
    }
}

fn put_text(out: &mut Vec<u8>, text: &str) -> Result<(), PropertyError> {
    if text.contains('\0') {
        return Err(PropertyError::NullCharacter);
    }
    put_data(out, text.as_bytes())
}

fn put_data(out: &mut Vec<u8>, data: &[u8]) -> Result<(), PropertyError> {
    let length = u16::try_from(data.len()).map_err(|_| PropertyError::TooLong)?;
    out.extend(length.to_be_bytes());
    out.extend_from_slice(data);
    Ok(())
}
