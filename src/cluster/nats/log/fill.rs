//! Keeps what counts out of the places where a replica may hold something else.
//!
//! A lost leader may keep each message that it left unanswered, in place of one that follows. So as
//! many that mean nothing come first: repeats of the author's fence.

use super::sender::{RETRY, Sender};
use crate::cluster::nats::api::{self, Ack, PATIENCE};
use async_nats::HeaderMap;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::sleep;

/// More than what is in flight, and the probes of the 20 s for which a deposed leader takes them.
pub const FILLERS_MAX: u64 = 128;

impl Sender<'_> {
    /// One at a time, since it is entries of Raft that are replaced, and each can hold a batch.
    pub(super) async fn fill(&mut self, unanswered: u64) {
        let (nats, subject) = (&self.place.nats, &self.place.subject);
        let mut left = unanswered.min(FILLERS_MAX);
        while left > 0 {
            let filler = self.cursor.author.fence();
            let answer = nats.request(subject.to_string(), HeaderMap::new(), filler, PATIENCE);
            if let Ok(Some(answer)) = answer.await
                && let Ok(Ok(Ack { seq, .. })) = api::parse(&answer)
            {
                self.judged += u64::from(seq == self.judged + 1);
                left -= 1;
            } else {
                left = FILLERS_MAX.min(left + 1);
                sleep(RETRY).await;
            }
        }
    }

    /// Asks for a compaction, after which no replica needs anything from before.
    pub(super) fn doubt(&self) {
        self.outbox.is_in_doubt.store(true, Relaxed);
    }
}
