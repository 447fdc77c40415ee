use crate::model::{Size, Span};
use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// A `[[webhook]]` table.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    pub(super) url: String,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, String>,
    pub(super) timeout: Option<Span>,
    pub(super) ca_file: Option<PathBuf>,
    /// Above it, the oldest events are dropped.
    pub(super) queue_bytes: Option<Size>,
}

impl WebhookSettings {
    /// Returns a hash that identifies the URL in the log, without its secrets.
    pub(super) fn fingerprint(&self) -> String {
        hex::encode(&digest(&SHA256, self.url.as_bytes()).as_ref()[..8])
    }
}

/// Leaves out the URL and the headers, which often hold a token.
impl fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookSettings").finish_non_exhaustive()
    }
}
