//! Makes group commits larger under load, for a disk whose syncs cost much CPU. It does no I/O.
//!
//! A sync starts at once unless the last few have each ended with the records of several requests
//! waiting for the next.

use std::time::Duration;

/// After this many syncs without a break, the log counts as busy.
const BUSY_SYNCS: u32 = 4;
/// Less than this may be the steps of one request, such as a takeover, which overlap too.
const BUSY_BYTES: usize = 512;
const PAUSE_MAX: Duration = Duration::from_millis(10);
/// A commit of this size costs for its bytes, and would not gain by growing.
const FULL_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct CommitPacer {
    unbroken_syncs: u32,
}

impl CommitPacer {
    /// Returns how long to gather records after a sync that took `sync_time`. It is no longer than
    /// that, so a busy log's latency grows by a third on average.
    pub fn pause_after(
        &mut self,
        sync_time: Duration,
        is_awaited: bool,
        unwritten_bytes: usize,
    ) -> Duration {
        let is_busy = is_awaited && unwritten_bytes >= BUSY_BYTES;
        self.unbroken_syncs = if is_busy { self.unbroken_syncs.saturating_add(1) } else { 0 };
        let is_worthwhile = self.unbroken_syncs >= BUSY_SYNCS && unwritten_bytes < FULL_BYTES;
        if is_worthwhile { sync_time.min(PAUSE_MAX) } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC: Duration = Duration::from_millis(2);

    #[test]
    fn only_a_busy_log_with_small_commits_pauses_and_never_for_long() {
        let mut pacer = CommitPacer::default();
        for _ in 0..100 {
            for is_awaited in [true, true, false] {
                assert_eq!(pacer.pause_after(SYNC, is_awaited, BUSY_BYTES), Duration::ZERO);
            }
        }
        for _ in 0..100 {
            assert_eq!(pacer.pause_after(SYNC, true, BUSY_BYTES - 1), Duration::ZERO);
        }
        let pauses = [(); 5].map(|()| pacer.pause_after(SYNC, true, BUSY_BYTES).as_millis());
        assert_eq!(pauses, [0, 0, 0, 2, 2]);
        assert_eq!(pacer.pause_after(Duration::from_secs(9), true, BUSY_BYTES), PAUSE_MAX);
        assert_eq!(pacer.pause_after(SYNC, true, FULL_BYTES), Duration::ZERO);
        assert_eq!(pacer.pause_after(SYNC, false, 0), Duration::ZERO);
        assert_eq!(pacer.pause_after(SYNC, true, BUSY_BYTES), Duration::ZERO);
    }
}
