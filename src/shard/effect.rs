//! What crosses between a shard and its driver, beside bytes and the time.

use super::cluster::{ClusterCommand, ClusterInput};
use super::command::Command;
use super::hooks::Interception;
use super::keys::ConnectionKey;
use super::links::Batch;
use super::pending::PendingConnect;
use crate::access::hooks::Action;
use crate::access::{Attempt, LoginOutcome};
use crate::model::{Bodies, ShardId, StoredId, SyncPoint};
use crate::routing::Group;
use crate::session::SessionKey;
use std::sync::Arc;

/// What a shard needs its driver to do.
pub enum Effect {
    /// Have the authenticators of this listener decide, and call `Shard::handle_login` now or later.
    /// An embedded connection has no listener.
    Login(ConnectionKey, Option<u16>, Box<Attempt>),
    /// Run the interceptors on another thread, and answer with [`ShardInput::Intercepted`].
    Intercept(ConnectionKey, Interception),
    /// Take the socket and the CONNECT to `Shard::adopt` on that shard.
    Move(ConnectionKey, ShardId, Box<PendingConnect>),
    /// Read what has come from `Shard::incumbent`, then call `Shard::install`.
    Claim(ConnectionKey),
    /// The connection takes input again.
    Read(ConnectionKey),
    /// Ask the kernel whether the socket holds unread bytes, and call `Shard::handle_probe`.
    Probe(ConnectionKey),
    /// Let TCP wait this many milliseconds for an answer, in place of `mqtt.tcp_timeout`.
    TcpTimeout(ConnectionKey, u64),
    /// Shut down the sending side, and go on reading.
    Linger(ConnectionKey),
    Close(ConnectionKey),
    Send(ShardId, ShardInput),
    /// Read these bodies from the store, and answer with [`ShardInput::Loaded`].
    Load(LoadFor, Vec<StoredId>),
}

/// What reaches a shard from other threads.
pub enum ShardInput {
    Batch(Box<Batch>),
    /// The store has synced up to here.
    Synced(SyncPoint),
    Loaded(LoadFor, Bodies),
    Login(ConnectionKey, LoginOutcome),
    /// `None` if the interceptors could not answer.
    Intercepted(ConnectionKey, Option<Action>),
    Command(Box<Command>),
    Cluster(Box<ClusterInput>),
    Shutdown,
}

/// What some bodies are for, and the memory that is set aside for them.
pub struct LoadFor {
    pub(super) target: LoadTarget,
    pub(super) bytes: usize,
}

/// The id of a session tells whether its key still names it.
pub(super) enum LoadTarget {
    Queue(SessionKey, StoredId),
    Inflight(SessionKey, StoredId),
    Group(Arc<Group>),
}

impl From<Command> for ShardInput {
    fn from(command: Command) -> Self {
        Self::Command(Box::new(command))
    }
}

impl From<ClusterInput> for ShardInput {
    fn from(input: ClusterInput) -> Self {
        Self::Cluster(Box::new(input))
    }
}

impl From<ClusterCommand> for ShardInput {
    fn from(command: ClusterCommand) -> Self {
        ClusterInput::Now(command).into()
    }
}
