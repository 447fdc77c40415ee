//! What follows when a queue grows under `overflow = "reject"`.
//!
//! A persistent queue is named to the operator once it is large, and blocks its topics once it is
//! full. Any other loses its connection, so that its client never sees a gap.

use super::timers::Chore;
use super::{Flag, Shard};
use crate::codec::QoS;
use crate::model::{EndReason, MessageRef, NoRoom, StoredId};
use crate::routing::{Backlog, Blocker, FullState, Group, LargeQueueEntry, QueueOwner};
use crate::session::{Amount, Overflow, QueueLimits};
use crate::topic::TopicFilter;
use log::Level;
use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One queue may take one part in this many of the store.
const SHARES: usize = 4;
/// A queue is large above one part in this many of its limit, and until it is below half of that.
const LARGE_PARTS: usize = 4;
/// Wills and presence events can take a full queue to this many shares, which leaves one for all others.
const SPENT_SHARES: usize = 3;
/// How often the share is compared with what it was, while any queue is large.
const REVIEW_MS: u64 = 1000;
/// A client that is behind has this long to read up to its DISCONNECT.
const OVERFLOW_CLOSE_MS: u64 = 30_000;

#[derive(Default)]
pub struct Quota {
    /// Sessions whose queues are large.
    large: BTreeSet<u32>,
    /// The share that they were last held against.
    reviewed_share_bytes: usize,
    /// Full sessions whose subscriptions or rights have changed in this turn.
    changed: BTreeSet<u32>,
    /// Sessions that are not persistent, and have gone past their limits in this turn.
    overflowed: BTreeSet<u32>,
    /// The same for groups.
    overflowed_groups: BTreeSet<StoredId>,
}

impl Shard {
    /// What one persistent queue may hold.
    #[inline]
    pub(super) fn share_bytes(&self) -> usize {
        let wal = &self.accounting.wal;
        match wal.is_on() {
            true => wal.capacity_bytes().map_or(usize::MAX, |bytes| bytes as usize / SHARES),
            false => self.memory_capacity_bytes() / SHARES,
        }
    }

    /// Whether all persistent queues together can take this message.
    #[inline(always)]
    pub(super) fn has_room_to_store(&self, message: &MessageRef) -> bool {
        if self.accounting.wal.is_on() {
            return self.accounting.wal.has_room_for(message.encoded_bytes());
        }
        let held_bytes = self.shared.queued_bytes.load(Relaxed) + self.accounting.memory_change;
        held_bytes < self.memory_capacity_bytes() as isize
    }

    /// Whether the room for what cannot be refused is used up, over all queues.
    pub(super) fn is_reserve_spent(&self) -> bool {
        if self.accounting.wal.is_on() {
            return self.accounting.wal.is_reserve_spent();
        }
        self.shared.queued_bytes.load(Relaxed) >= self.settings.queue.total_bytes.0 as isize
    }

    /// Without a store. The rest is for what cannot be refused, and for clean sessions.
    #[inline]
    fn memory_capacity_bytes(&self) -> usize {
        self.settings.queue.total_bytes.0 / 4 * 3
    }

    #[inline]
    pub(super) fn queue_limits(&self, session: u32) -> QueueLimits {
        let session = &self.sessions[session];
        let caps = session.rights.as_ref().map(|rights| rights.queue).unwrap_or_default();
        let share_bytes = session.is_persistent.then(|| self.share_bytes());
        self.settings.queue.limits(session.class, caps, share_bytes)
    }

    pub(super) fn backlog_limits(&self, group: &Group, backlog: &Backlog) -> QueueLimits {
        let share_bytes = group.is_durable().then(|| self.share_bytes());
        self.settings.queue.limits(backlog.class, Default::default(), share_bytes)
    }

    /// Whether a member has had all that it may of its groups' messages.
    pub(super) fn is_queue_half_full(&self, session: u32) -> bool {
        let Some(flows) = self.sessions[session].flows else { return false };
        let limits = self.queue_limits(session);
        // Half is left for the session's own subscriptions.
        limits.overflow == Overflow::Reject
            && limits.is_part_exceeded_by(self.flows[flows].queue.promised(), 2)
    }

    /// Acts on the size of a session's queue.
    #[inline]
    pub(super) fn review_queue(&mut self, session: u32, limits: &QueueLimits) {
        let Some(handle) = self.sessions[session].flows else { return };
        let flows = &self.flows[handle];
        let held = flows.queue.promised();
        if !self.sessions[session].is_persistent {
            if limits.overflow == Overflow::Reject && limits.is_exceeded_by(held) {
                self.quota.overflowed.insert(session);
            }
        } else if flows.listing.is_some() || is_large(limits, held, false) {
            self.review_large_queue(session, limits);
        }
    }

    #[inline(never)]
    fn review_large_queue(&mut self, session: u32, limits: &QueueLimits) {
        let handle = self.flows_of(session);
        let held = self.flows[handle].queue.promised();
        let mut listing = self.flows[handle].listing.take();
        let was_listed = listing.is_some();
        let owner = |shard: &Self| {
            let session = &shard.sessions[session];
            (session.id, QueueOwner::Client(session.client_id.as_str().into()))
        };
        let blockers = |shard: &Self| shard.blockers_of(session);
        self.update_listing(&mut listing, limits, held, owner, blockers);
        match (was_listed, listing.is_some()) {
            (false, true) => _ = self.quota.large.insert(session),
            (true, false) => _ = self.quota.large.remove(&session),
            _ => {}
        }
        self.flows[handle].listing = listing;
    }

    /// The same for a group's backlog.
    pub(super) fn review_backlog(&mut self, group: &Group, backlog: &mut Backlog) {
        let limits = self.backlog_limits(group, backlog);
        let held = if backlog.ended { Amount::default() } else { backlog.queue.promised() };
        if !group.is_durable() {
            if limits.overflow == Overflow::Reject && limits.is_exceeded_by(held) {
                self.quota.overflowed_groups.insert(group.id);
            }
            return;
        }
        let owner = |_: &Self| (group.id, QueueOwner::Group(group.filter.clone()));
        let blockers =
            |_: &Self| vec![(group.filter.clone(), Blocker::Group(group.members.clone()))];
        self.update_listing(&mut backlog.listing, &limits, held, owner, blockers);
    }

    fn update_listing(
        &mut self,
        listing: &mut Option<Box<LargeQueueEntry>>,
        limits: &QueueLimits,
        held: Amount,
        owner: impl FnOnce(&Self) -> (StoredId, QueueOwner),
        blockers: impl FnOnce(&Self) -> Vec<(Arc<str>, Blocker)>,
    ) {
        if !is_large(limits, held, listing.is_some()) {
            if let Some(mut listing) = listing.take() {
                self.block(&mut listing, Vec::new());
                self.shared.large_queues.remove(*listing);
            }
            return;
        }
        let is_new = listing.is_none();
        let listing = listing.get_or_insert_with(|| {
            let (id, owner) = owner(self);
            Box::new(self.shared.large_queues.add(id, owner))
        });
        let mut queue = listing.queue.lock();
        let was_full = queue.full;
        let is_full =
            if was_full { limits.stays_reached_by(held) } else { limits.is_reached_by(held) };
        (queue.messages, queue.bytes) = (held.messages, held.bytes);
        queue.full = is_full;
        queue.percent = limits.percent(held).max(if is_full && !was_full { 100 } else { 0 });
        let is_news = if is_full { !was_full } else { is_new };
        let news = is_news.then(|| queue.clone());
        drop(queue);
        let is_spent = is_full && held.stored_bytes() / SPENT_SHARES > limits.share_bytes;
        let fullness = is_full.then(|| FullState {
            since: listing.fullness.map_or_else(|| self.shared.large_queues.tick(), |it| it.since),
            is_spent,
        });
        if fullness != mem::replace(&mut listing.fullness, fullness) {
            let filters = if is_full { blockers(self) } else { Vec::new() };
            self.block(listing, filters);
        }
        if let Some(queue) = news.filter(|_| self.may_log(Level::Warn, "large queues")) {
            let (state, tense) = if is_full { ("is full", "are") } else { ("is large", "will be") };
            log::warn!(
                "the queue of {} {state}, with {} messages of {} bytes, {}% of its limit; at 100% \
                 publishers to its topics {tense} refused until it is read or deleted",
                queue.owner,
                queue.messages,
                queue.bytes,
                queue.percent
            );
        }
        self.timers.schedule(Chore::Quota, self.now.ms + REVIEW_MS);
    }

    /// Other nodes do not have the queue's rules, so they block only filters that those allow in full.
    fn block(&mut self, listing: &mut LargeQueueEntry, filters: Vec<(Arc<str>, Blocker)>) {
        if let Some(outlet) = &mut self.outlet {
            let whole = filters.iter().filter(|(filter, blocker)| blocker.covers(filter));
            let whole = whole.map(|(filter, _)| TopicFilter::trusted(filter).pattern().into());
            let old = mem::replace(&mut listing.announced, whole.collect());
            listing.announced.iter().for_each(|filter| outlet.flag(Flag::Full, filter, 1));
            old.iter().for_each(|filter| outlet.flag(Flag::Full, filter, -1));
        }
        self.shared.large_queues.block(listing, filters);
    }

    /// The subscriptions through which a session would be promised more messages. A group with a
    /// full member puts them in its backlog.
    fn blockers_of(&self, session: u32) -> Vec<(Arc<str>, Blocker)> {
        let state = &self.sessions[session];
        let permissions = state.rights.as_ref().and_then(|rights| rights.permissions());
        let ordinary = state.subscriptions.iter().filter(|key| !key.is_shared());
        let blockers = ordinary.filter_map(|key| {
            let audience = &self.audiences[key];
            let member = &audience.members[state.subscriptions.place(key)?];
            let no_local = member.options.no_local;
            let blocker = || Blocker::Session { permissions: permissions.clone(), no_local };
            let is_denied = !state.reads_system && audience.filter.starts_with("$SYS");
            let blocks = member.options.qos > QoS::AtMostOnce && !member.is_suspended && !is_denied;
            blocks.then(|| (audience.filter.clone(), blocker()))
        });
        blockers.collect()
    }

    /// For a session whose subscriptions, rights or limits have changed.
    pub(super) fn note_terms_changed(&mut self, session: u32) {
        if self.sessions[session].flows.is_some() {
            self.quota.changed.insert(session);
        }
    }

    /// Ends a turn: brings the blocked filters up to date, and ends the connections that are too
    /// far behind.
    #[inline]
    pub(super) fn enforce_quota(&mut self) {
        while let Some(session) = self.quota.changed.pop_first() {
            self.renew_blockers(session);
        }
        while let Some(session) = self.quota.overflowed.pop_first() {
            let Some(state) = self.sessions.get(session) else { continue };
            let Some(flows) = state.flows.filter(|_| !state.is_persistent) else { continue };
            if self.queue_limits(session).is_exceeded_by(self.flows[flows].queue.promised()) {
                self.end_for_overflow(session, NoRoom::Queue);
            }
        }
        for id in mem::take(&mut self.quota.overflowed_groups) {
            let Some(group) = self.shared.interest.group(id) else { continue };
            for shard in self.shared.interest.connected_shards(self.id, &group) {
                self.pass_on(shard, move |shard| shard.end_members_without_room(id));
            }
        }
    }

    fn renew_blockers(&mut self, session: u32) {
        let Some(handle) = self.sessions.get(session).and_then(|state| state.flows) else { return };
        self.review_queue(session, &self.queue_limits(session));
        let Some(mut listing) = self.flows[handle].listing.take() else { return };
        if listing.queue.lock().full {
            self.block(&mut listing, self.blockers_of(session));
        }
        self.flows[handle].listing = Some(listing);
    }

    /// For a session that is not persistent.
    pub(super) fn end_for_overflow(&mut self, session: u32, why: NoRoom) {
        let Some(slot) = self.sessions[session].connection else { return };
        self.end_connection(slot, EndReason::TooFarBehind(why));
        if !self.connections[slot].peer.is_embedded() {
            self.set_connection_timer(slot, Some(self.now.ms + OVERFLOW_CLOSE_MS));
        }
    }

    /// Holds the large queues against the share, if that has changed with the disk's free space.
    pub(super) fn review_share(&mut self) {
        let share_bytes = self.share_bytes();
        if mem::replace(&mut self.quota.reviewed_share_bytes, share_bytes) != share_bytes {
            self.review_large_queues();
        } else if !self.shared.large_queues.is_empty() {
            self.timers.schedule(Chore::Quota, self.now.ms + REVIEW_MS);
        }
    }

    pub(super) fn review_large_queues(&mut self) {
        for session in self.quota.large.clone() {
            self.review_queue(session, &self.queue_limits(session));
        }
        for group in self.local_groups().into_iter().filter(|group| group.has_backlog()) {
            group.with_backlog(self, |shard, backlog| shard.review_backlog(&group, backlog));
        }
    }
}

#[inline]
fn is_large(limits: &QueueLimits, held: Amount, was_large: bool) -> bool {
    let parts = if was_large { 2 * LARGE_PARTS } else { LARGE_PARTS };
    limits.overflow == Overflow::Reject && limits.is_part_exceeded_by(held, parts)
}
