//! Requests to all nodes that only wait for something. Those who ask at about the same time share one.

use super::Node;
use super::signal::Signal;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use futures_util::future::join_all;
use std::cell::RefCell;
use std::rc::Rc;
use tokio::sync::Notify;

#[derive(Clone, Copy)]
pub enum Round {
    /// Every node has all that this one has announced, and all that it sent before has come.
    Ping,
    /// The same, but for the nodes that are absent.
    PingPresent,
    /// Also, all that any node has sent before is confirmed.
    Flush,
}

#[derive(Default)]
pub struct Rounds {
    /// For each kind, the end of the next round, if anyone waits for it.
    next: [RefCell<Option<Rc<Signal<bool>>>>; 3],
    is_wanted: Notify,
}

impl Node {
    /// Waits for a round that begins after this call.
    pub(super) async fn round(&self, kind: Round) {
        let end = self.rounds.next[kind as usize].borrow_mut().get_or_insert_default().clone();
        self.rounds.is_wanted.notify_one();
        end.wait().await;
    }

    /// Begins the rounds that are waited for. It never returns.
    pub(super) async fn run_rounds(self: Rc<Self>) {
        loop {
            self.rounds.is_wanted.notified().await;
            // The other tasks that are ready may join.
            tokio::task::yield_now().await;
            for kind in [Round::Ping, Round::PingPresent, Round::Flush] {
                if let Some(end) = self.rounds.next[kind as usize].take() {
                    self.spawn(|node| async move {
                        let nodes = node.exchange.borrow().nodes();
                        let request = &match kind {
                            Round::Flush => PeerRequest::Flush,
                            Round::Ping | Round::PingPresent => PeerRequest::Ping,
                        };
                        let ask = |other| node.request_in(kind, other, request);
                        join_all(nodes.into_iter().map(ask)).await;
                        end.set(true);
                    });
                }
            }
        }
    }

    /// Sends a request as a round of this kind does. Returns `None` for a node that it leaves out.
    pub(super) async fn request_in(
        &self,
        kind: Round,
        node: u32,
        request: &PeerRequest,
    ) -> Option<PeerReply> {
        let is_absent = self.absent_nodes.wait_until(|nodes| nodes.contains(&node));
        tokio::select! {
            biased;
            () = is_absent, if matches!(kind, Round::PingPresent) => None,
            reply = self.request(node, request) => reply,
        }
    }
}
