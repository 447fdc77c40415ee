//! Calls from one process to another over core NATS: a request, and any number of answers.
//!
//! The caller drives a call in lockstep, one NATS request at a time. It sends the request in parts,
//! and then pulls the answers' bytes. So nothing comes faster than it is read, a lost message is a
//! timeout and never a hole, and an empty reply to a pull shows that the other side is alive.
//!
//! A step is `VERSION, verb, id, bytes`, and its reply `VERSION, state, bytes`.

mod serve;
#[cfg(test)]
mod tests;

pub use serve::serve;

use super::nats::{Nats, key_of};
use async_nats::{RequestErrorKind, Subject};
use bytes::{Buf, Bytes, BytesMut};
use std::time::Duration;
use tokio::time::timeout;

const VERSION: u8 = 1;
const REQUEST_BYTES_MAX: usize = 4 << 20;
const ANSWER_BYTES_MAX: usize = 256 << 20;
/// The length of a step's header, which is longer than a reply's.
const HEAD_BYTES: usize = 18;
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// More of the request follows.
const PART: u8 = 0;
/// The rest of the request, if any, and a request for answers.
const PULL: u8 = 1;
const CLOSE: u8 = 2;

/// The reply holds an error message, in every version.
const FAILED: u8 = 0;
const MORE: u8 = 1;
const DONE: u8 = 2;

/// Why a call failed. In the messages, "it" is the called process.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the request is longer than {REQUEST_BYTES_MAX} bytes")]
    RequestTooLong,
    #[error("its answer is longer than {ANSWER_BYTES_MAX} bytes")]
    AnswerTooLong,
    #[error("it did not answer in {STEP_TIMEOUT:?}")]
    Timeout,
    #[error("it is not connected to NATS")]
    NoResponder,
    #[error("the call failed: {0}")]
    Request(async_nats::RequestError),
    #[error("its answer has an unknown version or form")]
    BadReply,
    /// The called process has failed, and has sent this message.
    #[error("{0}")]
    Remote(String),
    #[error("calls cannot be subscribed to: {0}")]
    Subscribe(#[from] async_nats::SubscribeError),
}

/// A call to another process. Dropping it tells the other side to stop.
pub struct Call {
    nats: Nats,
    subject: Subject,
    id: u128,
    /// The answers that have arrived, each with a length prefix.
    input: BytesMut,
    is_done: bool,
}

impl Call {
    /// Calls the process whose own node is `host`. After an error it may have acted or not.
    pub async fn open(nats: &Nats, host: &str, request: &[u8]) -> Result<Self, CallError> {
        if request.len() > REQUEST_BYTES_MAX {
            return Err(CallError::RequestTooLong);
        }
        let subject = subject(nats, host);
        let id = fastrand::u128(..);
        let mut call =
            Self { nats: nats.clone(), subject, id, input: BytesMut::new(), is_done: false };
        let mut parts = request.chunks(room(nats));
        let last = parts.next_back().unwrap_or_default();
        for part in parts {
            call.step(PART, part).await?;
        }
        call.step(PULL, last).await.map(|()| call)
    }

    /// Returns the next answer, and waits for as long as the other side is alive. If this future is
    /// cancelled, the call must be dropped.
    pub async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        loop {
            match self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                Some(length) if length > ANSWER_BYTES_MAX => return Err(CallError::AnswerTooLong),
                Some(length) if self.input.len() >= 4 + length => {
                    self.input.advance(4);
                    return Ok(Some(self.input.split_to(length).freeze()));
                }
                _ if self.is_done => return Ok(None),
                _ => self.step(PULL, &[]).await?,
            }
        }
    }

    async fn step(&mut self, verb: u8, bytes: &[u8]) -> Result<(), CallError> {
        let request = self.nats.client.request(self.subject.clone(), self.message(verb, bytes));
        let reply = timeout(STEP_TIMEOUT, request).await;
        let reply = reply.map_err(|_| CallError::Timeout)?;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => CallError::NoResponder,
            _ => CallError::Request(error),
        })?;
        match &reply.payload[..] {
            [_, FAILED, reason @ ..] => {
                Err(CallError::Remote(String::from_utf8_lossy(reason).into()))
            }
            [VERSION, state @ (MORE | DONE), bytes @ ..] => {
                self.input.extend_from_slice(bytes);
                self.is_done = *state == DONE;
                Ok(())
            }
            _ => Err(CallError::BadReply),
        }
    }

    fn message(&self, verb: u8, bytes: &[u8]) -> Bytes {
        [&[VERSION, verb][..], &self.id.to_be_bytes(), bytes].concat().into()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_done
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let client = self.nats.client.clone();
            let subject = self.subject.clone();
            let close = self.message(CLOSE, &[]);
            runtime
                .spawn(async move { timeout(STEP_TIMEOUT, client.publish(subject, close)).await });
        }
    }
}

fn subject(nats: &Nats, host: &str) -> Subject {
    nats.subject(&format!("call.{}", key_of(host)))
}

fn room(nats: &Nats) -> usize {
    nats.chunk_bytes().saturating_sub(HEAD_BYTES).max(1)
}
