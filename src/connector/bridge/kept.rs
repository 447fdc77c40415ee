//! Outbound messages that the remote has refused, and that stay in the local session for later.
//!
//! Such a message is left unacknowledged, so the local broker sends it again on each connection, and
//! the messages behind it go on. Trying it again takes a new pair of connections.

use crate::codec::PacketId;
use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

const LONGEST_RETRY: Duration = Duration::from_secs(600);

pub struct Kept {
    /// Those that the remote answers by closing the connection. They are passed over.
    closers: VecDeque<PacketId>,
    /// The one among them that this connection tries.
    on_trial: Option<PacketId>,
    /// The topics of unanswered messages, noted only once a message has been kept.
    topics: HashMap<PacketId, Box<[u8]>>,
    /// Not authorized on this connection. Their later messages are kept too, and so stay in order.
    denied: HashSet<Box<[u8]>>,
    /// On this connection.
    count: usize,
    were_any: bool,
    first_wait: Duration,
    wait: Duration,
    retry_at: Option<Instant>,
}

impl Kept {
    pub fn new(first_wait: Duration) -> Self {
        Self {
            closers: VecDeque::new(),
            on_trial: None,
            topics: HashMap::new(),
            denied: HashSet::new(),
            count: 0,
            were_any: false,
            first_wait,
            wait: first_wait,
            retry_at: None,
        }
    }

    /// A connection has begun.
    pub fn begin(&mut self) {
        self.on_trial = None;
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.on_trial = self.closers.pop_front();
            self.closers.extend(self.on_trial);
            self.wait = (self.wait * 2).min(LONGEST_RETRY.max(self.first_wait));
        }
        self.count = 0;
        self.topics.clear();
        self.denied.clear();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the local window needs room for kept messages.
    pub fn were_any(&self) -> bool {
        self.were_any
    }

    /// When the connections have to be made anew.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at.filter(|_| self.count > 0)
    }

    /// Returns whether the message waits behind one of its topic that was not authorized.
    #[inline]
    pub fn is_behind_denied(&mut self, id: PacketId, topic: &[u8]) -> bool {
        self.were_any && {
            self.topics.insert(id, topic.into());
            self.denied.contains(topic)
        }
    }

    pub fn add_denied(&mut self, id: PacketId) {
        self.denied.extend(self.topics.remove(&id));
        self.add();
    }

    fn add(&mut self) {
        self.count += 1;
        self.were_any = true;
        self.retry_at.get_or_insert(Instant::now() + self.wait);
    }

    pub fn add_closer(&mut self, id: PacketId) {
        if !self.closers.contains(&id) {
            self.closers.push_back(id);
        }
        self.add();
    }

    /// Returns whether the message is not to be sent on this connection.
    #[inline]
    pub fn passes_over(&mut self, id: PacketId, is_resent: bool) -> bool {
        if !self.closers.contains(&id) {
            return false;
        }
        if !is_resent {
            // The queue was emptied, and the id has another message.
            self.closers.retain(|&closer| closer != id);
        }
        is_resent && self.on_trial != Some(id)
    }

    /// The remote has answered a message, and it is not kept.
    #[inline]
    pub fn note_taken(&mut self, id: PacketId) {
        if self.were_any {
            self.topics.remove(&id);
        }
        if self.on_trial.take_if(|tried| *tried == id).is_some() {
            // The cause has gone, most likely for the others too.
            self.closers.clear();
            self.retry_at = (self.count > 0).then(Instant::now);
            self.wait = self.first_wait;
        }
    }

    /// A connection has ended. Without kept messages, the next refusal is tried again soon.
    pub fn end(&mut self, was_up: bool) {
        if was_up && self.count == 0 && self.closers.is_empty() {
            *self = Self::new(self.first_wait);
        }
    }
}
