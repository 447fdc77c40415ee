//! What waits for a sync of the log, other than packets.
//!
//! Wills and presence events wait for one too, which costs more than a connection does. While they
//! overlap, as in a reconnect storm, those of a few milliseconds are gathered and share one.

use super::{Context, PeriodicTask};
use crate::model::SyncPoint;
use std::mem;

const GATHER_MS: u64 = 4;

#[derive(Default)]
pub(super) struct SyncWaiters {
    callbacks: Vec<(SyncPoint, Box<dyn FnOnce() + Send>)>,
    /// What the last events for the observers wait for.
    observers: SyncPoint,
    gathering: Gathering,
}

#[derive(Default)]
struct Gathering {
    /// Something of this turn waits.
    is_wanted: bool,
    /// How many turns have had something that waits, since the last sync was asked for.
    turns: usize,
    last: SyncPoint,
    next_at_ms: u64,
}

impl Context {
    /// Calls `then` once all that has been logged so far is on disk.
    pub fn when_synced(&mut self, then: impl FnOnce() + Send + 'static) {
        let sync_point = self.accounting.wal.sync_point();
        self.when_reached(sync_point, then);
    }

    fn when_reached(&mut self, sync_point: SyncPoint, then: impl FnOnce() + Send + 'static) {
        if sync_point > self.accounting.wal.synced() {
            self.sync.callbacks.push((sync_point, Box::new(then)));
        } else {
            then();
        }
    }

    /// Returns whether a callback is waiting for a sync.
    pub fn awaits_sync(&self) -> bool {
        !self.sync.callbacks.is_empty()
    }

    pub fn handle_synced(&mut self, synced: SyncPoint) {
        self.accounting.wal.set_synced(synced);
        for (_, then) in self.sync.callbacks.extract_if(.., |(awaited, _)| *awaited <= synced) {
            then();
        }
    }

    /// Returns a sync point for what may wait a few milliseconds longer than an acknowledgement.
    #[inline]
    pub fn gathered_sync_point(&mut self) -> SyncPoint {
        let sync_point = self.accounting.wal.unawaited_sync_point();
        self.sync.gathering.is_wanted |= sync_point != SyncPoint::NONE;
        sync_point
    }

    #[inline]
    pub(super) fn request_gathered_sync(&mut self) {
        let gathering = &mut self.sync.gathering;
        gathering.turns += usize::from(mem::take(&mut gathering.is_wanted));
        if gathering.turns == 0 {
            return;
        }
        if self.now.ms < gathering.next_at_ms {
            return self.timers.schedule(PeriodicTask::Wake, gathering.next_at_ms);
        }
        let wal = &mut self.accounting.wal;
        let have_overlapped = mem::take(&mut gathering.turns) > 1 || gathering.last > wal.synced();
        gathering.next_at_ms = self.now.ms + if have_overlapped { GATHER_MS } else { 0 };
        gathering.last = wal.sync_point();
    }

    /// Hands over this turn's events. A connection's start and end wait for the log, and later events
    /// wait behind them.
    #[inline]
    pub(super) fn tell_observers(&mut self) {
        let Some(batch) = self.monitor.take_events() else { return };
        if batch.has_presence {
            self.sync.observers = self.gathered_sync_point();
        }
        self.when_reached(self.sync.observers, move || batch.send());
    }
}
