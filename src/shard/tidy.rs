//! Gives back the memory that a burst of clients, subscriptions or messages has left in the tables.

use super::Shard;
use super::timers::Chore;

/// From the first thing that leaves to the tidying.
const DELAY_MS: u64 = 10_000;
/// A table stays large while an entry at its end lives on. It is then looked at ever more rarely.
const RETRY_MS_MAX: u64 = 600_000;

#[derive(Default)]
pub struct Tidying {
    retry_ms: u64,
    next_retry_ms: u64,
}

impl Shard {
    #[inline]
    pub(super) fn tidy_later(&mut self) {
        self.timers.schedule(Chore::Tidy, self.now.ms + DELAY_MS);
    }

    pub(super) fn tidy(&mut self) {
        self.outboxes.shrink();
        self.flows.shrink();
        self.effects.shrink_to(1024);
        self.hungry.shrink_to(1024);
        self.transmit.shrink();
        self.routes.iter_mut().for_each(|routes| routes.tidy());
        self.shared.interest.tidy();
        if self.now.ms >= self.tidying.next_retry_ms {
            let sparse = [self.connections.tidy(), self.sessions.tidy(), self.audiences.tidy()];
            let retry_ms = (2 * self.tidying.retry_ms).clamp(DELAY_MS, RETRY_MS_MAX);
            self.tidying.retry_ms = if sparse.contains(&true) { retry_ms } else { 0 };
            self.tidying.next_retry_ms = self.now.ms + self.tidying.retry_ms;
        }
        if self.tidying.retry_ms > 0 {
            self.timers.schedule(Chore::Tidy, self.tidying.next_retry_ms);
        }
        self.wants_shrink = true;
    }

    /// Whether the driver should shrink its own tables, since the last call.
    pub fn take_shrink(&mut self) -> bool {
        std::mem::take(&mut self.wants_shrink)
    }
}
