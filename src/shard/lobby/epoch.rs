//! Epochs: the wall clock in microseconds, but always rising, also from one run to the next.

use crate::model::{Epoch, Now, SyncPoint};
use crate::shard::context::Context;
use crate::wal::{LogWriter, Record};

/// How far ahead of the clock the logged ceiling is put. It is renewed when half of that is left.
const AHEAD_US: u64 = 60_000_000;
/// Kept free below the ceiling, for counting on by ones while a renewal is not yet synced.
const RESERVE: u64 = 10_000_000;

/// No connection waits for a ceiling: an epoch lags the clock until the next one is synced.
#[derive(Default)]
pub struct Epochs {
    last: u64,
    /// `None` without a store, or while it has not been able to write since the start.
    synced_ceiling: Option<u64>,
    renewal: Option<(SyncPoint, u64)>,
}

impl Epochs {
    /// Starts above the ceiling of the run before.
    pub fn start(&mut self, cx: &mut Context, floor: Epoch) {
        if cx.cluster.epoch_source().is_none() {
            self.last = floor.0;
            self.renew(cx.now, &mut cx.accounting.wal);
        }
    }

    pub fn next(&mut self, cx: &mut Context) -> Epoch {
        if let Some(next) = cx.cluster.epoch_source() {
            return next(cx.now);
        }
        self.renew(cx.now, &mut cx.accounting.wal);
        let highest = self.synced_ceiling.map_or(u64::MAX, |ceiling| ceiling - RESERVE);
        self.last = (self.last + 1).max(cx.now.wall_us.min(highest));
        Epoch(self.last)
    }

    fn renew(&mut self, now: Now, wal: &mut LogWriter) {
        if let Some((_, ceiling)) = self.renewal.take_if(|(logged, _)| *logged <= wal.synced()) {
            self.synced_ceiling = Some(ceiling);
        }
        let wanted = (now.wall_us + AHEAD_US / 2).max(self.last + RESERVE);
        if wal.is_on() && self.renewal.is_none() && self.synced_ceiling < Some(wanted) {
            let ceiling = (now.wall_us + AHEAD_US).max(self.last + 2 * RESERVE);
            wal.record(Record::Ceiling { epoch: Epoch(ceiling), counter: 0, version: 0 });
            self.renewal = Some((wal.sync_point(), ceiling));
        }
    }
}
