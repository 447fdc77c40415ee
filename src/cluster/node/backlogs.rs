//! Forwards the backlogs of shared groups to the nodes where members are connected.

use super::Node;
use super::rounds::Round;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::shard::ClusterCommand;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tokio::time::sleep;

const FORWARD_INTERVAL: Duration = Duration::from_millis(50);
const FORWARD_PAUSE: Duration = Duration::from_millis(1);
const COLLECT_INTERVAL: Duration = Duration::from_millis(5);
/// How long to wait for the client of a member whose session has moved here.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(10);

impl Node {
    pub(super) async fn forward_backlogs(self: Rc<Self>) {
        self.is_linked.wait().await;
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

    /// Waits until other nodes have all the backlogs that this node holds for them.
    pub async fn flush_backlogs(&self) {
        // Twice: what was on its way to a group here comes, and goes out again.
        for _ in 0..2 {
            self.round(Round::Flush).await;
            while !self.orphans.borrow().is_empty() {
                sleep(FORWARD_INTERVAL).await;
            }
        }
        self.flush().await;
    }

    /// Holds a group's new messages back until other nodes have sent their older ones. It has to be
    /// called before they learn of the member.
    pub(super) fn collect_backlog(self: &Rc<Self>, filter: Arc<str>) {
        self.in_order(0, ClusterCommand::HoldGroup(filter.clone()));
        self.spawn(|node| async move {
            let began = Instant::now();
            while node.awaits_backlog(&filter, began).await {
                sleep(COLLECT_INTERVAL).await;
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
            Some(0) => began.elapsed() < MEMBER_TIMEOUT,
            Some(_) => {
                // After this, no more messages are assigned to a node without connected members.
                self.round(Round::Flush).await;
                let replies = self.request_others(PeerRequest::Backlog(filter.clone())).await;
                replies.iter().any(|(_, reply)| matches!(reply, PeerReply::Backlog(true)))
            }
        }
    }

    pub(super) async fn has_backlog(&self, filter: Arc<str>) -> bool {
        self.catch_up().await;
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
