use crate::codec::{DecodeError, ReasonCode};
use std::{fmt, io};

/// Why a connection ended, or never began.
#[derive(Debug)]
pub enum Loss {
    /// By CONNACK, with the broker's own words.
    Refused(ReasonCode, Option<String>),
    /// By DISCONNECT.
    Told(ReasonCode, Option<String>),
    /// The other end closed or reset it.
    Closed,
    Failed(String),
    /// A bridge ends it, to try again a message that was refused with this code.
    PutOff(ReasonCode),
    /// A bridge ends it, to be sent again what it had no room for.
    Overran,
    /// We were asked to stop.
    Stopped,
}

impl Loss {
    pub fn told(code: ReasonCode, why: Option<&str>) -> Self {
        Self::Told(code, why.map(String::from))
    }

    /// Whether a message that we sent can be the cause.
    pub fn may_be_provoked(&self) -> bool {
        match self {
            Self::Closed => true,
            Self::Told(code, _) => {
                matches!(code.value(), 0x81 | 0x82 | 0x87 | 0x90 | 0x95 | 0x99..=0x9b)
            }
            _ => false,
        }
    }
}

impl From<io::Error> for Loss {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<DecodeError> for Loss {
    fn from(error: DecodeError) -> Self {
        Self::Failed(format!("it sent what is not MQTT: {error}"))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, code, why) = match self {
            Self::Refused(code, why) => ("refused", code, why),
            Self::Told(code, why) => ("ended", code, why),
            Self::Closed => return f.write_str("it closed the connection"),
            Self::Failed(why) => return f.write_str(why),
            Self::PutOff(code) => {
                let (meaning, value) = (code.meaning(), code.value());
                return write!(
                    f,
                    "it refuses a message for now: {meaning} ({value:#04x}); the message is kept"
                );
            }
            Self::Overran => {
                return f.write_str(
                    "it sent more than can wait here; the rest follows on a new connection",
                );
            }
            Self::Stopped => return f.write_str("stopped"),
        };
        write!(f, "it {verb} the connection: {} ({:#04x})", code.meaning(), code.value())?;
        why.iter().try_for_each(|why| write!(f, ", saying {why:.200?}"))
    }
}
