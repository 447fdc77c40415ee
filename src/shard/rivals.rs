//! Of two CONNECTs with one client id the later wins, however long their logins take.

use crate::model::{ClientId, SyncPoint};
use ahash::HashMap;
use parking_lot::Mutex;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// Numbers each CONNECT as it is read, on whichever shard, and knows which are undecided.
#[derive(Default)]
pub struct Rivals(Mutex<Numbers>);

#[derive(Default)]
struct Numbers {
    last: u64,
    undecided: BTreeSet<u64>,
}

/// Dropping it marks the CONNECT as decided.
pub struct ConnectTicket {
    pub number: u64,
    rivals: Arc<Rivals>,
}

impl Rivals {
    pub fn ticket(self: &Arc<Self>) -> ConnectTicket {
        let numbers = &mut *self.0.lock();
        numbers.last += 1;
        numbers.undecided.insert(numbers.last);
        ConnectTicket { number: numbers.last, rivals: self.clone() }
    }

    pub fn oldest_undecided(&self) -> u64 {
        self.0.lock().undecided.first().copied().unwrap_or(u64::MAX)
    }
}

impl Drop for ConnectTicket {
    fn drop(&mut self) {
        self.rivals.0.lock().undecided.remove(&self.number);
    }
}

/// What is remembered of a client id after its session has gone, for as long as it can matter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tombstone {
    /// An earlier CONNECT that is still undecided has to be refused.
    pub connect_ticket: u64,
    /// Until this is synced, a crash would bring a session back.
    pub ended: SyncPoint,
}

#[derive(Default)]
pub struct Tombstones {
    by_client_id: HashMap<ClientId, Tombstone>,
    order: VecDeque<ClientId>,
}

impl Tombstones {
    pub fn get(&self, client_id: &ClientId) -> Tombstone {
        self.by_client_id.get(client_id).copied().unwrap_or_default()
    }

    /// Adds `new` if it can matter, and clears away a few that no longer can.
    pub fn add(&mut self, client_id: &ClientId, new: Tombstone, undecided: u64, synced: SyncPoint) {
        let matters = |stone: &Tombstone| undecided < stone.connect_ticket || synced < stone.ended;
        for _ in 0..2 {
            let Some(oldest) = self.order.pop_front() else { break };
            if self.by_client_id.get(&oldest).is_some_and(matters) {
                self.order.push_back(oldest);
            } else {
                self.by_client_id.remove(&oldest);
            }
        }
        if matters(&new) {
            let stone = self.by_client_id.entry(client_id.clone()).or_insert_with(|| {
                self.order.push_back(client_id.clone());
                Tombstone::default()
            });
            stone.connect_ticket = stone.connect_ticket.max(new.connect_ticket);
            stone.ended = stone.ended.max(new.ended);
        }
    }
}
