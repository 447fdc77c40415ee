use std::time::Duration;

/// Why a node did not answer a query. Each message follows the node's name.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("it is silent, and no other node has taken over for it yet")]
    NoHost,
    #[error("a failover of this node is in progress")]
    Moving,
    #[error("it is in no cluster")]
    NoCluster,
    #[error("it has shut down")]
    ShutDown,
    #[error("its host has shut down")]
    HostShutDown,
    #[error("its shards have stopped")]
    ShardsStopped,
    #[error("it did not answer in {0:?}")]
    Timeout(Duration),
    #[error("{what} did not answer in {timeout:?}; see /healthz")]
    Stuck { what: &'static str, timeout: Duration },
    #[error("the caller has gone")]
    CallerGone,
    #[error("its answer is not understood: {0}")]
    Json(#[from] serde_json::Error),
    /// The message of an error that the node answered with.
    #[error("{0}")]
    Answered(String),
    #[error(transparent)]
    Broker(#[from] crate::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    #[cfg(feature = "cluster")]
    #[error(transparent)]
    AccessSync(#[from] crate::cluster::access_sync::SyncError),
    #[cfg(feature = "cluster")]
    #[error(transparent)]
    Call(#[from] crate::cluster::calls::CallError),
}
