//! What a session's filters count for against `limits.filter_bytes`.

use crate::topic::TopicFilter;
use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

/// About what one node of the filter tree takes.
const BLOCK_BYTES: usize = 64;

const BLOCK_WORK: usize = 1024;

/// A number of blocks. It bounds both the memory of a client's filters and the nodes that they make a
/// match visit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FilterWeight(u32);

impl FilterWeight {
    /// Counts the text, and a node for each level of a filter with a wildcard.
    pub fn of(filter: TopicFilter) -> Self {
        let nodes = if filter.has_wildcard() { filter.levels().count() } else { 0 };
        Self((filter.as_str().len().div_ceil(BLOCK_BYTES) + nodes) as u32)
    }

    /// Returns what it counts for in a turn to add the filter to the index, or to remove it.
    pub fn work(self) -> usize {
        self.0 as usize * BLOCK_WORK
    }

    pub fn bytes(self) -> usize {
        self.0 as usize * BLOCK_BYTES
    }
}

impl AddAssign for FilterWeight {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for FilterWeight {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Sum for FilterWeight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        Self(weights.map(|weight| weight.0).sum())
    }
}
