//! The admin port: the API that docs/reference/api.md describes, the console, the metrics and the
//! health check.
//!
//! It has one thread, with an async runtime. It reaches shards with commands, a page at a time, and
//! other nodes through [`crate::broker::query`].

mod bans;
mod clients;
mod connection;
mod connectors;
mod console;
mod credentials;
mod descriptors;
mod drain;
mod error;
mod events;
mod eviction;
mod extract;
mod memory;
mod merge;
mod messages;
mod metrics;
mod nodes;
mod openapi;
mod paging;
mod routes;
mod series;
mod server;
mod status;
mod streams;
mod token;
mod trace;

pub use server::start;

use crate::api::MissingNode;
use crate::api::query::Query;
use crate::broker::BrokerState;
use error::{ApiError, ApiResult};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// How long a request waits for a shard or for the disk.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

struct Admin {
    broker: Arc<BrokerState>,
    series: Mutex<series::Samples>,
    streams: Arc<Semaphore>,
    /// So that publishes which wait for a full disk take one blocking thread, and not all.
    publishing: Arc<Semaphore>,
    drain: Mutex<Option<drain::RunningDrain>>,
}

type State = axum::extract::State<Arc<Admin>>;

impl Admin {
    /// Returns the answers of all nodes, and the nodes that gave none.
    async fn ask_all<T: DeserializeOwned>(
        &self,
        query: Query,
    ) -> ApiResult<(Vec<T>, Vec<MissingNode>)> {
        let (answers, missing) = self.broker.ask_nodes(&self.broker.nodes(), query).await;
        for node in &missing {
            self.tolerate(node)?;
        }
        Ok((answers, missing))
    }

    /// Fails for a single broker, which has no other node's answer to give.
    fn tolerate(&self, missing: &MissingNode) -> ApiResult<()> {
        if self.broker.is_clustered() { Ok(()) } else { Err(ApiError::unavailable(&missing.error)) }
    }

    /// Changes the cluster's credentials or bans, and waits until all nodes have applied that. Also
    /// returns how many clients the bans disconnected.
    #[cfg(feature = "cluster")]
    async fn change_in_cluster<T: crate::cluster::access_sync::Synced, R: Send + 'static>(
        &self,
        change: impl Fn(&mut Vec<T>) -> ApiResult<R> + Send + 'static,
        stored: impl FnOnce(&R),
    ) -> ApiResult<(R, usize)> {
        use crate::cluster::access_sync::ChangeError;
        let made = self.blocking(move |broker| {
            broker.change_in_cluster(change).map_err(|error| match error {
                ChangeError::Refused(error) => error,
                ChangeError::TooLarge { .. } => {
                    ApiError::new(crate::api::ErrorCode::TooLarge, error)
                }
                ChangeError::Uncertain(_) | ChangeError::Unavailable(_) => {
                    ApiError::unavailable(error)
                }
            })
        });
        let (result, revision) = made.await?;
        stored(&result);
        Ok((result, self.broker.confirm(revision).await.map_err(ApiError::unavailable)?))
    }

    /// Runs work that may block on another thread.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BrokerState) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let broker = self.broker.clone();
        tokio::task::spawn_blocking(move || work(&broker)).await.map_err(ApiError::internal)?
    }
}

/// Waits for a shard's answer, up to the timeout of a request.
async fn shard_answer<T>(answer: oneshot::Receiver<T>) -> ApiResult<T> {
    with_timeout("a shard", answer.into_future()).await?.map_err(|_| crate::Error::Stopped.into())
}

/// Waits up to the timeout of a request. `what` names the cause of a timeout.
async fn with_timeout<T>(what: &str, answer: impl Future<Output = T>) -> ApiResult<T> {
    let late = |_| {
        ApiError::unavailable(format!("{what} did not answer in {REQUEST_TIMEOUT:?}; see /healthz"))
    };
    tokio::time::timeout(REQUEST_TIMEOUT, answer).await.map_err(late)
}
