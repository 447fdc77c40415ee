//! When each message of a fixed rate is meant to be sent. Publishers take turns.

use crate::bench::BenchReport;
use crate::bench::report::histogram;
use hdrhistogram::Histogram;
use std::ops::Range;
use std::time::Duration;

/// `epoll` sleeps for whole milliseconds, and a little longer than it is asked to.
const SLEEP_ERROR: Duration = Duration::from_millis(2);
const LATENESS_ALLOWED: Duration = Duration::from_millis(1);

pub struct Schedule {
    start_ns: u64,
    gap_ns: f64,
    publishers: u64,
    total: u64,
    /// How many messages, of all publishers, have become due.
    pub due: u64,
    spins: bool,
    /// How long after its time we noticed that a message was due. The broker has no part in that.
    lateness_ns: Histogram<u64>,
}

impl Schedule {
    pub fn new(start_ns: u64, per_s: u32, length: Duration, publishers: u32, spins: bool) -> Self {
        Self {
            start_ns,
            gap_ns: 1e9 / f64::from(per_s),
            publishers: publishers.into(),
            total: crate::bench::due(per_s, length).max(1),
            due: 0,
            spins,
            lateness_ns: histogram(),
        }
    }

    /// Returns the publishers that have more to send.
    pub fn advance(
        &mut self,
        now_ns: u64,
        measured_from_ns: u64,
    ) -> impl Iterator<Item = u32> + use<> {
        let reached = (now_ns.saturating_sub(self.start_ns) as f64 / self.gap_ns) as u64 + 1;
        let fresh: Range<u64> = self.due..reached.min(self.total);
        self.due = fresh.end;
        for turn in fresh.clone() {
            let time_ns = self.time_of_turn(turn);
            if time_ns >= measured_from_ns {
                self.lateness_ns.saturating_record(now_ns.saturating_sub(time_ns));
            }
        }
        let publishers = self.publishers;
        fresh.take(publishers as usize).map(move |turn| (turn % publishers) as u32)
    }

    pub fn due_from(&self, publisher: u32) -> u64 {
        self.due.saturating_sub(publisher.into()).div_ceil(self.publishers)
    }

    #[inline]
    pub fn time_ns(&self, publisher: u32, number: u64) -> u64 {
        self.time_of_turn(number * self.publishers + u64::from(publisher))
    }

    /// Returns how long the generator may sleep.
    pub fn max_sleep(&self, now_ns: u64) -> Duration {
        let max_sleep = Duration::from_nanos(self.time_of_turn(self.due).saturating_sub(now_ns));
        if self.spins { max_sleep.saturating_sub(SLEEP_ERROR) } else { max_sleep }
    }

    pub fn report(&self, report: &mut BenchReport) {
        report.add_quantiles("late", &self.lateness_ns);
        let late = Duration::from_nanos(self.lateness_ns.value_at_quantile(0.999));
        if late > LATENESS_ALLOWED + if self.spins { Duration::ZERO } else { SLEEP_ERROR } {
            report.warn(format!(
                "the generator fell behind by {late:.1?} at p99.9, which is part of the latencies; \
                 give it a core of its own, or lower --rate or --clients"
            ));
        }
    }

    #[inline]
    fn time_of_turn(&self, turn: u64) -> u64 {
        self.start_ns + (turn as f64 * self.gap_ns) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_stall_moves_no_send_time_and_is_reported() {
        let mut schedule = Schedule::new(0, 1000, Duration::from_secs(1), 3, true);
        assert_eq!(schedule.advance(MS, 0).collect::<Vec<_>>(), [0, 1]);
        assert_eq!(schedule.advance(100 * MS, 0).collect::<Vec<_>>(), [2, 0, 1]);
        assert_eq!([0, 1, 2].map(|publisher| schedule.due_from(publisher)), [34, 34, 33]);
        assert_eq!(schedule.time_ns(2, 1), 5 * MS);
        let mut report = BenchReport::default();
        schedule.report(&mut report);
        assert!(report.to_string().contains("fell behind by 98."), "{report}");
    }

    #[test]
    fn a_punctual_generator_gives_no_warning() {
        let mut schedule = Schedule::new(0, 1000, Duration::from_secs(1), 1, true);
        let sent: usize = (0..2000).map(|at| schedule.advance(at * MS + 9, 0).count()).sum();
        let mut report = BenchReport::default();
        schedule.report(&mut report);
        assert_eq!((sent, report.to_string().contains("warning")), (1000, false));
    }
}
