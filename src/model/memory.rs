//! What memory is used for, and one shard's count of it.

use super::{HeldBy, SharedBytes};
use std::ops::{Index, IndexMut};

/// A body of up to this size is charged to each queue that holds it, which needs no atomic count.
pub const SMALL_BODY_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    /// With their wills.
    Sessions,
    Subscriptions,
    Retained,
    /// The fixed state of open connections.
    Connections,
    PendingConnections,
    History,
    /// What keeps track of messages that are in flight or on disk, and the spare room in queues.
    QueueIndexes,
    /// The messages in queues, and those in flight that are not on disk.
    Queues,
    /// Unhandled packets, topic aliases, and the buffers of TLS and WebSocket.
    Input,
    Output,
    /// Set aside for messages that are being read from the disk.
    Loads,
}

/// A number of bytes for each use. One shard's can be negative: it may free what another has added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByUse<T = isize>(pub [T; MemoryUse::ALL.len()]);

/// What one shard has added to the broker's memory.
#[derive(Default)]
pub struct MemoryTally {
    by_use: ByUse,
    has_changed: bool,
}

impl MemoryUse {
    pub const ALL: [Self; 11] = [
        Self::Sessions,
        Self::Subscriptions,
        Self::Retained,
        Self::Connections,
        Self::PendingConnections,
        Self::History,
        Self::QueueIndexes,
        Self::Queues,
        Self::Input,
        Self::Output,
        Self::Loads,
    ];

    /// Returns whether it cannot be taken back, and so is limited by refusing more.
    #[inline]
    pub fn is_lasting(self) -> bool {
        !matches!(self, Self::Queues | Self::Input | Self::Output | Self::Loads)
    }

    /// Returns a short fixed name, as in the status and the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Subscriptions => "subscriptions",
            Self::Retained => "retained",
            Self::Connections => "connections",
            Self::PendingConnections => "pending_connections",
            Self::History => "history",
            Self::QueueIndexes => "queue_indexes",
            Self::Queues => "queues",
            Self::Input => "input",
            Self::Output => "output",
            Self::Loads => "loads",
        }
    }
}

impl MemoryTally {
    #[inline(always)]
    pub fn add(&mut self, usage: MemoryUse, bytes: isize) {
        self.by_use[usage] += bytes;
        self.has_changed = true;
    }

    /// Replaces the count of a use that keeps its own total.
    #[inline]
    pub fn set(&mut self, usage: MemoryUse, bytes: usize) {
        if self.by_use[usage] != bytes as isize {
            self.add(usage, bytes as isize - self.by_use[usage]);
        }
    }

    /// Counts a body that a holder takes (`sign` 1) or lets go of (-1). However many hold a large one,
    /// on whichever shards, it is counted once.
    #[inline]
    pub fn count_body(&mut self, body: &SharedBytes, by: HeldBy, sign: i32) {
        let usage = |by| if by == HeldBy::Queue { MemoryUse::Queues } else { MemoryUse::Output };
        let bytes = body.len() as isize;
        if body.len() <= SMALL_BODY_BYTES {
            return self.add(usage(by), sign as isize * bytes);
        }
        let (before, after) = body.count_hold(by, sign);
        if before.charged() != after.charged() {
            for (holds, change) in [(before, -bytes), (after, bytes)] {
                if let Some(by) = holds.charged() {
                    self.add(usage(by), change);
                }
            }
        }
    }

    #[inline(always)]
    pub fn by_use(&self) -> &ByUse {
        &self.by_use
    }

    /// Returns whether anything has been counted since the last call.
    #[inline]
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}

impl<T> Index<MemoryUse> for ByUse<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, usage: MemoryUse) -> &T {
        &self.0[usage as usize]
    }
}

impl<T> IndexMut<MemoryUse> for ByUse<T> {
    #[inline(always)]
    fn index_mut(&mut self, usage: MemoryUse) -> &mut T {
        &mut self.0[usage as usize]
    }
}
