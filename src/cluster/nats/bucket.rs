use super::api::{self, API_TIMEOUT, JetStreamError, PubAck};
use super::scan::{StoredMessage, StreamReader};
use super::{Nats, NatsError};
use async_nats::{HeaderMap, header};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A key-value bucket. Reads come from its leader, and each call gives up within two seconds.
#[derive(Clone)]
pub struct Bucket(Arc<BucketState>);

struct BucketState {
    nats: Nats,
    stream: String,
    /// The prefix of its subjects.
    prefix: String,
    /// A revision that it is known to have reached.
    reached: AtomicU64,
}

pub struct BucketEntry {
    pub revision: u64,
    pub value: Bytes,
}

#[derive(Deserialize)]
struct GetResponse {
    message: FoundMessage,
}

#[derive(Deserialize)]
struct FoundMessage {
    seq: u64,
    #[serde(default)]
    data: String,
}

/// Returns a short token that is valid in a key, a subject and a stream's name, for any text.
pub fn key_of(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl Bucket {
    pub(super) async fn open(nats: &Nats, name: &str) -> Result<Self, NatsError> {
        let name = format!("{}_{name}", nats.name);
        let stream = format!("KV_{name}");
        let prefix = format!("$KV.{name}.");
        let config = json!({
            "subjects": [format!("{prefix}>")],
            "max_msgs_per_subject": 1,
            "discard": "new",
            "allow_direct": false,
        });
        let failed = |error: NatsError| error.context("open", format!("the bucket {name}"));
        nats.ensure_stream(&stream, config).await.map_err(failed)?;
        let nats = nats.clone();
        let reached = AtomicU64::new(0);
        Ok(Self(Arc::new(BucketState { nats, stream, prefix, reached })))
    }

    /// Reads a key. A leader that is being replaced may answer with an old entry, so only `swap`
    /// proves anything.
    pub async fn get(&self, key: &str) -> Result<Option<BucketEntry>, NatsError> {
        let BucketState { nats, stream, prefix, .. } = &*self.0;
        let body = json!({ "last_by_subj": format!("{prefix}{key}") });
        match nats.call("STREAM.MSG.GET", stream, body, API_TIMEOUT).await? {
            Ok(GetResponse { message }) => {
                let value = BASE64_STANDARD.decode(message.data).map_err(NatsError::library)?;
                Ok(Some(BucketEntry { revision: self.reach(message.seq), value: value.into() }))
            }
            Err(JetStreamError { err_code: api::NO_MESSAGE, .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Compare-and-set: writes if the key is at `revision`, where 0 is absent, and returns the new
    /// revision. `None` if it is not. After an error it may have been written or not.
    pub async fn swap(
        &self,
        key: &str,
        revision: u64,
        value: Bytes,
    ) -> Result<Option<u64>, NatsError> {
        let BucketState { nats, prefix, .. } = &*self.0;
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        // Without a message id: for that, a lost race would be error 10158 from NATS 2.11 on.
        let subject = nats.in_domain(format!("{prefix}{key}"));
        let answer = nats.request(subject, headers, value, API_TIMEOUT).await?;
        match nats.parse(&answer.ok_or_else(|| nats.timeout_error())?)? {
            Ok(PubAck { seq }) => Ok(Some(self.reach(seq))),
            Err(JetStreamError {
                err_code: api::WRONG_SEQUENCE | api::WRONG_SEQUENCE_IN_FLIGHT,
                ..
            }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the key that is at `revision`, and leaves no marker. It does nothing if none is.
    pub async fn delete(&self, revision: u64) -> Result<(), NatsError> {
        let BucketState { nats, stream, reached, .. } = &*self.0;
        if revision == 0 || revision > reached.load(Relaxed) && revision > self.last().await? {
            return Ok(());
        }
        nats.delete_message(stream, revision).await
    }

    /// Calls `found` for every key written after `revision`, oldest first, up to the bucket's last
    /// revision when the call began at least. Returns the revision to go on from.
    pub async fn changes(
        &self,
        mut revision: u64,
        mut found: impl FnMut(&str, BucketEntry),
    ) -> Result<u64, NatsError> {
        let BucketState { nats, stream, prefix, .. } = &*self.0;
        let last = self.last().await?;
        let mut scan = StreamReader::new(nats, stream, revision.saturating_add(1));
        while revision < last {
            let Some(StoredMessage { sequence, message }) = scan.next().await? else {
                return Ok(last);
            };
            revision = self.reach(sequence);
            if let Some(key) = message.subject.strip_prefix(prefix) {
                // A copy, so that a value which is kept does not hold on to the socket's buffer.
                found(
                    key,
                    BucketEntry { revision, value: Bytes::copy_from_slice(&message.payload) },
                );
            }
        }
        Ok(revision)
    }

    async fn last(&self) -> Result<u64, NatsError> {
        Ok(self.reach(self.0.nats.stream_state(&self.0.stream).await?.last_seq))
    }

    fn reach(&self, revision: u64) -> u64 {
        self.0.reached.fetch_max(revision, Relaxed);
        revision
    }
}
