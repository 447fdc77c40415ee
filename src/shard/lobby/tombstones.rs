//! What is remembered of a client id after its session has gone, for as long as it can matter.

use crate::model::{ClientId, SyncPoint};
use crate::shard::context::Context;
use crate::table::LinkedMap;

/// How many one step of shrinking removes.
const REMOVALS_MAX: usize = 4096;

#[derive(Default)]
pub struct Tombstones {
    by_client_id: LinkedMap<ClientId, Tombstone>,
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

    /// Removes some of the oldest that no longer matter, and returns whether there may be more.
    pub fn shrink(&mut self, cx: &Context) -> bool {
        let matters = Tombstone::matters(cx);
        for _ in 0..REMOVALS_MAX {
            if self.by_client_id.front().is_none_or(&matters) {
                return false;
            }
            self.by_client_id.pop_front();
        }
        true
    }

    /// Adds `new` if it can matter, and removes a few that no longer can.
    fn add(&mut self, cx: &Context, client_id: &ClientId, new: Tombstone) {
        let matters = Tombstone::matters(cx);
        for _ in 0..2 {
            let Some(oldest) = self.by_client_id.front() else { break };
            if matters(oldest) {
                self.by_client_id.rotate();
            } else {
                self.by_client_id.pop_front();
            }
        }
        if matters(&new) {
            let (tombstone, _) = self.by_client_id.move_to_back(client_id);
            tombstone.connect_number = tombstone.connect_number.max(new.connect_number);
            tombstone.ended = tombstone.ended.max(new.ended);
        }
    }
}

impl Tombstone {
    /// Returns a test of whether a tombstone can still matter.
    fn matters(cx: &Context) -> impl Fn(&Self) -> bool {
        let undecided = cx.shared.connect_order.oldest_undecided();
        let synced = cx.accounting.wal.synced();
        move |tombstone| {
            undecided.is_some_and(|oldest| oldest < tombstone.connect_number)
                || synced < tombstone.ended
        }
    }
}
