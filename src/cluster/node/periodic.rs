//! A node's tasks that last for its whole term.

use super::rounds::Round;
use super::{Node, wait_for};
use crate::shard::ClusterCommand;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const TIMESTAMP_INTERVAL: Duration = Duration::from_secs(10);

impl Node {
    pub fn start_periodic_tasks(self: &Rc<Self>) {
        self.spawn(Self::run_rounds);
        self.spawn(Self::keep_registered);
        self.spawn(Self::keep_releasing);
        self.spawn(Self::keep_checking_flapping);
        self.spawn(Self::forward_backlogs);
        self.spawn(Self::forget_timestamps);
        self.spawn(|node| async move {
            loop {
                sleep(SWEEP_INTERVAL).await;
                node.exports.forget_abandoned();
                node.claims.shrink();
                let requests = &mut *node.requests.borrow_mut();
                requests.retain(|_, (_, waiter)| !waiter.is_closed());
                requests.shrink_to(4 * requests.len());
            }
        });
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
            let horizon = self.uplink.hybrid_clock.next(self.environment.now().wall_us);
            self.round(Round::Ping).await;
            sleep(TIMESTAMP_INTERVAL).await;
            self.round(Round::Flush).await;
            self.ask_in_order(0, |reply| ClusterCommand::ForgetTimestamps(horizon, reply)).await;
        }
    }
}
