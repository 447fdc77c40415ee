//! Wills and presence events wait for a sync, which costs more than a connection does. While they
//! overlap, as in a reconnect storm, those of a few milliseconds share one.

use super::Shard;
use super::timers::Chore;
use crate::model::Ticket;
use std::mem;

const GATHER_MS: u64 = 4;

#[derive(Default)]
pub struct Gathering {
    /// Something of this turn waits.
    is_wanted: bool,
    /// How many turns have had something that waits, since the last sync was asked for.
    turns: usize,
    last: Ticket,
    next_at_ms: u64,
}

impl Shard {
    /// As [`crate::model::Journal::ticket`], for what may wait a few milliseconds longer.
    #[inline]
    pub(super) fn gathered_ticket(&mut self) -> Ticket {
        let ticket = self.ledger.journal.unawaited_ticket();
        self.gathering.is_wanted |= ticket != Ticket::default();
        ticket
    }

    /// Ends a turn.
    #[inline]
    pub(super) fn await_gathered(&mut self) {
        let (gathering, journal) = (&mut self.gathering, &mut self.ledger.journal);
        gathering.turns += usize::from(mem::take(&mut gathering.is_wanted));
        if gathering.turns == 0 {
            return;
        }
        if self.now.ms < gathering.next_at_ms {
            return self.timers.schedule(Chore::Wake, gathering.next_at_ms);
        }
        let have_overlapped =
            mem::take(&mut gathering.turns) > 1 || gathering.last > journal.synced();
        gathering.next_at_ms = self.now.ms + if have_overlapped { GATHER_MS } else { 0 };
        gathering.last = journal.ticket();
    }
}
