//! Takeover across nodes, from the side of the new connection.
//!
//! The key puts the claims to a client id in one order, and a node answers a later claim only when
//! its own earlier one is over. Of the sessions that nodes have, the one with the highest epoch
//! counts. It is copied before it is removed, so a crash at any step leaves a whole one.

use super::owners::OwnerRecord;
use super::{Node, wait_for};
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::model::{Claim, ClientId, Epoch, ShardId};
use crate::shard::{
    ClusterCommand, ConnectionKey, Decided, HeldSession, RemoteConnect, TakeoverRefusal,
};
use ahash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot, watch};

/// Stands for a claim whose compare-and-set has not been answered.
const UNKNOWN: Epoch = Epoch(0);
const NONE: Epoch = Epoch(u64::MAX);

/// This node's claims that are under way or wait for their turn.
#[derive(Default)]
pub struct PendingClaims(RefCell<HashMap<ClientId, Rc<ClaimQueue>>>);

struct ClaimQueue {
    turn: Arc<Mutex<()>>,
    epoch: watch::Sender<Epoch>,
}

/// A claim's place in the queue of its client id.
struct ClaimGuard<'a> {
    claims: &'a PendingClaims,
    client_id: ClientId,
    queue: Rc<ClaimQueue>,
    turn: Option<OwnedMutexGuard<()>>,
}

impl PendingClaims {
    async fn enter(&self, client_id: &ClientId) -> ClaimGuard<'_> {
        let new = || Rc::new(ClaimQueue { turn: Arc::default(), epoch: watch::Sender::new(NONE) });
        let queue = self.0.borrow_mut().entry(client_id.clone()).or_insert_with(new).clone();
        let mut guard =
            ClaimGuard { claims: self, client_id: client_id.clone(), queue, turn: None };
        guard.turn = Some(guard.queue.turn.clone().lock_owned().await);
        guard.queue.epoch.send_replace(UNKNOWN);
        guard
    }

    pub async fn wait_for_earlier(&self, client_id: &ClientId, epoch: Epoch) {
        let own = self.0.borrow().get(client_id).map(|queue| queue.epoch.subscribe());
        if let Some(mut own) = own {
            let _ = own.wait_for(|&own| own > epoch).await;
        }
    }
}

impl Drop for ClaimGuard<'_> {
    fn drop(&mut self) {
        if self.turn.is_some() {
            self.queue.epoch.send_replace(NONE);
        }
        if Rc::strong_count(&self.queue) == 2 {
            self.claims.0.borrow_mut().remove(&self.client_id);
        }
    }
}

impl Node {
    /// Claims a client id for a CONNECT. `held` is the claim of the session that the shard had when
    /// it asked.
    pub(super) async fn claim_for_connection(
        self: Rc<Self>,
        shard: ShardId,
        key: ConnectionKey,
        connect: RemoteConnect,
        held: Claim,
        decided: Decided,
    ) {
        let (undecided, mut is_decided) = oneshot::channel::<()>();
        match decided.upgrade() {
            Some(holder) => *holder.lock() = Some(Box::new(undecided)),
            None => return,
        }
        let began = Instant::now();
        let is_importing = Cell::new(false);
        let claim = async {
            wait_for(&self.is_open).await;
            let guard = self.claims.enter(&connect.client_id).await;
            let result = self.claim(&guard, &connect, held, &is_importing).await;
            self.cluster.counters.claims.observe(began.elapsed());
            self.engine.shards[usize::from(shard)].tell(ClusterCommand::Claimed(key, result));
            guard
        };
        tokio::pin!(claim);
        tokio::select! {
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
    pub(super) async fn claim_for_session(&self, connect: &RemoteConnect) -> bool {
        let guard = self.claims.enter(&connect.client_id).await;
        self.claim(&guard, connect, Claim::None, &Cell::new(false)).await.is_ok()
    }

    async fn claim(
        &self,
        guard: &ClaimGuard<'_>,
        connect: &RemoteConnect,
        held: Claim,
        is_importing: &Cell<bool>,
    ) -> Result<Epoch, TakeoverRefusal> {
        let client_id = &connect.client_id;
        let (epoch, before) = self.take_key(client_id).await;
        guard.queue.epoch.send_replace(epoch);
        let is_uncontested =
            before.is_none_or(|before| before == OwnerRecord { node: self.id, epoch: held.into() });
        let id = client_id.clone();
        let shard = self.shard_of(client_id);
        let evict = PeerRequest::Evict { connect: connect.clone(), epoch, flush: !is_uncontested };
        let answers = async {
            tokio::join!(
                self.ask(shard, |reply| ClusterCommand::GetClaim(id, reply)),
                self.request_all(evict, false)
            )
        };
        // All nodes are asked even so, since a 2.9 server that was killed may have an older key. The
        // key alone is believed only where the client would have to wait for a node that is silent.
        let (own, replies) = tokio::select! {
            biased;
            answers = answers => answers,
            () = wait_for(&self.has_silent_node), if is_uncontested => return Ok(epoch),
        };
        let mut others = Vec::new();
        for (node, reply) in replies {
            if let PeerReply::Evicted(held) = reply {
                others.push((node, held?));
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
