use parking_lot::Mutex;
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_secs(10);

/// Counts a service's failures, so that a storm of logins makes one log line and not thousands.
#[derive(Default)]
pub struct Outage(Mutex<(Option<Instant>, u64)>);

impl Outage {
    /// If a line is due, the number of failures since the last, with this one.
    pub fn note(&self, now: Instant) -> Option<u64> {
        let (logged_at, failures) = &mut *self.0.lock();
        *failures += 1;
        if logged_at.is_some_and(|then| now.duration_since(then) < QUIET) {
            return None;
        }
        *logged_at = Some(now);
        Some(std::mem::take(failures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_between_lines_are_counted() {
        let (outage, start) = (Outage::default(), Instant::now());
        let lines = [0, 1, 9, 10].map(|at| outage.note(start + Duration::from_secs(at)));
        assert_eq!(lines, [Some(1), None, None, Some(3)]);
    }
}
