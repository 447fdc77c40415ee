//! What a shard remembers of its client ids, so that an operator can ask why one dropped.
//!
//! A connection gets its entry when it ends, so a client that stays connected costs nothing here.

mod entry;
mod flapping;
mod settings;

pub use entry::{ClientOrigin, ConnectionRecord, DeniedAction, HistoryEntry, HistoryEvent};
pub use flapping::{Flap, Flapping};
pub use settings::{FlappingSettings, HistorySettings, Policy};

use crate::model::ClientId;
use ahash::RandomState;
use hashlink::LinkedHashMap;
use hashlink::linked_hash_map::RawEntryMut;
use std::collections::VecDeque;

/// An id's node with its two links, and its share of the table. A bucket has 9 bytes, and a table
/// that is never still may double until there are 32 buckets for 7 ids.
const PLACE_BYTES: usize = block_bytes(size_of::<(ClientId, ClientHistory, [usize; 2])>()) + 42;
/// After a budget has been lowered, each new entry turns out at most this many ids.
const EVICTIONS_MAX: usize = 1024;

/// The id that has been quiet for longest is the first to be forgotten.
#[derive(Default)]
pub struct History {
    by_client_id: LinkedHashMap<ClientId, ClientHistory, RandomState>,
    /// The map keeps the node and the bucket of an id that has gone, so this is its peak length.
    places: usize,
    dossier_bytes: usize,
    budget_bytes: usize,
    entries_max: usize,
}

#[derive(Default)]
struct ClientHistory {
    entries: VecDeque<HistoryEntry>,
    /// What the entries point to.
    held_bytes: usize,
}

impl History {
    pub fn set_limits(&mut self, settings: &HistorySettings, shards: usize) {
        (self.budget_bytes, self.entries_max) = (settings.bytes.0 / shards, settings.entries);
    }

    pub fn bytes(&self) -> usize {
        self.places * PLACE_BYTES + self.dossier_bytes
    }

    /// Oldest first.
    pub fn entries(&self, client_id: &ClientId) -> impl DoubleEndedIterator<Item = &HistoryEntry> {
        self.by_client_id.get(client_id).into_iter().flat_map(|dossier| &dossier.entries)
    }

    fn pardon(&mut self, client_id: &ClientId) {
        for entry in self.by_client_id.get_mut(client_id).into_iter().flat_map(|d| &mut d.entries) {
            if let HistoryEvent::Ended(visit) = &mut entry.event {
                visit.is_pardoned = true;
            }
        }
    }

    pub fn add(&mut self, client_id: &ClientId, entry: HistoryEntry) {
        let dossier = match self.by_client_id.raw_entry_mut().from_key(client_id) {
            RawEntryMut::Occupied(mut found) => {
                found.to_back();
                self.dossier_bytes -= found.get().bytes(client_id);
                found.into_mut()
            }
            RawEntryMut::Vacant(place) => {
                place.insert(client_id.clone(), ClientHistory::default()).1
            }
        };
        dossier.add(entry, self.entries_max);
        self.dossier_bytes += dossier.bytes(client_id);
        self.places = self.places.max(self.by_client_id.len());
        for _ in 0..EVICTIONS_MAX {
            if self.bytes() <= self.budget_bytes {
                break;
            }
            let Some((client_id, dossier)) = self.by_client_id.pop_front() else { break };
            self.dossier_bytes -= dossier.bytes(&client_id);
            if 2 * self.by_client_id.len() < self.places {
                self.by_client_id.shrink_to_fit();
                self.places = self.by_client_id.len();
            }
        }
    }
}

impl ClientHistory {
    fn add(&mut self, entry: HistoryEntry, most: usize) {
        let mut since_last_visit =
            self.entries.iter_mut().rev().take_while(|e| e.visit().is_none());
        if let Some(earlier) = since_last_visit.find(|earlier| earlier.event.repeats(&entry.event))
        {
            (earlier.at_ms, earlier.count) = (entry.at_ms, earlier.count + entry.count);
            return;
        }
        while self.entries.len() >= most {
            // A flood of denied topics must not push out how its connections ended.
            let mut others =
                (0..self.entries.len()).filter(|&at| self.entries[at].visit().is_none());
            let first_other = entry.visit().is_none().then(|| others.next()).flatten();
            let at = first_other.filter(|_| others.count() >= most / 2).unwrap_or(0);
            self.held_bytes -= self.entries.remove(at).map_or(0, |gone| gone.held_bytes());
        }
        if self.entries.is_empty() {
            self.entries.reserve_exact(1);
        }
        self.held_bytes += entry.held_bytes();
        self.entries.push_back(entry);
    }

    fn bytes(&self, client_id: &ClientId) -> usize {
        // A short id lies in its node.
        let id = Some(client_id.as_str().len()).filter(|&length| length > size_of::<ClientId>());
        let list = self.entries.capacity() * size_of::<HistoryEntry>();
        id.map_or(0, block_bytes) + block_bytes(list) + self.held_bytes
    }
}

/// What glibc's allocator takes for a block of `size`.
const fn block_bytes(size: usize) -> usize {
    if size <= 24 { 32 } else { (size + 8).next_multiple_of(16) }
}
