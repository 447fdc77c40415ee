//! A node's periodic tasks.

use super::{Node, wait_for};
use crate::cluster::exchange::wire::PeerRequest;
use crate::model::wall_us;
use crate::shard::ClusterCommand;
use futures_util::{StreamExt, stream};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

/// A client that is back within this time finds its key, which spares removing it.
const KEY_INTERVAL: Duration = Duration::from_secs(1);
const KEYS_AT_ONCE: usize = 128;
const TIMESTAMP_INTERVAL: Duration = Duration::from_secs(10);

impl Node {
    pub fn start_periodic_tasks(self: &Rc<Self>) {
        self.spawn(Self::forward_backlogs);
        self.spawn(Self::forget_timestamps);
        self.spawn(|node| async move {
            loop {
                sleep(KEY_INTERVAL).await;
                node.exports.forget_abandoned();
                node.release_keys().await;
            }
        });
    }

    pub async fn release_keys(&self) {
        let ended = self.ended.take();
        if ended.is_empty() {
            return;
        }
        // A claim that finds no key asks nobody. So first all must have the wills, and know the epochs.
        self.flush().await;
        self.request_all(PeerRequest::Ping, false).await;
        stream::iter(&ended)
            .for_each_concurrent(KEYS_AT_ONCE, |(id, epoch)| self.release_key(id, *epoch))
            .await;
    }

    async fn forget_timestamps(self: Rc<Self>) {
        wait_for(&self.is_open).await;
        loop {
            if !self.ask(0, ClusterCommand::HasTimestamps).await {
                sleep(TIMESTAMP_INTERVAL).await;
                continue;
            }
            // After the first round no node issues so low a timestamp, and after the second all
            // earlier writes have arrived.
            let horizon = self.uplink.hybrid_clock.next(wall_us());
            self.request_all(PeerRequest::Ping, true).await;
            sleep(TIMESTAMP_INTERVAL).await;
            self.request_all(PeerRequest::Flush, true).await;
            self.ask_in_order(0, |reply| ClusterCommand::ForgetTimestamps(horizon, reply)).await;
        }
    }
}
