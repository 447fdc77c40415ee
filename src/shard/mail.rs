//! What reaches a shard from other threads.

use super::deliver::Outgoing;
use super::links::{Batch, BatchItem, Body};
use super::{ConnectionKey, SHARE_OF_TURN, Shard};
use crate::access::Outcome;
use crate::access::hooks::Action;
use crate::model::{Bodies, MessageRef, StoredId, SyncPoint};
use crate::routing::Group;
use std::collections::VecDeque;
use std::sync::Arc;

pub enum ShardInput {
    Batch(Box<Batch>),
    /// The store has all that this ticket stands for.
    Synced(SyncPoint),
    Loaded(LoadFor, Bodies),
    Login(ConnectionKey, Outcome),
    /// `None` if the interceptors could not answer.
    Intercepted(ConnectionKey, Option<Action>),
    /// An operator's question or order.
    Call(Call),
    /// Shut down.
    Drain,
}

pub type Call = Box<dyn FnOnce(&mut Shard) + Send>;

/// Whose queue some bodies are for.
pub enum LoadFor {
    Session { slot: u32, id: StoredId },
    Group(Arc<Group>),
}

/// Batches not yet handled. One that fans out widely takes several turns.
#[derive(Default)]
pub struct Inbox {
    batches: VecDeque<Box<Batch>>,
    /// How far the bytes of the first have been read.
    offset: usize,
    work_this_turn: usize,
}

impl Inbox {
    pub fn begin_turn(&mut self) {
        self.work_this_turn = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }
}

impl Shard {
    pub fn handle_input(&mut self, mail: ShardInput) {
        match mail {
            ShardInput::Batch(batch) => {
                self.inbox.batches.push_back(batch);
                self.work_inbox();
            }
            ShardInput::Synced(sync_point) => self.handle_synced(sync_point),
            ShardInput::Loaded(target, bodies) => self.handle_loaded(target, bodies),
            ShardInput::Login(key, outcome) => self.handle_login(key, outcome),
            ShardInput::Intercepted(key, action) => self.handle_intercepted(key, action),
            ShardInput::Call(call) => call(self),
            ShardInput::Drain => self.begin_drain(),
        }
    }

    pub(super) fn work_inbox(&mut self) {
        while let Some(mut batch) = self.inbox.batches.pop_front() {
            let (start, share) =
                (self.work, SHARE_OF_TURN.saturating_sub(self.inbox.work_this_turn));
            while self.work - start < share {
                let Some(parcel) = batch.parcels.pop_front() else { break };
                self.open_parcel(parcel, &batch.bytes);
                self.accounting.wal.boundary();
            }
            self.flush_burst();
            self.inbox.work_this_turn += self.work - start;
            if !batch.parcels.is_empty() {
                return self.inbox.batches.push_front(batch);
            }
            self.inbox.offset = 0;
            self.links.finish(&batch);
            batch
                .entries
                .drain(..)
                .for_each(|(client_id, entry)| self.add_entry(&client_id, entry));
            batch.pokes.iter().for_each(|&group| self.handle_poke(group));
            if batch.shed {
                self.handle_shed_request();
            }
            if batch.farewell {
                self.handle_farewell();
            }
        }
    }

    #[inline(always)]
    fn open_parcel(&mut self, parcel: BatchItem, inline: &[u8]) {
        let mut out = match parcel.body {
            Body::Call(call) => {
                self.flush_burst();
                return call(self);
            }
            Body::Shared(ref body) => Outgoing::from_body(body, None),
            Body::Inline { bytes } => {
                self.inbox.offset += bytes;
                let encoded = &inline[self.inbox.offset - bytes..self.inbox.offset];
                Outgoing::new(MessageRef::decode(encoded).expect("a batch holds what was encoded"))
            }
        };
        (out.stored, out.routed) = (parcel.stored, parcel.stored.is_some());
        out.routing = parcel.routing;
        self.work += out.work();
        match parcel.group {
            Some(group) => self.deliver_to_group(group, &mut out),
            None => self.with_route(out.message.topic, |shard, route| {
                shard.deliver_locally(&route.local, &mut out);
            }),
        }
    }
}
