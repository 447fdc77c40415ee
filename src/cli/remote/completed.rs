//! What `--json` prints for a request whose reply has no body.

use crate::api::BanQuery;
use serde::Serialize;

/// An object with one key, such as `{"kicked": "pump-7"}`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Completed<'a> {
    /// Holds the client id whose flapping record was cleared.
    Cleared(&'a str),
    /// Holds the client id that was disconnected.
    Kicked(&'a str),
    /// Holds the client id of a session, or the topic of a retained message.
    Deleted(&'a str),
    Lifted(&'a BanQuery),
}

#[derive(Serialize)]
pub struct Published<'a> {
    pub bytes: u64,
    #[serde(rename = "published")]
    pub topic: &'a str,
}
