//! Which of a queue's bodies are in memory: reading them back from the log, and letting go of them.

use super::{IN_MEMORY_BYTES, Item, Queue, QueuedMessage};
use crate::codec::QoS;
use crate::model::{Bodies, StoredId};
use crate::session::{Overflow, QueueAccounting};
use crate::wal::QueueEntry;
use std::mem;

const LOAD_MESSAGES: usize = 2048;

impl Queue {
    /// Returns the bodies to ask the store for, unless it has been asked already.
    pub fn start_load(&mut self) -> Option<Vec<StoredId>> {
        if mem::replace(&mut self.loading, true) {
            return None;
        }
        // Messages that are not logged can lie between the pages.
        let pages = self.items.iter().take(2 * LOAD_MESSAGES).filter_map(|item| match item {
            Item::OnDisk(page) => Some(page),
            _ => None,
        });
        let mut bytes = 0;
        let fits = |entry: &QueueEntry| {
            let before = bytes;
            bytes += entry.bytes as usize;
            before < IN_MEMORY_BYTES
        };
        let entries = pages.flat_map(|page| page.iter()).take(LOAD_MESSAGES).take_while(fits);
        Some(entries.filter_map(|entry| entry.stored).collect())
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
            self.count_memory(&entry, 1, accounting);
            ahead.push(Item::InMemory(entry, body));
        }
        for item in ahead.into_iter().rev() {
            self.items.push_front(item);
        }
        lost
    }

    /// Lets go of every body that the log has.
    pub fn evict_bodies(&mut self, accounting: &mut QueueAccounting) {
        if self.logged_in_memory == 0 {
            return;
        }
        for item in mem::take(&mut self.items) {
            match item {
                Item::InMemory(entry, _) if entry.stored.is_some() => {
                    self.count_memory(&entry, -1, accounting);
                    self.append(QueuedMessage { entry, body: None });
                }
                item => self.items.push_back(item),
            }
        }
    }

    /// Comes down to `level` bytes of memory, and counts the messages that had to be dropped. Under
    /// `Reject` only those at QoS 0 go, so it may stay above.
    pub fn shed(
        &mut self,
        level: usize,
        overflow: Overflow,
        accounting: &mut QueueAccounting,
    ) -> u64 {
        self.evict_bodies(accounting);
        self.unpack(usize::MAX);
        self.tail.recycle(0);
        let before = self.held.messages;
        let mut spared = Vec::new();
        let oldest_first = overflow != Overflow::DropNewest;
        let may_go =
            |entry: &QueueEntry| overflow != Overflow::Reject || entry.qos == QoS::AtMostOnce;
        while self.memory_bytes > level {
            match if oldest_first { self.items.pop_front() } else { self.items.pop_back() } {
                Some(Item::InMemory(entry, _)) if may_go(&entry) => {
                    self.discard(&entry, true, accounting)
                }
                Some(item) => spared.push(item),
                None => break,
            }
        }
        for item in spared.into_iter().rev() {
            if oldest_first { self.items.push_front(item) } else { self.items.push_back(item) }
        }
        self.items.shrink_to(2 * self.items.len());
        (before - self.held.messages) as u64
    }
}
