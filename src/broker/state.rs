//! The state of a running broker, which the library's handle and the admin port share.

use super::rates::Rates;
use super::reload::Reloadable;
use crate::client::Embedded;
use crate::codec::{DisallowedText, QoS};
use crate::connector::Connectors;
use crate::model::{ClientId, Counter};
use crate::reactor::{Clock, ShardHandle};
use crate::shard::SharedState;
use crate::transport::ServerTls;
use crate::wal::WriteQueue;
use crate::{Error, Message};
use parking_lot::{Mutex, RwLock};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// A shard whose turn takes longer than this is stuck.
const STUCK_MS: u64 = 3000;
/// A shard whose ready input waits longer than this is overloaded.
const OVERLOADED_MS: u64 = 2000;

pub struct BrokerState {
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
    pub shards: Arc<[ShardHandle]>,
    pub write_queue: Option<Arc<WriteQueue>>,
    /// Those that run in this process.
    pub connectors: Arc<Connectors>,
    #[cfg(feature = "cluster")]
    pub cluster: OnceLock<Arc<crate::cluster::Cluster>>,
    pub publisher: Mutex<Option<Embedded>>,
    pub rates: Mutex<Rates>,
    #[cfg(feature = "cluster")]
    pub access_sync: super::access_sync::AccessSync,
    /// Held for the whole of a reload. It is gone after a shutdown.
    pub reloadable: Mutex<Option<Reloadable>>,
    pub current: RwLock<CurrentSettings>,
}

/// The settings that threads read without waiting for a reload to finish.
#[derive(Default)]
pub struct CurrentSettings {
    /// By the number of the listener.
    pub listeners: Vec<(String, Option<Arc<ServerTls>>)>,
    pub admin_tls: Option<Arc<ServerTls>>,
    pub admin_token: String,
    pub sys_interval: std::time::Duration,
    pub packet_bytes: usize,
    pub presence_events: bool,
    pub allow_control_characters: bool,
}

impl BrokerState {
    pub fn is_clustered(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.cluster.get().is_some();
        #[cfg(not(feature = "cluster"))]
        false
    }

    /// Starts or ends a drain. A draining node refuses clients, and is the last choice in a failover.
    pub fn set_draining(&self, is_on: bool) {
        self.shared.draining.store(is_on, SeqCst);
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.get() {
            cluster.draining.store(is_on, SeqCst);
        }
    }

    /// Returns the shard that owns a client id.
    pub fn shard_of(&self, client_id: &ClientId) -> &ShardHandle {
        &self.shards[usize::from(self.shared.owner(client_id))]
    }

    /// Returns when a client would have its acknowledgement. Messages keep the order of the calls.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        let view = message.0.view();
        if let Some(text) = DisallowedText::in_message(view.topic, view.properties) {
            let removes = view.retain && view.payload.is_empty() && view.qos < QoS::ExactlyOnce;
            // In a cluster, another node may have the message.
            let may_be_held = self.is_clustered() || self.shared.retained.read().has(view.topic);
            let is_removal = removes && may_be_held;
            if !(is_removal || self.current.read().allow_control_characters) {
                return Err(text.into());
            }
        }
        let mut publisher = self.publisher.lock();
        let mut client = publisher.take().map_or_else(|| Embedded::connect(&self.shards[0]), Ok)?;
        // After an error the connection may be closed, so the next call makes a new one.
        client.publish(message).map(|()| *publisher = Some(client))
    }

    /// Returns the reasons why the broker is not healthy, without waiting for a shard.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.stuck_shards();
        problems.extend(self.overloaded_shards());
        if let Some(write_queue) = &self.write_queue {
            if write_queue.is_stalled() {
                problems.push("the store cannot write, so nothing durable is acknowledged".into());
            }
            problems.extend(write_queue.health.problems());
        }
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.get() {
            problems.extend(cluster.problems());
            problems.extend(self.access_sync.problem.lock().clone());
        }
        if self.shared.draining.load(SeqCst) {
            problems.push("it is being drained, and takes no new clients".into());
        }
        problems
    }

    pub fn stuck_shards(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (shard, counters) in self.shared.counters.iter().enumerate() {
            let busy_ms = self.elapsed_ms(&counters.busy_since_ms);
            if busy_ms > STUCK_MS {
                problems.push(format!("shard {shard} has been stuck for {} s", busy_ms / 1000));
            }
        }
        problems
    }

    fn overloaded_shards(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (shard, counters) in self.shared.counters.iter().enumerate() {
            let waited_ms = self.elapsed_ms(&counters.waiting_since_ms);
            if waited_ms > OVERLOADED_MS {
                let seconds = waited_ms / 1000;
                problems.push(format!("shard {shard} is overloaded: input has waited {seconds} s"));
            }
        }
        problems
    }

    /// Returns the time since the one that a counter holds, or 0 if it holds none.
    fn elapsed_ms(&self, since_ms: &Counter) -> u64 {
        let mut clock = self.clock;
        match since_ms.get() {
            0 => 0,
            since_ms => clock.read().ms.saturating_sub(since_ms),
        }
    }
}
