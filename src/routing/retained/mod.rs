mod page;
mod recent;

pub use page::{RetainedPage, RetainedQuery};

use crate::model::{MessageBuf, StoredId};
use crate::topic::{TopicFilter, TopicName};
use crate::wal::Rank;
use recent::RecentWrites;
use serde::{Deserialize, Serialize};
use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

/// What the index costs for each message, beside the message.
const OVERHEAD_BYTES: usize = 80;
/// The same for a copy, with its recent write.
const COPY_OVERHEAD_BYTES: usize = 2 * OVERHEAD_BYTES;

/// The retained messages, sorted by topic. Each write gets the next version.
///
/// A publisher writes here and then reads interest; a subscriber adds interest and then reads the
/// version. So a subscription is sent the messages up to that version from here, and gets all later
/// ones by routing.
#[derive(Default)]
pub struct Retained {
    by_topic: BTreeSet<RetainedMessage>,
    by_expiry: BTreeSet<(u64, RetainedMessage)>,
    version: u64,
    /// Of the messages that are no copies.
    bytes: usize,
    memory_bytes: usize,
    copies: usize,
    recent: RecentWrites,
}

/// Its version and its place in the log mean nothing on another node.
#[derive(Clone, Serialize, Deserialize)]
pub struct RetainedMessage {
    pub message: MessageBuf,
    #[serde(skip)]
    pub version: u64,
    #[serde(skip)]
    pub stored: Option<StoredId>,
    pub provenance: Provenance,
}

/// In a cluster: when a message was written, or 0 if that is not known any more, and whether it is
/// only a copy of another node's. A copy counts towards no limit, since it is soon dropped.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Provenance(u64);

/// What one step of a search came to.
pub enum Scan<'a> {
    Found(&'a RetainedMessage),
    Missed,
    Finished,
}

impl Retained {
    /// `version` is one that the log may still refer to.
    pub fn restore(messages: Vec<(StoredId, MessageBuf)>, version: u64) -> Self {
        let retained =
            |(id, message)| RetainedMessage { stored: Some(id), ..RetainedMessage::new(message) };
        let by_topic: BTreeSet<_> = messages.into_iter().map(retained).collect();
        let by_expiry = by_topic.iter().filter_map(RetainedMessage::expiry_key).collect();
        let bytes = by_topic.iter().map(RetainedMessage::bytes).sum();
        let memory_bytes = by_topic.iter().map(RetainedMessage::memory_bytes).sum();
        Self { by_topic, by_expiry, version, bytes, memory_bytes, ..Self::default() }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub fn count(&self) -> usize {
        self.by_topic.len() - self.copies
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns its memory, with that of the list of topics which a compaction makes.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes + (self.by_topic.len() + self.by_expiry.len()) * OVERHEAD_BYTES
    }

    /// Returns whether this is still its topic's message.
    pub fn is_current(&self, retained: &RetainedMessage) -> bool {
        self.by_topic.get(retained).is_some_and(|found| found.version == retained.version)
    }

    pub fn has(&self, topic: TopicName) -> bool {
        self.by_topic.contains(topic.as_bytes())
    }

    pub fn get(&self, topic: TopicName) -> Option<&RetainedMessage> {
        self.by_topic.get(topic.as_bytes())
    }

    /// Returns the message of the first topic that is not below `from`.
    pub fn first_from(&self, from: &[u8]) -> Option<&RetainedMessage> {
        self.by_topic.range::<[u8], _>((Included(from), Unbounded)).next()
    }

    /// Returns whether `message` may replace what its topic has. One that is no larger always may.
    pub fn has_room(&self, message: &MessageBuf, limit_bytes: usize) -> bool {
        let wanted = message.bytes().len() + OVERHEAD_BYTES;
        self.bytes + wanted <= limit_bytes || {
            let freed =
                self.by_topic.get(message.topic().as_bytes()).map_or(0, RetainedMessage::bytes);
            wanted <= freed || self.bytes - freed + wanted <= limit_bytes
        }
    }

    pub fn put(&mut self, retained: RetainedMessage) {
        self.bytes += retained.bytes();
        self.memory_bytes += retained.memory_bytes();
        self.copies += usize::from(retained.provenance.is_copy());
        let expiry = retained.expiry_key();
        let old = self.by_topic.replace(retained);
        self.forget(old);
        self.by_expiry.extend(expiry);
    }

    pub fn remove(&mut self, topic: TopicName) {
        let old = self.by_topic.take(topic.as_bytes());
        self.forget(old);
    }

    /// Wall time.
    pub fn first_expiry_ms(&self) -> Option<u64> {
        self.by_expiry.first().map(|&(deadline, _)| deadline)
    }

    /// Returns a message that has expired, if there is one.
    pub fn first_expired(&self, now_ms: u64) -> Option<MessageBuf> {
        let (_, retained) = self.by_expiry.first().filter(|&&(deadline, _)| deadline < now_ms)?;
        Some(retained.message.clone())
    }

    /// Looks at the first topic not below `from`, and moves `from` to the next that could match.
    pub fn scan(&self, filter: TopicFilter, from: &mut Vec<u8>) -> Scan<'_> {
        let Some(retained) = self.first_from(from) else { return Scan::Finished };
        let topic = retained.message.topic();
        if filter.matches(topic) {
            *from = just_after(topic.as_bytes(), std::mem::take(from));
            return Scan::Found(retained);
        }
        next_candidate(filter, topic).map_or(Scan::Finished, |next| {
            *from = next;
            Scan::Missed
        })
    }

    fn forget(&mut self, old: Option<RetainedMessage>) {
        let Some(old) = old else { return };
        self.bytes -= old.bytes();
        self.memory_bytes -= old.memory_bytes();
        self.copies -= usize::from(old.provenance.is_copy());
        if let Some(key) = old.expiry_key() {
            self.by_expiry.remove(&key);
        }
    }
}

/// Given a topic that does not match, a later one such that none in between matches either. This
/// is what keeps `a/+/c` from visiting everything below `a`.
fn next_candidate(filter: TopicFilter, name: TopicName) -> Option<Vec<u8>> {
    let topic = name.as_bytes();
    if name.is_hidden() && filter.pattern().starts_with(['+', '#']) {
        return Some(vec![b'$' + 1]);
    }
    let mut wanted = filter.levels();
    let mut start = 0;
    for level in name.levels() {
        let parent = &topic[..start];
        match wanted.next() {
            Some(wanted) if wanted == b"+" || wanted == level => start += level.len() + 1,
            wanted => {
                let child = wanted.map(|wanted| [parent, wanted].concat());
                let below_child = child.as_ref().map(|child| [child, &b"/"[..]].concat());
                let past_parent = parent.split_last().map(|(_, p)| [p, &[b'/' + 1]].concat());
                let later = |candidate: &Vec<u8>| candidate.as_slice() > topic;
                return child.filter(later).or(below_child.filter(later)).or(past_parent);
            }
        }
    }
    Some(just_after(topic, Vec::new()))
}

/// Returns the least bytes that sort after a topic, in `buffer`.
pub fn just_after(topic: &[u8], mut buffer: Vec<u8>) -> Vec<u8> {
    buffer.clear();
    buffer.extend_from_slice(topic);
    buffer.push(0);
    buffer
}

impl Provenance {
    const COPY: u64 = 1 << 63;

    /// Returns that of a write on `own_node`.
    pub fn of(rank: Rank, own_node: u32) -> Self {
        if rank.is_from(own_node) {
            Self::own(rank.timestamp())
        } else {
            Self::copy(rank.timestamp())
        }
    }

    pub fn own(timestamp: u64) -> Self {
        Self(timestamp)
    }

    pub fn copy(timestamp: u64) -> Self {
        Self(timestamp | Self::COPY)
    }

    pub fn is_copy(self) -> bool {
        self.0 & Self::COPY != 0
    }

    pub fn timestamp(self) -> u64 {
        self.0 & !Self::COPY
    }
}

impl RetainedMessage {
    /// Returns one that is older than every subscription, and is not logged.
    pub fn new(message: MessageBuf) -> Self {
        Self { message, version: 0, stored: None, provenance: Provenance::default() }
    }

    fn bytes(&self) -> usize {
        if self.provenance.is_copy() { 0 } else { self.message.bytes().len() + OVERHEAD_BYTES }
    }

    fn memory_bytes(&self) -> usize {
        let overhead = if self.provenance.is_copy() { COPY_OVERHEAD_BYTES } else { OVERHEAD_BYTES };
        self.message.bytes().len() + self.message.topic().as_bytes().len() + overhead
    }

    fn expiry_key(&self) -> Option<(u64, Self)> {
        Some((self.message.view().expires_at_ms?, self.clone()))
    }
}

impl Borrow<[u8]> for RetainedMessage {
    fn borrow(&self) -> &[u8] {
        self.message.topic().as_bytes()
    }
}

impl Ord for RetainedMessage {
    fn cmp(&self, other: &Self) -> Ordering {
        self.message.topic().as_bytes().cmp(other.message.topic().as_bytes())
    }
}

impl PartialOrd for RetainedMessage {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RetainedMessage {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RetainedMessage {}
