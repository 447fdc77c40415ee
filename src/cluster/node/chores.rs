//! What a node sees to now and then.

use super::{Node, wait_for};
use crate::cluster::exchange::wire::Request;
use crate::model::wall_us;
use futures_util::{StreamExt, stream};
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

const FORWARD_INTERVAL: Duration = Duration::from_millis(50);
const FORWARD_PAUSE: Duration = Duration::from_millis(1);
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
                node.give_up_keys().await;
            }
        });
    }

    async fn forward_backlogs(self: Rc<Self>) {
        wait_for(&self.is_linked).await;
        loop {
            let idle = self.exchange.borrow().groups_served_elsewhere();
            let orphans = self.orphans.borrow().clone().into_iter();
            let orphans: Vec<_> = orphans
                .map(|group| (self.exchange.borrow().has_members(&group.filter), group))
                .collect();
            let mut has_more = false;
            if idle.len() + orphans.len() > 0 {
                let (more, ended): (_, Vec<_>) = self
                    .ask(0, move |first| {
                        let unfinished =
                            idle.iter().filter(|filter| first.forward_backlog(filter)).count();
                        let ended = orphans
                            .into_iter()
                            .filter(|(is_wanted, group)| !first.forward_orphan(group, *is_wanted));
                        (unfinished > 0, ended.map(|(_, group)| group.id).collect())
                    })
                    .await;
                self.orphans.borrow_mut().retain(|group| !ended.contains(&group.id));
                has_more = more || !self.orphans.borrow().is_empty();
            }
            sleep(if has_more { FORWARD_PAUSE } else { FORWARD_INTERVAL }).await;
        }
    }

    /// Waits until all that this node holds for others is with them.
    pub async fn empty_out(&self) {
        // Twice: what was on its way to a group here comes, and goes out again.
        for _ in 0..2 {
            self.request_all(Request::Flush, true).await;
            while !self.orphans.borrow().is_empty() {
                sleep(FORWARD_INTERVAL).await;
            }
        }
        self.flush().await;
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
            if !self.ask(0, |first| first.has_stamps()).await {
                sleep(STAMP_INTERVAL).await;
                continue;
            }
            // After the first round nobody stamps that low, and after the second all of those have come.
            let horizon = self.uplink.stamps.next(wall_us());
            self.request_all(Request::Ping, true).await;
            sleep(STAMP_INTERVAL).await;
            self.request_all(Request::Flush, true).await;
            self.ask_in_order(move |first| first.forget_stamps(horizon)).await;
        }
    }
}
