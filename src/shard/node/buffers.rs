//! What comes for sessions that are on their way to this node.

use crate::model::{Epoch, MessageBuf, MessageRef, StoredId};
use crate::topic::{FilterMap, TopicFilter};
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// For all sessions together. One that would add to it has to start its move over.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// By the epochs of their claims.
#[derive(Default)]
pub(super) struct ImportBuffers {
    by_filter: FilterMap<SmallVec<[Epoch; 1]>>,
    buffers: HashMap<Epoch, Buffer>,
    bytes: usize,
}

#[derive(Default)]
struct Buffer {
    filters: Vec<Arc<str>>,
    messages: Vec<Buffered>,
    bytes: usize,
}

pub(super) struct Buffered {
    pub node: u32,
    pub id: StoredId,
    pub message: MessageBuf,
}

impl ImportBuffers {
    pub fn begin(&mut self, epoch: Epoch, filters: Vec<Arc<str>>) {
        for filter in &filters {
            self.by_filter.entry(filter).push(epoch);
        }
        self.buffers.insert(epoch, Buffer { filters, ..Buffer::default() });
    }

    /// Adds a message to each buffer that has a matching filter.
    #[inline]
    pub fn add(&mut self, node: u32, id: StoredId, message: &MessageRef) {
        if self.buffers.is_empty() {
            return;
        }
        let mut body = None;
        let mut overflowed = SmallVec::<[_; 1]>::new();
        let bytes = message.encoded_bytes() + MESSAGE_OVERHEAD_BYTES;
        self.by_filter.matches(message.topic, |epochs| {
            for epoch in epochs {
                let Some(buffer) = self.buffers.get_mut(epoch) else { continue };
                if self.bytes > BUFFERED_BYTES_MAX {
                    overflowed.push(*epoch);
                } else if buffer
                    .messages
                    .last()
                    .is_none_or(|last| (last.node, last.id) != (node, id))
                {
                    let message = body.get_or_insert_with(|| message.to_message()).clone();
                    buffer.messages.push(Buffered { node, id, message });
                    buffer.bytes += bytes;
                    self.bytes += bytes;
                }
            }
        });
        for epoch in overflowed {
            self.take(epoch);
        }
    }

    /// Ends a buffer, and returns its messages. Returns `None` if there were too many.
    pub fn take(&mut self, epoch: Epoch) -> Option<Vec<Buffered>> {
        let buffer = self.buffers.remove(&epoch)?;
        self.bytes -= buffer.bytes;
        for filter in buffer.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(epochs) = self.by_filter.get_mut(filter) else { continue };
            epochs.retain(|other| *other != epoch);
            if epochs.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        Some(buffer.messages)
    }
}
