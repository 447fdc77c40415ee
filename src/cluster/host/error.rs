use super::identity::IdentityError;
use crate::cluster::nats::{NatsError, UnsafeServer};
use crate::store::StoreError;
use std::io;
use std::path::PathBuf;

/// Why this process cannot join its cluster, or cannot begin a node's term.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    UnsafeServer(#[from] UnsafeServer),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Subscribe(#[from] async_nats::SubscribeError),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("{path:?} cannot be emptied: {cause}")]
    ClearMirrors { path: PathBuf, cause: io::Error },
    #[error("another process is running as node {0:?}; give each its own --node")]
    NameInUse(String),
    #[error(
        "nodes of an earlier release are running, and this one cannot work with them; stop them \
         all, and then start the upgraded nodes"
    )]
    EarlierRelease,
    #[error("a later term has opened its log")]
    Superseded,
    #[error("its log: {0}")]
    Recovery(StoreError),
    #[error("the log in {path:?} cannot be moved into the cluster: {cause}")]
    Migration { path: PathBuf, cause: MigrationError },
}

/// Why a single broker's log cannot become a node's.
#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "node {0:?} has one there; to rejoin as that node, start with an empty data folder, or \
         give a new --node to add this log to the cluster"
    )]
    NodeExists(String),
    #[error("another process has opened it")]
    OpenedElsewhere,
}
