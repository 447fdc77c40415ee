//! Batches from other shards that have not been handled. One that fans out widely takes several turns.

use super::links::Batch;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Inbox {
    /// Each with how far its bytes have been read.
    batches: VecDeque<(Box<Batch>, usize)>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn push(&mut self, batch: Box<Batch>) {
        self.batches.push_back((batch, 0));
    }

    /// Returns the first batch, with how far its bytes have been read.
    pub fn pop(&mut self) -> Option<(Box<Batch>, usize)> {
        self.batches.pop_front()
    }

    /// Returns a batch that is not finished to the front.
    pub fn put_back(&mut self, batch: Box<Batch>, offset: usize) {
        self.batches.push_front((batch, offset));
    }
}
