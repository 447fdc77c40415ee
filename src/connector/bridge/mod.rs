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
use config::BridgeConfig;
use error::SetupError;
use runner::BridgeRunner;
use serde::Serialize;
use std::collections::BTreeSet;

pub type Bridges = Connectors<BridgeStatus>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct BridgeStatus {
    pub name: String,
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

impl Bridges {
    /// Checks settings and reads their files, and connects to nothing.
    pub fn check(all: &[BridgeSettings]) -> Result<(), BridgeError> {
        configs(all, "node").map(drop)
    }

    /// Starts the bridges. It returns once the local subscriptions exist, so that nothing published
    /// later is missed.
    pub fn start(
        all: &[BridgeSettings],
        node: &str,
        local: &LocalNode,
    ) -> Result<Self, BridgeError> {
        let mut bridges = Self::new();
        for config in configs(all, node)? {
            let name = config.name.clone();
            let failed = |cause: SetupError| BridgeError::new(&name, cause);
            let mut runner = BridgeRunner::new(config, local.clone()).map_err(failed)?;
            runner.start_up().map_err(failed)?;
            let spawned = bridges.spawn("bridge", runner.handles(), || runner.run());
            spawned.map_err(|error| failed(error.into()))?;
        }
        Ok(bridges)
    }
}

/// Returns the client id of a bridge's local session, which is also the topic of its saved state.
pub fn session_id(name: &str) -> ClientId {
    ClientId::new(&format!("{BRIDGE_ID_PREFIX}{name}"))
}

fn configs(all: &[BridgeSettings], node: &str) -> Result<Vec<BridgeConfig>, BridgeError> {
    let mut names = BTreeSet::new();
    let mut configs = Vec::new();
    for settings in all {
        let name = &settings.name;
        if !names.insert(name) {
            return Err(BridgeError::new(name, SetupError::DuplicateName));
        }
        configs.push(
            BridgeConfig::new(settings, node).map_err(|cause| BridgeError::new(name, cause))?,
        );
    }
    Ok(configs)
}
