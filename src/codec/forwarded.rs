//! The MQTT 5 properties that travel with a message, one by one.

use super::properties::{FORWARDED, id::*, read_one};
use super::reader::Reader;
use crate::topic::TopicName;
use std::iter;

/// A property that subscribers get unaltered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label<'a> {
    IsText(bool),
    ContentType(&'a str),
    ResponseTopic(&'a str),
    CorrelationData(&'a [u8]),
    User(&'a str, &'a str),
}

impl<'a> Label<'a> {
    /// Those in an encoded section, in their order.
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

    /// `section` with this at its end, and without an earlier one that may not be repeated.
    pub fn added_to(self, section: &[u8]) -> Result<Vec<u8>, String> {
        let is_replaced = |old: &Label| old.id() == self.id() && self.id() != USER_PROPERTY;
        let mut out = Vec::new();
        Label::all(section)
            .filter(|old| !is_replaced(old))
            .try_for_each(|old| old.put(&mut out))?;
        self.put(&mut out).map(|()| out)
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

    fn put(self, out: &mut Vec<u8>) -> Result<(), String> {
        out.push(self.id());
        match self {
            Self::IsText(is_text) => {
                out.push(is_text.into());
                Ok(())
            }
            Self::ContentType(text) => put_text(out, text),
            Self::ResponseTopic(topic) => match TopicName::new(topic.as_bytes()) {
                Ok(_) => put_text(out, topic),
                Err(error) => Err(format!("the response topic {error}")),
            },
            Self::CorrelationData(data) => put_data(out, data),
            Self::User(name, value) => put_text(out, name).and_then(|()| put_text(out, value)),
        }
    }
}

fn put_text(out: &mut Vec<u8>, text: &str) -> Result<(), String> {
    if text.contains('\0') {
        return Err("a property holds U+0000".into());
    }
    put_data(out, text.as_bytes())
}

fn put_data(out: &mut Vec<u8>, data: &[u8]) -> Result<(), String> {
    let length = u16::try_from(data.len()).map_err(|_| "a property is longer than 65,535 bytes")?;
    out.extend(length.to_be_bytes());
    out.extend_from_slice(data);
    Ok(())
}
