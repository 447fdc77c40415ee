//! Bridges to other brokers, each on a thread of its own.
//!
//! A bridge is a client of both brokers, and keeps no message. It passes each PUBLISH on under the
//! same packet id, and passes the acknowledgements back. What is unacknowledged is thus always in a
//! broker's session, and the QoS 2 flow runs from one broker to the other. When either connection
//! ends the bridge closes both, and each broker resends as it would to any client. While the remote
//! is away the local session has no connection, and its queue fills the disk like any other.

mod home;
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

use crate::client::link::Bell;
use crate::reactor::Address;
use parking_lot::Mutex;
use plan::Plan;
use runner::Runner;
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;

#[derive(Default)]
pub struct Bridges {
    running: Vec<(Arc<Bell>, Arc<Mutex<BridgeStatus>>)>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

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
    pub error: Option<String>,
}

impl Bridges {
    /// Checks settings and reads their files, and connects to nothing.
    pub fn check(all: &[BridgeSettings]) -> Result<(), String> {
        plans(all, "node").map(drop)
    }

    /// Returns once the local subscriptions exist, so that nothing published later is missed.
    pub fn start(all: &[BridgeSettings], node: &str, local: &Address) -> Result<Self, String> {
        let mut bridges = Self::default();
        for (at, plan) in plans(all, node)?.into_iter().enumerate() {
            let name = plan.name.clone();
            let failed = |error: String| format!("bridge {name:?}: {error}");
            let mut runner = Runner::new(plan, local.clone()).map_err(failed)?;
            if at == 0 {
                runner.retire_all_but(all);
            }
            runner.start_up().map_err(failed)?;
            bridges.running.push(runner.handles());
            let thread = crate::model::spawn_vital("bridge", || runner.run());
            bridges.threads.get_mut().push(thread.map_err(|error| failed(error.to_string()))?);
        }
        Ok(bridges)
    }

    pub fn status(&self) -> Vec<BridgeStatus> {
        self.running.iter().map(|(_, status)| status.lock().clone()).collect()
    }

    /// Ends them and waits for that. It is called before the shards drain, maybe more than once.
    pub fn stop(&self) {
        self.running.iter().for_each(|(bell, _)| bell.stop());
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Bridges {
    /// It does not wait, since it may run on a reactor.
    fn drop(&mut self) {
        self.running.iter().for_each(|(bell, _)| bell.stop());
    }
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
