use super::client::ClientError;
use super::event::DeliveryError;
use super::flow::SequenceError;
use super::pool::TimeoutError;
use super::target::TargetError;
use std::io;
use std::time::Duration;

pub type BenchResult<T = ()> = Result<T, BenchError>;

/// Why a run failed. docs/reference/bench.md lists the first words of the failed checks.
#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    Client(#[from] Box<ClientError>),
    #[error(transparent)]
    Delivery(#[from] DeliveryError),
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Timeout(#[from] TimeoutError),
    #[error("lost: {missing} of {expected} deliveries{}; {timeout}", such_as(*example))]
    LostDeliveries {
        missing: u64,
        expected: u64,
        /// The publisher and the number of one lost message.
        example: Option<(u32, u64)>,
        timeout: TimeoutError,
    },
    #[error("lost: {missing} of {expected} retained messages; {timeout}")]
    LostRetained { missing: usize, expected: usize, timeout: TimeoutError },
    #[error(
        "too slow: {unsent} messages were still unsent {timeout:?} after the end; lower --rate"
    )]
    TooSlow { unsent: u64, timeout: Duration },
    #[error("connection {slot} ended too early")]
    EndedEarly { slot: usize },
    #[error("epoll failed: {0}")]
    Epoll(#[source] io::Error),
    #[error("/proc/{pid} cannot be read; --pid names a running process on this machine")]
    UnreadableProcess { pid: u32 },
}

fn such_as(example: Option<(u32, u64)>) -> String {
    match example {
        Some((publisher, number)) => format!(", such as message {number} of publisher {publisher}"),
        None => String::new(),
    }
}
