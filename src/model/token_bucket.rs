/// A token bucket that holds one second's worth, and can go into debt.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    per_second: i64,
    /// In thousandths, so that each millisecond adds `per_second`.
    level: i64,
    at_ms: u64,
}

impl TokenBucket {
    pub fn new(per_second: u64, now_ms: u64) -> Self {
        let per_second = per_second.clamp(1, 1 << 40) as i64;
        Self { per_second, level: per_second * 1000, at_ms: now_ms }
    }

    pub fn per_second(&self) -> u64 {
        self.per_second as u64
    }

    /// Returns how long until `cost` is there, or a full bucket if that is less.
    #[inline]
    pub fn wait_ms(&mut self, cost: usize, now_ms: u64) -> u64 {
        let passed_ms = now_ms.saturating_sub(self.at_ms) as i64;
        let earned = passed_ms.saturating_mul(self.per_second);
        self.level = self.level.saturating_add(earned).min(self.per_second * 1000);
        self.at_ms = self.at_ms.max(now_ms);
        let lacking = (cost as i64).min(self.per_second) * 1000 - self.level;
        (lacking.max(0) as u64).div_ceil(self.per_second as u64)
    }

    #[inline]
    pub fn take(&mut self, cost: usize) {
        self.level = self.level.saturating_sub(cost as i64 * 1000);
    }
}
