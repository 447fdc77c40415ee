//! How much one queue may hold.

use super::Overflow;
use std::ops::Sub;

/// About what the log, or memory, needs for a queued message beside the message.
const STORED_OVERHEAD_BYTES: usize = 32;
/// A full queue takes messages again once it has room for an eighth of its limit, or for this much.
const SLACK: Amount = Amount { messages: 1024, bytes: 1 << 20 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub messages: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub most: Amount,
    /// For messages at QoS 0, which wait in memory also in a persistent queue.
    pub most_at_qos_0: Amount,
    /// A persistent queue's share of the store.
    pub share_bytes: usize,
    pub overflow: Overflow,
}

impl Amount {
    #[inline]
    pub fn with_one(self, bytes: u32) -> Self {
        Self { messages: self.messages + 1, bytes: self.bytes + bytes as usize }
    }

    #[inline]
    pub fn exceeds(self, most: Self) -> bool {
        self.messages > most.messages || self.bytes > most.bytes
    }

    #[inline]
    pub fn stored_bytes(self) -> usize {
        self.bytes + self.messages * STORED_OVERHEAD_BYTES
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { messages: self.messages - other.messages, bytes: self.bytes - other.bytes }
    }
}

impl QueueLimits {
    #[inline]
    pub fn is_exceeded_by(&self, held: Amount) -> bool {
        held.exceeds(self.most) || held.stored_bytes() > self.share_bytes
    }

    #[inline]
    pub fn is_reached_by(&self, held: Amount) -> bool {
        self.is_exceeded_by(held.with_one(1))
    }

    /// Returns whether a queue that was full still is. The margin keeps it from changing with each message.
    pub fn stays_reached_by(&self, held: Amount) -> bool {
        self.is_reached_by(Amount {
            messages: held.messages + SLACK.messages.min(held.messages / 8),
            bytes: held.bytes + SLACK.bytes.min(held.bytes / 8),
        })
    }

    /// Returns whether `held` is more than one part in `parts` of a limit.
    #[inline]
    pub fn is_part_exceeded_by(&self, held: Amount, parts: usize) -> bool {
        self.is_exceeded_by(Amount { messages: held.messages * parts, bytes: held.bytes * parts })
    }

    /// Of the limit that it is nearest to.
    pub fn percent(&self, held: Amount) -> usize {
        let uses = [
            (held.messages, self.most.messages),
            (held.bytes, self.most.bytes),
            (held.stored_bytes(), self.share_bytes),
        ];
        uses.into_iter().map(|(used, most)| used * 100 / most.max(1)).fold(0, usize::max)
    }
}
