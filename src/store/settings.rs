use crate::model::{Size, Span};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    #[default]
    Disk,
    Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum SyncMode {
    /// Before each acknowledgement.
    #[default]
    Always,
    /// Acknowledgements wait only for the write.
    Every(Span),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is neither \"always\" nor an interval such as \"100ms\"")]
pub struct InvalidSyncMode(String);

/// The `[store]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    pub segment_bytes: Size,
    pub buffer_bytes: Size,
    /// `None` for a share of the free space.
    pub disk_bytes: Option<Size>,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { segment_bytes: Size::mib(16), buffer_bytes: Size::mib(16), disk_bytes: None }
    }
}

impl TryFrom<String> for SyncMode {
    type Error = InvalidSyncMode;

    fn try_from(text: String) -> Result<Self, InvalidSyncMode> {
        match (text.as_str(), Span::parse(&text)) {
            ("always", _) => Ok(Self::Always),
            (_, Ok(span)) if span.ms() > 0 => Ok(Self::Every(span)),
            _ => Err(InvalidSyncMode(text)),
        }
    }
}
