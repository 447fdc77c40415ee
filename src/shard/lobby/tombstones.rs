//! What is remembered of a client id after its session has gone, for as long as it can matter.

use crate::model::{ClientId, SyncPoint};
use crate::shard::context::Context;
use ahash::HashMap;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Tombstones {
    by_client_id: HashMap<ClientId, Tombstone>,
    order: VecDeque<ClientId>,
}

#[derive(Clone, Copy, Default)]
struct Tombstone {
    /// An earlier CONNECT that is still undecided has to be refused.
    connect_number: u64,
    /// Until this is synced, a crash would bring the session back.
    ended: SyncPoint,
}

impl Tombstones {
    /// Notes that a durable session's end has just been logged.
    pub fn add_end(&mut self, cx: &mut Context, client_id: &ClientId) {
        let ended = cx.accounting.wal.sync_point();
        self.add(cx, client_id, Tombstone { ended, ..Tombstone::default() });
    }

    /// Notes the last CONNECT that a session which is being removed has admitted.
    pub fn add_connect(&mut self, cx: &Context, client_id: &ClientId, connect_number: u64) {
        self.add(cx, client_id, Tombstone { connect_number, ..Tombstone::default() });
    }

    /// Returns whether a later CONNECT for the client id has been admitted, and has gone again.
    pub fn has_later_connect(&self, client_id: &ClientId, connect_number: u64) -> bool {
        self.by_client_id.get(client_id).is_some_and(|it| it.connect_number > connect_number)
    }

    /// Returns whether a crash would bring back a session of the client id that has ended.
    pub fn has_unsynced_end(&self, cx: &Context, client_id: &ClientId) -> bool {
        self.by_client_id.get(client_id).is_some_and(|it| it.ended > cx.accounting.wal.synced())
    }

    /// Adds `new` if it can matter, and removes a few that no longer can.
    fn add(&mut self, cx: &Context, client_id: &ClientId, new: Tombstone) {
        let undecided = cx.shared.connect_order.oldest_undecided();
        let synced = cx.accounting.wal.synced();
        let matters = |tombstone: &Tombstone| {
            undecided.is_some_and(|oldest| oldest < tombstone.connect_number)
                || synced < tombstone.ended
        };
        for _ in 0..2 {
            let Some(oldest) = self.order.pop_front() else { break };
            if self.by_client_id.get(&oldest).is_some_and(matters) {
                self.order.push_back(oldest);
            } else {
                self.by_client_id.remove(&oldest);
            }
        }
        if matters(&new) {
            let tombstone = self.by_client_id.entry(client_id.clone()).or_insert_with(|| {
                self.order.push_back(client_id.clone());
                Tombstone::default()
            });
            tombstone.connect_number = tombstone.connect_number.max(new.connect_number);
            tombstone.ended = tombstone.ended.max(new.ended);
        }
    }
}
