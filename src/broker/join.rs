//! Joining a cluster.

use super::BrokerState;
use crate::cluster::{self, Engine, JoinParts, Joined, RecoveryRules};
use crate::store::Folder;
use crate::{Config, Error};
use std::sync::Arc;

impl BrokerState {
    /// For a broker whose shards are halted. Returns when they take clients.
    pub fn join(self: &Arc<Self>, config: &Config, folder: Folder) -> Result<Joined, Error> {
        let (broker, first) = (Arc::downgrade(self), config.shard_settings());
        let rules = Arc::new(move || {
            let in_force = broker.upgrade().and_then(|broker| {
                let live = broker.live.lock();
                let auth_chains = live
                    .as_ref()?
                    .listeners
                    .listeners
                    .iter()
                    .map(|listener| listener.auth_chain.clone())
                    .collect();
                Some(RecoveryRules {
                    settings: live.as_ref()?.config.shard_settings(),
                    auth_chains,
                })
            });
            in_force.unwrap_or_else(|| RecoveryRules {
                settings: first.clone(),
                auth_chains: Vec::new(),
            })
        });
        let (shared, mailboxes) = (self.shared.clone(), self.shards.clone());
        let write_queue = self.write_queue.clone().expect("a node of a cluster has an intake");
        let engine = Engine { shared, mailboxes, write_queue, clock: self.clock };
        let joined = cluster::join(config, JoinParts { engine, folder, rules })?;
        self.cluster.get_or_init(|| joined.cluster.clone());
        Ok(joined)
    }
}
