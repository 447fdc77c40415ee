use super::schema;
use crate::model::MessageRef;
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Message {
    pub topic: String,
    #[schemars(with = "schema::Qos")]
    pub qos: u8,
    pub retain: bool,
    /// The size of the whole payload.
    pub bytes: usize,
    pub payload: String,
    pub encoding: Encoding,
    /// Lists and streams cut a payload at 4 KiB.
    pub truncated: bool,
}

impl Message {
    /// How much of a payload lists and streams show.
    pub const PREVIEW_BYTES: usize = 4096;

    /// Converts a message, with at most `bytes_max` of its payload.
    pub fn new(message: MessageRef, bytes_max: usize) -> Self {
        let MessageRef { topic, qos, retain, payload, .. } = message;
        let shown = &payload[..bytes_max.min(payload.len())];
        let truncated = shown.len() < payload.len();
        let (encoding, text) = match str::from_utf8(shown) {
            Ok(text) => (Encoding::Text, text.into()),
            // The cut went through a character.
            Err(error) if error.error_len().is_none() && truncated => {
                (Encoding::Text, String::from_utf8_lossy(&shown[..error.valid_up_to()]).into())
            }
            Err(_) => (Encoding::Base64, BASE64_STANDARD.encode(shown)),
        };
        Self {
            topic: topic.as_str().into(),
            qos: qos as u8,
            retain,
            bytes: payload.len(),
            payload: text,
            encoding,
            truncated,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
}

impl Encoding {
    pub fn decode(self, payload: String) -> Result<Vec<u8>, base64::DecodeError> {
        match self {
            Self::Text => Ok(payload.into_bytes()),
            Self::Base64 => BASE64_STANDARD.decode(payload),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend(
    "examples" = [{"topic": "plant/boiler", "payload": "71.5", "qos": 1, "retain": true}]
))]
pub struct NewMessage {
    #[schemars(length(min = 1))]
    pub topic: String,
    #[serde(default)]
    pub payload: String,
    #[serde(default)]
    pub encoding: Encoding,
    #[serde(default)]
    #[schemars(with = "schema::Qos")]
    pub qos: u8,
    #[serde(default)]
    pub retain: bool,
}

/// A level with both a message and children may come as two items.
#[derive(Serialize, JsonSchema)]
pub struct TopicLevel {
    pub level: String,
    pub topic: String,
    /// It has a message.
    pub retained: bool,
    /// There are messages below it.
    pub children: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicQuery {
    /// A topic name.
    #[schemars(length(min = 1))]
    pub topic: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscribeQuery {
    /// A topic filter.
    #[schemars(length(min = 1))]
    pub filter: String,
}
