//! What comes for sessions that are on their way to this node.

use crate::model::{Epoch, MessageBuf, StoredId};
use crate::shard::Shard;
use crate::topic::{FilterMap, TopicFilter};
use crate::wal::ClusterMessage;
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// For all sessions together. One that would add to it has to start its move over.
const CAUGHT_BYTES_MAX: usize = 256 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// By the epochs of their claims.
#[derive(Default)]
pub struct Catchers {
    by_filter: FilterMap<SmallVec<[Epoch; 1]>>,
    catches: HashMap<Epoch, Catch>,
    bytes: usize,
}

#[derive(Default)]
struct Catch {
    filters: Vec<Arc<str>>,
    messages: Vec<(u32, StoredId, MessageBuf)>,
    bytes: usize,
}

impl Catchers {
    #[inline]
    pub(super) fn catch(&mut self, from: u32, carried: &ClusterMessage) {
        let Some(id) = carried.id.filter(|_| !self.catches.is_empty()) else { return };
        let (mut body, mut spoilt) = (None, SmallVec::<[_; 1]>::new());
        let bytes = carried.message.encoded_bytes() + MESSAGE_OVERHEAD_BYTES;
        self.by_filter.matches(carried.message.topic, |epochs| {
            for epoch in epochs {
                let Some(catch) = self.catches.get_mut(epoch) else { continue };
                if self.bytes > CAUGHT_BYTES_MAX {
                    spoilt.push(*epoch);
                } else if catch.messages.last().is_none_or(|last| (last.0, last.1) != (from, id)) {
                    let body = body.get_or_insert_with(|| carried.message.to_message());
                    catch.messages.push((from, id, body.clone()));
                    (catch.bytes, self.bytes) = (catch.bytes + bytes, self.bytes + bytes);
                }
            }
        });
        spoilt.into_iter().for_each(|epoch| drop(self.take(epoch)));
    }

    /// Each message with its node and id. `None` if there were too many.
    pub(super) fn take(&mut self, epoch: Epoch) -> Option<Vec<(u32, StoredId, MessageBuf)>> {
        let catch = self.catches.remove(&epoch)?;
        self.bytes -= catch.bytes;
        for filter in catch.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(epochs) = self.by_filter.get_mut(filter) else { continue };
            epochs.retain(|other| *other != epoch);
            if epochs.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        Some(catch.messages)
    }
}

/// These are for the first shard.
impl Shard {
    pub fn begin_catching(&mut self, epoch: Epoch, filters: Vec<Arc<str>>) {
        let catchers = &mut self.inlet.catchers;
        filters.iter().for_each(|filter| catchers.by_filter.entry(filter).push(epoch));
        catchers.catches.insert(epoch, Catch { filters, ..Catch::default() });
    }

    pub fn end_catching(&mut self, epoch: Epoch) {
        self.inlet.catchers.take(epoch);
    }
}
