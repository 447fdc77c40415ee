//! Who is owed which messages, and what has arrived.

use crate::bench::Outcome;
use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// So many publishers, each with a subscriber of its own.
    Pairs(u32),
    /// One publisher, and so many subscribers.
    FanOut(u32),
    /// So many publishers, and one subscriber.
    FanIn(u32),
    /// Each group gets every message once.
    Shared { publishers: u32, groups: u32, members: u32 },
}

/// Each publisher numbers its messages from 0.
pub struct Ledger {
    shape: Shape,
    /// For each publisher, one for each copy that it causes.
    lanes: Vec<Lane>,
    /// For each subscriber and publisher that it hears, one more than the highest number so far.
    heard: Vec<u64>,
    pub deliveries: u64,
}

/// One publisher's messages to one subscriber or group. Those behind a gap are noted, since a
/// group's members are read in any order, and since only the end tells lost from overtaken.
#[derive(Clone, Default)]
struct Lane {
    first_missing: u64,
    /// Whether each has arrived, from `first_missing` on.
    beyond: VecDeque<bool>,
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

    /// Deliveries for each message.
    pub fn copies(self) -> u32 {
        match self {
            Self::Pairs(_) | Self::FanIn(_) => 1,
            Self::FanOut(copies) | Self::Shared { groups: copies, .. } => copies,
        }
    }
}

impl Ledger {
    pub fn new(shape: Shape) -> Self {
        let lanes = (shape.publishers() * shape.copies()) as usize;
        let members = if let Shape::Shared { members, .. } = shape { members as usize } else { 1 };
        let (heard, lanes) = (vec![0; lanes * members], vec![Lane::default(); lanes]);
        Self { shape, lanes, heard, deliveries: 0 }
    }

    /// The message is one that was sent.
    #[inline]
    pub fn record(&mut self, subscriber: u32, publisher: u32, number: u64) -> Outcome {
        let wrong = |what: &str, how: &str| {
            Err(format!(
                "{what}: message {number} of publisher {publisher} reached subscriber {subscriber} {how}"
            ))
        };
        let (lane, hearer) = match self.shape {
            Shape::Pairs(_) if subscriber != publisher => {
                return wrong("stray", "whose filter does not match it");
            }
            Shape::Pairs(_) | Shape::FanOut(_) => (subscriber, subscriber),
            Shape::FanIn(_) => (publisher, publisher),
            Shape::Shared { groups, members, .. } => (
                publisher * groups + subscriber % groups,
                publisher * groups * members + subscriber,
            ),
        };
        if !self.lanes[lane as usize].insert(number) {
            return wrong("repeated", "when it had been delivered already");
        }
        let heard = &mut self.heard[hearer as usize];
        if number < *heard {
            return wrong("reordered", &format!("after message {}", *heard - 1));
        }
        *heard = number + 1;
        self.deliveries += 1;
        Ok(())
    }

    /// The number of the first message that some recipient still lacks.
    pub fn first_missing(&self, publisher: u32) -> u64 {
        let copies = self.shape.copies() as usize;
        let lanes = &self.lanes[publisher as usize * copies..][..copies];
        lanes.iter().map(|lane| lane.first_missing).min().unwrap_or(0)
    }
}

impl Lane {
    /// Whether it is new.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_shares_messages_in_any_way_but_gets_each_once() {
        let mut ledger = Ledger::new(Shape::Shared { publishers: 2, groups: 2, members: 2 });
        for (subscriber, number) in [(0, 1), (0, 3), (2, 0), (1, 0), (1, 1), (3, 2)] {
            ledger.record(subscriber, 1, number).unwrap();
        }
        assert_eq!((ledger.first_missing(0), ledger.first_missing(1)), (0, 2));
        assert!(ledger.record(2, 1, 3).unwrap_err().starts_with("repeated"));
        assert!(ledger.record(0, 1, 2).unwrap_err().starts_with("reordered"));
    }

    #[test]
    fn another_pairs_message_is_a_stray() {
        assert!(Ledger::new(Shape::Pairs(2)).record(0, 1, 0).unwrap_err().starts_with("stray"));
    }
}
