//! A clean shutdown.
//!
//! Each shard stops taking messages, announces the end of all its connections while they are still
//! open, and tells the other shards. Once it has heard the same from all of them, nothing more can
//! come, and it closes each connection when that has been sent what it is owed.

use super::connection::Stage;
use super::timers::Chore;
use super::{ConnectionKey, Shard};
use crate::model::{ClientId, EndReason};
use crate::session::Awaiting;
use std::mem;

/// How often the connections that are still open are looked at.
const CHECK_INTERVAL_MS: u64 = 10;

pub struct Drain {
    open: Vec<ConnectionKey>,
    check_at_ms: u64,
    /// Its time is up, so nothing is waited for.
    is_forced: bool,
}

impl Shard {
    pub(super) fn begin_drain(&mut self) {
        if self.drain.is_some() {
            return;
        }
        let mut open = Vec::new();
        for key in self.connections.keys() {
            self.finish_input(key.slot);
            match self.connections[key.slot].stage {
                Stage::Open { session } => {
                    let presence = self.presence_of(key.slot, session);
                    self.announce_end(session, &presence, EndReason::Shutdown);
                    open.push(key);
                }
                _ => self.end_connection(key.slot, EndReason::Shutdown),
            }
        }
        // Sessions that are not in the log end with the broker, so their wills stop waiting.
        if !self.accounting.wal.is_on() {
            for session in self.sessions.slots().collect::<Vec<_>>() {
                self.publish_will(session);
            }
        }
        self.summarize();
        self.links.others().for_each(|shard| self.links.batch(shard).farewell = true);
        self.outlet.iter_mut().for_each(|outlet| outlet.turn.farewell = true);
        self.drain = Some(Drain { open, check_at_ms: 0, is_forced: false });
        self.timers
            .schedule(Chore::EndDrain, self.now.ms + self.settings.shutdown.drain_timeout.ms());
    }

    pub fn handle_farewell(&mut self) {
        self.farewells += 1;
    }

    fn has_heard_all(&self) -> bool {
        // In a cluster one more comes, behind what this node has sent to itself.
        self.farewells + usize::from(self.outlet.is_none()) >= self.shared.shards()
    }

    pub(super) fn advance_drain(&mut self) {
        let heard_all = self.has_heard_all();
        let Some(drain) = self.drain.as_mut().filter(|d| heard_all && !d.open.is_empty()) else {
            return;
        };
        if drain.check_at_ms > self.now.ms {
            return self.timers.schedule(Chore::Wake, drain.check_at_ms);
        }
        let mut open = mem::take(&mut drain.open);
        let is_forced = drain.is_forced;
        open.retain(|&key| {
            let Some(slot) = self.connections.slot(key) else { return false };
            let owed = self.is_owed_more(slot);
            if !owed {
                self.end_connection(slot, EndReason::Shutdown);
            }
            owed
        });
        let check_at_ms = self.now.ms + CHECK_INTERVAL_MS;
        self.timers.schedule(Chore::Wake, check_at_ms);
        self.drain = Some(Drain { open, check_at_ms, is_forced });
    }

    /// Whether closing now would cost the client a message. A durable session loses none.
    fn is_owed_more(&self, slot: u32) -> bool {
        let connection = &self.connections[slot];
        let Some(session) = connection.session().map(|session| &self.sessions[session]) else {
            return false;
        };
        let is_busy = |flows| {
            let super::Flows { queue, flights, .. } = &self.flows[flows];
            !queue.is_empty() || flights.iter().any(|flight| flight.awaiting == Awaiting::Rec)
        };
        // Its endpoint is to hear of the shutdown now, and not at the next start.
        if session.client_id.as_str().starts_with(ClientId::WEBHOOK_PREFIX)
            && session.flows.is_some()
        {
            return true;
        }
        connection.outbox.is_some() || (!session.is_durable() && session.flows.is_some_and(is_busy))
    }

    pub(super) fn force_drain(&mut self) {
        self.farewells = self.shared.shards();
        if let Some(drain) = &mut self.drain {
            drain.is_forced = true;
        }
        for key in self.connections.keys() {
            self.end_connection(key.slot, EndReason::Shutdown);
            self.close(key.slot);
        }
    }

    /// Whether the shard has shut down, once its last effects are carried out.
    pub fn is_drained(&self) -> bool {
        let has_told_all = |drain: &Drain| drain.is_forced || !self.transmit.awaits_sync();
        self.drain.as_ref().is_some_and(has_told_all)
            && self.has_heard_all()
            && self.connections.count() == 0
    }
}
