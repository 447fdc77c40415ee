//! What an embedding program, and the broker's own services, have put into a shard's path.

use crate::access::bans::Bans;
use crate::access::hooks::{self, Action, Connection, Interceptor};
use crate::access::{Observers, Users};
use crate::model::{ClientId, Message};
use std::sync::Arc;

#[derive(Default)]
pub struct Hooks {
    pub interceptors: Arc<[Arc<dyn Interceptor>]>,
    /// How long they may take, if any of them may block.
    pub intercept_timeout_ms: Option<u64>,
    pub observers: Observers,
    pub bans: Bans,
    pub users: Users,
    /// Without them, the sessions of bridges and webhooks are left as they are.
    pub connectors: Option<ConnectorSettings>,
}

/// The bridges and webhooks in a process's settings.
pub struct ConnectorSettings {
    pub node: String,
    /// The client ids of their sessions.
    pub bridges: Vec<ClientId>,
    /// A fingerprint of each one's URL.
    pub webhooks: Vec<String>,
}

/// A message for interceptors that may block.
pub struct Interception {
    pub(super) chain: Arc<[Arc<dyn Interceptor>]>,
    pub(super) client: Connection,
    pub(super) message: Message,
    pub timeout_ms: u64,
}

impl Interception {
    /// Runs the interceptors. Returns `None` if one of them panics.
    pub fn run(self) -> Option<Action> {
        hooks::intercept(&self.chain, &self.client, self.message)
    }
}
