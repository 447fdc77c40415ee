//! Which of a queue's bodies are in memory: reading them back from the log, and letting go of them.

use super::{ENTRY_OVERHEAD_BYTES, Item, Place, Queue, QueuedMessage};
use crate::codec::QoS;
use crate::model::{Bodies, SharedBytes, StoredId};
use crate::session::{Overflow, QueueAccounting};
use crate::wal::QueueEntry;
use std::mem;

const LOAD_MESSAGES: usize = 2048;

/// What a page or a replay takes, beside its contents.
const BOXED_ITEM_BYTES: usize = 160;

/// How many items one call of `shed` looks at.
const SHED_ITEMS: usize = 32_768;

impl Queue {
    /// Returns the memory that it takes beside its messages.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        let boxes = self.replays() + usize::from(self.packed_bytes > 0);
        let items_bytes = self.items.capacity() * size_of::<Item>();
        let boxed_bytes = self.packed_bytes + self.replay_bytes + boxes * BOXED_ITEM_BYTES;
        items_bytes + self.tail.spare_bytes() + boxed_bytes
    }

    /// Returns the memory of the filters whose retained messages it is owed.
    pub fn replay_bytes(&self) -> usize {
        self.replay_bytes
    }

    /// Returns the part of its buffers that it is not about to grow into.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        let items = self.items.capacity().saturating_sub(2 * self.items.len());
        items * size_of::<Item>()
            + self.tail.spare_bytes().saturating_sub(3 * self.tail.used_bytes())
    }

    /// Returns how much of its memory is on disk too.
    #[inline]
    pub fn logged_bytes(&self) -> usize {
        self.logged_bytes
    }

    /// Returns the bodies in memory that others may share.
    pub fn bodies(&self) -> impl Iterator<Item = &SharedBytes> {
        self.items.iter().map_while(|item| match item {
            Item::InMemory(_, body) => Some(body.bytes()),
            Item::OnDisk(_) | Item::Replay(_) => None,
        })
    }

    pub fn shrink(&mut self) {
        self.items.shrink_to(2 * self.items.len());
        self.tail.shrink();
    }

    /// Returns the bodies to ask the store for, of about `most_bytes`, and the memory that they will take.
    /// Returns `None` if it has been asked already.
    pub fn start_load(&mut self, most_bytes: usize) -> Option<(Vec<StoredId>, usize)> {
        if mem::replace(&mut self.loading, true) {
            return None;
        }
        // Messages that are not logged can lie between the pages.
        let pages = self.items.iter().take(2 * LOAD_MESSAGES).filter_map(|item| match item {
            Item::OnDisk(page) => Some(page),
            _ => None,
        });
        Some(plan_load(pages.flat_map(|page| page.iter()), most_bytes))
    }

    /// Takes in what `start_load` asked for, as far as it is still next. Returns how many messages
    /// were dropped because the store does not have them.
    pub fn finish_load(
        &mut self,
        owner: StoredId,
        bodies: Bodies,
        accounting: &mut QueueAccounting,
    ) -> u64 {
        self.loading = false;
        let mut ahead = Vec::with_capacity(bodies.len());
        let mut lost = 0;
        for (id, body) in bodies {
            while ahead.len() < 4 * LOAD_MESSAGES
                && matches!(self.items.front(), Some(Item::InMemory(..)))
            {
                ahead.extend(self.items.pop_front());
            }
            let Some(Item::OnDisk(page)) = self.items.front_mut() else { break };
            if page.front().and_then(|entry| entry.stored) != Some(id) {
                continue;
            }
            let Some(body) = body else {
                // The log knows only removal from the front, so it waits to be there.
                if !ahead.is_empty() {
                    break;
                }
                lost += u64::from(self.pop(owner, accounting).is_some());
                continue;
            };
            let Some(entry) = page.pop() else { break };
            if page.is_empty() {
                self.items.pop_front();
            }
            self.count_memory(&entry, Place::Memory(&body), 1, accounting);
            ahead.push(Item::InMemory(entry, body));
        }
        for item in ahead.into_iter().rev() {
            self.items.push_front(item);
        }
        lost
    }

    /// Lets go of every body that the log has.
    pub fn evict_bodies(&mut self, accounting: &mut QueueAccounting) {
        if self.logged_bytes == 0 {
            return;
        }
        for item in mem::take(&mut self.items) {
            match item {
                Item::InMemory(entry, body) if entry.stored.is_some() => {
                    self.count_memory(&entry, Place::Memory(&body), -1, accounting);
                    self.append(QueuedMessage { entry, body: None });
                }
                item => self.items.push_back(item),
            }
        }
    }

    /// Drops up to an eighth of its memory, and counts the messages. Under `Reject` only those at QoS 0
    /// go, so there may be none.
    pub fn shed(&mut self, overflow: Overflow, accounting: &mut QueueAccounting) -> u64 {
        if overflow == Overflow::Reject && self.held == self.reliable {
            return 0;
        }
        let level = self.memory_bytes / 8 * 7;
        self.unpack(usize::MAX);
        self.tail.recycle(0);
        let before = self.held.messages;
        let mut spared = Vec::new();
        let oldest_first = overflow != Overflow::DropNewest;
        let may_go =
            |entry: &QueueEntry| overflow != Overflow::Reject || entry.qos == QoS::AtMostOnce;
        for _ in 0..SHED_ITEMS {
            if self.memory_bytes <= level {
                break;
            }
            match if oldest_first { self.items.pop_front() } else { self.items.pop_back() } {
                Some(Item::InMemory(entry, body)) if entry.stored.is_none() && may_go(&entry) => {
                    self.discard(&entry, Place::Memory(&body), accounting)
                }
                Some(item) => spared.push(item),
                None => break,
            }
        }
        for item in spared.into_iter().rev() {
            if oldest_first { self.items.push_front(item) } else { self.items.push_back(item) }
        }
        (before - self.held.messages) as u64
    }
}

/// Returns the first of `entries` to read from the disk, of about `most_bytes` in all, and the memory
/// that they will take.
pub fn plan_load(
    entries: impl Iterator<Item = QueueEntry>,
    most_bytes: usize,
) -> (Vec<StoredId>, usize) {
    let mut ids = Vec::new();
    let mut bytes = 0;
    for entry in entries.take(LOAD_MESSAGES) {
        let entry_bytes = entry.bytes as usize + ENTRY_OVERHEAD_BYTES;
        if bytes > 0 && bytes + entry_bytes > most_bytes {
            break;
        }
        bytes += entry_bytes;
        ids.extend(entry.stored);
    }
    (ids, bytes)
}
