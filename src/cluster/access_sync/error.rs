use crate::access::bans::BansError;
use crate::access::credentials::file::{CredentialsFileError, DocumentError};
use crate::access::password::RandomError;
use crate::api::MissingNode;
use crate::api::edit_results::EditError;
use crate::atomic_file::WriteError;
use crate::cluster::calls::CallError;
use crate::cluster::nats::NatsError;
use std::io;
use std::path::PathBuf;

/// Why a node's credentials and bans are not up to date.
#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("the bucket of credentials and bans: {0}")]
    OpenBucket(NatsError),
    #[error("NATS: {0}")]
    Nats(#[from] NatsError),
    #[error("NATS: a server has answered with an old entry")]
    StaleRead,
    #[error("NATS: a write is neither taken nor found")]
    WriteLost,
    #[error("other nodes keep making changes")]
    Contention,
    #[error("revision {revision} of their bucket is not of version {version}; use a newer batonmq")]
    UnknownFormat { revision: u64, version: u64 },
    #[error("the key `{0}` of their bucket is not understood")]
    BadKey(&'static str),
    #[error("the cluster has entries for {0} that are not understood; use a newer batonmq")]
    UnknownEntries(&'static str),
    #[error("its bucket does not have the change")]
    RevisionMissing,
    #[error("it is busy with earlier changes to credentials and bans")]
    Busy,
    #[error("it has shut down")]
    ShutDown,
    #[error("the credentials and bans cannot be brought up to date: {0}")]
    StartTimeout(Box<SyncError>),
    #[error(
        "the change is stored, but these nodes have not confirmed it, and will apply it when they \
         can: {}",
        MissingNode::describe_all(.0)
    )]
    Unconfirmed(Vec<MissingNode>),
    #[error("{path:?} cannot be read: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path:?}: {source}; remove it, and {file} with it")]
    BadBase { path: PathBuf, file: &'static str, source: serde_json::Error },
    #[error("{0:?} is being edited")]
    BeingEdited(PathBuf),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    CredentialsFile(#[from] CredentialsFileError),
    #[error(transparent)]
    Credentials(#[from] DocumentError),
    #[error(transparent)]
    Bans(#[from] BansError),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Random(#[from] RandomError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Broker(#[from] crate::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Why a change to the cluster's credentials or bans was not made.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError<E> {
    /// The caller's function returned this error.
    #[error("{0}")]
    Refused(E),
    #[error("it does not fit the {room} bytes that one NATS message has room for; see max_payload")]
    TooLarge { room: usize },
    #[error("it may have been stored or not: {0}")]
    Uncertain(SyncError),
    #[error(transparent)]
    Unavailable(SyncError),
}
