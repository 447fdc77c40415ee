//! A running broker as the library's handle and the admin port both reach it.

pub mod edits;
#[cfg(feature = "cluster")]
mod join;
mod listeners;
mod pace;
#[cfg(any(feature = "admin", feature = "cluster"))]
pub mod questions;
mod reload;
mod review;
#[cfg(feature = "cluster")]
pub mod shared;
mod snapshot;
mod statistics;
pub mod token;
pub mod unused;
mod watch;

pub use listeners::{Extensions, Listening, build_listeners, listen};
pub use reload::{Live, Prepared, Reloaded, Source};
pub use snapshot::{StatsSnapshot, resident_bytes};
pub use statistics::Statistics;
pub use watch::Watcher;

use crate::client::Embedded;
use crate::codec::{DisallowedText, QoS};
use crate::connector::bridge::Bridges;
use crate::connector::webhook::Webhooks;
use crate::model::ClientId;
use crate::reactor::{Clock, ShardHandle};
use crate::shard::{Command, Reply, SharedState};
use crate::transport::ServerTls;
use crate::wal::WriteQueue;
use crate::{Error, Message};
use parking_lot::{Mutex, RwLock};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// A shard whose turn takes longer than this is stuck.
const STUCK_MS: u64 = 3000;

pub struct Control {
    pub node: String,
    pub data_dir: PathBuf,
    /// One for each bound address.
    pub urls: Vec<String>,
    /// The number of the listener that each of them belongs to.
    pub url_listeners: Vec<u16>,
    pub clock: Clock,
    /// Wall time.
    pub started_at_ms: u64,
    pub shared: Arc<SharedState>,
    pub mailboxes: Arc<[ShardHandle]>,
    pub write_queue: Option<Arc<WriteQueue>>,
    pub bridges: OnceLock<Bridges>,
    pub webhooks: OnceLock<Webhooks>,
    #[cfg(feature = "cluster")]
    pub cluster: OnceLock<Arc<crate::cluster::Cluster>>,
    pub publisher: Mutex<Option<Embedded>>,
    pub pace: Mutex<pace::Pace>,
    #[cfg(feature = "cluster")]
    pub access_sync: shared::Shared,
    /// Held for the whole of a reload. It is gone after a shutdown.
    pub live: Mutex<Option<Live>>,
    pub current: RwLock<Current>,
}

/// What a reload replaces, for those who must not wait for one.
#[derive(Default)]
pub struct Current {
    /// By the number of the listener.
    pub listeners: Vec<(String, Option<Arc<ServerTls>>)>,
    pub admin_tls: Option<Arc<ServerTls>>,
    pub admin_token: String,
    pub sys_interval: std::time::Duration,
    pub packet_bytes: usize,
    pub presence_events: bool,
    pub allow_control_characters: bool,
}

impl Control {
    pub fn is_clustered(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.cluster.get().is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }

    /// While it is on, new clients are refused, and the node is the last to stand in for another.
    pub fn set_draining(&self, is_on: bool) {
        self.shared.draining.store(is_on, SeqCst);
        #[cfg(feature = "cluster")]
        self.cluster.get().inspect(|cluster| cluster.draining.store(is_on, SeqCst));
    }

    pub fn owner(&self, client_id: &ClientId) -> usize {
        self.shared.owner(client_id).into()
    }

    /// Sends a shard a command, and waits for the answer.
    pub fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        with_reply: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, Error> {
        self.mailboxes[shard].ask(with_reply).recv().map_err(|_| Error::Stopped)
    }

    /// Returns when a client would have its acknowledgement. Messages keep the order of the calls.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        let view = message.0.view();
        if let Some(text) = DisallowedText::in_message(view.topic, view.properties) {
            let removes = view.retain && view.payload.is_empty() && view.qos < QoS::ExactlyOnce;
            let is_removal = removes && self.shared.retained.read().has(view.topic);
            if !(is_removal || self.current.read().allow_control_characters) {
                return Err(text.into());
            }
        }
        let mut publisher = self.publisher.lock();
        let mut client =
            publisher.take().map_or_else(|| Embedded::connect(&self.mailboxes[0]), Ok)?;
        // After an error the connection may be closed, so the next call makes a new one.
        client.publish(message).map(|()| *publisher = Some(client))
    }

    /// Why the broker is not healthy. It waits for no shard.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.stuck_shards();
        if self.write_queue.as_ref().is_some_and(|write_queue| write_queue.is_stalled()) {
            problems.push("the store cannot write, so nothing durable is acknowledged".into());
        }
        problems
            .extend(self.write_queue.iter().flat_map(|write_queue| write_queue.health.problems()));
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.get() {
            problems.extend(
                cluster.problems().into_iter().chain(self.access_sync.problem.lock().clone()),
            );
        }
        if self.shared.draining.load(SeqCst) {
            problems.push("it is being drained, and takes no new clients".into());
        }
        problems
    }

    pub fn stuck_shards(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (shard, counters) in self.shared.counters.iter().enumerate() {
            let since_ms = Some(counters.busy_since_ms.get()).filter(|&since| since > 0);
            let busy_ms =
                since_ms.map_or(0, |since| { self.clock }.read().ms.saturating_sub(since));
            if busy_ms > STUCK_MS {
                problems.push(format!("shard {shard} has been stuck for {} s", busy_ms / 1000));
            }
        }
        problems
    }
}
