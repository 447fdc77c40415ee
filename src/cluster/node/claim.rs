//! Takeover across nodes, from the side of the new connection.
//!
//! The directory puts the claims to a client id in one order, and a node answers a later claim only when
//! its own earlier one is over. Of the sessions that nodes have, the one with the highest epoch
//! counts. It is copied before it is removed, so a crash at any step leaves a whole one.

use super::signal::Signal;
use super::{Node, wait_for};
use crate::access::SessionOwner;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::history::ClientOrigin;
use crate::model::{Claim, ClientId, Epoch, ShardId};
use crate::shard::{
    ClaimHandle, ClusterCommand, ConnectionKey, HeldSession, RemoteConnect, TakeoverRefusal,
};
use ahash::HashMap;
use futures_util::future::join_all;
use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};
use tokio::time::Instant;

/// This node's claims that are under way or wait for their turn.
#[derive(Default)]
pub struct PendingClaims(RefCell<HashMap<ClientId, Rc<ClaimQueue>>>);

#[derive(Default)]
struct ClaimQueue {
    turn: Arc<Mutex<()>>,
    progress: Rc<Signal<ClaimProgress>>,
}

/// How far the claim is whose turn it is.
#[derive(Clone, Copy, Default, PartialEq)]
enum ClaimProgress {
    #[default]
    Idle,
    /// The directory has not answered.
    Asking,
    At(Epoch),
}

/// A claim's place in the queue of its client id.
struct ClaimGuard<'a> {
    node: &'a Node,
    client_id: ClientId,
    queue: Rc<ClaimQueue>,
    turn: Option<OwnedMutexGuard<()>>,
}

/// A claim whose turn it is, with the directory's answer.
struct OrderedClaim<'a> {
    guard: ClaimGuard<'a>,
    epoch: Epoch,
    holders: Vec<u32>,
}

impl PendingClaims {
    pub fn has(&self, client_id: &ClientId) -> bool {
        self.0.borrow().contains_key(client_id)
    }

    pub fn client_ids(&self) -> Vec<ClientId> {
        self.0.borrow().keys().cloned().collect()
    }

    pub async fn wait_for_earlier(&self, client_id: &ClientId, epoch: Epoch) {
        let own = self.0.borrow().get(client_id).map(|queue| queue.progress.clone());
        let is_over = |progress: &ClaimProgress| match *progress {
            ClaimProgress::Idle => true,
            ClaimProgress::Asking => false,
            ClaimProgress::At(own) => own > epoch,
        };
        if let Some(own) = own {
            own.wait_until(is_over).await;
        }
    }

    pub fn shrink(&self) {
        let queues = &mut *self.0.borrow_mut();
        queues.shrink_to(4 * queues.len());
    }
}

impl Drop for ClaimGuard<'_> {
    fn drop(&mut self) {
        if self.turn.is_some() {
            self.queue.progress.set(ClaimProgress::Idle);
        }
        if Rc::strong_count(&self.queue) == 2 {
            self.node.claims.0.borrow_mut().remove(&self.client_id);
            self.node.releases.add([self.client_id.clone()]);
        }
    }
}

impl Node {
    /// Claims a client id for a CONNECT.
    pub(super) async fn claim_for_connection(
        self: Rc<Self>,
        shard: ShardId,
        key: ConnectionKey,
        connect: RemoteConnect,
        handle: ClaimHandle,
    ) {
        let (undecided, mut is_decided) = oneshot::channel::<()>();
        handle.drop_when_decided(undecided);
        let began = Instant::now();
        let is_importing = Cell::new(false);
        let claim = async {
            wait_for(&self.is_open).await;
            let claim = self.order_claim(&connect.client_id).await;
            let result = if claim.holders.is_empty() {
                Ok(claim.epoch)
            } else if handle.begin_eviction() {
                Box::pin(self.take_from_holders(&claim, &connect, &is_importing)).await
            } else {
                return None;
            };
            self.counters.claims.observe(began.elapsed());
            self.tell(shard, ClusterCommand::Claimed(key, result));
            Some(claim.guard)
        };
        tokio::pin!(claim);
        tokio::select! {
            biased;
            _guard = &mut claim => {
                let _ = is_decided.await;
            }
            // A large session may take longer than its client waits, and is here when that is back.
            _ = &mut is_decided => if is_importing.get() { claim.await; },
        }
    }

    /// Removes this node's session for a client id, if its claim is older than `before`.
    pub(super) async fn drop_session(&self, client_id: ClientId, before: Option<Epoch>) {
        let shard = self.shard_of(&client_id);
        self.ask(shard, |reply| ClusterCommand::DropSession { client_id, before, reply }).await;
    }

    /// Moves a session here without its client, unless that is connected somewhere. Returns whether
    /// the claim succeeded.
    pub async fn claim_for_session(&self, client_id: ClientId) -> bool {
        let connect = &RemoteConnect {
            client_id,
            source: ClientOrigin::new((Ipv4Addr::LOCALHOST, 0).into(), None),
            user: None,
            other_user: SessionOwner::HandOver,
            yields: true,
            clean_start: false,
        };
        let claim = self.order_claim(&connect.client_id).await;
        self.take_from_holders(&claim, connect, &Cell::new(false)).await.is_ok()
    }

    /// Waits for this node's earlier claims to the client id, and then asks the directory.
    async fn order_claim(&self, client_id: &ClientId) -> OrderedClaim<'_> {
        self.releases.cancel(client_id);
        let queue = self.claims.0.borrow_mut().entry(client_id.clone()).or_default().clone();
        let mut guard = ClaimGuard { node: self, client_id: client_id.clone(), queue, turn: None };
        guard.turn = Some(guard.queue.turn.clone().lock_owned().await);
        guard.queue.progress.set(ClaimProgress::Asking);
        let (epoch, holders) = self.ask_directory(client_id).await;
        guard.queue.progress.set(ClaimProgress::At(epoch));
        OrderedClaim { guard, epoch, holders }
    }

    /// Evicts the client id's connection on other nodes, and brings its latest session here.
    async fn take_from_holders(
        &self,
        &OrderedClaim { epoch, ref holders, .. }: &OrderedClaim<'_>,
        connect: &RemoteConnect,
        is_importing: &Cell<bool>,
    ) -> Result<Epoch, TakeoverRefusal> {
        let client_id = &connect.client_id;
        let id = client_id.clone();
        let evict = PeerRequest::Evict { connect: connect.clone(), epoch };
        let (own, replies) = tokio::join!(
            self.ask(self.shard_of(client_id), |reply| ClusterCommand::GetClaim(id, reply)),
            join_all(holders.iter().map(|&node| self.request(node, &evict)))
        );
        let mut others = Vec::new();
        for (&node, reply) in holders.iter().zip(replies) {
            if let Some(PeerReply::Evicted(held)) = reply {
                let mut held = held?;
                let flapping = std::mem::take(&mut held.flapping);
                if !flapping.is_empty() {
                    let import = ClusterCommand::ImportFlapping(client_id.clone(), flapping);
                    self.tell(self.shard_of(client_id), import);
                }
                others.push((node, held));
            }
        }

        if let Some((node, HeldSession { filters, .. })) =
            others.iter().filter(|(_, held)| held.claim > own).max_by_key(|(_, held)| held.claim)
        {
            let has_come = match filters {
                Some(filters) => self.fetch(*node, client_id, epoch, filters, is_importing).await,
                None => false,
            };
            if !has_come && own != Claim::None {
                self.drop_session(client_id.clone(), Some(epoch)).await;
            }
        }
        for (node, held) in others.iter().filter(|(_, held)| held.filters.is_some()) {
            // A will that is published after all has to reach every node before the new connection
            // is admitted.
            let drop =
                PeerRequest::Drop { client_id: client_id.clone(), epoch, flush: held.has_will };
            self.request(*node, &drop).await;
        }
        Ok(epoch)
    }
}
