//! The topics of a flow, `PREFIX/f/PUBLISHER/KEY/v`, and filters that come close to them.

use crate::bench::payload::{hex_digits, mix};

pub struct Topics {
    /// `PREFIX/f`.
    root: String,
    publishers: u32,
    /// How many topics each publisher has.
    keys: u32,
    /// The buffer for the topic that `of` returns.
    topic: Vec<u8>,
}

impl Topics {
    /// `count` is rounded up, so that all publishers have equally many.
    pub fn new(prefix: &str, publishers: u32, count: u32) -> Self {
        let root = format!("{prefix}/f");
        let topic = format!("{root}/000000/000000/v").into_bytes();
        Self { root, publishers, keys: count.div_ceil(publishers).max(1), topic }
    }

    /// Returns a message's topic. It follows from the message's number, so a subscriber can check it.
    #[inline]
    pub fn of(&mut self, publisher: u32, number: u64) -> &[u8] {
        let random = mix(mix(number) ^ u64::from(publisher)) >> 32;
        let key = ((random * u64::from(self.keys)) >> 32) as u32;
        let levels = &mut self.topic[self.root.len()..][..14];
        levels[1..7].copy_from_slice(&hex_digits(publisher));
        levels[8..].copy_from_slice(&hex_digits(key));
        &self.topic
    }

    pub fn filter_for(&self, publisher: u32) -> String {
        format!("{}/{publisher:06x}/{}/v", self.root, if self.keys == 1 { "000000" } else { "+" })
    }

    pub fn filter_for_all(&self) -> String {
        format!("{}/+/+/v", self.root)
    }

    /// Returns a generator of distinct wildcard filters. A broker can only tell at their last levels
    /// that they match none of the flow's topics.
    pub fn near_misses(&self) -> impl Fn(u32) -> String + use<> {
        let root = self.root.clone();
        let publishers = self.publishers;
        move |number| {
            let publisher = number % publishers;
            let key = number / publishers;
            match (publisher + key) % 4 {
                0 => format!("{root}/+/{key:06x}/{publisher:06x}/#"),
                1 => format!("{root}/{publisher:06x}/{key:06x}/x/#"),
                _ => format!("{root}/{publisher:06x}/{key:06x}/+/x"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn topics_and_filters_are_as_many_as_asked_for() {
        let mut topics = Topics::new("p", 4, 1000);
        let drawn: HashSet<_> =
            (0..40_000).map(|n| topics.of(n % 4, (n / 4).into()).to_vec()).collect();
        assert_eq!(drawn.len(), 1000);
        assert_eq!((0..1000).map(topics.near_misses()).collect::<HashSet<_>>().len(), 1000);
    }
}
