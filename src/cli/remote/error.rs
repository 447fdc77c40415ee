use super::target::LocateError;
use crate::access::http::agent::AgentError;
use std::io;
use std::path::PathBuf;
use ureq::http::StatusCode;

pub type Result<T = ()> = std::result::Result<T, RemoteError>;

/// Why a command that uses the admin API did not finish.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// As under `| head`. The command ends with success.
    #[error("standard output has been closed")]
    OutputClosed,
    #[error("standard output cannot be written: {0}")]
    Output(io::Error),
    #[error("{}: {source}", path.display())]
    PayloadFile { path: PathBuf, source: io::Error },
    #[error("--raw and --json exclude each other")]
    RawAndJson,
    #[error(transparent)]
    Target(#[from] LocateError),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error("the request cannot be made: {0}")]
    Request(#[from] ureq::http::Error),
    #[error("no answer from {url} ({source}); {advice}")]
    Unreachable { url: String, source: Box<ureq::Error>, advice: &'static str },
    #[error(
        "{url} refuses the token in {token_source}; it wants the admin-token of its own data folder"
    )]
    Unauthorized { url: String, token_source: String },
    /// The message of the API's error reply.
    #[error("{0}")]
    Refused(String),
    #[error("{url} answers {status}; is that batonmq's admin port?")]
    Status { url: String, status: StatusCode },
    #[error("{url} does not answer in JSON; is that batonmq's admin port?")]
    NotJson { url: String },
    #[error("the answer from {url} is not understood ({source}); is that batonmq's admin port?")]
    UnexpectedReply { url: String, source: serde_json::Error },
    #[error("the answer's payload is bad: {0}")]
    Payload(#[from] base64::DecodeError),
    #[error("the stream from {url} ended: {cause}")]
    StreamEnded { url: String, cause: StreamEnd },
    /// Names the nodes, each with its error.
    #[error("the output is incomplete; {0}")]
    MissingNodes(String),
    #[error("the broker is not healthy: {}", .0.join(", "))]
    Unhealthy(Vec<String>),
    #[error("the drain of node {0} was cancelled")]
    DrainCancelled(String),
}

/// Why a stream ended before its `end` event.
#[derive(Debug, thiserror::Error)]
pub enum StreamEnd {
    #[error("the broker has closed it")]
    Closed,
    #[error("it was read too slowly")]
    Overflow,
    #[error("a node did not answer")]
    MissingNode,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Json(serde_json::Error),
}
