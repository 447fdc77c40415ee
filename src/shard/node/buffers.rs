//! What comes for sessions that are on their way to this node.

use crate::model::{ClientId, MessageBuf, MessageRef, StoredId};
use crate::topic::{FilterMap, TopicFilter};
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// For all sessions together. One that would add to it has to start its move over.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct ImportBuffers {
    by_filter: FilterMap<SmallVec<[ClientId; 1]>>,
    buffers: HashMap<ClientId, Buffer>,
    bytes: usize,
    /// Counts the messages, so that a buffer takes each once however many of its filters match.
    last_number: u64,
}

#[derive(Default)]
struct Buffer {
    filters: Vec<Arc<str>>,
    messages: Vec<Buffered>,
    bytes: usize,
    last_number: u64,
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
        let earlier = self.buffers.insert(client_id, Buffer { filters, ..Buffer::default() });
        assert!(earlier.is_none(), "a node imports a session for one claim at a time");
    }

    /// Adds a message to each buffer that has a matching filter.
    #[inline]
    pub fn add(&mut self, node: u32, id: StoredId, message: &MessageRef) {
        if self.buffers.is_empty() {
            return;
        }
        self.last_number += 1;
        let mut body = None;
        let mut overflowed = SmallVec::<[_; 1]>::new();
        let bytes = message.encoded_bytes() + MESSAGE_OVERHEAD_BYTES;
        self.by_filter.matches(message.topic, |client_ids| {
            for client_id in client_ids {
                let Some(buffer) = self.buffers.get_mut(client_id) else { continue };
                if self.bytes > BUFFERED_BYTES_MAX {
                    overflowed.push(client_id.clone());
                } else if buffer.last_number < self.last_number {
                    buffer.last_number = self.last_number;
                    let message = body.get_or_insert_with(|| message.to_message()).clone();
                    buffer.messages.push(Buffered { node, id, message });
                    buffer.bytes += bytes;
                    self.bytes += bytes;
                }
            }
        });
        for client_id in overflowed {
            self.take(&client_id);
        }
    }

    /// Ends a buffer, and returns its messages. Returns `None` if there were too many.
    pub fn take(&mut self, client_id: &ClientId) -> Option<Vec<Buffered>> {
        let buffer = self.buffers.remove(client_id)?;
        self.bytes -= buffer.bytes;
        for filter in buffer.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(client_ids) = self.by_filter.get_mut(filter) else { continue };
            client_ids.retain(|other| other != client_id);
            if client_ids.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        Some(buffer.messages)
    }
}
