//! Meters the work of a turn, so that no client can make one long.
//!
//! Work is counted in bytes copied, and all else is charged as the bytes that could be copied in the
//! same time: about four to a nanosecond. Reading and each [`Activity`] have a share of every turn, so
//! none of them can starve another.

use std::cell::Cell;

/// How much one connection, or one activity, may cause in one turn. It comes to a few milliseconds.
const SHARE_OF_TURN: usize = 16 << 20;

/// What it counts for to add or remove one subscription, beside the size of its filter.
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
    /// Steps of long jobs, such as a reload or a shutdown.
    Jobs,
    /// Having the heaviest holders give memory back.
    Reclaiming,
    /// Sending what waits in queues. Beside its share it may do as much as all the rest of the turn,
    /// or queues would fill faster than they can be sent.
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

    /// Returns an equal part of what a run began with for one of `takers`, or `least` if that is more.
    #[inline]
    pub fn part_of(&self, run: &Run, takers: usize, least: usize) -> Share {
        self.share_of(least.max((run.share.ends_at - run.began_at) / takers))
    }

    #[inline(always)]
    pub fn has_spent(&self, share: Share) -> bool {
        self.total.get() >= share.ends_at
    }

    #[inline]
    pub fn begin(&self, activity: Activity) -> Run {
        let allowed = match activity {
            Activity::Sending => SHARE_OF_TURN + self.work_besides_sending(),
            _ => SHARE_OF_TURN,
        };
        let left = allowed.saturating_sub(self.this_turn[activity as usize]);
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

    /// Returns all work so far.
    #[cfg(feature = "internals")]
    pub fn total(&self) -> usize {
        self.total.get()
    }

    fn work_besides_sending(&self) -> usize {
        let activities: usize = self.this_turn[..Activity::Sending as usize].iter().sum();
        self.total.get() - self.reading_from + activities
    }

    pub(super) fn begin_turn(&mut self) {
        self.reading_from = self.total.get();
        self.this_turn.fill(0);
    }

    pub(super) fn note_flush(&mut self) {
        self.at_last_flush = self.total.get();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_for(meter: &mut WorkMeter, activity: Activity) -> usize {
        let run = meter.begin(activity);
        let left = run.share.ends_at - run.began_at;
        meter.finish(run);
        left
    }

    fn spend(meter: &mut WorkMeter, activity: Activity, work: usize) {
        let run = meter.begin(activity);
        meter.add(work);
        meter.finish(run);
    }

    #[test]
    fn an_activity_spends_its_own_share_and_has_it_back_in_the_next_turn() {
        let mut meter = WorkMeter::default();
        spend(&mut meter, Activity::Batches, 2 * SHARE_OF_TURN);
        assert_eq!(left_for(&mut meter, Activity::Batches), 0);
        assert_eq!(left_for(&mut meter, Activity::Timers), SHARE_OF_TURN);
        assert!(!meter.is_turn_spent());
        meter.begin_turn();
        assert_eq!(left_for(&mut meter, Activity::Batches), SHARE_OF_TURN);
    }

    #[test]
    fn sending_can_keep_up_with_all_that_the_turn_has_queued() {
        let mut meter = WorkMeter::default();
        meter.add(1000);
        spend(&mut meter, Activity::Batches, 200);
        spend(&mut meter, Activity::Sending, 30);
        assert_eq!(left_for(&mut meter, Activity::Sending), SHARE_OF_TURN + 1170);
    }
}
