//! The names of server-sent events.

use super::variant_name;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventName {
    /// The stream has begun, and has all that happens from now on.
    Ready,
    /// A connection of a snapshot.
    Present,
    /// The snapshot is complete.
    Synced,
    Connected,
    Disconnected,
    Message,
    Packet,
    Note,
    /// The reader was too slow and events were lost. The stream ends.
    Overflow,
    /// A node did not answer for a snapshot. The stream ends.
    Missing,
    /// A trace has reached its deadline. The stream ends.
    End,
}

impl EventName {
    /// Returns `None` for a name that this release does not know.
    pub fn parse(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(name)).ok()
    }
}

impl fmt::Display for EventName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&variant_name(self))
    }
}
