use super::{Amount, QueueLimits};
use crate::model::{Class, ClientId, QueueCaps, Size, Span};
use serde::Deserialize;
use wildmatch::WildMatch;

/// The limits of what waits in memory alone, where none is set.
const DEVICE_MEMORY: Amount = Amount { messages: 100_000, bytes: 64 << 20 };
const APPLICATION_MEMORY: Amount = Amount { messages: usize::MAX, bytes: 1 << 30 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    /// Nothing at QoS 1 or 2 is dropped: a full persistent queue has publishers refused, and any other
    /// loses its connection.
    Reject,
    DropOldest,
    DropNewest,
}

/// The `[queue]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    pub messages: Option<usize>,
    pub bytes: Option<Size>,
    pub overflow: Overflow,
    /// How long an MQTT 3.x publisher waits for room.
    pub wait: Span,
    pub total_bytes: Size,
    pub application: ApplicationSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplicationSettings {
    pub client_ids: Vec<Pattern>,
    pub bytes: Option<Size>,
    pub age: Option<Span>,
    pub overflow: Overflow,
}

/// `*` stands for any run of characters and `?` for one.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern(WildMatch);

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            messages: None,
            bytes: None,
            overflow: Overflow::Reject,
            wait: Span::seconds(10),
            total_bytes: Size::mib(2048),
            application: ApplicationSettings::default(),
        }
    }
}

impl Default for ApplicationSettings {
    fn default() -> Self {
        Self { client_ids: Vec::new(), bytes: None, age: None, overflow: Overflow::Reject }
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(WildMatch::new(&text))
    }
}

impl QueueSettings {
    pub fn class_of(&self, client_id: &str) -> Class {
        let listed = ClientId::is_reserved(client_id.as_bytes())
            || self.application.client_ids.iter().any(|id| id.0.matches(client_id));
        if listed { Class::Application } else { Class::Device }
    }

    /// `share_bytes` is given for a persistent queue.
    #[inline]
    pub fn limits(&self, class: Class, caps: QueueCaps, share_bytes: Option<usize>) -> QueueLimits {
        let application = &self.application;
        let (messages, bytes, overflow, memory) = match class {
            Class::Device => (self.messages, self.bytes, self.overflow, DEVICE_MEMORY),
            Class::Application => {
                (None, application.bytes, application.overflow, APPLICATION_MEMORY)
            }
        };
        let messages = caps.messages.map(usize::from).or(messages);
        let bytes = caps.bytes.map(usize::from).or(bytes.map(|size| size.0));
        let or = |usual: Amount| Amount {
            messages: messages.unwrap_or(usual.messages),
            bytes: bytes.unwrap_or(usual.bytes),
        };
        let unlimited = Amount { messages: usize::MAX, bytes: usize::MAX };
        QueueLimits {
            most: or(if share_bytes.is_some() { unlimited } else { memory }),
            most_at_qos_0: or(memory),
            share_bytes: share_bytes.unwrap_or(usize::MAX),
            overflow,
        }
    }
}
