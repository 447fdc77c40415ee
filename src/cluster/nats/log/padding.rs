//! Keeps valid entries out of the sequences where a diverged replica may hold something else.
//!
//! A lost leader may keep each message that it left unanswered, in place of one that follows. So
//! the writer first sends as many entries of padding, which are repeats of its fence.

use super::sender::{LogSender, RETRY};
use crate::cluster::nats::api::{self, API_TIMEOUT, PubAck};
use async_nats::HeaderMap;
use std::sync::atomic::Ordering::Relaxed;
use tokio::time::sleep;

/// More than what is in flight, and the probes of the 20 s for which a deposed leader takes them.
pub const PADDING_MAX: u64 = 128;

impl LogSender<'_> {
    /// Sends the padding one message at a time, since it is Raft entries that are replaced, and
    /// each can hold a batch.
    pub(super) async fn pad(&mut self, unanswered: u64) {
        let nats = &self.log_stream.nats;
        let subject = &self.log_stream.subject;
        let mut left = unanswered.min(PADDING_MAX);
        while left > 0 {
            let padding = self.cursor.writer.fence();
            let answer = nats.request(subject.to_string(), HeaderMap::new(), padding, API_TIMEOUT);
            if let Ok(Some(answer)) = answer.await
                && let Ok(Ok(PubAck { seq, .. })) = api::parse(&answer)
            {
                self.validated += u64::from(seq == self.validated + 1);
                left -= 1;
            } else {
                left = PADDING_MAX.min(left + 1);
                sleep(RETRY).await;
            }
        }
    }

    /// Asks for a compaction, after which no replica needs anything from before.
    pub(super) fn request_repair(&self) {
        self.outbox.needs_repair.store(true, Relaxed);
    }
}
