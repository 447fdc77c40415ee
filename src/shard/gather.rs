//! Wills and presence events wait for a sync, which costs more than a connection does. While they
//! overlap, as in a reconnect storm, those of a few milliseconds share one.

use super::Shard;
use super::timers::Chore;
use crate::model::SyncPoint;
use std::mem;

const GATHER_MS: u64 = 4;

#[derive(Default)]
pub struct Gathering {
    /// Something of this turn waits.
    is_wanted: bool,
    /// How many turns have had something that waits, since the last sync was asked for.
    turns: usize,
    last: SyncPoint,
    next_at_ms: u64,
}

impl Shard {
    /// As [`crate::wal::LogWriter::sync_point`], for what may wait a few milliseconds longer.
    #[inline]
    pub(super) fn gathered_sync_point(&mut self) -> SyncPoint {
        let sync_point = self.accounting.wal.unawaited_sync_point();
        self.gathering.is_wanted |= sync_point != SyncPoint::default();
        sync_point
    }

    /// Ends a turn.
    #[inline]
    pub(super) fn await_gathered(&mut self) {
        let (gathering, wal) = (&mut self.gathering, &mut self.accounting.wal);
        gathering.turns += usize::from(mem::take(&mut gathering.is_wanted));
        if gathering.turns == 0 {
            return;
        }
        if self.now.ms < gathering.next_at_ms {
            return self.timers.schedule(Chore::Wake, gathering.next_at_ms);
        }
        let have_overlapped = mem::take(&mut gathering.turns) > 1 || gathering.last > wal.synced();
        gathering.next_at_ms = self.now.ms + if have_overlapped { GATHER_MS } else { 0 };
        gathering.last = wal.sync_point();
    }
}
