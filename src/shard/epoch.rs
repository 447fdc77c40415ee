//! Epochs: the wall clock in microseconds, but always rising, also from one run to the next.

use crate::model::{Epoch, Now, SyncPoint};
use crate::wal::{LogWriter, Record};

/// How far ahead of the clock the logged ceiling is put. It is renewed when half of that is left.
const AHEAD_US: u64 = 60_000_000;
/// Kept free below the ceiling, for counting on by ones while a renewal is not yet synced.
const RESERVE: u64 = 10_000_000;

/// No connection waits for a ceiling: an epoch lags the clock until the next one is synced.
#[derive(Default)]
pub struct Epochs {
    last: u64,
    synced_ceiling: u64,
    renewal: Option<(SyncPoint, u64)>,
}

impl Epochs {
    /// Starts above the ceiling of the run before.
    pub fn start(&mut self, floor: Epoch, now: Now, wal: &mut LogWriter) {
        self.last = floor.0;
        self.renew(now, wal);
    }

    pub fn next(&mut self, now: Now, wal: &mut LogWriter) -> Epoch {
        self.renew(now, wal);
        let highest = match self.synced_ceiling {
            0 => u64::MAX, // There is no store, or it has not been able to write since the start.
            ceiling => ceiling - RESERVE,
        };
        self.last = (self.last + 1).max(now.wall_us.min(highest));
        Epoch(self.last)
    }

    fn renew(&mut self, now: Now, wal: &mut LogWriter) {
        if let Some((_, ceiling)) =
            self.renewal.take_if(|(sync_point, _)| *sync_point <= wal.synced())
        {
            self.synced_ceiling = ceiling;
        }
        let wanted = (now.wall_us + AHEAD_US / 2).max(self.last + RESERVE);
        if wal.is_on() && self.renewal.is_none() && self.synced_ceiling < wanted {
            let ceiling = (now.wall_us + AHEAD_US).max(self.last + 2 * RESERVE);
            wal.record(Record::Ceiling { epoch: Epoch(ceiling), counter: 0, version: 0 });
            self.renewal = Some((wal.sync_point(), ceiling));
        }
    }
}
