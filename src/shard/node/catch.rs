//! What comes for sessions that are on their way to this node.

use crate::model::{Carried, Epoch, Message, StoredId};
use crate::shard::Shard;
use crate::topic::{FilterMap, TopicFilter};
use ahash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// By the epochs of their claims.
#[derive(Default)]
pub struct Catchers {
    by_filter: FilterMap<SmallVec<[Epoch; 1]>>,
    catches: HashMap<Epoch, Catch>,
}

#[derive(Default)]
struct Catch {
    filters: Vec<Arc<str>>,
    messages: Vec<(u32, StoredId, Message)>,
}

impl Catchers {
    #[inline]
    pub(super) fn catch(&mut self, from: u32, carried: &Carried) {
        let Some(id) = carried.id.filter(|_| !self.catches.is_empty()) else { return };
        let mut body = None;
        self.by_filter.matches(carried.message.topic, |epochs| {
            for epoch in epochs {
                let Some(Catch { messages, .. }) = self.catches.get_mut(epoch) else { continue };
                if messages.last().is_none_or(|last| (last.0, last.1) != (from, id)) {
                    messages.push((
                        from,
                        id,
                        body.get_or_insert_with(|| carried.message.to_message()).clone(),
                    ));
                }
            }
        });
    }

    /// Each message with its node and id.
    pub(super) fn take(&mut self, epoch: Epoch) -> Vec<(u32, StoredId, Message)> {
        let catch = self.catches.remove(&epoch).unwrap_or_default();
        for filter in catch.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(epochs) = self.by_filter.get_mut(filter) else { continue };
            epochs.retain(|other| *other != epoch);
            if epochs.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        catch.messages
    }
}

/// These are for the first shard.
impl Shard {
    pub fn begin_catching(&mut self, epoch: Epoch, filters: Vec<Arc<str>>) {
        let catchers = &mut self.inlet.catchers;
        filters.iter().for_each(|filter| catchers.by_filter.entry(filter).push(epoch));
        catchers.catches.insert(epoch, Catch { filters, messages: Vec::new() });
    }

    pub fn end_catching(&mut self, epoch: Epoch) {
        self.inlet.catchers.take(epoch);
    }
}
