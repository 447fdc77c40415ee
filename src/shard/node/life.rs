//! A node's shards from one term to the next.

use super::inlet::Mark;
use super::retained::NODE_BITS;
use super::{Outlet, Uplink};
use crate::access::AuthChain;
use crate::model::{EndReason, Now, ShardId};
use crate::shard::restore::boot_with;
use crate::shard::{Shard, SharedState};
use crate::wal::{LogWriter, Recovered, WriteQueue};
use std::mem;
use std::sync::Arc;

/// `boot` for a node of a cluster. What it had not got out goes first, ahead of any will.
pub fn boot_node(
    shared: &Arc<SharedState>,
    write_queue: &Arc<WriteQueue>,
    log: Recovered,
    auth_chains: &[Arc<AuthChain>],
    now: Now,
    uplink: &Arc<Uplink>,
) -> Vec<Shard> {
    let epochs = log.sessions.iter().map(|(_, session)| session.epoch.0);
    let stamps = log
        .stamps
        .values()
        .map(|rank| rank >> NODE_BITS)
        .chain([log.last_retained_version, log.epoch_ceiling.0]);
    uplink.stamps.hear(epochs.chain(stamps).max().unwrap_or(0));
    boot_with(shared, Some(write_queue), log, auth_chains, now, |shards, log| {
        let outlet = || Box::new(Outlet::new(uplink.clone()));
        shards[1..].iter_mut().for_each(|shard| shard.outlet = Some(outlet()));
        let first = shards[0].outlet.insert(outlet());
        for unsettled in log.unsettled.extract_if(.., |unsettled| Outlet::has_logged(unsettled.id))
        {
            log.bodies
                .get(&unsettled.id)
                .into_iter()
                .for_each(|body| first.send_again(&unsettled, body));
        }
        let inlet = &mut shards[0].inlet;
        inlet.marks =
            log.heard.drain().map(|(key, up_to)| (key, Mark { up_to, is_logged: true })).collect();
        inlet.stamps = mem::take(&mut log.stamps);
    })
}

/// A shard for the time between two terms. It has no log, and refuses every CONNECT.
pub fn halted(id: ShardId, shared: &Arc<SharedState>, now: Now) -> Shard {
    Shard { cut_off: true, ..Shard::new(id, shared.clone(), LogWriter::new(None, id, 0), now) }
}

impl Shard {
    /// Whether its node is between two terms.
    pub fn is_halted(&self) -> bool {
        self.cut_off && self.outlet.is_none()
    }

    /// Without its lease a node closes its clients, since another may be about to stand in for it.
    pub fn set_cut_off(&mut self, cut_off: bool) {
        if self.outlet.is_none() {
            return;
        }
        self.cut_off = cut_off;
        for key in self.connections.keys().into_iter().filter(|_| cut_off) {
            if self.connections[key.slot].peer.is_embedded() {
                continue;
            }
            self.end_connection(key.slot, EndReason::LeaseLost);
            // What it is told would wait behind acknowledgements that may never be given.
            let outbox = self.connections[key.slot].outbox;
            if outbox.is_some_and(|outbox| self.outboxes[outbox].is_holding()) {
                self.close(key.slot);
            }
        }
    }

    /// Another process has this node's log, and announces the ends. Nothing more is said or logged.
    pub fn halt(&mut self) {
        for key in self.connections.keys() {
            if self.connections[key.slot].session().is_some() {
                self.counters.count_end(EndReason::LeaseLost);
            }
        }
        self.replace_with(halted(self.id, &self.shared, self.now));
    }

    /// Keeps what does not come from the log. The driver has closed all sockets.
    pub fn replace_with(&mut self, next: Self) {
        let old = mem::replace(self, next);
        self.connections.succeed(&old.connections);
        (self.settings, self.rules_changes) = (old.settings, old.rules_changes);
        if old.history.bytes() > 0 {
            (self.history, self.flapping) = (old.history, old.flapping);
        }
    }
}
