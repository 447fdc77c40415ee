//! What comes for sessions that are on their way to this node.

use crate::model::{ClientId, MessageBuf, MessageRef, StoredId};
use crate::topic::{FilterMap, TopicFilter};
use ahash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For all sessions together. One that would add to it has to start its move over.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// All shards add to them at once.
#[derive(Default)]
pub(super) struct ImportBuffers {
    by_filter: FilterMap<SmallVec<[ClientId; 1]>>,
    buffers: HashMap<ClientId, Buffer>,
    bytes: AtomicUsize,
}

struct Buffer {
    filters: Vec<Arc<str>>,
    /// `None` once it has overflowed.
    messages: Mutex<Option<Vec<Buffered>>>,
}

pub(super) struct Buffered {
    pub node: u32,
    pub id: StoredId,
    pub message: MessageBuf,
}

impl ImportBuffers {
    pub fn begin(&mut self, client_id: ClientId, filters: Vec<Arc<str>>) {
        for filter in &filters {
            self.by_filter.entry(filter).push(client_id.clone());
        }
        let messages = Mutex::new(Some(Vec::new()));
        let earlier = self.buffers.insert(client_id, Buffer { filters, messages });
        assert!(earlier.is_none(), "a node imports a session for one claim at a time");
    }

    /// Adds a message to each buffer that has a matching filter.
    #[inline]
    pub fn add(&self, node: u32, id: StoredId, message: &MessageRef) {
        if !self.buffers.is_empty() {
            self.add_to_matches(node, id, message);
        }
    }

    fn add_to_matches(&self, node: u32, id: StoredId, message: &MessageRef) {
        let mut matches = SmallVec::<[&ClientId; 4]>::new();
        self.by_filter.matches(message.topic, |client_ids| matches.extend(client_ids));
        matches.sort_unstable();
        matches.dedup();
        let mut body = None;
        for client_id in matches {
            let mut messages = self.buffers[client_id].messages.lock();
            if self.bytes.load(Relaxed) > BUFFERED_BYTES_MAX {
                self.discharge(&messages.take().unwrap_or_default());
            } else if let Some(messages) = &mut *messages {
                let message = body.get_or_insert_with(|| message.to_message()).clone();
                self.bytes.fetch_add(bytes_of(&message), Relaxed);
                messages.push(Buffered { node, id, message });
            }
        }
    }

    /// Ends a buffer, and returns its messages. Returns `None` if there were too many.
    pub fn take(&mut self, client_id: &ClientId) -> Option<Vec<Buffered>> {
        let buffer = self.buffers.remove(client_id)?;
        for filter in buffer.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(client_ids) = self.by_filter.get_mut(filter) else { continue };
            client_ids.retain(|other| other != client_id);
            if client_ids.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        buffer.messages.into_inner().inspect(|messages| self.discharge(messages))
    }

    fn discharge(&self, messages: &[Buffered]) {
        self.bytes.fetch_sub(messages.iter().map(|it| bytes_of(&it.message)).sum(), Relaxed);
    }
}

fn bytes_of(message: &MessageBuf) -> usize {
    message.bytes().len() + MESSAGE_OVERHEAD_BYTES
}
