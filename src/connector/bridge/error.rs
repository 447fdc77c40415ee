//! Why a bridge cannot start, and why its connections end.

use crate::InvalidTopic;
use crate::client::connection::{ConnectionError, InvalidConnect};
use crate::codec::ReasonCode;
use crate::connector::LocalError;
use crate::transport::DialerError;
use std::{fmt, io};

/// Why a bridge cannot start.
#[derive(Debug, thiserror::Error)]
#[error("bridge {name:?}: {cause}")]
pub struct BridgeError {
    name: String,
    cause: SetupError,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("there are two of that name")]
    DuplicateName,
    #[error("a name has 1 to {bytes_max} bytes, and none of / + #")]
    InvalidName { bytes_max: usize },
    #[error("{0:?} holds a control character or a noncharacter")]
    DisallowedText(String),
    #[error("urls is empty; give one such as \"mqtt://host:1883\"")]
    NoUrls,
    #[error(transparent)]
    Url(DialerError),
    #[error("it needs 1 to {max} [[bridge.topic]] tables")]
    TopicCount { max: usize },
    #[error("topic {filter:?}: {cause}")]
    Topic { filter: String, cause: BridgeRuleError },
    #[error("inflight is 1 to {max}")]
    Inflight { max: u16 },
    #[error("keep_alive is at most \"65535s\"")]
    KeepAlive,
    #[error("client_id is empty; leave it out for the default")]
    EmptyClientId,
    #[error("its state cannot go to {topic:?}: {cause}; set state_topic")]
    StateTopic { topic: String, cause: InvalidTopic },
    #[error(transparent)]
    Connect(#[from] InvalidConnect),
    #[error("[limits] refuses the filter {filter:?}: {}", code.meaning())]
    FilterRefused { filter: String, code: ReasonCode },
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Why a `[[bridge.topic]]` table is not valid.
#[derive(Debug, thiserror::Error)]
pub enum BridgeRuleError {
    #[error("the prefix {0:?} holds a wildcard")]
    WildcardInPrefix(String),
    #[error("the filter {filter:?} {cause}")]
    InvalidFilter { filter: String, cause: crate::topic::TopicError },
    #[error("a shared subscription can only have the direction \"in\"")]
    SharedOutbound,
}

/// Why a bridge closes its pair of connections.
#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("{side}{0}", side = Side::Local)]
    Local(LocalError),
    #[error(transparent)]
    Remote(ConnectionError),
    /// That broker has refused a message that it may take later.
    #[error("{0}it refuses a message for now: {meaning} ({value:#04x}); the message is kept", meaning = .1.meaning(), value = .1.value())]
    TemporaryRefusal(Side, ReasonCode),
    /// That broker has to resend the messages that the bridge had no room for.
    #[error("{0}it sent more than can wait here; the rest follows on a new connection")]
    Overrun(Side),
    /// The deferred messages are due to be tried again.
    #[error("connecting again, to send the messages that it refused")]
    Retry,
}

/// One of a bridge's two brokers. It displays as the prefix of a message about that broker.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Local,
    Remote,
}

impl BridgeError {
    pub(super) fn new(name: &str, cause: impl Into<SetupError>) -> Self {
        Self { name: name.into(), cause: cause.into() }
    }
}

impl CloseReason {
    pub fn local(error: impl Into<LocalError>) -> Self {
        Self::Local(error.into())
    }

    /// Returns whether the connection to the remote broker is still open.
    pub fn leaves_remote_open(&self) -> bool {
        match self {
            Self::Remote(error) => matches!(error, ConnectionError::Stopped),
            _ => true,
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("on the local broker, "),
            Self::Remote => Ok(()),
        }
    }
}
