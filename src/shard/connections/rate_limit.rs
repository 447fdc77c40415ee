//! A connection's limits on how fast it publishes.

use super::{Connections, Handled, Pause};
use crate::access::{ClientLimits, OverRate};
use crate::model::{EndReason, TokenBucket};
use crate::shard::keys::ConnectionSlot;

pub(super) struct RateLimit {
    messages: Option<TokenBucket>,
    bytes: Option<TokenBucket>,
    over: OverRate,
}

impl RateLimit {
    pub fn new(limits: ClientLimits, now_ms: u64) -> Option<Self> {
        let messages =
            limits.messages_per_second.map(|rate| TokenBucket::new(rate.get().into(), now_ms));
        let bytes = limits.bytes_per_second.map(|rate| TokenBucket::new(rate.get() as u64, now_ms));
        let over = limits.over_rate.unwrap_or_default();
        (messages.is_some() || bytes.is_some()).then_some(Self { messages, bytes, over })
    }

    /// Returns the reason that names the limit which has been passed.
    fn excess(&mut self, now_ms: u64) -> EndReason {
        if let Some(messages) = &mut self.messages
            && messages.wait_ms(1, now_ms) > 0
        {
            return EndReason::RateExceeded(messages.per_second(), "messages");
        }
        EndReason::RateExceeded(self.bytes.map_or(0, |bytes| bytes.per_second()), "bytes")
    }

    /// Returns how long a message of this size would have to wait.
    fn wait_ms(&mut self, bytes: usize, now_ms: u64) -> u64 {
        let wait = |bucket: &mut Option<TokenBucket>, cost| {
            bucket.as_mut().map_or(0, |bucket| bucket.wait_ms(cost, now_ms))
        };
        wait(&mut self.messages, 1).max(wait(&mut self.bytes, bytes))
    }
}

impl Connections {
    #[inline]
    pub fn has_rate_limit(&self, slot: ConnectionSlot) -> bool {
        self[slot].extra.as_ref().is_some_and(|extra| extra.rate_limit.is_some())
    }

    /// Charges a PUBLISH of `bytes` to the connection's rates. After a pause, its timer has to be set.
    pub fn charge_rate(&mut self, slot: ConnectionSlot, bytes: usize, now_ms: u64) -> Handled {
        let Some(extra) = &mut self.get_mut(slot).extra else { return Ok(None) };
        let Some(limit) = &mut extra.rate_limit else { return Ok(None) };
        if limit.wait_ms(bytes, now_ms) > 0 && limit.over == OverRate::Disconnect {
            return Err(limit.excess(now_ms));
        }
        if let Some(bucket) = &mut limit.messages {
            bucket.take(1);
        }
        if let Some(bucket) = &mut limit.bytes {
            bucket.take(bytes);
        }
        let wait_ms = limit.wait_ms(0, now_ms);
        if wait_ms == 0 || limit.over != OverRate::Slow {
            return Ok(None);
        }
        extra.resume_at_ms = Some(now_ms + wait_ms);
        Ok(Some(Pause::Rate))
    }

    /// Releases a connection that is within its rates again.
    pub(super) fn end_rate_pause(&mut self, slot: ConnectionSlot, now_ms: u64) {
        if let Some(extra) = &mut self.get_mut(slot).extra
            && extra.resume_at_ms.take_if(|at_ms| *at_ms <= now_ms).is_some()
        {
            self.release(self.key(slot), Pause::Rate);
        }
    }
}
