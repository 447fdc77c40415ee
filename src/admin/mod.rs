//! The admin port: the API that docs/reference/api.md describes, the console, the metrics and the
//! health check.
//!
//! It has one thread, with an async runtime. Shards are reached by mail, a page at a time, and other
//! nodes through [`crate::broker::query`].

mod bans;
mod clients;
mod connectors;
mod console;
mod credentials;
mod descriptors;
mod drain;
mod error;
mod events;
mod merge;
mod messages;
mod metrics;
mod nodes;
mod paging;
mod routes;
mod series;
mod server;
mod status;
mod streams;
mod token;
mod trace;

pub use server::start;

use crate::broker::BrokerState;
use crate::broker::query::{MissingNode, Query};
use crate::model::wall_us;
use error::{Failure, Reply};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// How long a request waits for a shard or for the disk.
const PATIENCE: Duration = Duration::from_secs(10);

struct Admin {
    broker: Arc<BrokerState>,
    series: Mutex<series::Series>,
    streams: Arc<Semaphore>,
    /// So that publishes which wait for a full disk take one blocking thread, and not all.
    publishing: Arc<Semaphore>,
    drain: Mutex<Option<drain::Drain>>,
}

type State = axum::extract::State<Arc<Admin>>;

impl Admin {
    /// The answers of all nodes, and the nodes that gave none. Without a cluster that is an error.
    async fn ask_all<T: DeserializeOwned>(
        &self,
        query: Query,
    ) -> Reply<(Vec<T>, Vec<MissingNode>)> {
        let (answers, missing) = self.broker.ask_nodes(&self.broker.nodes(), query).await;
        missing.iter().try_for_each(|node| self.tolerate(node))?;
        Ok((answers, missing))
    }

    fn tolerate(&self, missing: &MissingNode) -> Reply<()> {
        if self.broker.is_clustered() { Ok(()) } else { Err(Failure::unavailable(&missing.error)) }
    }

    /// Changes the cluster's credentials or bans, and has all nodes put that in force. Also returns
    /// how many connections bans have ended.
    #[cfg(feature = "cluster")]
    async fn change_shared<T: crate::cluster::access_sync::Synced, R: Send + 'static>(
        &self,
        change: impl Fn(&mut Vec<T>) -> Reply<R> + Send + 'static,
        stored: impl FnOnce(&R),
    ) -> Reply<(R, usize)> {
        use crate::cluster::access_sync::ChangeError;
        let made = self.work(move |broker| {
            broker.change_shared(change).map_err(|error| match error {
                ChangeError::Refused(failure) => failure,
                ChangeError::TooLarge(why) => {
                    Failure(axum::http::StatusCode::PAYLOAD_TOO_LARGE, why)
                }
                ChangeError::Unavailable(why) => Failure::unavailable(why),
            })
        });
        let (result, revision) = made.await?;
        stored(&result);
        Ok((result, self.broker.confirm(revision).await.map_err(Failure::unavailable)?))
    }

    /// Runs work that may block on another thread.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&BrokerState) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let broker = self.broker.clone();
        tokio::task::spawn_blocking(move || work(&broker)).await.map_err(Failure::internal)?
    }
}

/// Waits for a shard's answer, up to the timeout of a request.
async fn shard_answer<T>(answer: oneshot::Receiver<T>) -> Reply<T> {
    patiently("a shard", answer.into_future()).await?.map_err(|_| crate::Error::Stopped.into())
}

async fn patiently<T>(what: &str, answer: impl Future<Output = T>) -> Reply<T> {
    let late =
        |_| Failure::unavailable(format!("{what} did not answer in {PATIENCE:?}; see /healthz"));
    tokio::time::timeout(PATIENCE, answer).await.map_err(late)
}

fn now_ms() -> u64 {
    wall_us() / 1000
}
