/// The time of one turn of a shard's loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic, from an arbitrary start. Timers use this.
    pub ms: u64,
    /// Since 1970. Whatever is stored or published uses this.
    pub wall_us: u64,
}

/// A time of the monotonic clock, or never. `NEVER` sorts last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn at(ms: u64) -> Self {
        Self(ms)
    }

    #[inline]
    pub fn ms(self) -> Option<u64> {
        (self != Self::NEVER).then_some(self.0)
    }

    #[inline]
    pub fn has_passed(self, now_ms: u64) -> bool {
        self.0 <= now_ms
    }

    /// Returns the time until it, which is 0 once it has passed.
    pub fn left_ms(self, now_ms: u64) -> u64 {
        self.0.saturating_sub(now_ms)
    }

    /// Returns the time since it, which is 0 until it has passed.
    pub fn late_ms(self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.0)
    }
}

impl Default for Deadline {
    fn default() -> Self {
        Self::NEVER
    }
}

impl From<Option<u64>> for Deadline {
    #[inline]
    fn from(ms: Option<u64>) -> Self {
        ms.map_or(Self::NEVER, Self)
    }
}

impl Now {
    #[inline]
    pub fn wall_ms(self) -> u64 {
        self.wall_us / 1000
    }

    /// Returns the monotonic time at which a wall-clock deadline falls, or now if it has passed.
    pub fn monotonic(self, wall_ms: u64) -> u64 {
        self.ms.saturating_add(wall_ms.saturating_sub(self.wall_ms()))
    }
}

/// Returns the system's clock, for the threads that drive the core.
pub fn wall_us() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}

/// Returns the system's clock, in milliseconds since 1970.
pub fn wall_ms() -> u64 {
    wall_us() / 1000
}
