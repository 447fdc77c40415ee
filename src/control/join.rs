//! Joining a cluster.

use super::Control;
use crate::cluster::{self, Engine, Joined, Parts, Rules};
use crate::store::Folder;
use crate::{Config, Error};
use std::sync::Arc;

impl Control {
    /// For a broker whose shards are halted. Returns when they take clients.
    pub fn join(self: &Arc<Self>, config: &Config, folder: Folder) -> Result<Joined, Error> {
        let (control, first) = (Arc::downgrade(self), config.shard_settings());
        let rules = Arc::new(move || {
            let in_force = control.upgrade().and_then(|control| {
                let live = control.live.lock();
                let gates =
                    live.as_ref()?.doors.doors.iter().map(|door| door.gate.clone()).collect();
                Some(Rules { settings: live.as_ref()?.config.shard_settings(), gates })
            });
            in_force.unwrap_or_else(|| Rules { settings: first.clone(), gates: Vec::new() })
        });
        let (commons, mailboxes) = (self.commons.clone(), self.mailboxes.clone());
        let intake = self.intake.clone().expect("a node of a cluster has an intake");
        let engine = Engine { commons, mailboxes, intake, clock: self.clock };
        let joined = cluster::join(config, Parts { engine, folder, rules })?;
        self.cluster.get_or_init(|| joined.cluster.clone());
        Ok(joined)
    }
}
