//! Calls from one process to another over core NATS: a request, and any number of answers.
//!
//! The caller drives a call in lockstep, one NATS request at a time. It sends the request in parts,
//! and then pulls the answers' bytes. So nothing comes faster than it is read, a lost message is a
//! timeout and never a hole, and a pull that comes back empty shows that the other side lives.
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
/// A step's head, which is longer than a reply's.
const HEAD_BYTES: usize = 18;
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// More of the request follows.
const PART: u8 = 0;
/// The end of the request, if there is any left, and a wish for answers.
const PULL: u8 = 1;
const CLOSE: u8 = 2;

/// Its bytes are a sentence, in every version.
const FAILED: u8 = 0;
const MORE: u8 = 1;
const DONE: u8 = 2;

/// An error ends the call.
pub type Answer = Result<Vec<u8>, String>;

/// Dropping it tells the other side to stop.
pub struct Call {
    nats: Nats,
    subject: Subject,
    id: u128,
    /// Answers that have come, each behind its length.
    input: BytesMut,
    is_over: bool,
}

impl Call {
    /// Calls the process whose own node is `host`. After an error it may have acted or not.
    pub async fn open(nats: &Nats, host: &str, request: &[u8]) -> Result<Self, String> {
        if request.len() > REQUEST_BYTES_MAX {
            return Err(format!("the request is longer than {REQUEST_BYTES_MAX} bytes"));
        }
        let (subject, id) = (subject(nats, host), fastrand::u128(..));
        let mut call =
            Self { nats: nats.clone(), subject, id, input: BytesMut::new(), is_over: false };
        let mut parts = request.chunks(room(nats));
        let last = parts.next_back().unwrap_or_default();
        for part in parts {
            call.step(PART, part).await?;
        }
        call.step(PULL, last).await.map(|()| call)
    }

    /// Waits for as long as the other side lives. A call that gives this up must be dropped.
    pub async fn next(&mut self) -> Result<Option<Bytes>, String> {
        loop {
            match self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                Some(length) if length > ANSWER_BYTES_MAX => return Err(too_long()),
                Some(length) if self.input.len() >= 4 + length => {
                    self.input.advance(4);
                    return Ok(Some(self.input.split_to(length).freeze()));
                }
                _ if self.is_over => return Ok(None),
                _ => self.step(PULL, &[]).await?,
            }
        }
    }

    async fn step(&mut self, verb: u8, bytes: &[u8]) -> Result<(), String> {
        let request = self.nats.client.request(self.subject.clone(), self.message(verb, bytes));
        let reply = timeout(STEP_TIMEOUT, request).await;
        let reply = reply.map_err(|_| format!("it did not answer in {STEP_TIMEOUT:?}"))?;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => "it is not connected to NATS".into(),
            _ => format!("the call failed: {error}"),
        })?;
        match &reply.payload[..] {
            [_, FAILED, why @ ..] => Err(String::from_utf8_lossy(why).into()),
            [VERSION, state @ (MORE | DONE), bytes @ ..] => {
                self.input.extend_from_slice(bytes);
                self.is_over = *state == DONE;
                Ok(())
            }
            _ => Err("its answer has an unknown version or form".into()),
        }
    }

    fn message(&self, verb: u8, bytes: &[u8]) -> Bytes {
        [&[VERSION, verb][..], &self.id.to_be_bytes(), bytes].concat().into()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_over, tokio::runtime::Handle::try_current()) {
            let (client, subject) = (self.nats.client.clone(), self.subject.clone());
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

fn too_long() -> String {
    format!("its answer is longer than {ANSWER_BYTES_MAX} bytes")
}
