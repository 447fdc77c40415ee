//! The few calls of JetStream's API that are used.

use super::{Nats, NatsError};
use async_nats::HeaderMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(1);
/// A new stream first elects its leader.
const CREATE_PATIENCE: Duration = Duration::from_secs(3);
const REPLICAS: usize = 3;

const NO_PEERS: u32 = 10005;
pub const CLUSTER_REQUIRED: u32 = 10010;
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
/// Later servers say this of a rival's write that is not yet committed.
pub const WRONG_SEQUENCE_IN_FLIGHT: u32 = 10164;

/// JetStream's own "no".
#[derive(Deserialize)]
pub struct Refusal {
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    description: String,
}

pub type Answer<T> = Result<T, Refusal>;

/// The answer to a publish.
#[derive(Deserialize)]
pub struct Ack {
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
}

#[derive(Deserialize)]
pub struct Extent {
    pub first_seq: u64,
    pub last_seq: u64,
}

#[derive(Deserialize)]
struct Info {
    state: Extent,
}

impl From<Refusal> for NatsError {
    fn from(Refusal { err_code, description }: Refusal) -> Self {
        let text = format!("JetStream says {description:?} (error {err_code})");
        match err_code {
            NOT_ENABLED | NOT_FOR_ACCOUNT => Self::lasting(format!("{text}; enable it")),
            NOT_CLUSTERED => Self::lasting(format!("{text}; leave out cluster.replicas")),
            SUBJECTS_OVERLAP => Self::lasting(format!("{text}; choose another cluster.name")),
            NO_PEERS => Self::new(format!(
                "{text}; a new stream needs a running server for each of cluster.replicas, \
                 which is {REPLICAS} by default"
            )),
            _ => Self::new(text),
        }
    }
}

pub fn parse<T: DeserializeOwned>(payload: &[u8]) -> Result<Answer<T>, NatsError> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<Refusal>,
    }
    let odd = |error| NatsError::new(format!("JetStream's answer is not understood: {error}"));
    match serde_json::from_slice::<Outcome>(payload).map_err(odd)?.error {
        Some(refusal) => Ok(Err(refusal)),
        None => serde_json::from_slice(payload).map(Ok).map_err(odd),
    }
}

impl Nats {
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        stream: &str,
        body: Value,
        patience: Duration,
    ) -> Result<Answer<T>, NatsError> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let subject = format!("$JS.API.{verb}.{stream}");
        match self.request(subject, HeaderMap::new(), body.into(), patience).await? {
            Some(answer) => parse(&answer),
            None if self.client.server_info().jetstream => Err(self.silence()),
            None => Err(NatsError::lasting("the NATS server has no JetStream; start it with -js")),
        }
    }

    /// Leaves one that exists as it is, so that an operator may change its replicas or placement.
    pub(super) async fn ensure_stream(&self, name: &str, config: Value) -> Result<(), NatsError> {
        let found = self.call::<IgnoredAny>("STREAM.INFO", name, Value::Null, PATIENCE).await?;
        match found {
            Ok(_) => Ok(()),
            Err(Refusal { err_code: NO_STREAM, .. }) => self.create_stream(name, config).await,
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn create_stream(&self, name: &str, mut config: Value) -> Result<(), NatsError> {
        config["name"] = name.into();
        config["storage"] = "file".into();
        let mut replicas = self.replicas.unwrap_or(REPLICAS);
        loop {
            config["num_replicas"] = replicas.into();
            let call = self.call("STREAM.CREATE", name, config.clone(), CREATE_PATIENCE);
            match call.await? {
                Ok(IgnoredAny) | Err(Refusal { err_code: NAME_IN_USE, .. }) => return Ok(()),
                // Only the server can tell a lone server from a cluster whose others are down.
                Err(Refusal { err_code: NOT_CLUSTERED, .. })
                    if self.replicas.is_none() && replicas > 1 =>
                {
                    replicas = 1;
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
    }

    pub(super) async fn delete_stream(&self, name: &str) -> Result<(), NatsError> {
        match self.call("STREAM.DELETE", name, Value::Null, CREATE_PATIENCE).await? {
            Ok(IgnoredAny) | Err(Refusal { err_code: NO_STREAM, .. }) => Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(super) async fn extent(&self, stream: &str) -> Result<Extent, NatsError> {
        Ok(self.call::<Info>("STREAM.INFO", stream, Value::Null, PATIENCE).await??.state)
    }

    /// `sequence` must have been reached: a 2.9 replica takes a later one for damage, and resets.
    pub(super) async fn delete_message(
        &self,
        stream: &str,
        sequence: u64,
    ) -> Result<(), NatsError> {
        let body = json!({ "seq": sequence, "no_erase": true });
        match self.call("STREAM.MSG.DELETE", stream, body, PATIENCE).await? {
            Ok(IgnoredAny) | Err(Refusal { err_code: NO_SEQUENCE, .. }) => Ok(()),
            Err(Refusal { err_code: DELETE_FAILED, description })
                if description == "no message found" =>
            {
                Ok(())
            }
            Err(refusal) => Err(refusal.into()),
        }
    }
}
