//! The names of a shard's connections and sessions.

use crate::session::SessionKey;
use serde::{Deserialize, Serialize};

/// Names a connection on its shard, and never a later one. Keep this, and not the slot, across turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionKey {
    pub(super) slot: ConnectionSlot,
    pub(super) generation: u32,
}

/// Names a connection until it is closed. A later connection may then have the same slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ConnectionSlot(u32);

/// An open connection and its session.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub slot: ConnectionSlot,
    pub session: SessionKey,
}

/// A place among one shard's sessions. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(u32);

impl ConnectionKey {
    /// Returns a number below that of the most connections that the shard has had at once. No two
    /// connections have the same at the same time.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.slot.index()
    }

    /// Returns the key with its index in the low half.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.slot.0)
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self { slot: ConnectionSlot(bits as u32), generation: (bits >> 32) as u32 }
    }
}

impl ConnectionSlot {
    #[inline(always)]
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Cursor {
    pub(super) fn at(session: SessionKey) -> Self {
        Self(session.index() as u32)
    }

    /// Returns the first session that is not behind it.
    pub(super) fn session(self) -> SessionKey {
        SessionKey::new(self.0 as usize)
    }
}
