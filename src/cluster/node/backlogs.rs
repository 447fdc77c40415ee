//! The backlogs of shared groups go to the nodes where members are connected.

use super::{Node, wait_for};
use crate::cluster::exchange::wire::{Reply, Request};
use crate::model::ShardId;
use crate::shard::ClusterCommand;
use futures_util::future::join_all;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const FORWARD_INTERVAL: Duration = Duration::from_millis(50);
const FORWARD_PAUSE: Duration = Duration::from_millis(1);
const GATHER_INTERVAL: Duration = Duration::from_millis(5);
/// For the client of a member whose session has come.
const GATHER_PATIENCE: Duration = Duration::from_secs(10);

impl Node {
    pub(super) async fn forward_backlogs(self: Rc<Self>) {
        wait_for(&self.is_linked).await;
        loop {
            let idle = self.exchange.borrow().groups_served_elsewhere();
            let orphans = self.orphans.borrow().clone().into_iter();
            let orphans: Vec<_> = orphans
                .map(|group| (self.exchange.borrow().has_members(&group.filter), group))
                .collect();
            let mut has_more = false;
            if idle.len() + orphans.len() > 0 {
                let forwarded = self
                    .ask(0, |reply| ClusterCommand::ForwardBacklogs { idle, orphans, reply })
                    .await;
                self.orphans.borrow_mut().retain(|group| !forwarded.ended.contains(&group.id));
                has_more = forwarded.has_more || !self.orphans.borrow().is_empty();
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

    /// Keeps a group's new messages in a pen until other nodes have sent their older ones. It has to be
    /// called before they hear of the member.
    pub(super) fn gather(self: &Rc<Self>, filter: Arc<str>) {
        self.engine.mailboxes[0].tell(ClusterCommand::HoldGroup(filter.clone()));
        self.spawn(|node| async move {
            let began = Instant::now();
            while node.awaits_backlog(&filter, began).await {
                sleep(GATHER_INTERVAL).await;
            }
            node.in_order(0, ClusterCommand::ReleaseGroup(filter.clone()));
            while node
                .ask_in_order(0, |reply| ClusterCommand::FlushGroup(filter.clone(), reply))
                .await
            {
                sleep(FORWARD_PAUSE).await;
            }
        });
    }

    async fn awaits_backlog(&self, filter: &Arc<str>, began: Instant) -> bool {
        let connected = self.exchange.borrow().connected_members(filter);
        match connected {
            None => false,
            Some(0) => began.elapsed() < GATHER_PATIENCE,
            Some(_) => {
                // After this nothing more is dealt to a node where nobody is connected.
                self.request_all(Request::Flush, true).await;
                let replies = self.request_all(Request::Backlog(filter.clone()), false).await;
                replies.iter().any(|(_, reply)| matches!(reply, Reply::Backlog(true)))
            }
        }
    }

    pub(super) async fn has_backlog(&self, filter: Arc<str>) -> bool {
        // What has come is in the backlog once every shard has had it.
        let shards = 0..self.engine.mailboxes.len() as ShardId;
        join_all(shards.map(|shard| self.ask_in_order(shard, ClusterCommand::Ping))).await;
        let has_backlog =
            self.ask(0, |reply| ClusterCommand::HasBacklog(filter.clone(), reply)).await;
        let is_idle = self
            .exchange
            .borrow()
            .connected_members(&filter)
            .is_none_or(|connected| connected == 0);
        (has_backlog && is_idle) || self.orphans.borrow().iter().any(|group| group.filter == filter)
    }
}
