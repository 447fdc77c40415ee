use super::ConnectSettings;
use std::time::Duration;

/// A connection that ends sooner does not reset the backoff. Otherwise two clients with one id
/// would take over from each other at full speed.
const STABLE: Duration = Duration::from_secs(10);

/// The waits between attempts to connect.
pub struct Backoff {
    min: Duration,
    max: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn new(connect: &ConnectSettings) -> Self {
        Self {
            min: connect.reconnect_min,
            max: connect.reconnect_max,
            ceiling: connect.reconnect_min,
        }
    }

    /// Returns the next wait. `lasted` is how long the last attempt stayed connected.
    pub fn next(&mut self, lasted: Duration) -> Duration {
        if lasted >= STABLE.min(self.max) {
            self.reset();
        }
        let wait = self.ceiling.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.ceiling = self.ceiling.saturating_mul(2).min(self.max);
        wait
    }

    pub fn reset(&mut self) {
        self.ceiling = self.min;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_with_jitter_and_start_again_after_a_stable_connection() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(&ConnectSettings::default());
        let mut waits = Vec::new();
        for ceiling in [1, 2, 4, 8, 16, 30, 30].map(Duration::from_secs) {
            let wait = backoff.next(Duration::from_secs(1));
            assert!((ceiling / 2..=ceiling).contains(&wait), "{wait:?} of {ceiling:?}");
            waits.push(wait);
        }
        assert_ne!(waits[5], waits[6]);
        assert!(backoff.next(STABLE) <= Duration::from_secs(1));
    }
}
