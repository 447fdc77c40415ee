/// The time of one turn of a shard's loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic, from an arbitrary start. Timers use this.
    pub ms: u64,
    /// Since 1970. Whatever is stored or published uses this.
    pub wall_us: u64,
}

impl Now {
    #[inline]
    pub fn wall_ms(self) -> u64 {
        self.wall_us / 1000
    }

    /// The monotonic time at which a wall-clock deadline falls, or now if it has passed.
    pub fn monotonic(self, wall_ms: u64) -> u64 {
        self.ms.saturating_add(wall_ms.saturating_sub(self.wall_ms()))
    }
}

/// The system's clock, for the threads that drive the core.
pub fn wall_us() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)
}
