//! What this shard sends to the others: one batch a turn for each, under a window of credit.
//!
//! Each direction of a link counts the bytes that it has carried. A receipt names the count that
//! the receiver has handled and logged. It returns credit, settles messages, and, since it travels
//! behind all that its sender sent before, passes barriers.

use super::outgoing::{Outgoing, SHARED_PAYLOAD_BYTES};
use crate::history::HistoryEntry;
use crate::model::{ClientId, MessageBuf, ShardId, StoredId};
use crate::routing::Group;
use crate::wal::RoutingInfo;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

const WINDOW_BYTES_MIN: usize = 4096;

/// The receiver's work counts towards a window too, this much as one byte. It handles its batches in
/// order, so a full window must not take it more than a few turns.
const WORK_PER_BYTE: usize = 4;

#[derive(Default)]
pub struct Batch {
    pub(super) from: ShardId,
    pub(super) items: VecDeque<BatchItem>,
    /// The small messages, one after another.
    pub(super) bytes: Vec<u8>,
    /// Groups whose backlogs have something for idle members.
    pub(super) woken_groups: Vec<StoredId>,
    /// For the histories of the receiver's client ids.
    pub(super) entries: Vec<(ClientId, HistoryEntry)>,
    /// Memory is short, and the receiver has the heaviest holder.
    pub(super) reclaim: bool,
    /// The sender is shutting down, and has announced the end of all its connections.
    pub(super) shutdown_marker: bool,
    /// The link's count at the end of this batch.
    position: u64,
    wants_receipt: bool,
    /// It has a message that the sender cannot settle without a receipt.
    unsettled: bool,
    receipt: u64,
}

pub(super) struct BatchItem {
    pub body: Body,
    pub stored: Option<StoredId>,
    pub routing: RoutingInfo,
    /// `None` for the receiver's ordinary subscribers.
    pub group: Option<StoredId>,
}

pub(super) enum Body {
    Inline {
        bytes: usize,
    },
    Shared(MessageBuf),
    /// Not a message, but a command to carry out between those before it and those behind it.
    Command(Box<PeerCommand>),
}

/// What one shard can ask of another, in order with its messages.
pub(super) enum PeerCommand {
    /// Moves the first messages of a group's backlog to members that may be sent them.
    AssignBacklog(Arc<Group>),
    /// Returns to a group's backlog what its absent members have queued.
    RecallFromAbsent(StoredId),
    /// Ends the members that hold up a group of clean sessions, whose backlog is past its limit.
    EndSlowMembers(StoredId),
    /// Makes room for one that waits for memory on the sender.
    MeetDemand(super::context::Demand),
}

/// Counts that receipts have to reach.
pub type Marks = SmallVec<[(ShardId, u64); 2]>;

#[derive(Default)]
struct Link {
    open: Option<Box<Batch>>,
    sent: u64,
    confirmed: u64,
    handled: u64,
    reported: u64,
    congested: bool,
    /// Of the last batch, as a guess for the next.
    sizes: (usize, usize),
}

pub struct Links {
    own: ShardId,
    links: Vec<Link>,
    /// Those with an open batch.
    touched: Vec<ShardId>,
    congested: usize,
    window_bytes: u64,
    /// The last message logged for routing in this turn.
    last_unsettled: Option<StoredId>,
    unsettled: VecDeque<(StoredId, Marks)>,
}

impl BatchItem {
    /// Returns how many of its batch's bytes it has.
    #[inline(always)]
    pub fn inline_bytes(&self) -> usize {
        if let Body::Inline { bytes } = self.body { bytes } else { 0 }
    }
}

impl Links {
    /// The senders to one mailbox share `mailbox_bytes` equally.
    pub fn new(own: ShardId, shards: usize, mailbox_bytes: usize) -> Self {
        Self {
            own,
            links: std::iter::repeat_with(Link::default).take(shards).collect(),
            touched: Vec::new(),
            congested: 0,
            window_bytes: (mailbox_bytes / (shards - 1).max(1)).max(WINDOW_BYTES_MIN) as u64,
            last_unsettled: None,
            unsettled: VecDeque::new(),
        }
    }

    #[inline(always)]
    pub(super) fn batch(&mut self, to: ShardId) -> &mut Batch {
        let link = &mut self.links[usize::from(to)];
        link.open.get_or_insert_with(|| {
            self.touched.push(to);
            let (items, bytes) = std::mem::take(&mut link.sizes);
            let items = VecDeque::with_capacity(items);
            let bytes = Vec::with_capacity(bytes);
            Box::new(Batch { from: self.own, items, bytes, ..Batch::default() })
        })
    }

    /// Adds a message to the batch for a shard, which has `further_work` with it beside one plain
    /// delivery. Returns whether the link is now over its window.
    #[inline]
    pub(super) fn post(
        &mut self,
        to: ShardId,
        out: &mut Outgoing,
        group: Option<StoredId>,
        further_work: usize,
    ) -> bool {
        let batch = self.batch(to);
        let bytes = out.message.encoded_bytes();
        let body = if out.message.payload.len() < SHARED_PAYLOAD_BYTES {
            out.message.encode(|piece| batch.bytes.extend_from_slice(piece));
            Body::Inline { bytes }
        } else {
            Body::Shared(out.shared())
        };
        batch.items.push_back(BatchItem { body, stored: out.stored, routing: out.routing, group });
        batch.unsettled |= out.stored.is_some();
        let link = &mut self.links[usize::from(to)];
        link.sent += (bytes + size_of::<BatchItem>() + further_work / WORK_PER_BYTE) as u64;
        if !link.congested && link.sent - link.confirmed > self.window_bytes {
            link.congested = true;
            self.congested += 1;
        }
        link.congested
    }

    pub(super) fn post_command(&mut self, to: ShardId, command: PeerCommand) {
        debug_assert_ne!(to, self.own, "a shard has no link to itself");
        let item = BatchItem {
            body: Body::Command(Box::new(command)),
            stored: None,
            routing: RoutingInfo::default(),
            group: None,
        };
        self.batch(to).items.push_back(item);
    }

    /// Adds an entry for a client's history. Refusals can come at any rate, so they are left out once
    /// half of the window is in use.
    pub(super) fn post_entry(&mut self, to: ShardId, client_id: ClientId, entry: HistoryEntry) {
        let link = &mut self.links[usize::from(to)];
        if link.sent - link.confirmed <= self.window_bytes / 2 {
            link.sent += (size_of::<(ClientId, HistoryEntry)>()
                + client_id.as_str().len()
                + entry.held_bytes()) as u64;
            self.batch(to).entries.push((client_id, entry));
        }
    }

    pub fn is_congested(&self) -> bool {
        self.congested > 0
    }

    #[inline]
    pub fn note_unsettled(&mut self, message: Option<StoredId>) {
        self.last_unsettled = message.or(self.last_unsettled);
    }

    pub fn others(&self) -> impl Iterator<Item = ShardId> + use<> {
        let own = self.own;
        (0..self.links.len() as ShardId).filter(move |&shard| shard != own)
    }

    /// Asks every other shard for a receipt.
    pub fn ask_all(&mut self) -> Marks {
        self.others().map(|to| self.ask(to)).collect()
    }

    /// Asks for a receipt from each shard that may not have handled all that it was sent.
    pub fn ask_behind(&mut self) -> Marks {
        let mut marks = Marks::new();
        for to in self.others() {
            let link = &self.links[usize::from(to)];
            if link.sent > link.confirmed {
                marks.push(self.ask(to));
            }
        }
        marks
    }

    fn ask(&mut self, to: ShardId) -> (ShardId, u64) {
        self.batch(to).wants_receipt = true;
        let link = &mut self.links[usize::from(to)];
        link.sent += 1;
        (to, link.sent)
    }

    pub fn has_passed(&self, marks: &Marks) -> bool {
        marks.iter().all(|&(shard, mark)| self.links[usize::from(shard)].confirmed >= mark)
    }

    /// Notes that all of `batch` has been handled.
    pub fn finish(&mut self, batch: &Batch) {
        let link = &mut self.links[usize::from(batch.from)];
        let from = batch.from;
        let is_in_order = batch.position >= link.handled && batch.receipt >= link.confirmed;
        assert!(is_in_order, "a batch from shard {from} has come out of order");
        link.handled = batch.position;
        link.confirmed = batch.receipt;
        if link.congested && link.sent - link.confirmed <= self.window_bytes / 2 {
            link.congested = false;
            self.congested -= 1;
        }
        let owed = link.handled - link.reported;
        if batch.wants_receipt || batch.unsettled || owed >= self.window_bytes / 4 {
            self.batch(batch.from);
        }
    }

    /// Closes this turn's batches. Returns the message up to which all are newly settled.
    pub fn seal(&mut self, mut send: impl FnMut(ShardId, Box<Batch>)) -> Option<StoredId> {
        let mut marks = Marks::new();
        for to in self.touched.drain(..) {
            let link = &mut self.links[usize::from(to)];
            let Some(mut batch) = link.open.take() else { continue };
            batch.position = link.sent;
            batch.receipt = link.handled;
            link.reported = link.handled;
            link.sizes = (batch.items.len(), batch.bytes.len());
            marks.extend(batch.unsettled.then_some((to, link.sent)));
            send(to, batch);
        }
        self.unsettled.extend(self.last_unsettled.take().map(|last| (last, marks)));
        let mut settled = None;
        while self.unsettled.front().is_some_and(|(_, marks)| self.has_passed(marks)) {
            settled = self.unsettled.pop_front().map(|(up_to, _)| up_to);
        }
        settled
    }
}
