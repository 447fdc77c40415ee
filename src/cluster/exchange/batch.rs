//! Holds a node's output back until the log records behind it are synced. So a fenced node cannot
//! tell others anything new, and whoever recovers its log has all that others rely on.

use super::link::PacketInfo;
use super::{ExchangeEvent, PeerExchange, PeerOutput};
use crate::model::{DropReason, ShardId, StoredId, SyncPoint};
use crate::shard::NodeMessages;
use crate::table::pop_front_if;
use crate::wal::Record;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::mem;

/// While a node confirms nothing, all batches beyond this many are settled as one.
const UNCONFIRMED_MAX: usize = 1024;

pub type Callback = Box<dyn FnOnce() + Send>;

/// The output that has accumulated between two calls of [`PeerExchange::advance`].
#[derive(Default)]
pub struct OutputBatch {
    pub logged: bool,
    sync_point: SyncPoint,
    /// The output for each node, with the term that its control messages are for.
    outputs: Vec<(u32, u64, PeerOutput)>,
    /// A node and term for each packet that it confirms.
    pub confirmations: Vec<(u32, u64)>,
    /// Called when the batch has been sent.
    pub on_sent: Vec<Callback>,
    pub settlement: Settlement,
}

/// What is due when all nodes have confirmed a batch, and all before it.
#[derive(Default)]
pub struct Settlement {
    serial: u64,
    /// The last logged message of each lane.
    messages: SmallVec<[StoredId; 2]>,
    pub sync_points: BTreeMap<ShardId, SyncPoint>,
    pub callbacks: Vec<Callback>,
}

impl Settlement {
    pub fn add_messages(&mut self, later: SmallVec<[StoredId; 2]>) {
        self.messages.retain(|id| later.iter().all(|later| later.lane() != id.lane()));
        self.messages.extend(later);
    }

    fn is_empty(&self) -> bool {
        self.messages.len() + self.sync_points.len() + self.callbacks.len() == 0
    }

    fn merge(&mut self, later: Self) {
        self.serial = later.serial;
        self.add_messages(later.messages);
        self.sync_points.extend(later.sync_points);
        self.callbacks.extend(later.callbacks);
    }
}

impl PeerExchange {
    /// Closes the open batch, sends those that are synced, and settles those that are confirmed.
    pub fn advance(&mut self, now_ms: u64) {
        self.settle();
        self.close_batch();
        let synced = self.wal.synced();
        while let Some(batch) = pop_front_if(&mut self.unsynced, |batch| batch.sync_point <= synced)
        {
            self.release(batch);
        }
        self.settle();
        self.wal.commit();
        self.renew_contact(now_ms);
        if !self.confirmed.is_empty() && self.is_in_full_contact(now_ms) {
            let confirmed = mem::take(&mut self.confirmed).into_iter();
            self.events.extend(confirmed.map(|(shard, it)| ExchangeEvent::Confirmed(shard, it)));
        }
        self.update_destinations();
    }

    /// Counts as dropped the QoS 0 messages that are not confirmed. It is called at the end of a term.
    pub fn abandon(&mut self) {
        self.close_batch();
        let unsynced = self.unsynced.iter().flat_map(|batch| &batch.outputs);
        let unsynced = unsynced.flat_map(|(.., output)| &output.packets).map(|it| it.droppable);
        let sent = self.peers.values().flat_map(|peer| peer.link.unconfirmed());
        let lost = unsynced.chain(sent.map(|info| info.droppable)).sum::<u64>();
        *self.drops.entry(DropReason::NodeUnreachable).or_default() += lost;
    }

    fn close_batch(&mut self) {
        for (&node, peer) in self.peers.iter_mut().filter(|(_, peer)| !peer.output.is_empty()) {
            self.open.outputs.push((node, peer.term, mem::take(&mut peer.output)));
        }
        let OutputBatch { outputs, confirmations, on_sent, settlement, logged, .. } =
            &mut self.open;
        if outputs.len() + confirmations.len() + on_sent.len() == 0 && settlement.is_empty() {
            return;
        }
        self.serial += 1;
        settlement.serial = self.serial;
        let sync_point = self.wal.sync_point_if(*logged || !settlement.messages.is_empty());
        self.unsynced.push_back(OutputBatch { sync_point, ..mem::take(&mut self.open) });
    }

    fn release(&mut self, batch: OutputBatch) {
        let OutputBatch { outputs, confirmations, on_sent, settlement, .. } = batch;
        for (node, term) in confirmations {
            if let Some(peer) = self.peers.get_mut(&node).filter(|peer| peer.term == term) {
                peer.link.confirm_oldest();
            }
        }
        for (node, term, mut output) in outputs {
            let Some(peer) = self.peers.get_mut(&node) else { continue };
            for NodeMessages { bytes, count, droppable } in mem::take(&mut output.packets) {
                peer.unsent_bytes -= bytes.len();
                if node != self.own {
                    self.counters.messages_sent.add(count);
                }
                let info = PacketInfo { serial: settlement.serial, messages: count, droppable };
                peer.link.push(bytes, Some(info), self.frame_bytes);
            }
            if term == peer.term {
                output.push_controls(&mut peer.link, self.frame_bytes);
            }
        }
        for callback in on_sent {
            callback();
        }
        if self.unconfirmed.len() == UNCONFIRMED_MAX {
            self.unconfirmed[UNCONFIRMED_MAX - 1].merge(settlement);
        } else if !settlement.is_empty() {
            self.unconfirmed.push_back(settlement);
        }
    }

    fn settle(&mut self) {
        let serials = self.peers.values().filter_map(|peer| peer.link.oldest_serial());
        let oldest = serials.min().unwrap_or(u64::MAX);
        while let Some(settlement) = pop_front_if(&mut self.unconfirmed, |it| it.serial < oldest) {
            for up_to in settlement.messages {
                self.wal.record(Record::Settled { up_to });
            }
            self.confirmed.extend(settlement.sync_points);
            for callback in settlement.callbacks {
                callback();
            }
        }
    }
}
