//! The disk budget: when to compact, when to hold writes back, and when to refuse. It does no I/O.
//!
//! A compaction copies what is live before it frees anything, so the log has to stay below half of
//! the budget. Only a snapshot says how much is really live: the shards' estimate counts a shared
//! body many times. So a log that grows is compacted first, and is full if the snapshot is large.

use super::{DiskSpace, StoreSettings};
use crate::wal::StoreSpace;

// Levels, in percent of the budget.
/// A snapshot of this size makes the store full.
const CAPACITY: u64 = 30;
/// A log of this size is compacted.
const COMPACT: u64 = 33;
/// At this size writes wait for the compaction.
const HOLD: u64 = 37;
/// At this size, with what is not yet written, the store is full whatever is live.
const REFUSE: u64 = 43;
/// A snapshot of this size has spent the reserve.
const RESERVE_SPENT: u64 = 45;
/// [`HOLD`] for a store that is full, and so gets only what cannot be refused.
const HOLD_WHEN_FULL: u64 = 47;
/// At this size, with what is not yet written, the reserve is spent whatever is live.
const LIMIT: u64 = 49;

/// What the default budget takes of the space that the log could have.
const DEFAULT_SHARE: u64 = 80;
/// For a disk that does not know its size. It is exact as a JSON number.
const UNLIMITED_BYTES: u64 = 1 << 50;
const BASE_RESERVE_BYTES_MAX: u64 = 4 << 20;
/// How much larger than its body a small message is in a snapshot.
const FRAMING_FACTOR: u64 = 3;

/// What the log takes at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// All of its files, the snapshot included.
    pub log_bytes: u64,
    pub snapshot_bytes: u64,
    /// The shards' estimate of what is live.
    pub live_bytes: u64,
    pub compaction: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    Running {
        /// The size of the files that it replaces.
        sealed_bytes: u64,
        /// It has held up writes for so long that refusing them is better.
        is_overdue: bool,
    },
    /// The last one failed.
    Failed,
}

pub struct Budget {
    configured_bytes: Option<u64>,
    segment_bytes: u64,
    buffer_bytes: u64,
    /// The budget in force: what is configured, as far as the disk has it.
    bytes: u64,
    /// What is kept allocated for an empty log.
    base_reserve_bytes: u64,
    /// The most that was live since the last compaction began.
    peak_live_bytes: Option<u64>,
    peak_batch_bytes: u64,
}

impl Budget {
    pub fn new(settings: &StoreSettings) -> Self {
        let configured_bytes = settings.disk_bytes.map(|size| size.0 as u64);
        let bytes = configured_bytes.unwrap_or(UNLIMITED_BYTES);
        Self {
            configured_bytes,
            segment_bytes: settings.segment_bytes.0 as u64,
            buffer_bytes: settings.buffer_bytes.0 as u64,
            bytes,
            base_reserve_bytes: BASE_RESERVE_BYTES_MAX.min(bytes / 16),
            peak_live_bytes: None,
            peak_batch_bytes: 0,
        }
    }

    /// Fits the budget to what the disk has free.
    pub fn set_space(&mut self, space: DiskSpace, usage: Usage) {
        let configured = self.configured_bytes.unwrap_or(UNLIMITED_BYTES);
        self.base_reserve_bytes =
            BASE_RESERVE_BYTES_MAX.min(configured.min(space.total_bytes) / 16);
        let mut reserved = space.reserved_bytes.saturating_sub(self.base_reserve_bytes);
        if space.free_bytes < self.base_reserve_bytes {
            // On a full disk the reserve is room for a compaction, and not room to grow in.
            reserved = reserved.min(usage.log_bytes);
        }
        let mut available = space.free_bytes.min(UNLIMITED_BYTES) + usage.log_bytes + reserved;
        let mut most = configured;
        if let Phase::Running { sealed_bytes, .. } = usage.compaction {
            // The draft has taken an unknown part of the free space, and will give it back.
            available += sealed_bytes;
            most = self.bytes;
        }
        if self.configured_bytes.is_none() {
            available = available * DEFAULT_SHARE / 100;
        }
        self.bytes = most.min(available);
    }

    /// Returns what the shards may still submit.
    pub fn room(&self, usage: Usage) -> StoreSpace {
        let left = |percent| self.level(percent) as i64 - usage.log_bytes as i64;
        let is_spent = usage.snapshot_bytes > self.level(RESERVE_SPENT);
        let until_full = match usage.compaction {
            _ if usage.snapshot_bytes > self.level(CAPACITY) => -1,
            Phase::Failed | Phase::Running { is_overdue: true, .. } => left(CAPACITY),
            Phase::Idle | Phase::Running { .. } => left(REFUSE),
        };
        StoreSpace {
            budget_bytes: self.bytes,
            used_bytes: usage.log_bytes,
            capacity_bytes: self.level(CAPACITY),
            credit_bytes: self.credit_bytes(),
            until_full_bytes: until_full,
            until_spent_bytes: if is_spent { -1 } else { left(LIMIT) },
        }
    }

    /// Returns whether a batch has to wait until the running compaction has made room.
    pub fn holds_back(&self, usage: Usage, batch_bytes: u64) -> bool {
        let Phase::Running { sealed_bytes, is_overdue } = usage.compaction else { return false };
        let is_full = is_overdue || usage.snapshot_bytes > self.level(CAPACITY);
        let level = self.level(if is_full { HOLD_WHEN_FULL } else { HOLD });
        usage.log_bytes + batch_bytes > level.max(sealed_bytes + self.step_bytes() / 4)
    }

    /// Returns whether a compaction should begin. The log stays within about twice its live data, and each
    /// byte that is written or dropped pays for copying a bounded number of others.
    ///
    /// With `has_backed_off`, the last was so long ago that a full store tries one on any chance.
    pub fn wants_compaction(&mut self, usage: Usage, has_backed_off: bool) -> bool {
        let Usage { log_bytes, snapshot_bytes, live_bytes, .. } = usage;
        let written = log_bytes - snapshot_bytes;
        // After a restart, all that is known of the past is that the snapshot was live once.
        let peak = self.peak_live_bytes.unwrap_or(snapshot_bytes).max(live_bytes);
        self.peak_live_bytes = Some(peak);
        let freed = peak - live_bytes;

        let floor = (2 * self.segment_bytes).min(2 * self.step_bytes());
        let has_doubled = written >= snapshot_bytes.max(floor);
        // The estimate counts a shared body many times and leaves out the framing, so either of
        // the two sizes can be the smaller.
        let has_halved = log_bytes >= floor && freed >= log_bytes.min(peak).max(floor / 2) / 2;
        let is_tight = log_bytes >= self.level(COMPACT) && written >= self.step_bytes();
        let is_full = self.room(usage).until_full_bytes < 0;
        let has_changed = written > super::format::HEADER_BYTES as u64;
        let may_have_room =
            is_full && has_changed && (freed >= self.step_bytes() / 2 || has_backed_off);
        has_doubled || has_halved || is_tight || may_have_room
    }

    pub fn note_compaction(&mut self, live_bytes: u64) {
        self.peak_live_bytes = Some(live_bytes);
    }

    pub fn note_batch(&mut self, bytes: u64) {
        self.peak_batch_bytes = self.peak_batch_bytes.max(bytes);
    }

    /// Returns how much the disk should keep allocated, if that is not what it has. It is enough for the
    /// next snapshot and for the writes until then, in case something else takes all free space.
    pub fn reserve_bytes(&self, space: DiskSpace, usage: Usage) -> Option<u64> {
        let DiskSpace { free_bytes, reserved_bytes, .. } = space;
        let estimate = usage.live_bytes.saturating_mul(FRAMING_FACTOR);
        let snapshot = usage.log_bytes.min(estimate.max(usage.snapshot_bytes));
        let wanted = self.base_reserve_bytes + self.peak_batch_bytes + snapshot + snapshot / 8;

        let configured = self.configured_bytes.unwrap_or(UNLIMITED_BYTES);
        let log_bytes_max = usage.log_bytes.max(configured * LIMIT / 100) + configured / 32;
        let mut most = configured.saturating_sub(log_bytes_max);
        if let Phase::Running { sealed_bytes, .. } = usage.compaction {
            most = most.saturating_sub(sealed_bytes).min(reserved_bytes);
        }
        let growth = free_bytes.saturating_sub(self.base_reserve_bytes / 2);
        let target = (wanted + wanted / 8).min(most).min(reserved_bytes.saturating_add(growth));

        let is_short = reserved_bytes < wanted && target > reserved_bytes;
        let is_excess = reserved_bytes > most.min(wanted + wanted / 2);
        (is_short || is_excess).then_some(target)
    }

    /// Returns how much may be written before the free space is read again.
    pub fn measure_bytes(&self) -> u64 {
        self.base_reserve_bytes / 8
    }

    fn level(&self, percent: u64) -> u64 {
        self.bytes * percent / 100
    }

    /// Returns the least that is worth a compaction near the end of the budget.
    fn step_bytes(&self) -> u64 {
        (self.bytes / 32).max(self.base_reserve_bytes / 8)
    }

    /// Returns how much may wait to be written. That has to fit between [`HOLD`] and [`REFUSE`].
    fn credit_bytes(&self) -> u64 {
        self.buffer_bytes.min(self.step_bytes() / 2)
    }
}
