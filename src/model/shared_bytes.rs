use std::fmt;
use std::iter;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use triomphe::{Arc, HeaderSlice};

/// Bytes in one allocation that threads share. It counts the queues and the outboxes that hold it, so
/// that its memory is charged once.
#[derive(Clone)]
pub struct SharedBytes(Arc<HeaderSlice<AtomicU64, [u8]>>);

/// What holds shared bytes. The value is its unit in their count.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum HeldBy {
    Outbox = 1,
    Queue = 1 << 32,
}

/// How many of each kind hold some bytes.
#[derive(Clone, Copy)]
pub struct Holds(u64);

impl SharedBytes {
    /// Returns `length` bytes that `fill` has written.
    #[inline]
    pub fn filled(length: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let mut bytes = Arc::from_header_and_iter(AtomicU64::new(0), iter::repeat_n(0, length));
        fill(&mut Arc::get_mut(&mut bytes).expect("a new allocation is not shared").slice);
        Self(bytes)
    }

    /// Counts a holder that comes (`sign` 1) or goes (-1). Returns the holds before and after.
    #[inline]
    pub fn count_hold(&self, by: HeldBy, sign: i32) -> (Holds, Holds) {
        let change = (by as u64).wrapping_mul(sign as u64);
        let before = self.0.header.fetch_add(change, Relaxed);
        (Holds(before), Holds(before.wrapping_add(change)))
    }

    /// Returns how much of it is the other holders' part, if all have equal parts.
    pub fn others_part(&self) -> usize {
        let holds = self.0.header.load(Relaxed);
        let holders = (holds >> 32) + u64::from(holds as u32);
        self.len() - self.len() / holders.max(1) as usize
    }

    /// Returns whether this is the only reference to it.
    pub fn is_unique(&self) -> bool {
        self.0.is_unique()
    }
}

impl Holds {
    /// Returns the kind of holder that is charged for the bytes.
    #[inline]
    pub fn charged(self) -> Option<HeldBy> {
        match self.0 {
            0 => None,
            holds if holds < HeldBy::Queue as u64 => Some(HeldBy::Outbox),
            _ => Some(HeldBy::Queue),
        }
    }
}

impl From<&[u8]> for SharedBytes {
    fn from(bytes: &[u8]) -> Self {
        Self(Arc::from_header_and_slice(AtomicU64::new(0), bytes))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0.slice
    }
}

impl PartialEq for SharedBytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for SharedBytes {}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}
