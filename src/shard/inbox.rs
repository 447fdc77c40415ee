//! Batches from other shards that have not been handled. One that fans out widely takes several turns.

use super::links::Batch;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Inbox(VecDeque<WaitingBatch>);

pub struct WaitingBatch {
    pub batch: Box<Batch>,
    /// How far its bytes have been read.
    pub offset: usize,
    pub since_ms: u64,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns when the first batch came.
    pub fn waiting_since_ms(&self) -> Option<u64> {
        self.0.front().map(|waiting| waiting.since_ms)
    }

    pub fn push(&mut self, batch: Box<Batch>, now_ms: u64) {
        self.0.push_back(WaitingBatch { batch, offset: 0, since_ms: now_ms });
    }

    pub fn pop(&mut self) -> Option<WaitingBatch> {
        self.0.pop_front()
    }

    /// Returns a batch that is not finished to the front.
    pub fn put_back(&mut self, waiting: WaitingBatch) {
        self.0.push_front(waiting);
    }
}
