use crate::model::Size;
use serde::{Deserialize, Deserializer, Serialize};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};

/// Limits for one client, from its listener, its credential or an authenticator. What is `None`
/// falls back to the listener's limit, and then to the broker's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientLimits {
    /// The rate of PUBLISH packets from the client. It may send one second's worth at once.
    pub messages_per_second: Option<NonZeroU32>,
    /// The rate of bytes in PUBLISH packets from the client, with the same burst.
    #[serde(deserialize_with = "size")]
    pub bytes_per_second: Option<NonZeroUsize>,
    pub over_rate: Option<OverRate>,
    /// The largest packet from the client. It cannot raise `limits.packet_bytes`.
    #[serde(deserialize_with = "size")]
    pub packet_bytes: Option<NonZeroUsize>,
    /// QoS 1 and 2 messages to the client that may be unacknowledged.
    pub inflight: Option<NonZeroU16>,
    pub queue_messages: Option<NonZeroUsize>,
    #[serde(deserialize_with = "size")]
    pub queue_bytes: Option<NonZeroUsize>,
}

/// What happens to a client that publishes faster than its limits allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OverRate {
    /// The broker stops reading from it until it is within its limits again.
    #[default]
    Slow,
    /// The broker disconnects it with reason code 0x96.
    Disconnect,
}

impl ClientLimits {
    /// Returns these limits, with each unset one taken from `fallback`.
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            messages_per_second: self.messages_per_second.or(fallback.messages_per_second),
            bytes_per_second: self.bytes_per_second.or(fallback.bytes_per_second),
            over_rate: self.over_rate.or(fallback.over_rate),
            packet_bytes: self.packet_bytes.or(fallback.packet_bytes),
            inflight: self.inflight.or(fallback.inflight),
            queue_messages: self.queue_messages.or(fallback.queue_messages),
            queue_bytes: self.queue_bytes.or(fallback.queue_bytes),
        }
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroUsize>, D::Error> {
    let nonzero = |size: Size| {
        NonZeroUsize::new(size.0).ok_or_else(|| serde::de::Error::custom("a limit cannot be 0"))
    };
    Option::<Size>::deserialize(deserializer)?.map(nonzero).transpose()
}
