//! Checks that each recipient gets its messages once and in order.

use std::collections::VecDeque;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// This many publishers, each with a subscriber of its own.
    Pairs(u32),
    /// One publisher, and this many subscribers.
    FanOut(u32),
    /// This many publishers, and one subscriber.
    FanIn(u32),
    /// Each group gets every message once.
    Shared { publishers: u32, groups: u32, members: u32 },
}

/// Tracks the messages that have arrived. Each publisher numbers its messages from 0.
pub struct SequenceChecker {
    shape: Shape,
    /// One for each pair of a publisher and a recipient, which is a subscriber or a group.
    received: Vec<ReceivedNumbers>,
    /// For each pair of a subscriber and one of its publishers, one more than the highest number so far.
    next_expected: Vec<u64>,
    pub deliveries: u64,
}

/// The messages that one subscriber or group has received from one publisher. Those after a gap are
/// recorded, since a group's members are read in any order, and since only the end of the run tells a
/// lost message from a reordered one.
#[derive(Clone, Default)]
struct ReceivedNumbers {
    first_missing: u64,
    /// Whether each has arrived, from `first_missing` on.
    beyond: VecDeque<bool>,
}

/// A message that reached the wrong subscriber, or came twice or out of order.
#[derive(Debug, thiserror::Error)]
pub struct SequenceError {
    violation: Violation,
    subscriber: u32,
    publisher: u32,
    number: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Violation {
    Stray,
    Repeated,
    Reordered { after: u64 },
}

impl Shape {
    pub fn publishers(self) -> u32 {
        match self {
            Self::FanOut(_) => 1,
            Self::Pairs(publishers) | Self::FanIn(publishers) | Self::Shared { publishers, .. } => {
                publishers
            }
        }
    }

    pub fn subscribers(self) -> u32 {
        match self {
            Self::FanIn(_) => 1,
            Self::Pairs(subscribers) | Self::FanOut(subscribers) => subscribers,
            Self::Shared { groups, members, .. } => groups * members,
        }
    }

    /// Returns how many deliveries each message causes.
    pub fn copies(self) -> u32 {
        match self {
            Self::Pairs(_) | Self::FanIn(_) => 1,
            Self::FanOut(copies) | Self::Shared { groups: copies, .. } => copies,
        }
    }
}

impl SequenceChecker {
    pub fn new(shape: Shape) -> Self {
        let pairs = (shape.publishers() * shape.copies()) as usize;
        let members = if let Shape::Shared { members, .. } = shape { members as usize } else { 1 };
        let received = vec![ReceivedNumbers::default(); pairs];
        let next_expected = vec![0; pairs * members];
        Self { shape, received, next_expected, deliveries: 0 }
    }

    /// Records the delivery of a message that is known to have been sent.
    #[inline]
    pub fn record(
        &mut self,
        subscriber: u32,
        publisher: u32,
        number: u64,
    ) -> Result<(), SequenceError> {
        let fail = |violation| Err(SequenceError { violation, subscriber, publisher, number });
        let (copy, order_index) = match self.shape {
            Shape::Pairs(_) if subscriber != publisher => {
                return fail(Violation::Stray);
            }
            Shape::Pairs(_) | Shape::FanOut(_) => (subscriber, subscriber),
            Shape::FanIn(_) => (publisher, publisher),
            Shape::Shared { groups, members, .. } => (
                publisher * groups + subscriber % groups,
                publisher * groups * members + subscriber,
            ),
        };
        if !self.received[copy as usize].insert(number) {
            return fail(Violation::Repeated);
        }
        let next_expected = &mut self.next_expected[order_index as usize];
        if number < *next_expected {
            return fail(Violation::Reordered { after: *next_expected - 1 });
        }
        *next_expected = number + 1;
        self.deliveries += 1;
        Ok(())
    }

    /// Returns the number of the first message that some recipient still lacks.
    pub fn first_missing(&self, publisher: u32) -> u64 {
        let copies = self.shape.copies() as usize;
        let received = &self.received[publisher as usize * copies..][..copies];
        received.iter().map(|numbers| numbers.first_missing).min().unwrap_or(0)
    }
}

impl ReceivedNumbers {
    /// Records `number`, and returns whether it is new.
    #[inline]
    fn insert(&mut self, number: u64) -> bool {
        if number == self.first_missing && self.beyond.is_empty() {
            self.first_missing += 1;
            return true;
        }
        let Some(offset) = number.checked_sub(self.first_missing) else { return false };
        let offset = offset as usize;
        if offset >= self.beyond.len() {
            self.beyond.resize(offset + 1, false);
        }
        let is_new = !std::mem::replace(&mut self.beyond[offset], true);
        while self.beyond.front() == Some(&true) {
            self.beyond.pop_front();
            self.first_missing += 1;
        }
        is_new
    }
}

impl fmt::Display for SequenceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { violation, subscriber, publisher, number } = self;
        let delivery =
            format!("message {number} of publisher {publisher} reached subscriber {subscriber}");
        match violation {
            Violation::Stray => write!(f, "stray: {delivery} whose filter does not match it"),
            Violation::Repeated => {
                write!(f, "repeated: {delivery} when it had been delivered already")
            }
            Violation::Reordered { after } => {
                write!(f, "reordered: {delivery} after message {after}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_shares_messages_in_any_way_but_gets_each_once() {
        let mut sequences =
            SequenceChecker::new(Shape::Shared { publishers: 2, groups: 2, members: 2 });
        for (subscriber, number) in [(0, 1), (0, 3), (2, 0), (1, 0), (1, 1), (3, 2)] {
            sequences.record(subscriber, 1, number).unwrap();
        }
        assert_eq!((sequences.first_missing(0), sequences.first_missing(1)), (0, 2));
        assert_eq!(sequences.record(2, 1, 3).unwrap_err().violation, Violation::Repeated);
        assert_eq!(
            sequences.record(0, 1, 2).unwrap_err().violation,
            Violation::Reordered { after: 3 }
        );
    }

    #[test]
    fn another_pairs_message_is_a_stray() {
        let error = SequenceChecker::new(Shape::Pairs(2)).record(0, 1, 0).unwrap_err();
        assert_eq!(error.violation, Violation::Stray);
    }
}
