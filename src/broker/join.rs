//! Joins a cluster.

use super::BrokerState;
use crate::cluster::{self, Engine, JoinParts, Joined, RecoveryRules};
use crate::connector::ConfiguredConnectors;
use crate::store::Folder;
use crate::{Config, Error};
use std::sync::Arc;

impl BrokerState {
    /// Joins with shards that are halted, and returns when they accept clients.
    pub fn join(
        self: &Arc<Self>,
        config: &Config,
        folder: Folder,
        configured: ConfiguredConnectors,
    ) -> Result<Joined, Error> {
        let broker = Arc::downgrade(self);
        let first = config.shard_settings();
        let rules = Arc::new(move || {
            let in_force = broker.upgrade().and_then(|broker| {
                let reloadable = broker.reloadable.lock();
                let auth_chains = reloadable
                    .as_ref()?
                    .listeners
                    .listeners
                    .iter()
                    .map(|listener| listener.auth_chain.clone())
                    .collect();
                Some(RecoveryRules {
                    settings: reloadable.as_ref()?.config.shard_settings(),
                    auth_chains,
                })
            });
            in_force.unwrap_or_else(|| RecoveryRules {
                settings: first.clone(),
                auth_chains: Vec::new(),
            })
        });
        let shared = self.shared.clone();
        let shards = self.shards.clone();
        let write_queue = self.write_queue.clone().expect("a node of a cluster has a write queue");
        let engine = Engine::new(shared, shards, write_queue, self.clock);
        let connectors = self.connectors.clone();
        let parts = JoinParts { engine, folder, rules, configured, connectors };
        let joined = cluster::join(config, parts)?;
        self.cluster.get_or_init(|| joined.cluster.clone());
        Ok(joined)
    }
}
