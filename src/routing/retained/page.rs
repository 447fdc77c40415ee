//! Reads retained messages a page at a time, for the admin API and for other nodes.

use super::{Retained, RetainedMessage, Scan, just_after};
use crate::topic::TopicFilter;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// No page looks at more topics than this.
const PAGE_STEPS: usize = 2048;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RetainedQuery {
    /// Without one, topics that start with `$` match too.
    pub filter: Option<Arc<str>>,
    /// The least topic that is wanted.
    pub from: Vec<u8>,
    pub messages: usize,
    /// The page ends with the message that reaches this size.
    pub bytes: usize,
    /// It ends before a message above this size.
    pub message_bytes_max: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RetainedPage {
    /// All matches from the query's topic up to `next`, in order.
    pub messages: Vec<RetainedMessage>,
    /// The topic to go on from, unless there is no further match.
    pub next: Option<Vec<u8>>,
}

impl RetainedQuery {
    /// Returns a query for a page that may end with a message of any size.
    pub fn new(filter: Option<Arc<str>>, from: Vec<u8>, messages: usize, bytes: usize) -> Self {
        Self { filter, from, messages, bytes, message_bytes_max: usize::MAX }
    }
}

impl Retained {
    /// Returns the first matches that are `wanted`. It looks at up to `steps` topics.
    pub fn page(
        &self,
        query: &RetainedQuery,
        steps: usize,
        wanted: impl Fn(&RetainedMessage) -> bool,
    ) -> RetainedPage {
        let Ok(filter) = query.filter.as_deref().map(TopicFilter::new).transpose() else {
            return RetainedPage::default();
        };
        let topic_of = |held: &RetainedMessage| held.message.topic().as_bytes().to_vec();
        let mut from = query.from.as_slice().max(filter.map_or(&[], literal_start)).to_vec();
        let mut messages = Vec::new();
        let mut bytes = 0;
        for _ in 0..PAGE_STEPS.min(steps) {
            let scan = match filter {
                Some(filter) => self.scan(filter, &mut from),
                None => self.scan_all(&mut from),
            };
            match scan {
                Scan::Found(found) if !wanted(found) => {}
                Scan::Found(found)
                    if messages.len() == query.messages
                        || bytes >= query.bytes
                        || found.message.bytes().len() > query.message_bytes_max =>
                {
                    return RetainedPage { messages, next: Some(topic_of(found)) };
                }
                Scan::Found(found) => {
                    bytes += found.message.bytes().len();
                    messages.push(found.clone());
                }
                Scan::Missed => {}
                Scan::Finished => return RetainedPage { messages, next: None },
            }
        }
        RetainedPage { messages, next: self.first_from(&from).map(topic_of) }
    }

    fn scan_all(&self, from: &mut Vec<u8>) -> Scan<'_> {
        let Some(found) = self.first_from(from) else { return Scan::Finished };
        *from = just_after(found.message.topic().as_bytes(), std::mem::take(from));
        Scan::Found(found)
    }
}

/// Returns what every topic that matches a filter begins with.
fn literal_start(filter: TopicFilter<'_>) -> &[u8] {
    let pattern = filter.pattern();
    // `a/#` matches `a` too.
    let end = pattern.find(['+', '#']).map_or(pattern.len(), |at| at.saturating_sub(1));
    &pattern.as_bytes()[..end]
}
