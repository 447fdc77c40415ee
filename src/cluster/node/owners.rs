//! A client id's key, which has the node and the epoch of its last claim. Without a key, no node has
//! anything of that client id.

use super::Node;
use crate::cluster::exchange::wire::{self, VERSION};
use crate::cluster::host::retry_forever;
use crate::cluster::nats::{NatsError, key_of};
use crate::model::{ClientId, Epoch, wall_us};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::time::sleep;

/// After this many lost races for a key, it says so and pauses between attempts.
const LOSSES_UNLOGGED: u32 = 16;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OwnerRecord {
    pub node: u32,
    pub epoch: Epoch,
}

impl Node {
    /// Claims the key by compare-and-set. Returns the new epoch, and the previous owner.
    pub(super) async fn take_key(&self, client_id: &ClientId) -> (Epoch, Option<OwnerRecord>) {
        let key = key_of(client_id.as_str());
        let mut losses = 0_u32;
        loop {
            let attempt = || async {
                let (revision, before) = self.read_key(&key).await?.unzip();
                // One epoch is left free below it, for a session that has come and is still without
                // its client.
                if let Some(before) = before {
                    self.uplink.hybrid_clock.observe(before.epoch.0.saturating_add(1));
                }
                let epoch = Epoch(self.uplink.hybrid_clock.next(wall_us()));
                let mut value = vec![VERSION];
                wire::put(&mut value, &OwnerRecord { node: self.id, epoch });
                let swapped = self.owners.swap(&key, revision.unwrap_or(0), value.into()).await?;
                Ok(swapped.map(|_| (epoch, before)))
            };
            if let Some(taken) = retry_forever("a client id cannot be claimed", attempt).await {
                return taken;
            }
            losses = losses.saturating_add(1);
            if losses == LOSSES_UNLOGGED {
                let id = client_id.as_str();
                log::warn!("the claim of client id {id:?} waits: JetStream keeps refusing its key");
            }
            if losses >= LOSSES_UNLOGGED {
                sleep(PAUSE).await;
            }
        }
    }

    /// Removes the key if it still has this claim.
    pub(super) async fn release_key(&self, client_id: &ClientId, epoch: Epoch) {
        let key = key_of(client_id.as_str());
        // A session that came without its client is one below its claim.
        let is_own = |owner: OwnerRecord| {
            owner.node == self.id && (epoch.0..=epoch.0 + 1).contains(&owner.epoch.0)
        };
        let attempt = || async {
            match self.read_key(&key).await? {
                Some((revision, owner)) if is_own(owner) => self.owners.delete(revision).await,
                _ => Ok(()),
            }
        };
        retry_forever("a client id cannot be given up", attempt).await;
    }

    async fn read_key(&self, key: &str) -> Result<Option<(u64, OwnerRecord)>, NatsError> {
        let Some(entry) = self.owners.get(key).await? else { return Ok(None) };
        // An unreadable record names no node, so every node is asked.
        let nobody = OwnerRecord { node: 0, epoch: Epoch::default() };
        Ok(Some((entry.revision, wire::open(&entry.value).map_or(nobody, |(owner, _)| owner))))
    }
}
