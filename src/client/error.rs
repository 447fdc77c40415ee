use crate::InvalidTopic;
use crate::codec::ReasonCode;

/// Why a [`Client`](super::Client) did not do what it was asked to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option or a property is wrong. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// A topic or a filter is not valid.
    #[error(transparent)]
    Topic(#[from] InvalidTopic),
    /// The broker could not be reached, or the connection ended.
    #[error("{0}")]
    Connection(String),
    /// The broker refused the request, with this MQTT 5 reason code or the nearest to that of MQTT
    /// 3.x.
    #[error("the broker refused it: {} ({:#04x})", ReasonCode(*.0).meaning(), .0)]
    Refused(u8),
    /// The call ran out of time. What it has queued stays queued.
    #[error("the broker did not answer in time")]
    Timeout,
    /// The client has been disconnected.
    #[error("the client has been disconnected")]
    Closed,
}

impl Error {
    pub(super) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }
}
