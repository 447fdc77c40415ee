//! What follows when a persistent queue grows under `overflow = "reject"`. It is named to the operator
//! once it is large, and blocks its topics once it is full.

use super::cluster::FilterFlag;
use super::context::{Context, PeriodicTask};
use crate::model::StoredId;
use crate::routing::{Blocker, FullState, LargeQueue, LargeQueueEntry, QueueOwner};
use crate::session::{Amount, Overflow, QueueLimits};
use crate::topic::TopicFilter;
use log::Level;
use std::mem;
use std::sync::Arc;

/// A queue is large above one part in this many of its limit, and until it is below half of that.
const LARGE_PARTS: usize = 4;
/// Wills and presence events can take a full queue to this many shares, which leaves one for all others.
const SPENT_SHARES: usize = 3;
/// How often the share is compared with what it was, while any queue is large.
const CHECK_INTERVAL_MS: u64 = 1000;

/// The filters through which a queue would be given more messages.
pub type Blockers = Vec<(Arc<str>, Blocker)>;

#[inline]
pub fn is_large(limits: &QueueLimits, held: Amount, was_large: bool) -> bool {
    let parts = if was_large { 2 * LARGE_PARTS } else { LARGE_PARTS };
    limits.overflow == Overflow::Reject && limits.is_part_exceeded_by(held, parts)
}

/// Makes, updates or removes a queue's entry among the large ones, now that it holds `held`.
pub fn update(
    cx: &mut Context,
    entry: &mut Option<Box<LargeQueueEntry>>,
    limits: &QueueLimits,
    held: Amount,
    owner: impl FnOnce() -> (StoredId, QueueOwner),
    blockers: impl FnOnce() -> Blockers,
) {
    if !is_large(limits, held, entry.is_some()) {
        if let Some(mut entry) = entry.take() {
            block(cx, &mut entry, Vec::new());
            cx.shared.large_queues.remove(*entry);
        }
        return;
    }
    let is_new = entry.is_none();
    let entry = entry.get_or_insert_with(|| {
        let (id, owner) = owner();
        Box::new(cx.shared.large_queues.add(id, owner))
    });
    let mut queue = entry.queue.lock();
    let was_full = queue.full;
    let is_full = if was_full { limits.stays_reached_by(held) } else { limits.is_reached_by(held) };
    queue.messages = held.messages;
    queue.bytes = held.bytes;
    queue.full = is_full;
    queue.percent = limits.percent(held).max(if is_full && !was_full { 100 } else { 0 });
    let is_news = if is_full { !was_full } else { is_new };
    let news = is_news.then(|| queue.clone());
    drop(queue);

    let full_state = is_full.then(|| FullState {
        since: entry.full_state.map_or_else(|| cx.shared.large_queues.tick(), |it| it.since),
        is_spent: held.stored_bytes() / SPENT_SHARES > limits.share_bytes,
    });
    if full_state != mem::replace(&mut entry.full_state, full_state) {
        block(cx, entry, if is_full { blockers() } else { Vec::new() });
    }
    if let Some(queue) = news {
        warn(cx, &queue);
    }
    check_later(cx);
}

/// Replaces the filters that a queue blocks. Other nodes do not have the queue's rules, so they block
/// only filters that those allow in full.
pub fn block(cx: &mut Context, entry: &mut LargeQueueEntry, filters: Blockers) {
    if cx.cluster.may_have_remote_subscribers() {
        let whole = filters.iter().filter(|(filter, blocker)| blocker.covers(filter));
        let whole = whole.map(|(filter, _)| TopicFilter::trusted(filter).pattern().into());
        let old = mem::replace(&mut entry.announced, whole.collect());
        for filter in &entry.announced {
            cx.cluster.change_flag(FilterFlag::Full, filter, 1);
        }
        for filter in &old {
            cx.cluster.change_flag(FilterFlag::Full, filter, -1);
        }
    }
    cx.shared.large_queues.block(entry, filters);
}

/// Has the large queues compared with their share again, which changes with the disk's free space.
pub fn check_later(cx: &mut Context) {
    cx.timers.schedule(PeriodicTask::CheckLargeQueues, cx.now.ms + CHECK_INTERVAL_MS);
}

fn warn(cx: &mut Context, queue: &LargeQueue) {
    if !cx.monitor.may_log(Level::Warn, "large queues") {
        return;
    }
    let LargeQueue { owner, messages, bytes, percent, full } = queue;
    let (state, tense) = if *full { ("is full", "are") } else { ("is large", "will be") };
    log::warn!(
        "the queue of {owner} {state}, with {messages} messages of {bytes} bytes, {percent}% of its \
         limit; at 100% publishers to its topics {tense} refused until it is read or deleted"
    );
}
