//! Bridges to other brokers, each on a thread of its own.
//!
//! A bridge is a client of both brokers, and keeps no message. It passes each PUBLISH on under the
//! same packet id, and passes the acknowledgements back. What is unacknowledged is thus always in a
//! broker's session, and the QoS 2 flow runs from one broker to the other. When either connection
//! ends the bridge closes both, and each broker resends as it would to any client. While the remote
//! is unreachable, the local session has no connection, and its queue fills the disk like any
//! other.

mod config;
mod counters;
mod deferred;
mod error;
mod forwarder;
mod handshake;
mod local_side;
mod relay;
mod rules;
mod runner;
mod serve;
mod settings;
mod state;

pub use error::BridgeError;
pub use settings::BridgeSettings;

use super::{Connectors, LocalNode};
use crate::model::{BRIDGE_ID_PREFIX, ClientId};
use crate::transport::Dialer;
use config::BridgeConfig;
use error::SetupError;
use runner::BridgeRunner;
use serde::Serialize;
use std::collections::BTreeSet;

/// A bridge whose settings have been checked.
pub struct Bridge {
    settings: BridgeSettings,
    dialers: Vec<Dialer>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BridgeStatus {
    pub name: String,
    /// The client id of its local session.
    pub session: ClientId,
    /// The remote's URL, without credentials.
    pub url: String,
    pub connected: bool,
    /// Wall time of the last change of `connected`, in milliseconds.
    pub since: u64,
    pub connects: u64,
    pub sent: u64,
    pub received: u64,
    pub dropped: u64,
    /// Outbound messages that the remote has refused, and that are tried again.
    pub refused: u64,
    pub error: Option<String>,
}

impl Bridge {
    /// Checks settings and reads their files, and connects to nothing.
    pub fn load_all(all: &[BridgeSettings]) -> Result<Vec<Self>, BridgeError> {
        let mut names = BTreeSet::new();
        let mut bridges = Vec::new();
        for settings in all {
            let failed = |cause| BridgeError::new(&settings.name, cause);
            if !names.insert(&settings.name) {
                return Err(failed(SetupError::DuplicateName));
            }
            let dialers = config::load_dialers(settings).map_err(failed)?;
            let bridge = Self { settings: settings.clone(), dialers };
            BridgeConfig::new(&bridge, "node").map_err(failed)?;
            bridges.push(bridge);
        }
        Ok(bridges)
    }

    /// Returns the client id of its local session, which is also the topic of its saved state.
    pub fn session(&self) -> ClientId {
        ClientId::new(&format!("{BRIDGE_ID_PREFIX}{}", self.settings.name))
    }

    /// Starts it on a single broker. It returns once the local subscriptions exist, so that nothing
    /// published later is missed.
    pub fn start(
        &self,
        node: &str,
        local: &LocalNode,
        connectors: &Connectors,
    ) -> Result<(), BridgeError> {
        let start = || {
            let mut runner = BridgeRunner::new(BridgeConfig::new(self, node)?, local.clone())?;
            runner.start_up()?;
            runner.spawn(connectors)
        };
        start().map_err(|cause| BridgeError::new(&self.settings.name, cause))
    }

    /// Starts it on a node, and returns at once. Its thread fetches the session, or creates it.
    ///
    /// Its default client id names `first_node`, so that the remote sees one client wherever it runs.
    /// With `leftover_node`, it only sends out the queue that this other node had of its own.
    pub fn start_in_cluster(
        &self,
        first_node: &str,
        leftover_node: Option<&str>,
        local: &LocalNode,
        connectors: &Connectors,
    ) -> Result<(), BridgeError> {
        let start = || {
            let mut config = BridgeConfig::new(self, first_node)?;
            if let Some(node) = leftover_node {
                config = config.for_leftover(self, node)?;
            }
            BridgeRunner::new(config, local.clone())?.spawn(connectors)
        };
        start().map_err(|cause| BridgeError::new(&self.settings.name, cause))
    }

    /// Returns its status before it has run.
    pub fn first_status(&self) -> BridgeStatus {
        BridgeStatus::new(&self.settings.name, self.session(), &self.dialers)
    }
}

impl BridgeStatus {
    fn new(name: &str, session: ClientId, dialers: &[Dialer]) -> Self {
        let url = dialers.first().map(Dialer::to_string).unwrap_or_default();
        Self { name: name.into(), session, url, ..Self::default() }
    }
}
