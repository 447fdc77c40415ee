use super::ReasonCode;
use crate::topic::TopicError;

/// Why the bytes received are not a packet that the peer may send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("malformed packet: {0}")]
    Malformed(&'static str),
    #[error("protocol error: {0}")]
    Protocol(&'static str),
    #[error("malformed packet: property {0:#04x} does not belong in it")]
    UnexpectedProperty(u8),
    #[error("protocol error: property {0:#04x} is repeated or has a forbidden value")]
    BadProperty(u8),
    #[error("packet of {size} bytes exceeds the limit of {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("topic name {0}")]
    TopicName(TopicError),
    #[error("topic filter {0}")]
    TopicFilter(TopicError),
    #[error("protocol level {0} is not supported under that protocol name")]
    UnsupportedVersion(u8),
}

impl DecodeError {
    pub fn code(self) -> ReasonCode {
        match self {
            Self::Malformed(_)
            | Self::UnexpectedProperty(_)
            | Self::TopicFilter(_)
            | Self::TopicName(TopicError::NotText) => ReasonCode::MALFORMED_PACKET,
            Self::Protocol(_) | Self::BadProperty(_) | Self::TopicName(TopicError::Empty) => {
                ReasonCode::PROTOCOL_ERROR
            }
            Self::TooLarge { .. } => ReasonCode::PACKET_TOO_LARGE,
            Self::TopicName(_) => ReasonCode::TOPIC_NAME_INVALID,
            Self::UnsupportedVersion(_) => ReasonCode::UNSUPPORTED_PROTOCOL_VERSION,
        }
    }
}
