//! A shard's share of the messages from all nodes, and what the shards have in common for that.

use super::buffers::ImportBuffers;
use super::held_groups::HeldGroups;
use super::marks::{Marks, SharedMarks};
use super::topic_turns::{HeldTurns, TopicTurns};
use crate::model::{ClientId, MessageBuf, StoredId};
use crate::shard::cluster::PacketPart;
use crate::shard::context::Context;
use crate::shard::links;
use crate::table::pop_front_if;
use crate::wal::Recovered;
use parking_lot::RwLock;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

/// What a turn takes in. One subscriber can be sent that much without a queue.
const TURN_BYTES: usize = 48 << 10;

#[derive(Default)]
pub struct Ingress {
    pub(super) shared: Arc<SharedIngress>,
    pub(super) queue: VecDeque<PacketPart>,
    pub(super) bytes_this_turn: usize,
    /// The hash of the retained topic that is next, while another shard has its turn.
    pub(super) awaited_topic: Option<u64>,
    pub(super) this_turn: Routed,
    /// Each is finished when the other shards' receipts have reached its marks.
    earlier_turns: VecDeque<(links::Marks, Routed)>,
}

/// Only commands that are in order lock these for writing, so no shard waits for that.
#[derive(Default)]
pub struct SharedIngress {
    pub(super) marks: SharedMarks,
    pub(super) buffers: RwLock<ImportBuffers>,
    pub(super) held_groups: RwLock<HeldGroups>,
    pub(super) topic_turns: TopicTurns,
}

/// What one turn has routed.
#[derive(Default)]
pub(super) struct Routed {
    pub parts: usize,
    pub topics: HeldTurns,
}

impl SharedIngress {
    /// Takes what the log has of earlier messages out of `log`.
    pub fn recover(log: &mut Recovered, shards: usize) -> Arc<Self> {
        Arc::new(Self { marks: SharedMarks::recover(log, shards), ..Self::default() })
    }
}

impl Ingress {
    pub fn new(shared: Arc<SharedIngress>) -> Self {
        Self { shared, ..Self::default() }
    }

    pub fn begin_turn(&mut self) {
        self.bytes_this_turn = 0;
    }

    pub fn push(&mut self, part: PacketPart) {
        self.queue.push_back(part);
    }

    /// Returns whether something waits that only needs a turn.
    #[inline]
    pub fn is_due(&self, cx: &Context) -> bool {
        !self.queue.is_empty()
            && !cx.links.is_congested()
            && cx.has_store_credit()
            && self.awaited_topic.is_none_or(|topic| self.shared.topic_turns.is_at(topic, cx.id))
    }

    /// Returns what is next, if this turn has room for it.
    #[inline]
    pub fn pop(&mut self, cx: &Context) -> Option<PacketPart> {
        if self.bytes_left() > 0 && self.is_due(cx) { self.queue.pop_front() } else { None }
    }

    pub(super) fn bytes_left(&self) -> usize {
        TURN_BYTES.saturating_sub(self.bytes_this_turn)
    }

    /// Reports what has reached its subscribers on all shards. It comes last before the turn's batches
    /// are sealed.
    #[inline]
    pub fn end_turn(&mut self, cx: &mut Context) {
        // This makes sure of a turn when the store has caught up.
        if !self.queue.is_empty() && !cx.has_store_credit() {
            cx.accounting.wal.sync_point();
        }
        if self.this_turn.parts > 0 || !self.this_turn.topics.is_empty() {
            self.earlier_turns.push_back((cx.links.ask_behind(), mem::take(&mut self.this_turn)));
        }
        while let Some((_, routed)) =
            pop_front_if(&mut self.earlier_turns, |(marks, _)| cx.links.has_passed(marks))
        {
            cx.cluster.note_finished(routed.parts);
            self.shared.topic_turns.release(cx, routed.topics);
        }
    }
}

/// A session's move. Each of these is for a command that is in order.
impl Ingress {
    /// Returns, for each lane of each node, the last message that has come.
    pub fn marks(&self) -> Vec<(u32, StoredId)> {
        self.shared.marks.list()
    }

    /// Starts to buffer the messages for a session that is on its way here.
    pub fn begin_buffering(&self, client_id: ClientId, filters: Vec<Arc<str>>) {
        self.shared.buffers.write().begin(client_id, filters);
    }

    pub fn end_buffering(&self, client_id: &ClientId) {
        self.shared.buffers.write().take(client_id);
    }

    /// Ends a session's buffer, and returns what it has beyond the marks of the session's export.
    /// Returns `None` if it has overflowed.
    pub fn take_buffered(
        &self,
        cx: &mut Context,
        client_id: &ClientId,
        marks: &[(u32, StoredId)],
    ) -> Option<Vec<MessageBuf>> {
        let buffered = self.shared.buffers.write().take(client_id)?;
        let mut exported = Marks::default();
        for &(node, id) in marks {
            exported.advance(node, id);
            // A node that recovers may send here what went only to the old node before.
            self.shared.marks.of(node, id).advance(node, id);
        }
        self.shared.marks.log_all(&mut cx.accounting.wal);
        let buffered = buffered.into_iter().filter(|it| exported.is_new(it.node, it.id));
        Some(buffered.map(|it| it.message).collect())
    }
}
