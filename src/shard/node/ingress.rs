//! The first shard's queue of messages from all nodes, and of the commands that go in order with them.

use super::buffers::ImportBuffers;
use super::held_groups::HeldGroups;
use super::marks::Marks;
use crate::model::{ClientId, ShardId, StoredId};
use crate::shard::cluster::{ClusterCommand, ImportOutcome, LastImport};
use crate::shard::context::Context;
use crate::shard::links::PeerCommand;
use crate::shard::reply::Reply;
use crate::wal::Recovered;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a turn takes in. One subscriber can be sent that much without a queue.
const TURN_BYTES: usize = 48 << 10;

/// Its queue is bounded by what the senders may have unconfirmed.
#[derive(Default)]
pub struct Ingress {
    pub(super) queue: VecDeque<Inbound>,
    /// Another shard is importing a session, which is to get all later messages.
    is_paused: bool,
    pub(super) bytes_this_turn: usize,
    pub(super) marks: Marks,
    pub(super) buffers: ImportBuffers,
    pub(super) held_groups: HeldGroups,
}

pub enum Inbound {
    Messages(Messages),
    Command(ShardId, ClusterCommand),
}

/// `ClusterMessage`s from one node, in `bytes` from `offset` on.
pub struct Messages {
    pub(super) from: u32,
    pub(super) bytes: Vec<u8>,
    pub(super) offset: usize,
    /// How many have been taken in so far.
    pub(super) count: u64,
    pub(super) reply: Reply<u64>,
}

impl Ingress {
    /// Takes what the log has of earlier messages out of `log`.
    pub fn recover(&mut self, log: &mut Recovered) {
        self.marks = Marks::recover(log);
    }

    pub fn begin_turn(&mut self) {
        self.bytes_this_turn = 0;
    }

    pub fn push_messages(&mut self, from: u32, bytes: Vec<u8>, offset: usize, reply: Reply<u64>) {
        self.queue.push_back(Inbound::Messages(Messages { from, bytes, offset, count: 0, reply }));
    }

    pub fn push_command(&mut self, shard: ShardId, command: ClusterCommand) {
        self.queue.push_back(Inbound::Command(shard, command));
    }

    /// Returns whether something waits that only needs a turn.
    #[inline]
    pub fn is_due(&self, cx: &Context) -> bool {
        !self.queue.is_empty()
            && !self.is_paused
            && !cx.links.is_congested()
            && cx.has_store_credit()
    }

    /// Makes sure of a turn when the store has caught up, if something waits for that.
    #[inline]
    pub fn await_credit(&self, cx: &mut Context) {
        if !self.queue.is_empty() && !cx.has_store_credit() {
            cx.accounting.wal.sync_point();
        }
    }

    /// Returns what is next, if this turn has room for it.
    #[inline]
    pub fn pop(&mut self, cx: &Context) -> Option<Inbound> {
        if self.bytes_left() > 0 && self.is_due(cx) { self.queue.pop_front() } else { None }
    }

    pub(super) fn bytes_left(&self) -> usize {
        TURN_BYTES.saturating_sub(self.bytes_this_turn)
    }

    /// Returns, for each lane of each node, the last message that has come.
    pub fn marks(&self) -> Vec<(u32, StoredId)> {
        self.marks.list()
    }

    /// Starts to buffer the messages for a session that is on its way here.
    pub fn begin_buffering(&mut self, client_id: ClientId, filters: Vec<Arc<str>>) {
        self.buffers.begin(client_id, filters);
    }

    pub fn end_buffering(&mut self, client_id: &ClientId) {
        self.buffers.take(client_id);
    }

    /// Returns the command that finishes an import on the session's shard, and pauses until
    /// [`Ingress::resume`]. If the session's buffer has overflowed, it replies that instead.
    pub fn prepare_import(
        &mut self,
        cx: &mut Context,
        import: Box<LastImport>,
    ) -> Option<PeerCommand> {
        let Some(buffered) = self.buffers.take(&import.client_id) else {
            cx.cluster.reply(import.reply, ImportOutcome::Overflowed);
            return None;
        };
        let mut exported = Marks::default();
        for &(node, id) in &import.session.marks {
            exported.advance(node, id);
            // A node that recovers may send here what went only to the old node before.
            self.marks.advance(node, id);
        }
        let buffered = buffered.into_iter().filter(|it| exported.is_new(it.node, it.id));
        let buffered = buffered.map(|it| it.message).collect();
        self.marks.log_all(&mut cx.accounting.wal);
        let routed_up_to = cx.accounting.wal.new_id();
        cx.accounting.wal.submit();
        self.is_paused = true;
        Some(PeerCommand::FinishImport { import, buffered, routed_up_to })
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
    }
}
