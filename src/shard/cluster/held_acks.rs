//! Acknowledgements that wait until the subscribers' nodes have their messages.
//!
//! A plain QoS 1 message is not logged on its publisher's node while those nodes answer in time. If one
//! does not, the message is logged after all, and the sync of that takes the place of their answer.
//! Either way the shard is told of no later sync point until then, so all else keeps its order.

use crate::model::{Epoch, StoredId, SyncPoint};
use crate::wal::{ClusterMessage, LogWriter, Record};
use std::collections::VecDeque;
use std::mem;

/// How long an acknowledgement waits for other nodes.
const CONFIRM_TIMEOUT_MS: u64 = 500;
/// How much may be neither logged nor confirmed. It may all have to be logged in one step.
const UNLOGGED_BYTES_MAX: usize = 4 << 20;
/// From here on publishers wait. To log instead would add to the load that the other nodes are behind
/// with, since all logs are on the same servers.
const UNLOGGED_BYTES_FULL: usize = UNLOGGED_BYTES_MAX / 4 * 3;
/// How far ahead of the last id the logged ceiling is put. It is renewed when half of that is left.
const IDS_AHEAD: u64 = 1 << 28;

#[derive(Default)]
pub(super) struct HeldAcks {
    turns: VecDeque<HeldTurn>,
    /// How many of them, from the front, have no unlogged message.
    logged_turns: usize,
    unlogged_bytes: usize,
    store_synced: SyncPoint,
    /// The last turn that has timed out, until it is confirmed. Nothing waits for other nodes meanwhile.
    overdue: Option<SyncPoint>,
    /// The next term's ids begin above this. Other nodes would take a lower one for a repeat.
    id_ceiling: u64,
    renewal: Option<(SyncPoint, u64)>,
}

struct HeldTurn {
    sync_point: SyncPoint,
    wait: Wait,
    /// `ClusterMessage`s.
    unlogged: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Wait {
    ForNodes { deadline_ms: u64 },
    ForStore(SyncPoint),
}

impl HeldAcks {
    /// Returns whether a message with this id and size may go out unlogged.
    #[inline]
    pub fn may_skip_log(&mut self, id: StoredId, bytes: usize, wal: &mut LogWriter) -> bool {
        if self.renewal.is_none() && id.counter() + IDS_AHEAD / 2 > self.id_ceiling {
            let counter = id.counter() + IDS_AHEAD;
            wal.record(Record::Ceiling { epoch: Epoch::default(), counter, version: 0 });
            self.renewal = Some((wal.sync_point(), counter));
        }
        self.overdue.is_none()
            && id.counter() < self.id_ceiling
            && self.unlogged_bytes + bytes <= UNLOGGED_BYTES_MAX
    }

    /// Returns whether those who add unlogged messages have to wait, until a confirmation or its timeout.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.unlogged_bytes > UNLOGGED_BYTES_FULL
    }

    /// Holds this turn's acknowledgements back, unless other nodes are late already. Returns the sync
    /// point that they are to confirm. `unlogged` is what to log if they do not.
    #[inline]
    pub fn hold(
        &mut self,
        unlogged: Option<&ClusterMessage>,
        now_ms: u64,
        wal: &mut LogWriter,
    ) -> Option<SyncPoint> {
        if self.overdue.is_some() {
            return None;
        }
        let sync_point = wal.sync_point();
        if self.turns.back().is_none_or(|turn| turn.sync_point != sync_point) {
            let wait = Wait::ForNodes { deadline_ms: now_ms + CONFIRM_TIMEOUT_MS };
            self.turns.push_back(HeldTurn { sync_point, wait, unlogged: Vec::new() });
        }
        let last = self.turns.len() - 1;
        if let Some(message) = unlogged {
            let unlogged = &mut self.turns[last].unlogged;
            let before = unlogged.len();
            message.encode(unlogged);
            self.unlogged_bytes += unlogged.len() - before;
            self.logged_turns = self.logged_turns.min(last);
        }
        Some(sync_point)
    }

    /// Hands `log` each message that is neither logged nor confirmed, oldest first.
    #[inline]
    pub fn take_unlogged(&mut self, mut log: impl FnMut(ClusterMessage)) {
        for turn in self.turns.range_mut(self.logged_turns..) {
            let mut rest = &mem::take(&mut turn.unlogged)[..];
            while let Some(message) = ClusterMessage::decode(&mut rest) {
                log(message);
            }
        }
        self.logged_turns = self.turns.len();
        self.unlogged_bytes = 0;
    }

    /// Returns when the oldest turn that waits for other nodes times out.
    #[inline]
    pub fn deadline_ms(&self) -> Option<u64> {
        match self.turns.front()?.wait {
            Wait::ForNodes { deadline_ms } => Some(deadline_ms),
            Wait::ForStore(_) => None,
        }
    }

    /// Has all turns wait for the store instead. Their messages have been logged.
    pub fn time_out(&mut self, sync_point: SyncPoint) {
        debug_assert_eq!(self.logged_turns, self.turns.len());
        for turn in &mut self.turns {
            turn.wait = Wait::ForStore(sync_point);
            self.overdue = Some(turn.sync_point);
        }
    }

    /// Notes a sync of the store, and returns the sync point that the shard has reached.
    pub fn handle_synced(&mut self, synced: SyncPoint) -> SyncPoint {
        self.store_synced = self.store_synced.max(synced);
        if let Some((_, ceiling)) = self.renewal.take_if(|(logged, _)| *logged <= synced) {
            self.id_ceiling = ceiling;
        }
        self.release(|turn| matches!(turn.wait, Wait::ForStore(logged) if logged <= synced))
    }

    /// Notes that all nodes have what was sent up to a turn, and returns the sync point that the shard
    /// has reached.
    pub fn handle_confirmed(&mut self, confirmed: SyncPoint) -> SyncPoint {
        self.overdue.take_if(|overdue| *overdue <= confirmed);
        self.release(|turn| turn.sync_point <= confirmed)
    }

    fn release(&mut self, is_safe: impl Fn(&HeldTurn) -> bool) -> SyncPoint {
        let count = self.turns.iter().take_while(|turn| is_safe(turn)).count();
        self.unlogged_bytes -= self.turns.drain(..count).map(|it| it.unlogged.len()).sum::<usize>();
        self.logged_turns = self.logged_turns.saturating_sub(count);
        let held = self.turns.front().map(|turn| SyncPoint(turn.sync_point.0 - 1));
        held.map_or(self.store_synced, |held| held.min(self.store_synced))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::QoS;
    use crate::model::{MessageRef, Now};
    use crate::shard::cluster::Uplink;
    use crate::shard::cluster::egress::Egress;
    use crate::shard::context::WorkMeter;
    use crate::shard::outgoing::Publisher;
    use crate::topic::TopicName;
    use crate::wal::WriteQueue;
    use std::sync::Arc;

    /// Publishes until the publisher has to wait, and returns how many bytes that has logged.
    fn publish_until_paused(egress: &mut Egress, wal: &mut LogWriter, count_max: usize) -> usize {
        let message = MessageRef::new(TopicName::trusted(b"t"), &[0; 1024], QoS::AtLeastOnce);
        let publisher = Publisher { session: wal.new_id(), accepted: None, retained_bytes: 0 };
        let context = (Now { ms: 0, wall_us: 0 }, &WorkMeter::default());
        let before = wal.unwritten_bytes();
        (0..count_max).any(|_| egress.publish(message, Some(publisher), context, wal).congested);
        wal.commit();
        wal.unwritten_bytes() - before
    }

    #[test]
    fn publishers_wait_for_nodes_that_are_behind_and_nothing_is_logged_until_those_are_overdue() {
        let wal = &mut LogWriter::new(Some(Arc::new(WriteQueue::new(1 << 30))), 0, 0);
        let egress = &mut Egress::new(Arc::new(Uplink::new(1, drop, Arc::default(), 1 << 30)));
        egress.start_routing(wal);
        // The first message logs the ceiling of the ids.
        publish_until_paused(egress, wal, 1);
        egress.acks.handle_synced(wal.unawaited_sync_point());

        assert_eq!(publish_until_paused(egress, wal, 10_000), 0);
        assert!(egress.acks.is_full());
        egress.acks.handle_confirmed(wal.unawaited_sync_point());
        assert!(!egress.acks.is_full());

        assert_eq!(publish_until_paused(egress, wal, 10_000), 0);
        egress.log_overdue(CONFIRM_TIMEOUT_MS, wal);
        assert!(!egress.acks.is_full());
    }
}
