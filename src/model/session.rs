//! What a CONNECT and its login set for a session.

use super::MessageBuf;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// Which limits a session's queue has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Class {
    /// Has the limits of `[queue]`.
    #[default]
    Device,
    /// Has those of `[queue.application]`, for a consumer that may be away for long.
    Application,
}

/// The limits that a login has set for a session's queue, in place of those of its class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueCaps {
    pub messages: Option<NonZeroUsize>,
    pub bytes: Option<NonZeroUsize>,
}

/// What decides, beside its owner, which messages a session may be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LastLogin {
    /// The user name that the client gave, if it did not prove one.
    pub claimed_name: Option<Box<str>>,
    pub reads_system: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Will {
    pub message: MessageBuf,
    pub delay_s: u32,
    /// Counts from when the will is published.
    pub expiry_s: Option<u32>,
    /// Set by a planned shutdown: how long after the restart the client has to come back.
    pub held_ms: Option<u64>,
}
