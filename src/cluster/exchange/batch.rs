//! Holds a node's output back until the log records behind it are synced. So a fenced node cannot
//! tell others anything new, and whoever recovers its log has all that others have received.

use super::link::PacketInfo;
use super::{PeerExchange, PeerOutput};
use crate::model::{DropReason, StoredId, SyncPoint};
use crate::wal::Record;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::mem;

pub type Callback = Box<dyn FnOnce() + Send>;

/// The output that has accumulated between two calls of [`PeerExchange::advance`].
#[derive(Default)]
pub struct OutputBatch {
    serial: u64,
    pub logged: bool,
    sync_point: SyncPoint,
    /// The output for each node, with the term that its control messages are for.
    outputs: Vec<(u32, u64, PeerOutput)>,
    /// Called when the batch has been sent.
    pub on_sent: Vec<Callback>,
    /// Called when all nodes have confirmed it, and all before it.
    pub confirmed: Vec<Callback>,
    /// The last logged message of each lane.
    pub settles: SmallVec<[StoredId; 2]>,
}

impl PeerExchange {
    /// Closes the open batch, sends those that are synced, and settles those that are confirmed.
    pub fn advance(&mut self) {
        self.settle();
        self.close_batch();
        let synced = self.wal.synced();
        while let Some(batch) = pop_if(&mut self.unsynced, |batch| batch.sync_point <= synced) {
            self.release(batch);
        }
        self.settle();
        self.wal.commit();
    }

    /// Counts as dropped the messages that are neither logged nor confirmed. It is called at the
    /// end of a term.
    pub fn abandon(&mut self) {
        self.close_batch();
        let unsynced = self
            .unsynced
            .iter()
            .flat_map(|batch| &batch.outputs)
            .map(|(.., output)| output.unlogged);
        let sent = self.peers.values().flat_map(|peer| peer.link.unconfirmed());
        let lost = unsynced.chain(sent.map(|info| info.unlogged)).sum::<u64>();
        *self.drops.entry(DropReason::NodeUnreachable).or_default() += lost;
    }

    fn close_batch(&mut self) {
        for (&node, peer) in self.peers.iter_mut().filter(|(_, peer)| !peer.output.is_empty()) {
            self.unsynced_bytes += peer.output.messages.len();
            self.open.outputs.push((node, peer.term, mem::take(&mut peer.output)));
        }
        let OutputBatch { outputs, on_sent, confirmed, settles, logged, .. } = &self.open;
        if outputs.len() + on_sent.len() + confirmed.len() + settles.len() == 0 {
            return;
        }
        self.serial += 1;
        let sync_point = self.wal.sync_point_if(*logged || !settles.is_empty());
        self.unsynced.push_back(OutputBatch {
            serial: self.serial,
            sync_point,
            ..mem::take(&mut self.open)
        });
    }

    fn release(&mut self, mut batch: OutputBatch) {
        for (node, term, mut output) in mem::take(&mut batch.outputs) {
            self.unsynced_bytes -= output.messages.len();
            let Some(peer) = self.peers.get_mut(&node) else { continue };
            if node != self.own {
                self.counters.messages_sent.add(output.count);
            }
            let info = PacketInfo {
                serial: batch.serial,
                messages: output.count,
                unlogged: output.unlogged,
            };
            peer.link.push(mem::take(&mut output.messages), Some(info), self.frame_bytes);
            if term == peer.term {
                output.push_controls(&mut peer.link, self.frame_bytes);
            }
        }
        for callback in mem::take(&mut batch.on_sent) {
            callback();
        }
        if batch.confirmed.len() + batch.settles.len() > 0 {
            self.unconfirmed.push_back(batch);
        }
    }

    fn settle(&mut self) {
        let oldest = self
            .peers
            .values()
            .filter_map(|peer| peer.link.oldest_serial())
            .min()
            .unwrap_or(u64::MAX);
        while let Some(batch) = pop_if(&mut self.unconfirmed, |batch| batch.serial < oldest) {
            for up_to in batch.settles {
                self.wal.record(Record::Settled { up_to });
            }
            for callback in batch.confirmed {
                callback();
            }
        }
    }
}

fn pop_if(
    batches: &mut VecDeque<OutputBatch>,
    is_due: impl FnOnce(&OutputBatch) -> bool,
) -> Option<OutputBatch> {
    if batches.front().is_some_and(is_due) { batches.pop_front() } else { None }
}
