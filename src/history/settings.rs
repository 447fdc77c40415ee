use crate::model::{Size, Span};
use serde::Deserialize;

/// The `[history]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    /// The memory budget, for all shards together.
    pub bytes: Size,
    /// The most entries for one client id.
    pub entries: usize,
}

/// The `[flapping]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FlappingSettings {
    /// An id flaps once this many of its connections have ended within `window`.
    pub connections: usize,
    pub window: Span,
    pub policy: FlappingPolicy,
    pub hold: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlappingPolicy {
    Report,
    KeepIncumbent,
    Ban,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { bytes: Size::mib(64), entries: 64 }
    }
}

impl Default for FlappingSettings {
    fn default() -> Self {
        Self {
            connections: 5,
            window: Span::seconds(60),
            policy: FlappingPolicy::Report,
            hold: Span::seconds(300),
        }
    }
}
