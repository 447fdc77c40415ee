//! The limits of a session's queue.
//!
//! Under `overflow = "reject"` a persistent queue blocks its topics once it is full. Any other loses
//! its connection, so that its client never sees a gap.

use super::Sessions;
use crate::codec::QoS;
use crate::routing::{Blocker, QueueOwner};
use crate::session::{Overflow, QueueLimits, SessionKey};
use crate::shard::context::Context;
use crate::shard::large_queues::{self, Blockers};
use crate::shard::pool::Handle;
use std::collections::BTreeSet;
use std::mem;

#[derive(Default)]
pub(super) struct Quota {
    /// Sessions whose queues are large.
    pub(super) large: BTreeSet<SessionKey>,
    /// The share that they were last compared with.
    checked_share_bytes: usize,
    /// Sessions with a queue whose subscriptions or rights have changed in this turn.
    changed: BTreeSet<SessionKey>,
    /// Sessions that are not persistent, and have gone past their limits in this turn.
    overflowed: BTreeSet<SessionKey>,
}

impl Sessions {
    #[inline]
    pub(super) fn queue_limits(&self, cx: &Context, key: SessionKey) -> QueueLimits {
        let session = &self[key];
        let share_bytes = session.is_persistent().then(|| cx.queue_share_bytes());
        cx.settings.queue.limits(session.class(), session.queue_caps(), share_bytes)
    }

    #[inline]
    pub fn count_queued(&self, key: SessionKey) -> usize {
        self.flows(key).map_or(0, |flows| flows.queue.messages())
    }

    /// Returns whether a member has had all that it may of its groups' messages. The other half is for
    /// its own subscriptions.
    pub fn is_queue_half_full(&self, cx: &Context, key: SessionKey) -> bool {
        let Some(flows) = self.flows(key) else { return false };
        let limits = self.queue_limits(cx, key);
        limits.overflow == Overflow::Reject && limits.is_part_exceeded_by(flows.queue.reliable(), 2)
    }

    /// Acts on the size of a session's queue.
    #[inline]
    pub(super) fn check_queue(&mut self, cx: &mut Context, key: SessionKey, limits: &QueueLimits) {
        let Some(handle) = self.entries[key].flows else { return };
        let flows = &self.flows[handle];
        let held = flows.queue.reliable();
        if !self[key].is_persistent() {
            if limits.overflow == Overflow::Reject && limits.is_exceeded_by(held) {
                self.quota.overflowed.insert(key);
            }
        } else if flows.large_entry.is_some() || large_queues::is_large(limits, held, false) {
            self.update_large_entry(cx, key, handle, limits);
        }
    }

    #[inline(never)]
    fn update_large_entry(
        &mut self,
        cx: &mut Context,
        key: SessionKey,
        handle: Handle,
        limits: &QueueLimits,
    ) {
        let held = self.flows[handle].queue.reliable();
        let mut entry = self.flows[handle].large_entry.take();
        let was_large = entry.is_some();
        let owner = || (self[key].id(), QueueOwner::Client(self[key].client_id().as_str().into()));
        large_queues::update(cx, &mut entry, limits, held, owner, || self.blockers(key));
        if entry.is_none() {
            self.quota.large.remove(&key);
        } else if !was_large {
            self.quota.large.insert(key);
        }
        self.flows[handle].large_entry = entry;
    }

    /// Returns the subscriptions through which a session would be given more messages that it has to
    /// keep. A group with a full member puts them in its backlog.
    fn blockers(&self, key: SessionKey) -> Blockers {
        let session = &self[key];
        let mut blockers = Blockers::new();
        for subscription in self.subscriptions(key).filter(|it| !it.key.is_shared()) {
            let member = subscription.member;
            let is_denied = !session.reads_system() && subscription.filter.starts_with("$SYS");
            if member.options.qos > QoS::AtMostOnce && !member.is_suspended && !is_denied {
                let permissions = session.permissions();
                let blocker = Blocker::Session { permissions, no_local: member.options.no_local };
                blockers.push((subscription.filter.clone(), blocker));
            }
        }
        blockers
    }

    /// Notes that a session's subscriptions, rights or limits have changed.
    pub(super) fn note_blockers_changed(&mut self, key: SessionKey) {
        if self.entries[key].flows.is_some() {
            self.quota.changed.insert(key);
        }
    }

    /// Brings the filters that full queues block up to date, at the end of a turn.
    #[inline]
    pub fn update_blockers(&mut self, cx: &mut Context) {
        while let Some(key) = self.quota.changed.pop_first() {
            let Some(handle) = self.entries.get(key).and_then(|entry| entry.flows) else {
                continue;
            };
            self.check_queue(cx, key, &self.queue_limits(cx, key));
            if self.flows[handle].large_entry.as_ref().is_some_and(|it| it.full_state.is_some()) {
                let blockers = self.blockers(key);
                let entry = self.flows[handle].large_entry.as_mut().expect("it is full");
                large_queues::block(cx, entry, blockers);
            }
        }
    }

    /// Returns the next session that is not persistent and is past its limit, at the end of a turn.
    #[inline]
    pub fn pop_overflowed(&mut self, cx: &Context) -> Option<SessionKey> {
        while let Some(key) = self.quota.overflowed.pop_first() {
            if self.get(key).is_some_and(|session| !session.is_persistent())
                && let Some(flows) = self.flows(key)
                && self.queue_limits(cx, key).is_exceeded_by(flows.queue.reliable())
            {
                return Some(key);
            }
        }
        None
    }

    /// Returns whether the share of one queue has changed since the last call, as it does with the
    /// disk's free space.
    pub fn has_share_changed(&mut self, cx: &Context) -> bool {
        let share_bytes = cx.queue_share_bytes();
        mem::replace(&mut self.quota.checked_share_bytes, share_bytes) != share_bytes
    }

    /// Compares the large queues with their limits again.
    pub fn check_large_queues(&mut self, cx: &mut Context) {
        for key in self.quota.large.clone() {
            self.check_queue(cx, key, &self.queue_limits(cx, key));
        }
    }
}
