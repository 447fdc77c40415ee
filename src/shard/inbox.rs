//! Batches from other shards that have not been handled. One that fans out widely takes several turns.

use super::context::SHARE_OF_TURN;
use super::links::Batch;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Inbox {
    /// Each with how far its bytes have been read.
    batches: VecDeque<(Box<Batch>, usize)>,
    work_this_turn: usize,
}

impl Inbox {
    pub fn begin_turn(&mut self) {
        self.work_this_turn = 0;
    }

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

    /// Returns how much work batches may still cause in this turn.
    pub fn work_left(&self) -> usize {
        SHARE_OF_TURN.saturating_sub(self.work_this_turn)
    }

    pub fn charge(&mut self, work: usize) {
        self.work_this_turn += work;
    }
}
