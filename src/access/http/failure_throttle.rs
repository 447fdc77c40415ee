use parking_lot::Mutex;
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Counts a service's failures, so that a storm of logins makes one log line and not thousands.
#[derive(Default)]
pub struct FailureThrottle(Mutex<Unlogged>);

#[derive(Default)]
struct Unlogged {
    since: Option<Instant>,
    failures: u64,
}

impl FailureThrottle {
    /// Counts a failure. If a log line is due, returns the number of failures since the last line.
    pub fn note(&self, now: Instant) -> Option<u64> {
        let mut unlogged = self.0.lock();
        unlogged.failures += 1;
        if unlogged.since.is_some_and(|then| now.duration_since(then) < LOG_INTERVAL) {
            return None;
        }
        unlogged.since = Some(now);
        Some(std::mem::take(&mut unlogged.failures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_between_lines_are_counted() {
        let failures = FailureThrottle::default();
        let start = Instant::now();
        let lines = [0, 1, 9, 10].map(|at| failures.note(start + Duration::from_secs(at)));
        assert_eq!(lines, [Some(1), None, None, Some(3)]);
    }
}
