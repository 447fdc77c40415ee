use crate::codec::{DecodeError, ReasonCode};
use crate::transport::TransportError;
use std::io;
use std::time::Duration;

/// Why a connection ended, or could not be opened. In the messages, "it" is the broker.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The broker refused the CONNECT, with this reason code and reason string.
    #[error("it refused the connection: {}", explain(*.0, .1.as_deref()))]
    Refused(ReasonCode, Option<String>),
    /// The broker sent DISCONNECT, with this reason code and reason string.
    #[error("it ended the connection: {}", explain(*.0, .1.as_deref()))]
    Disconnected(ReasonCode, Option<String>),
    /// The broker closed or reset the connection.
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(io::Error),
    /// TLS or WebSocket failed.
    #[error("{0}")]
    Transport(TransportError),
    #[error("it sent what is not MQTT: {0}")]
    Decode(#[from] DecodeError),
    #[error("it does not speak MQTT; is the scheme right?")]
    NotMqtt,
    #[error("a second CONNACK")]
    SecondConnAck,
    #[error("it used a topic alias")]
    TopicAlias,
    #[error("it goes on sending, and does not read the answers")]
    RepliesUnread,
    #[error("it has not answered a ping in {0:?}")]
    PingTimeout(Duration),
    #[error("it did not answer in time")]
    TimedOut,
    /// The thread was asked to stop.
    #[error("stopped")]
    Stopped,
}

impl ConnectionError {
    pub fn disconnected(code: ReasonCode, reason: Option<&str>) -> Self {
        Self::Disconnected(code, reason.map(String::from))
    }

    /// Returns whether a message that was sent to the broker may be the cause.
    pub fn may_be_caused_by_message(&self) -> bool {
        match self {
            Self::Closed => true,
            Self::Disconnected(code, _) => {
                code.refuses_message()
                    || matches!(*code, ReasonCode::MALFORMED_PACKET | ReasonCode::PROTOCOL_ERROR)
            }
            _ => false,
        }
    }
}

impl From<io::Error> for ConnectionError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

fn explain(code: ReasonCode, reason: Option<&str>) -> String {
    let reason = reason.map(|reason| format!(", saying {reason:.200?}")).unwrap_or_default();
    format!("{} ({:#04x}){reason}", code.meaning(), code.value())
}
