//! Outbound messages that the remote has refused, and that stay in the local session for later.
//!
//! Such a message is left unacknowledged, so the local broker sends it again on each connection, and
//! the messages behind it go on. Trying it again takes a new pair of connections.

use crate::codec::PacketId;
use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

const LONGEST_RETRY: Duration = Duration::from_secs(600);

pub struct DeferredMessages {
    /// The messages that make the remote close the connection. They are skipped.
    poison: VecDeque<PacketId>,
    /// The poison message that this connection tries again.
    retrying: Option<PacketId>,
    /// The topics of unacknowledged messages, recorded only once a message has been deferred.
    topics: HashMap<PacketId, Box<[u8]>>,
    /// The topics that the remote has not authorized on this connection. Their later messages are
    /// deferred too, so that they stay in order.
    denied: HashSet<Box<[u8]>>,
    /// How many messages have been deferred on this connection.
    count: usize,
    ever_deferred: bool,
    first_wait: Duration,
    wait: Duration,
    retry_at: Option<Instant>,
}

impl DeferredMessages {
    pub fn new(first_wait: Duration) -> Self {
        Self {
            poison: VecDeque::new(),
            retrying: None,
            topics: HashMap::new(),
            denied: HashSet::new(),
            count: 0,
            ever_deferred: false,
            first_wait,
            wait: first_wait,
            retry_at: None,
        }
    }

    /// Starts a new connection, and picks a poison message to try again if a retry is due.
    pub fn begin(&mut self) {
        self.retrying = None;
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.retrying = self.poison.pop_front();
            self.poison.extend(self.retrying);
            self.wait = (self.wait * 2).min(LONGEST_RETRY.max(self.first_wait));
        }
        self.count = 0;
        self.topics.clear();
        self.denied.clear();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns whether the local window needs room for deferred messages.
    pub fn ever_deferred(&self) -> bool {
        self.ever_deferred
    }

    /// Returns when to reconnect in order to try the deferred messages again.
    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at.filter(|_| self.count > 0)
    }

    /// Returns whether the message waits behind one of its topic that was not authorized.
    #[inline]
    pub fn is_behind_denied(&mut self, id: PacketId, topic: &[u8]) -> bool {
        if !self.ever_deferred {
            return false;
        }
        self.topics.insert(id, topic.into());
        self.denied.contains(topic)
    }

    pub fn add_denied(&mut self, id: PacketId) {
        self.denied.extend(self.topics.remove(&id));
        self.add();
    }

    fn add(&mut self) {
        self.count += 1;
        self.ever_deferred = true;
        self.retry_at.get_or_insert(Instant::now() + self.wait);
    }

    pub fn add_poison(&mut self, id: PacketId) {
        if !self.poison.contains(&id) {
            self.poison.push_back(id);
        }
        self.add();
    }

    /// Returns whether the message is not to be sent on this connection.
    #[inline]
    pub fn should_skip(&mut self, id: PacketId, is_resent: bool) -> bool {
        if !self.poison.contains(&id) {
            return false;
        }
        if !is_resent {
            // The queue was emptied, and the id has another message.
            self.poison.retain(|&poison_id| poison_id != id);
        }
        is_resent && self.retrying != Some(id)
    }

    /// Notes that the remote has acknowledged a message, which is not deferred.
    #[inline]
    pub fn note_accepted(&mut self, id: PacketId) {
        if self.ever_deferred {
            self.topics.remove(&id);
        }
        if self.retrying.take_if(|tried| *tried == id).is_some() {
            // The cause has gone, most likely for the others too.
            self.poison.clear();
            self.retry_at = (self.count > 0).then(Instant::now);
            self.wait = self.first_wait;
        }
    }

    /// Ends a connection. If no message is deferred, the wait before a retry is reset.
    pub fn end(&mut self, was_up: bool) {
        if was_up && self.count == 0 && self.poison.is_empty() {
            *self = Self::new(self.first_wait);
        }
    }
}
