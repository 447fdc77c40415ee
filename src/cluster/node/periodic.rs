//! A node's tasks that last for its whole term.

use super::Node;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

impl Node {
    pub fn start_periodic_tasks(self: &Rc<Self>) {
        self.spawn(Self::run_rounds);
        self.spawn(Self::keep_registered);
        self.spawn(Self::keep_releasing);
        self.spawn(Self::keep_checking_flapping);
        self.spawn(Self::forward_backlogs);
        self.spawn(Self::keep_forgetting_writes);
        self.spawn(Self::serve_retained_reads);
        self.spawn(Self::serve_first_reads);
        self.spawn(|node| async move {
            loop {
                sleep(SWEEP_INTERVAL).await;
                node.exports.forget_abandoned();
                node.claims.shrink();
                node.requests.borrow_mut().retain(|_, (_, waiter)| !waiter.is_closed());
            }
        });
    }
}
