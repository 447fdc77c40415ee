//! The cluster as the rest of the broker sees it.

use super::nats::Nats;
use crate::model::{Counter, Histogram};
use crate::reactor::ShardHandle;
use crate::shard::SharedState;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::sync::{mpsc, oneshot};

pub struct Cluster {
    pub nats: Nats,
    /// That of the cluster's thread. Nothing that runs there may block.
    pub runtime: tokio::runtime::Handle,
    pub counters: Arc<ClusterCounters>,
    /// A node that is being drained is the last to stand in for another.
    pub draining: AtomicBool,
    pub(super) view: Mutex<View>,
    removals: mpsc::UnboundedSender<Removal>,
}

pub(super) type Removal = (String, oneshot::Sender<Result<usize, String>>);

#[derive(Default)]
pub(super) struct View {
    pub nodes: Vec<NodeView>,
    pub hosted: Vec<Hosted>,
    pub problems: Vec<String>,
}

#[derive(Clone)]
pub struct NodeView {
    pub name: String,
    /// The node whose process runs it: itself, or one that stands in. `None` if none is heard of.
    pub host: Option<String>,
    /// How often it has been started or taken over.
    pub term: u64,
}

/// A node that this process runs: its own, or one that it stands in for.
#[derive(Clone)]
pub struct Hosted {
    pub name: String,
    pub shared: Arc<SharedState>,
    pub mailboxes: Arc<[ShardHandle]>,
}

/// For all nodes of this process. Only the cluster's thread writes them.
#[derive(Default)]
pub struct ClusterCounters {
    /// Messages to and from other nodes.
    pub messages_sent: Counter,
    pub messages_received: Counter,
    pub bytes_sent: Counter,
    pub bytes_received: Counter,
    /// Not yet confirmed by the nodes that they are for.
    pub buffered_bytes: Counter,
    /// Times that frames from or to another node were found missing.
    pub gaps: Counter,
    pub frames_resent: Counter,
    /// Frames of an unknown version or form, or from a node that has been replaced.
    pub frames_refused: Counter,
    pub sessions_moved_here: Counter,
    pub leases_lost: Counter,
    /// Nodes that this process has begun to stand in for.
    pub stand_ins: Counter,
    pub claims: Histogram,
}

impl Cluster {
    /// On the cluster's thread.
    pub(super) fn new(nats: Nats, removals: mpsc::UnboundedSender<Removal>) -> Self {
        let (counters, draining, view) = Default::default();
        Self {
            nats,
            runtime: tokio::runtime::Handle::current(),
            counters,
            draining,
            view,
            removals,
        }
    }

    /// Every node that has joined and has not been removed, by name.
    pub fn nodes(&self) -> Vec<NodeView> {
        self.view.lock().nodes.clone()
    }

    pub fn hosted(&self) -> Vec<Hosted> {
        self.view.lock().hosted.clone()
    }

    /// Why this node is not healthy.
    pub fn problems(&self) -> Vec<String> {
        self.view.lock().problems.clone()
    }

    /// Has a node that this process stands in for hand over its sessions and leave for good.
    /// Returns how many sessions moved.
    pub async fn remove(&self, name: &str) -> Result<usize, String> {
        let (answer, answered) = oneshot::channel();
        let _ = self.removals.send((name.into(), answer));
        answered.await.unwrap_or_else(|_| Err("this node is shutting down".into()))
    }
}
