//! Bridges to other brokers, each on a thread of its own.
//!
//! A bridge is a client of both brokers, and keeps no message. It passes each PUBLISH on under the
//! same packet id, and passes the acknowledgements back. What is unacknowledged is thus always in a
//! broker's session, and the QoS 2 flow runs from one broker to the other. When either connection
//! ends the bridge closes both, and each broker resends as it would to any client. While the remote
//! is away the local session has no connection, and its queue fills the disk like any other.

mod home;
mod kept;
mod lane;
mod local;
mod memo;
mod opening;
mod plan;
mod rules;
mod runner;
mod serve;
mod settings;
mod splice;
mod tally;

pub use settings::BridgeSettings;

use super::{Connectors, LocalNode};
use crate::model::{BRIDGE_ID_PREFIX, ClientId};
use plan::Plan;
use runner::Runner;
use serde::Serialize;
use std::collections::BTreeSet;

pub type Bridges = Connectors<BridgeStatus>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct BridgeStatus {
    pub name: String,
    /// Without credentials.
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
    pub fn check(all: &[BridgeSettings]) -> Result<(), String> {
        plans(all, "node").map(drop)
    }

    /// Returns once the local subscriptions exist, so that nothing published later is missed.
    pub fn start(all: &[BridgeSettings], node: &str, local: &LocalNode) -> Result<Self, String> {
        let mut bridges = Self::new();
        for plan in plans(all, node)? {
            let name = plan.name.clone();
            let failed = |error: String| format!("bridge {name:?}: {error}");
            let mut runner = Runner::new(plan, local.clone()).map_err(failed)?;
            runner.start_up().map_err(failed)?;
            let spawned = bridges.spawn("bridge", runner.handles(), || runner.run());
            spawned.map_err(|error| failed(error.to_string()))?;
        }
        Ok(bridges)
    }
}

/// The client id of a bridge's local session, which is also the topic of its memo.
pub fn session_id(name: &str) -> ClientId {
    ClientId::new(&format!("{BRIDGE_ID_PREFIX}{name}"))
}

fn plans(all: &[BridgeSettings], node: &str) -> Result<Vec<Plan>, String> {
    let mut names = BTreeSet::new();
    let plan = |settings: &BridgeSettings| {
        let plan = match names.insert(settings.name.clone()) {
            true => Plan::new(settings, node),
            false => Err("there are two of that name".into()),
        };
        plan.map_err(|error| format!("bridge {:?}: {error}", settings.name))
    };
    all.iter().map(plan).collect()
}
