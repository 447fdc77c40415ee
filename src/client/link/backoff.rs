use super::Terms;
use std::time::Duration;

/// A connection that ends sooner is no success: two clients with one id would fight at full speed.
const STABLE: Duration = Duration::from_secs(10);

/// The waits between attempts to connect.
pub struct Backoff {
    min: Duration,
    max: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn new(terms: &Terms) -> Self {
        Self { min: terms.reconnect_min, max: terms.reconnect_max, ceiling: terms.reconnect_min }
    }

    /// `lasted` is how long the attempt before stayed connected.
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
        let mut backoff = Backoff::new(&Terms::default());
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
