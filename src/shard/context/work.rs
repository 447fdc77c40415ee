//! Meters the work of a turn, so that no client can make one long.

/// How much one connection, or the mailbox, may cause in one turn: bytes copied, plus a charge for
/// each delivery. It comes to a few milliseconds.
pub const SHARE_OF_TURN: usize = 16 << 20;

/// What it counts for to add or remove one subscription.
pub const FILTER_WORK: usize = 8192;

/// After this much work the output is written before more is read, while it is still in the cache.
const FLUSH_WORK: usize = 512 << 10;

#[derive(Default)]
pub struct WorkMeter {
    total: usize,
    at_turn_start: usize,
    at_last_flush: usize,
}

/// One source's share of a turn, counted from when it was made.
#[derive(Clone, Copy)]
pub struct Share {
    ends_at: usize,
}

impl WorkMeter {
    #[inline(always)]
    pub fn add(&mut self, work: usize) {
        self.total += work;
    }

    /// Returns all work since the shard started.
    #[inline(always)]
    pub fn total(&self) -> usize {
        self.total
    }

    #[inline(always)]
    pub fn new_share(&self) -> Share {
        Share { ends_at: self.total + SHARE_OF_TURN }
    }

    #[inline(always)]
    pub fn has_spent(&self, share: Share) -> bool {
        self.total > share.ends_at
    }

    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.total - self.at_turn_start > SHARE_OF_TURN
    }

    #[inline]
    pub fn is_flush_due(&self) -> bool {
        self.total - self.at_last_flush > FLUSH_WORK
    }

    pub(super) fn begin_turn(&mut self) {
        self.at_turn_start = self.total;
    }

    pub(super) fn note_flush(&mut self) {
        self.at_last_flush = self.total;
    }
}
