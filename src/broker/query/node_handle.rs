use crate::broker::BrokerState;
use crate::model::ClientId;
use crate::reactor::ShardHandle;
use crate::shard::{Command, Reply, SharedState};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// How long a question waits for a shard or for the store.
const PATIENCE: Duration = Duration::from_secs(10);

/// A node that this process runs: its own, or one that it stands in for.
pub struct NodeHandle {
    pub broker: Arc<BrokerState>,
    pub name: String,
    pub shared: Arc<SharedState>,
    pub shards: Arc<[ShardHandle]>,
}

impl NodeHandle {
    pub fn find(broker: Arc<BrokerState>, name: String) -> Result<Self, String> {
        let own = || (broker.shared.clone(), broker.shards.clone());
        let found = (name == broker.node).then(own);
        #[cfg(feature = "cluster")]
        let found = found.or_else(|| {
            let node = broker.cluster.get()?.hosted().into_iter().find(|node| node.name == name)?;
            Some((node.shared, node.mailboxes))
        });
        let (shared, shards) = found.ok_or("it is moving from one process to another")?;
        Ok(Self { broker, name, shared, shards })
    }

    /// The `node` of its items, which they have only in a cluster.
    pub fn label(&self) -> Option<&str> {
        self.broker.is_clustered().then_some(&self.name)
    }

    pub fn labelled(&self, mut item: Value) -> Value {
        if let Some(name) = self.label() {
            item["node"] = name.into();
        }
        item
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        shard: usize,
        with_reply: impl FnOnce(Reply<T>) -> Command,
    ) -> Result<T, String> {
        self.wait_for("a shard", self.shards[shard].ask(with_reply)).await
    }

    pub async fn ask_owner<T: Send + 'static>(
        &self,
        id: &str,
        with_reply: impl FnOnce(ClientId, Reply<T>) -> Command,
    ) -> Result<T, String> {
        let id = ClientId::new(id);
        self.ask(self.shared.owner(&id).into(), |reply| with_reply(id, reply)).await
    }

    pub async fn wait_for<T>(&self, what: &str, answer: oneshot::Receiver<T>) -> Result<T, String> {
        match tokio::time::timeout(PATIENCE, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) if self.label().is_some() => Err("its shards have stopped".into()),
            Ok(Err(_)) => Err(crate::Error::Stopped.to_string()),
            Err(_) => Err(format!("{what} did not answer in {PATIENCE:?}; see /healthz")),
        }
    }
}
