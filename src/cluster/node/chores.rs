//! What a node sees to now and then.

use super::{Node, wait_for};
use crate::cluster::exchange::wire::Request;
use crate::model::wall_us;
use crate::shard::ClusterCommand;
use futures_util::{StreamExt, stream};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

/// A client that is back within this time finds its key, which spares removing it.
const KEY_INTERVAL: Duration = Duration::from_secs(1);
const KEYS_AT_ONCE: usize = 128;
const STAMP_INTERVAL: Duration = Duration::from_secs(10);

impl Node {
    pub fn start_chores(self: &Rc<Self>) {
        self.spawn(Self::forward_backlogs);
        self.spawn(Self::forget_stamps);
        self.spawn(|node| async move {
            loop {
                sleep(KEY_INTERVAL).await;
                node.copies.forget_abandoned();
                node.give_up_keys().await;
            }
        });
    }

    pub async fn give_up_keys(&self) {
        let ended = self.ended.take();
        if ended.is_empty() {
            return;
        }
        // A claim that finds no key asks nobody. So first all must have the wills, and know the epochs.
        self.flush().await;
        self.request_all(Request::Ping, false).await;
        stream::iter(&ended)
            .for_each_concurrent(KEYS_AT_ONCE, |(id, epoch)| self.give_up_key(id, *epoch))
            .await;
    }

    async fn forget_stamps(self: Rc<Self>) {
        wait_for(&self.is_open).await;
        loop {
            if !self.ask(0, ClusterCommand::HasTimestamps).await {
                sleep(STAMP_INTERVAL).await;
                continue;
            }
            // After the first round nobody stamps that low, and after the second all of those have come.
            let horizon = self.uplink.stamps.next(wall_us());
            self.request_all(Request::Ping, true).await;
            sleep(STAMP_INTERVAL).await;
            self.request_all(Request::Flush, true).await;
            self.ask_in_order(0, |reply| ClusterCommand::ForgetTimestamps(horizon, reply)).await;
        }
    }
}
