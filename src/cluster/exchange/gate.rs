//! Nothing leaves a node before its log has what led to it. So a node that has been fenced can tell
//! nobody anything new, and whoever recovers its log has all that others have heard.

use super::link::Cargo;
use super::{Exchange, Load};
use crate::model::{DropReason, StoredId, SyncPoint};
use crate::wal::Record;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::mem;

pub type Then = Box<dyn FnOnce() + Send>;

/// What has gathered between two looks at the log.
#[derive(Default)]
pub struct Step {
    serial: u64,
    pub logged: bool,
    sync_point: SyncPoint,
    /// Each with its node, and the term that its controls are for.
    loads: Vec<(u32, u64, Load)>,
    /// Called when it has left.
    pub then: Vec<Then>,
    /// Called when all nodes have confirmed it, and all before it.
    pub confirmed: Vec<Then>,
    /// The last logged message of each lane.
    pub settles: SmallVec<[StoredId; 2]>,
}

impl Exchange {
    /// Closes the open step, lets out those that the log has, and settles those that are confirmed.
    pub fn advance(&mut self) {
        self.settle();
        self.close_step();
        let synced = self.wal.synced();
        while let Some(step) = pop_if(&mut self.gated, |step| step.sync_point <= synced) {
            self.release(step);
        }
        self.settle();
        self.wal.commit();
    }

    /// At the end of a term: counts the messages that no log has and no node has confirmed.
    pub fn abandon(&mut self) {
        self.close_step();
        let gated = self.gated.iter().flat_map(|step| &step.loads).map(|(.., load)| load.loose);
        let sent = self.peers.values().flat_map(|peer| peer.link.unconfirmed());
        let lost = gated.chain(sent.map(|cargo| cargo.loose)).sum::<u64>();
        *self.drops.entry(DropReason::NodeUnreachable).or_default() += lost;
    }

    fn close_step(&mut self) {
        for (&node, peer) in self.peers.iter_mut().filter(|(_, peer)| !peer.load.is_empty()) {
            self.gated_bytes += peer.load.messages.len();
            self.open.loads.push((node, peer.term, mem::take(&mut peer.load)));
        }
        let Step { loads, then, confirmed, settles, logged, .. } = &self.open;
        if loads.len() + then.len() + confirmed.len() + settles.len() == 0 {
            return;
        }
        self.serial += 1;
        let sync_point = self.wal.sync_point_if(*logged || !settles.is_empty());
        self.gated.push_back(Step { serial: self.serial, sync_point, ..mem::take(&mut self.open) });
    }

    fn release(&mut self, mut step: Step) {
        for (node, term, mut load) in mem::take(&mut step.loads) {
            self.gated_bytes -= load.messages.len();
            let Some(peer) = self.peers.get_mut(&node) else { continue };
            if node != self.own {
                self.counters.messages_sent.add(load.count);
            }
            let cargo = Cargo { serial: step.serial, messages: load.count, loose: load.loose };
            peer.link.push(mem::take(&mut load.messages), Some(cargo), self.frame_bytes);
            if term == peer.term {
                load.push_controls(&mut peer.link, self.frame_bytes);
            }
        }
        mem::take(&mut step.then).into_iter().for_each(|then| then());
        if step.confirmed.len() + step.settles.len() > 0 {
            self.unconfirmed.push_back(step);
        }
    }

    fn settle(&mut self) {
        let oldest = self
            .peers
            .values()
            .filter_map(|peer| peer.link.oldest_serial())
            .min()
            .unwrap_or(u64::MAX);
        while let Some(step) = pop_if(&mut self.unconfirmed, |step| step.serial < oldest) {
            step.settles.into_iter().for_each(|up_to| self.wal.record(Record::Settled { up_to }));
            step.confirmed.into_iter().for_each(|then| then());
        }
    }
}

fn pop_if(steps: &mut VecDeque<Step>, is_due: impl FnOnce(&Step) -> bool) -> Option<Step> {
    steps.front().is_some_and(is_due).then(|| steps.pop_front())?
}
