use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Each bucket's bound is four times the one before: 4 µs to 17 s. One more is unbounded.
const BOUNDS: usize = 12;

/// How long something takes.
#[derive(Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDS + 1],
    total_ns: AtomicU64,
}

/// A histogram as read, or the sum of several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    counts: [u64; BOUNDS + 1],
    pub total: Duration,
}

impl Histogram {
    #[inline]
    pub fn observe(&self, time: Duration) {
        let ns = time.as_nanos() as u64;
        let bucket = (ns.saturating_sub(1) / 1000).max(1).ilog2() as usize / 2;
        self.buckets[bucket.min(BOUNDS)].fetch_add(1, Relaxed);
        self.total_ns.fetch_add(ns, Relaxed);
    }

    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.observe(start.elapsed());
        result
    }

    pub fn read(&self) -> Timings {
        let counts = self.buckets.each_ref().map(|bucket| bucket.load(Relaxed));
        Timings { counts, total: Duration::from_nanos(self.total_ns.load(Relaxed)) }
    }
}

impl Timings {
    /// Each bound in seconds, with how many took up to that long and longer than the one before.
    pub fn buckets(self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = (1..=BOUNDS as i32).map(|power| 4_f64.powi(power) / 1e6);
        bounds.chain([f64::INFINITY]).zip(self.counts)
    }
}

impl std::iter::Sum for Timings {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            counts: std::array::from_fn(|at| sum.counts[at] + one.counts[at]),
            total: sum.total + one.total,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_whose_bound_is_not_below_it() {
        for (ns, bound) in [(0, 4e-6), (4000, 4e-6), (4001, 16e-6), (1_024_000, 1.024e-3)] {
            let histogram = Histogram::default();
            histogram.observe(Duration::from_nanos(ns));
            assert_eq!(histogram.read().buckets().find(|bucket| bucket.1 == 1), Some((bound, 1)));
        }
        let histogram = Histogram::default();
        histogram.observe(Duration::from_secs(3600));
        assert_eq!(histogram.read().buckets().last(), Some((f64::INFINITY, 1)));
    }
}
