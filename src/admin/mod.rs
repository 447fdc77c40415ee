//! The admin port: the API that docs/api.md describes, the console, the metrics and the health check.
//!
//! It has one thread, with the only async runtime. Shards are reached by mail, a page at a time.

mod bans;
mod clients;
mod console;
mod credentials;
mod descriptors;
mod error;
mod messages;
mod metrics;
mod packets;
mod paging;
mod routes;
mod series;
mod server;
mod status;
mod streams;
mod timeline;

pub use server::{Server, bind};

use crate::control::Control;
use crate::model::wall_us;
use crate::shard::Shard;
use error::{Failure, Reply};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, oneshot};

/// How long a request waits for a shard or for the disk.
const PATIENCE: Duration = Duration::from_secs(10);

struct Admin {
    control: Arc<Control>,
    series: Mutex<series::Series>,
    streams: Arc<Semaphore>,
    /// So that publishes which wait for a full disk take one blocking thread, and not all.
    publishing: Arc<Semaphore>,
}

type State = axum::extract::State<Arc<Admin>>;

impl Admin {
    async fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        call: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Reply<T> {
        let (answer, answered) = oneshot::channel();
        self.control.mailboxes[shard].call(move |shard| drop(answer.send(call(shard))));
        patiently("a shard", answered).await?.map_err(|_| crate::Error::Stopped.into())
    }

    /// Runs work that may block on another thread.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Control) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let control = self.control.clone();
        tokio::task::spawn_blocking(move || work(&control)).await.map_err(Failure::internal)?
    }
}

async fn patiently<T>(what: &str, answer: impl Future<Output = T>) -> Reply<T> {
    let late =
        |_| Failure::unavailable(format!("{what} did not answer in {PATIENCE:?}; see /healthz"));
    tokio::time::timeout(PATIENCE, answer).await.map_err(late)
}

fn now_ms() -> u64 {
    wall_us() / 1000
}
