use crate::codec::DecodeError;
use crate::topic::TopicError;
use std::io;

/// Why `mosquitto.db` could not be imported.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("cannot read {path}: {source}")]
    Read { path: String, source: io::Error },
    #[error("{path} is refused at offset {offset}: {source}")]
    Unsupported { path: String, offset: u64, source: UnsupportedFormat },
    #[error(
        "{path} is damaged at offset {offset}: {source}. Nothing was imported; \
         if Mosquitto still loads it, have it save the file again"
    )]
    Damaged { path: String, offset: u64, source: Corruption },
    #[error("nothing was imported: cannot write the log: {0}")]
    WriteLog(#[source] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum UnsupportedFormat {
    #[error("it does not start like a Mosquitto database")]
    Magic,
    #[error("its format {0} is older than Mosquitto 1.6; let a newer one load and save it")]
    TooOld(u32),
    #[error("its format {0} is unknown; we read 5 and 6")]
    Unknown(u32),
}

/// What is wrong with the file's header or with one chunk.
#[derive(Debug, thiserror::Error)]
pub enum Corruption {
    /// Any defect whose message has no value in it.
    #[error("{0}")]
    Malformed(&'static str),
    #[error("a chunk is of the unknown kind {0}")]
    UnknownKind(u32),
    #[error("no chunk of kind {kind} has {length} bytes")]
    TooLong { kind: u32, length: u32 },
    #[error("a topic {0}")]
    Topic(TopicError),
    #[error("a filter {0}")]
    Filter(TopicError),
    #[error("a message's properties cannot be read: {0}")]
    Properties(DecodeError),
    #[error("a queued message is in the unknown state {0}")]
    UnknownState(u8),
    #[error("a QoS is {0}")]
    Qos(u8),
}
