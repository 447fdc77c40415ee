use super::api::{self, Ack, PATIENCE, Refusal};
use super::scan::{Scan, Stored};
use super::{Nats, NatsError, turns};
use async_nats::{HeaderMap, header};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// Rivals are applied within moments of each other, but a replica may be this far behind.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// How soon one whose turn it is not looks at the key. It doubles.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const LAST_LOOK: Duration = Duration::from_millis(32);
/// How many message ids a swap tries.
const IDS_MAX: usize = 8;

/// A key-value bucket. Reads come from its leader, and each call gives up within two seconds.
#[derive(Clone)]
pub struct Bucket(Arc<Inner>);

struct Inner {
    nats: Nats,
    stream: String,
    /// Of its subjects.
    prefix: String,
    has_turns: bool,
    /// A revision that it is known to have reached.
    reached: AtomicU64,
}

pub struct Entry {
    pub revision: u64,
    pub value: Bytes,
}

#[derive(Deserialize)]
struct Found {
    message: FoundMessage,
}

#[derive(Deserialize)]
struct FoundMessage {
    seq: u64,
    #[serde(default)]
    data: String,
}

/// A short token that is valid in a key, a subject and a stream's name, for any text.
pub fn key_of(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

impl Bucket {
    pub(super) async fn open(nats: &Nats, name: &str) -> Result<Self, NatsError> {
        let name = format!("{}_{name}", nats.name);
        let (stream, prefix) = (format!("KV_{name}"), format!("$KV.{name}."));
        let config = json!({
            "subjects": [format!("{prefix}>")],
            "max_msgs_per_subject": 1,
            "discard": "new",
            "allow_direct": false,
            "duplicate_window": DUPLICATE_WINDOW.as_nanos() as u64,
        });
        let failed = |error: NatsError| error.during(format_args!("cannot open the bucket {name}"));
        nats.ensure_stream(&stream, config).await.map_err(failed)?;
        let has_turns = turns::prepare(nats).await.map_err(failed)?;
        let (nats, reached) = (nats.clone(), AtomicU64::new(0));
        Ok(Self(Arc::new(Inner { nats, stream, prefix, has_turns, reached })))
    }

    /// A leader that is being replaced may answer with an old entry. Only `swap` proves anything.
    pub async fn get(&self, key: &str) -> Result<Option<Entry>, NatsError> {
        let Inner { nats, stream, prefix, .. } = &*self.0;
        let body = json!({ "last_by_subj": format!("{prefix}{key}") });
        match nats.call("STREAM.MSG.GET", stream, body, PATIENCE).await? {
            Ok(Found { message }) => {
                let value = BASE64_STANDARD.decode(message.data).map_err(NatsError::new)?;
                Ok(Some(Entry { revision: self.reach(message.seq), value: value.into() }))
            }
            Err(Refusal { err_code: api::NO_MESSAGE, .. }) => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Writes if the key is at `revision`, where 0 is absent, and returns the new revision. `None`
    /// if it is not. After an error it may have been written or not.
    pub async fn swap(
        &self,
        key: &str,
        revision: u64,
        value: Bytes,
    ) -> Result<Option<u64>, NatsError> {
        let Inner { nats, prefix, has_turns, .. } = &*self.0;
        if *has_turns {
            let turn = timeout(PATIENCE, self.wait_for_turn(key, revision)).await;
            if !turn.map_err(|_| nats.silence())?? {
                return Ok(None);
            }
        }
        let mut id = format!("{key}.{revision}");
        for _ in 0..IDS_MAX {
            let mut headers = HeaderMap::new();
            headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
            // A 2.9 cluster checks that header before the write is ordered, unless it is 0, so all
            // of several rivals can pass. The id is checked afterwards.
            if revision > 0 {
                headers.insert(header::NATS_MESSAGE_ID, id.as_str());
            }
            let answer = nats.request(format!("{prefix}{key}"), headers, value.clone(), PATIENCE);
            match api::parse(&answer.await?.ok_or_else(|| nats.silence())?)? {
                // No rival's write, which would be later. The id was used under a leader whose
                // revisions differ. Rivals get the same answer, and so go on to the same id.
                Ok(Ack { seq, duplicate: true }) if seq <= revision => id += &format!(".{seq}"),
                Ok(Ack { seq, duplicate }) => return Ok((!duplicate).then(|| self.reach(seq))),
                Err(Refusal {
                    err_code: api::WRONG_SEQUENCE | api::WRONG_SEQUENCE_IN_FLIGHT,
                    ..
                }) => return Ok(None),
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Err(NatsError::new("JetStream takes every write of a key for a repeat"))
    }

    /// Removes the key that is at `revision`, and leaves no marker. It does nothing if none is.
    pub async fn delete(&self, revision: u64) -> Result<(), NatsError> {
        let Inner { nats, stream, reached, .. } = &*self.0;
        if revision == 0 || revision > reached.load(Relaxed) && revision > self.last().await? {
            return Ok(());
        }
        nats.delete_message(stream, revision).await
    }

    /// Shows `found` every key written after `revision`, oldest first, up to the bucket's last
    /// revision when the call began at least. Returns the revision to go on from.
    pub async fn changes(
        &self,
        mut revision: u64,
        mut found: impl FnMut(&str, Entry),
    ) -> Result<u64, NatsError> {
        let Inner { nats, stream, prefix, .. } = &*self.0;
        let last = self.last().await?;
        let mut scan = Scan::new(nats, stream, revision.saturating_add(1));
        while revision < last {
            let Some(Stored { sequence, message }) = scan.next().await? else { return Ok(last) };
            revision = self.reach(sequence);
            if let Some(key) = message.subject.strip_prefix(prefix) {
                // A copy, so that a value which is kept does not hold on to the socket's buffer.
                found(key, Entry { revision, value: Bytes::copy_from_slice(&message.payload) });
            }
        }
        Ok(revision)
    }

    /// Has another replica answer from now on, in case this one lacks writes.
    pub async fn distrust(&self) {
        self.0.nats.distrust(&self.0.stream).await;
    }

    /// False once the key is not at `revision`.
    async fn wait_for_turn(&self, key: &str, revision: u64) -> Result<bool, NatsError> {
        let (name, mut pause) = (format!("{}{key}.{revision}", self.0.prefix), FIRST_LOOK);
        while !turns::take(&self.0.nats, &name).await {
            sleep(pause).await;
            pause = LAST_LOOK.min(2 * pause);
            if self.get(key).await?.map_or(0, |entry| entry.revision) != revision {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn last(&self) -> Result<u64, NatsError> {
        Ok(self.reach(self.0.nats.extent(&self.0.stream).await?.last_seq))
    }

    fn reach(&self, revision: u64) -> u64 {
        self.0.reached.fetch_max(revision, Relaxed);
        revision
    }
}
