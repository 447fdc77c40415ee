use crate::model::{ClientId, Size, Span};
use serde::Deserialize;
use wildmatch::WildMatch;

/// Which limits a session's queue has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// Bounded by messages and bytes.
    #[default]
    Device,
    /// Bounded by bytes and age, for a consumer that may be away for long.
    Application,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    DropOldest,
    DropNewest,
}

/// The `[queue]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    pub messages: usize,
    pub bytes: Size,
    pub overflow: Overflow,
    pub total_bytes: Size,
    pub application: ApplicationSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplicationSettings {
    pub client_ids: Vec<Pattern>,
    pub bytes: Size,
    pub age: Span,
    pub overflow: Overflow,
}

/// `*` stands for any run of characters and `?` for one.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern(WildMatch);

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub messages: usize,
    pub bytes: usize,
    pub age_s: u32,
    pub overflow: Overflow,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            messages: 100_000,
            bytes: Size::mib(64),
            overflow: Overflow::DropOldest,
            total_bytes: Size::mib(2048),
            application: ApplicationSettings::default(),
        }
    }
}

impl Default for ApplicationSettings {
    fn default() -> Self {
        Self {
            client_ids: Vec::new(),
            bytes: Size::mib(1024),
            age: Span::seconds(7 * 24 * 3600),
            overflow: Overflow::DropOldest,
        }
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

    #[inline]
    pub fn limits(&self, class: Class) -> QueueLimits {
        match class {
            Class::Device => QueueLimits {
                messages: self.messages,
                bytes: self.bytes.0,
                age_s: u32::MAX,
                overflow: self.overflow,
            },
            Class::Application => QueueLimits {
                messages: usize::MAX,
                bytes: self.application.bytes.0,
                age_s: self.application.age.0.as_secs() as u32,
                overflow: self.application.overflow,
            },
        }
    }
}
