//! Meters the work of a turn, so that no client can make one long.
//!
//! Work is counted in bytes copied, and all else is charged as the bytes that could be copied in the
//! same time: about four to a nanosecond. Reading and each [`Activity`] have a share of every turn, so
//! none of them can starve another.

use std::cell::Cell;

/// How much one connection, or one activity, may cause in one turn. It comes to a few milliseconds.
const SHARE_OF_TURN: usize = 16 << 20;

/// What it counts for to add or remove one subscription.
pub const FILTER_WORK: usize = 8192;

/// What it counts for to put a message in a queue or a backlog, with its record in the log.
pub const QUEUE_WORK: usize = 1024;

/// After this much work the output is written before more is read, while it is still in the cache.
const FLUSH_WORK: usize = 512 << 10;

/// What a turn does besides reading sockets.
#[derive(Clone, Copy)]
pub enum Activity {
    /// Handling batches from other shards.
    Batches,
    /// Handling what has come from the cluster.
    Ingress,
    /// Handling the input of connections whose pauses are over.
    Resuming,
    Timers,
    /// Sending what waits in queues.
    Sending,
}

#[derive(Default)]
pub struct WorkMeter {
    total: Cell<usize>,
    /// The total from which this turn's reading counts. The work of activities moves it on.
    reading_from: usize,
    at_last_flush: usize,
    this_turn: [usize; Activity::Sending as usize + 1],
}

/// An amount of work, counted from when it was made.
#[derive(Clone, Copy)]
pub struct Share {
    ends_at: usize,
}

/// One stretch of an activity, which [`WorkMeter::finish`] ends.
#[must_use]
pub struct Run {
    activity: Activity,
    began_at: usize,
    /// What the activity had left of this turn.
    pub share: Share,
}

impl WorkMeter {
    #[inline(always)]
    pub fn add(&self, work: usize) {
        self.total.set(self.total.get() + work);
    }

    /// Returns one connection's share of a turn.
    #[inline(always)]
    pub fn new_share(&self) -> Share {
        self.share_of(SHARE_OF_TURN)
    }

    #[inline(always)]
    pub fn share_of(&self, work: usize) -> Share {
        Share { ends_at: self.total.get() + work }
    }

    /// Returns an equal part of a turn's share for one of `takers`, or `least` if that is more.
    #[inline]
    pub fn part_of_share(&self, takers: usize, least: usize) -> Share {
        self.share_of(least.max(SHARE_OF_TURN / takers))
    }

    #[inline(always)]
    pub fn has_spent(&self, share: Share) -> bool {
        self.total.get() >= share.ends_at
    }

    #[inline]
    pub fn begin(&self, activity: Activity) -> Run {
        let left = SHARE_OF_TURN.saturating_sub(self.this_turn[activity as usize]);
        Run { activity, began_at: self.total.get(), share: self.share_of(left) }
    }

    #[inline]
    pub fn finish(&mut self, run: Run) {
        let work = self.total.get() - run.began_at;
        self.this_turn[run.activity as usize] += work;
        self.reading_from += work;
    }

    /// Returns whether reading has had its share of this turn.
    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.total.get() > self.reading_from + SHARE_OF_TURN
    }

    #[inline]
    pub fn is_flush_due(&self) -> bool {
        self.total.get() - self.at_last_flush > FLUSH_WORK
    }

    pub(super) fn begin_turn(&mut self) {
        self.reading_from = self.total.get();
        self.this_turn.fill(0);
    }

    pub(super) fn note_flush(&mut self) {
        self.at_last_flush = self.total.get();
    }
}
