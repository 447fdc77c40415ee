//! The few calls of JetStream's API that are used.

use super::{Nats, NatsError, limits};
use async_nats::HeaderMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use std::time::Duration;

pub const API_TIMEOUT: Duration = Duration::from_secs(1);
/// A new stream first elects its leader.
const CREATE_TIMEOUT: Duration = Duration::from_secs(3);
const REPLICAS: usize = 3;

const NO_PEERS: u32 = 10005;
pub const NO_MESSAGE: u32 = 10037;
const NOT_FOR_ACCOUNT: u32 = 10039;
const NO_SEQUENCE: u32 = 10043;
const DELETE_FAILED: u32 = 10057;
const NAME_IN_USE: u32 = 10058;
const NO_STREAM: u32 = 10059;
const SUBJECTS_OVERLAP: u32 = 10065;
pub const WRONG_SEQUENCE: u32 = 10071;
const NOT_CLUSTERED: u32 = 10074;
const NOT_ENABLED: u32 = 10076;
/// From 2.11 on, servers say this while a concurrent write is not yet committed.
pub const WRONG_SEQUENCE_IN_FLIGHT: u32 = 10164;

/// An error that JetStream has answered with.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("JetStream says {description:?} (error {err_code}){}", self.advice())]
pub struct JetStreamError {
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    description: String,
}

pub type JetStreamResult<T> = Result<T, JetStreamError>;

/// The answer to a publish.
#[derive(Deserialize)]
pub struct PubAck {
    pub seq: u64,
}

#[derive(Deserialize)]
pub struct StreamState {
    pub first_seq: u64,
    pub last_seq: u64,
}

#[derive(Deserialize)]
struct StreamInfo {
    state: StreamState,
    #[serde(default)]
    cluster: StreamReplicas,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamReplicas {
    /// All but the leader, or all if there is none.
    replicas: Vec<Replica>,
    leader: Option<String>,
}

#[derive(Deserialize)]
struct Replica {
    /// The nanoseconds since the leader has heard from it, or 0 if it never has.
    #[serde(default)]
    active: u64,
}

impl JetStreamError {
    pub fn is_permanent(&self) -> bool {
        matches!(self.err_code, NOT_ENABLED | NOT_FOR_ACCOUNT | NOT_CLUSTERED | SUBJECTS_OVERLAP)
            || limits::advice(self.err_code).is_some()
    }

    fn advice(&self) -> String {
        match self.err_code {
            NOT_ENABLED | NOT_FOR_ACCOUNT => "; enable it".into(),
            NOT_CLUSTERED => "; leave out cluster.replicas".into(),
            SUBJECTS_OVERLAP => "; choose another cluster.name".into(),
            NO_PEERS => format!(
                "; a new stream needs a running server for each of cluster.replicas, which is \
                 {REPLICAS} by default"
            ),
            code => limits::advice(code).map(|advice| format!("; {advice}")).unwrap_or_default(),
        }
    }
}

impl Nats {
    /// Reads an answer of JetStream's.
    pub(super) fn parse<T: DeserializeOwned>(
        &self,
        payload: &[u8],
    ) -> Result<JetStreamResult<T>, NatsError> {
        #[derive(Deserialize)]
        struct Envelope {
            error: Option<JetStreamError>,
        }
        let Some(error) = serde_json::from_slice::<Envelope>(payload)?.error else {
            return Ok(Ok(serde_json::from_slice(payload)?));
        };
        self.reached_limit.note(error.err_code);
        Ok(Err(error))
    }

    /// Returns the subject by which a bucket's key is reached. `$KV` does not cross domains.
    pub(super) fn in_domain(&self, key_subject: String) -> String {
        match &self.domain {
            Some(domain) => format!("$JS.{domain}.API.{key_subject}"),
            None => key_subject,
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        stream: &str,
        body: Value,
        time_limit: Duration,
    ) -> Result<JetStreamResult<T>, NatsError> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let subject = match &self.domain {
            Some(domain) => format!("$JS.{domain}.API.{verb}.{stream}"),
            None => format!("$JS.API.{verb}.{stream}"),
        };
        let answer = self.request(subject, HeaderMap::new(), body.into(), time_limit).await?;
        match (answer, &self.domain) {
            (Some(answer), _) => self.parse(&answer),
            (None, Some(domain)) => Err(NatsError::NoDomain(domain.to_string())),
            (None, None) if self.client.server_info().jetstream => Err(self.timeout_error()),
            (None, None) => Err(NatsError::NoJetStream),
        }
    }

    /// Creates a stream unless it exists. An existing one is not changed, so that an operator may
    /// change its replicas or placement.
    pub(super) async fn ensure_stream(&self, name: &str, config: Value) -> Result<(), NatsError> {
        if self.has_stream(name).await? { Ok(()) } else { self.create_stream(name, config).await }
    }

    pub(super) async fn has_stream(&self, name: &str) -> Result<bool, NatsError> {
        match self.call("STREAM.INFO", name, Value::Null, API_TIMEOUT).await? {
            Ok(IgnoredAny) => Ok(true),
            Err(JetStreamError { err_code: NO_STREAM, .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn create_stream(&self, name: &str, mut config: Value) -> Result<(), NatsError> {
        config["name"] = name.into();
        config["storage"] = "file".into();
        let mut replicas = self.replicas.unwrap_or(REPLICAS);
        loop {
            config["num_replicas"] = replicas.into();
            let call = self.call("STREAM.CREATE", name, config.clone(), CREATE_TIMEOUT);
            match call.await? {
                Ok(IgnoredAny) | Err(JetStreamError { err_code: NAME_IN_USE, .. }) => return Ok(()),
                // Only the server can tell a lone server from a cluster whose others are down.
                Err(JetStreamError { err_code: NOT_CLUSTERED, .. })
                    if self.replicas.is_none() && replicas > 1 =>
                {
                    replicas = 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub(super) async fn delete_stream(&self, name: &str) -> Result<(), NatsError> {
        match self.call("STREAM.DELETE", name, Value::Null, CREATE_TIMEOUT).await? {
            Ok(IgnoredAny) | Err(JetStreamError { err_code: NO_STREAM, .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn stream_state(&self, stream: &str) -> Result<StreamState, NatsError> {
        Ok(self.stream_info(stream).await?.state)
    }

    /// Returns how long ago a stream's leader last heard from a quorum, or `None` if it has not.
    pub(super) async fn quorum_silence(&self, stream: &str) -> Result<Option<Duration>, NatsError> {
        let StreamReplicas { replicas, leader } = self.stream_info(stream).await?.cluster;
        if replicas.is_empty() {
            return Ok(Some(Duration::ZERO));
        }
        let mut silences: Vec<_> =
            replicas.iter().map(|replica| replica.active).filter(|&active| active > 0).collect();
        silences.sort_unstable();
        let followers_needed = replicas.len().div_ceil(2);
        Ok(leader.and(silences.get(followers_needed - 1)).copied().map(Duration::from_nanos))
    }

    async fn stream_info(&self, stream: &str) -> Result<StreamInfo, NatsError> {
        Ok(self.call("STREAM.INFO", stream, Value::Null, API_TIMEOUT).await??)
    }

    /// Deletes all messages below `sequence`, in one step.
    pub(super) async fn purge_below(&self, stream: &str, sequence: u64) -> Result<(), NatsError> {
        assert!(sequence > 1, "the server would take that for a purge of everything");
        let body = json!({ "seq": sequence });
        self.call::<IgnoredAny>("STREAM.PURGE", stream, body, CREATE_TIMEOUT).await??;
        Ok(())
    }

    /// Deletes a message. The stream must have reached `sequence`: a replica takes a later one for
    /// damage, and resets.
    pub(super) async fn delete_message(
        &self,
        stream: &str,
        sequence: u64,
    ) -> Result<(), NatsError> {
        let body = json!({ "seq": sequence, "no_erase": true });
        match self.call("STREAM.MSG.DELETE", stream, body, API_TIMEOUT).await? {
            Ok(IgnoredAny) | Err(JetStreamError { err_code: NO_SEQUENCE, .. }) => Ok(()),
            // The server has no code for this case, so only its description tells it apart.
            Err(JetStreamError { err_code: DELETE_FAILED, description })
                if description == "no message found" =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}
