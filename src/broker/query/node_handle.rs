use super::QueryError;
use crate::broker::BrokerState;
use crate::model::ClientId;
use crate::reactor::ShardHandle;
use crate::shard::{Command, Reply, SharedState};
use std::sync::Arc;
use std::time::Duration;

/// How long a query waits for a shard or for the store.
const SHARD_TIMEOUT: Duration = Duration::from_secs(10);

/// A node that this process runs: its own, or another after a failover.
pub struct NodeHandle {
    pub broker: Arc<BrokerState>,
    pub name: String,
    pub shared: Arc<SharedState>,
    pub shards: Arc<[ShardHandle]>,
}

impl NodeHandle {
    pub fn find(broker: Arc<BrokerState>, name: String) -> Result<Self, QueryError> {
        if name == broker.node {
            let shared = broker.shared.clone();
            let shards = broker.shards.clone();
            return Ok(Self { broker, name, shared, shards });
        }
        #[cfg(feature = "cluster")]
        if let Some(cluster) = broker.cluster.get()
            && let Some(node) = cluster.hosted().into_iter().find(|node| node.name == name)
        {
            return Ok(Self { broker, name, shared: node.shared, shards: node.shards });
        }
        Err(QueryError::Moving)
    }

    /// Returns the `node` field of its items, which they have only in a cluster.
    pub fn label(&self) -> Option<String> {
        self.broker.is_clustered().then(|| self.name.clone())
    }

    /// Returns the shard that owns a client id.
    pub fn shard_of(&self, client_id: &ClientId) -> &ShardHandle {
        &self.shards[usize::from(self.shared.owner(client_id))]
    }

    /// Sends a command about a client id to the shard that owns it, and waits for the answer.
    pub async fn ask_owner<T: Send + 'static>(
        &self,
        id: &str,
        command: fn(ClientId, Reply<T>) -> Command,
    ) -> Result<T, QueryError> {
        let id = ClientId::new(id);
        self.wait_for("a shard", self.shard_of(&id).ask(|reply| command(id, reply))).await
    }

    /// Waits for a shard's answer. `what` names the cause of a timeout.
    pub async fn wait_for<T>(
        &self,
        what: &'static str,
        answer: oneshot::Receiver<T>,
    ) -> Result<T, QueryError> {
        match tokio::time::timeout(SHARD_TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) if self.broker.is_clustered() => Err(QueryError::ShardsStopped),
            Ok(Err(_)) => Err(crate::Error::Stopped.into()),
            Err(_) => Err(QueryError::Stuck { what, timeout: SHARD_TIMEOUT }),
        }
    }
}
