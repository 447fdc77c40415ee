//! A CONNECT's claim to its client id in the cluster, on the newcomer's node and on the old one's.

use super::Up;
use crate::access::SessionOwner;
use crate::history::ClientOrigin;
use crate::model::{ClientId, EndReason, Epoch};
use crate::shard::connection::Stage;
use crate::shard::{ConnectionKey, Effect, Found, PendingConnect, Shard, TakeoverRefusal};
use crate::wal::Record;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::mem;
use std::sync::Arc;

/// In place of an epoch, while a copy of a session is being logged. Recovery discards it.
pub const HALF_COPIED: Epoch = Epoch(1);
/// In place of an epoch, for a session that yields to any other of its client id.
pub const OUTDATED: Epoch = Epoch(2);

/// A client that hangs up after waiting this long has given up, and may be on another node by now.
const PATIENCE_MS: u64 = 1000;

pub struct Claim {
    /// Once the client id is this CONNECT's.
    pub epoch: Option<Epoch>,
    asked_at_ms: u64,
    _undecided: Arc<Mutex<Option<Box<dyn Send>>>>,
}

/// What other nodes need to know of a CONNECT.
#[derive(Clone, Serialize, Deserialize)]
pub struct Newcomer {
    pub client_id: ClientId,
    pub source: ClientOrigin,
    pub user: Option<Box<str>>,
    pub other_user: SessionOwner,
    pub yields: bool,
    pub clean_start: bool,
}

/// What a node had of a client id.
#[derive(Default, Serialize, Deserialize)]
pub struct Held {
    /// 0 if nothing.
    pub epoch: Epoch,
    /// If it still has a session that can be resumed: its filters, other than those of groups.
    pub filters: Option<Vec<Arc<str>>>,
    pub has_will: bool,
}

impl Shard {
    pub(in crate::shard) fn lacks_claim(&self, candidate: &PendingConnect) -> bool {
        self.outlet.is_some()
            && !candidate.is_embedded()
            && candidate.claim.as_ref().is_none_or(|claim| claim.epoch.is_none())
    }

    /// For a CONNECT that this node would admit. It is counted again when it is back.
    pub(in crate::shard) fn claim_in_cluster(
        &mut self,
        slot: u32,
        mut candidate: Box<PendingConnect>,
    ) {
        self.shared.connections.remove();
        self.shared.sessions.remove();
        if let Some(outlet) = self.outlet.as_ref().filter(|_| candidate.claim.is_none()) {
            let (connect, admission) = (candidate.connect().0, &candidate.admission);
            let newcomer = Newcomer {
                client_id: candidate.client_id.clone(),
                source: candidate.source(&connect),
                user: admission.user.clone(),
                other_user: admission.other_user,
                yields: admission.yields,
                clean_start: connect.clean_start,
            };
            let (key, held) = (self.connections.key(slot), self.held_epoch(&newcomer.client_id));
            let undecided = Arc::default();
            let decided = Arc::downgrade(&undecided);
            outlet.uplink.send(Up::Claim { shard: self.id, key, newcomer, held, decided });
            candidate.claim =
                Some(Claim { epoch: None, asked_at_ms: self.now.ms, _undecided: undecided });
            self.sessions
                .find(&candidate.client_id)
                .into_iter()
                .for_each(|session| self.spare(session));
        }
        self.connections[slot].stage = Stage::Claim(candidate);
    }

    /// Whether a connection that has hung up is to lose its claim, which could evict a later CONNECT.
    pub(in crate::shard) fn has_given_up(&self, slot: u32) -> bool {
        let Stage::Claim(candidate) = &self.connections[slot].stage else { return false };
        candidate.claim.as_ref().is_some_and(|claim| claim.asked_at_ms + PATIENCE_MS < self.now.ms)
            && candidate.connect().1 == candidate.input.len()
    }

    /// Its client is back in time, so neither its end nor its will falls due while the claim takes long.
    pub(super) fn spare(&mut self, session: u32) {
        let (state, until_ms) =
            (&mut self.sessions[session], self.now.ms + self.settings.mqtt.connect_timeout.ms());
        let will_due_ms = state.will.as_mut().map(|will| &mut will.due_at_ms);
        for due_ms in will_due_ms
            .into_iter()
            .chain([&mut state.expires_at_ms])
            .filter(|due_ms| self.now.ms < **due_ms)
        {
            *due_ms = until_ms.max(*due_ms);
        }
    }

    pub fn handle_claimed(&mut self, key: ConnectionKey, verdict: Result<Epoch, TakeoverRefusal>) {
        let Some(slot) = self.connections.slot(key) else { return };
        let Stage::Claim(candidate) = &mut self.connections[slot].stage else { return };
        match verdict {
            Ok(epoch) => {
                candidate.claim.iter_mut().for_each(|claim| claim.epoch = Some(epoch));
                self.effects.push_back(Effect::Claim(key));
            }
            Err(objection) => self.end_connection(slot, objection.into()),
        }
    }

    /// A takeover from another node, as far as the old connection goes. A session that the newcomer
    /// resumes stays, and goes on queueing, until its copy is safe there.
    pub fn give_way(&mut self, newcomer: Newcomer, epoch: Epoch) -> Result<Held, TakeoverRefusal> {
        let Newcomer { client_id, source, user, other_user, yields, clean_start } = newcomer;
        let held = self.held_epoch(&client_id);
        if self.sessions.find(&client_id).is_none() {
            return Ok(Held::default());
        } else if held > epoch {
            return Err(TakeoverRefusal::Superseded);
        }
        let name = source.username.as_deref();
        let may_resume = self.hear_objections(&client_id, &user, name, other_user, yields)?;
        let session = self.clear_the_way(&client_id, source, clean_start || !may_resume);
        let filters = session.map(|session| {
            let ordinary =
                self.sessions[session].subscriptions.iter().filter(|key| !key.is_shared());
            ordinary.map(|key| self.audiences[key].filter.clone()).collect()
        });
        session.into_iter().for_each(|session| self.spare(session));
        let has_will = session.is_some_and(|session| self.sessions[session].will.is_some());
        Ok(Held { epoch: held, filters, has_will })
    }

    /// Removes a session that a claim with this epoch has copied or outdated. Its messages and its
    /// will are not lost, so they are neither counted nor published.
    pub fn drop_copy(&mut self, client_id: &ClientId, epoch: Epoch) {
        let is_older = |_: &u32| self.held_epoch(client_id) < epoch;
        let Some(session) = self.sessions.find(client_id).filter(is_older) else { return };
        self.swap_claimed(session, Epoch::default());
        if let Some(slot) = self.sessions[session].connection {
            self.end_connection(slot, EndReason::TakenOver);
            return self.drop_copy(client_id, epoch);
        }
        self.meet_will(session, true);
        if let Some(flows) = self.sessions[session].flows {
            self.flows[flows].flights.take();
            self.flows[flows].queue.clear(&mut self.accounting);
        }
        self.dissolve_session(session);
        self.remove_session(session);
    }

    /// 0 without a session, and at least `OUTDATED` with one.
    pub fn held_epoch(&self, client_id: &ClientId) -> Epoch {
        self.sessions
            .find(client_id)
            .map_or(Epoch::default(), |session| self.claimed(session).max(OUTDATED))
    }

    pub(super) fn claimed(&self, session: u32) -> Epoch {
        self.outlet
            .as_ref()
            .and_then(|outlet| outlet.claimed.get(session as usize).copied())
            .unwrap_or_default()
    }

    /// In memory alone. It does nothing outside a cluster.
    #[inline]
    pub(in crate::shard) fn swap_claimed(&mut self, session: u32, epoch: Epoch) -> Epoch {
        let Some(outlet) = &mut self.outlet else { return Epoch::default() };
        let at = session as usize;
        outlet.claimed.resize(outlet.claimed.len().max(at + 1), Epoch::default());
        mem::replace(&mut outlet.claimed[at], epoch)
    }

    pub(in crate::shard) fn set_claimed(&mut self, session: u32, epoch: Epoch) {
        self.swap_claimed(session, epoch);
        self.accounting.wal.record(Record::Claimed { session: self.sessions[session].id, epoch });
    }

    /// For a session that ends.
    pub(in crate::shard) fn give_up_claim(&mut self, session: u32) {
        let epoch = self.swap_claimed(session, Epoch::default());
        if let Some(outlet) = self.outlet.as_mut().filter(|_| epoch > OUTDATED) {
            outlet.turn.ended.push((self.sessions[session].client_id.clone(), epoch));
        }
    }

    /// The client ids of the next few sessions, each with whether the cluster knows of it. Those
    /// from a single broker's log are unknown at first.
    pub fn list_claims(&self, from: u32) -> Found<(ClientId, bool)> {
        let (slots, next) = self.sessions.page(from);
        let is_clients = |&session: &u32| {
            let session = &self.sessions[session];
            !session.embedded && !ClientId::is_reserved(session.client_id.as_str().as_bytes())
        };
        let describe = |session| {
            (self.sessions[session].client_id.clone(), self.claimed(session) != Epoch::default())
        };
        (slots.filter(is_clients).map(describe).collect(), next)
    }

    /// For a session that the cluster did not know of.
    pub fn adopt_session(&mut self, client_id: &ClientId, epoch: Epoch) {
        if let Some(session) = self
            .sessions
            .find(client_id)
            .filter(|&session| self.claimed(session) == Epoch::default())
        {
            self.set_claimed(session, epoch);
        }
    }
}
