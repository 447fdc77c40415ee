//! What leaves a queue without being sent: messages that have expired, grown old, or been pushed out.

use super::{Item, Place, Queue};
use crate::codec::QoS;
use crate::model::StoredId;
use crate::session::{Overflow, QueueAccounting, QueueLimits};
use crate::wal::{Expiry, QueueEntry, Record};
use std::mem;

const DROPS_PER_ARRIVAL: u64 = 4096;
/// How many pages one search for expired messages rewrites.
const PAGES_PER_SEARCH: usize = 32;
/// A search walks the whole queue, so the next one waits this long.
const SEARCH_INTERVAL_MS: u64 = 100;

impl Queue {
    /// Returns whether `make_room` would have to drop something for `entry`.
    #[inline]
    pub fn lacks_room(&self, entry: &QueueEntry, limits: &QueueLimits) -> bool {
        if entry.qos == QoS::AtMostOnce {
            let at_qos_0 = (self.held - self.reliable).with_one(entry.bytes);
            let is_over_share =
                entry.stored.is_some() && at_qos_0.stored_bytes() > limits.share_bytes;
            if is_over_share || at_qos_0.exceeds(limits.most_at_qos_0) {
                return true;
            }
        }
        limits.overflow != Overflow::Reject
            && limits.is_exceeded_by(self.held.with_one(entry.bytes))
    }

    /// Makes room for `entry` as the overflow policy says. Returns whether there is room, and how
    /// many older messages were dropped for it. QoS 0 never pushes out a higher QoS.
    ///
    /// Under `Reject` there is always room at QoS 1 and 2: such a message has been acknowledged.
    #[inline]
    pub fn make_room(
        &mut self,
        owner: StoredId,
        entry: &QueueEntry,
        limits: &QueueLimits,
        accounting: &mut QueueAccounting,
    ) -> (bool, u64) {
        let bytes_before = self.held.bytes;
        let mut dropped = 0;
        while self.lacks_room(entry, limits) {
            // A queue whose limit has been lowered comes down to it a little with each arrival.
            if dropped >= DROPS_PER_ARRIVAL && bytes_before - self.held.bytes > entry.bytes as usize
            {
                break;
            }
            let yields =
                |oldest: QueueEntry| entry.qos > QoS::AtMostOnce || oldest.qos == QoS::AtMostOnce;
            if limits.overflow == Overflow::DropNewest
                || Self::default().lacks_room(entry, limits)
                || !self.oldest().is_some_and(yields)
            {
                return (false, dropped);
            }
            self.pop(owner, accounting);
            dropped += 1;
        }
        (true, dropped)
    }

    /// Drops up to `most` messages that were queued before `cut_s`, and counts them.
    pub fn drop_older(
        &mut self,
        owner: StoredId,
        cut_s: u32,
        most: u64,
        accounting: &mut QueueAccounting,
    ) -> u64 {
        let mut dropped = 0;
        while dropped < most && self.oldest().is_some_and(|entry| entry.queued_at_s < cut_s) {
            self.pop(owner, accounting);
            dropped += 1;
        }
        dropped
    }

    /// From when on `drop_expired` may find something.
    #[inline]
    pub fn next_expiry(&self) -> Expiry {
        self.next_expiry
    }

    /// Drops messages that have expired, wherever they are, and counts them. It may leave some for
    /// the next call.
    #[inline]
    pub fn drop_expired(
        &mut self,
        owner: StoredId,
        now_ms: u64,
        accounting: &mut QueueAccounting,
    ) -> u64 {
        if self.next_expiry.has_passed(now_ms) { self.search(owner, now_ms, accounting) } else { 0 }
    }

    #[cold]
    fn search(&mut self, owner: StoredId, now_ms: u64, accounting: &mut QueueAccounting) -> u64 {
        let messages_before = self.held.messages;
        let mut items = mem::take(&mut self.items);
        let mut pages_left = PAGES_PER_SEARCH;
        let mut logged = 0;
        let mut next = Expiry::NEVER;
        items.retain_mut(|item| match item {
            Item::InMemory(entry, body) if pages_left > 0 && entry.expiry.has_passed(now_ms) => {
                logged += u64::from(entry.stored.is_some());
                self.discard(entry, Place::Memory(body), accounting);
                false
            }
            Item::InMemory(entry, _) => {
                next = next.min(entry.expiry);
                true
            }
            Item::OnDisk(page) => {
                if pages_left > 0 && page.first_expiry().has_passed(now_ms) {
                    pages_left -= 1;
                    page.retain(|entry| {
                        let has_expired = entry.expiry.has_passed(now_ms);
                        if has_expired {
                            logged += 1;
                            self.discard(entry, Place::Disk, accounting);
                        }
                        !has_expired
                    });
                }
                next = next.min(page.first_expiry());
                !page.is_empty()
            }
            Item::Replay(_) => true,
        });
        self.items = items;
        let rest_ms = if pages_left == 0 { 0 } else { SEARCH_INTERVAL_MS };
        self.next_expiry = next.max(Expiry::new(Some(now_ms + rest_ms)));
        if logged > 0 {
            accounting.wal.record(Record::Expired { owner, now_ms, count: logged });
        }
        (messages_before - self.held.messages) as u64
    }
}
