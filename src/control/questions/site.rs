use crate::control::Control;
use crate::model::ClientId;
use crate::reactor::ShardHandle;
use crate::shard::{Command, Reply, SharedState};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// How long a question waits for a shard or for the store.
const PATIENCE: Duration = Duration::from_secs(10);

/// A node that this process runs: its own, or one that it stands in for.
pub struct Site {
    pub control: Arc<Control>,
    pub name: String,
    pub shared: Arc<SharedState>,
    pub mailboxes: Arc<[ShardHandle]>,
}

impl Site {
    pub fn find(control: Arc<Control>, name: String) -> Result<Self, String> {
        let own = || (control.shared.clone(), control.mailboxes.clone());
        let found = (name == control.node).then(own);
        #[cfg(feature = "cluster")]
        let found = found.or_else(|| {
            let node =
                control.cluster.get()?.hosted().into_iter().find(|node| node.name == name)?;
            Some((node.shared, node.mailboxes))
        });
        let (shared, mailboxes) = found.ok_or("it is moving from one process to another")?;
        Ok(Self { control, name, shared, mailboxes })
    }

    /// The `node` of its items, which they have only in a cluster.
    pub fn label(&self) -> Option<&str> {
        self.control.is_clustered().then_some(&self.name)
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
        self.wait_for("a shard", self.mailboxes[shard].ask(with_reply)).await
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
