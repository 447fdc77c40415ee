//! Back-pressure: connections that are not read for now, and what lets them go on.

use super::connection::Stage;
use super::timers::Chore;
use super::{ConnectionKey, Effect, Shard};
use crate::model::EndReason;
use std::collections::VecDeque;

const HOOKS_CHECK_MS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It has had its share of this turn.
    Turn,
    /// It added to a link that another shard or node is behind with.
    Mailbox,
    /// It added to a log that the store is behind with.
    Store,
    /// It would add to the events of an observer that is behind, or evict a connection whose last
    /// messages interceptors have yet to see.
    Hooks,
    /// It speaks MQTT 3.x, and many of its messages wait for room.
    Room,
    /// It is over its rate.
    Rate,
    /// An interceptor has its last message.
    Interceptor,
    /// It subscribed, and its retained messages have to follow what is under way between shards.
    Barrier,
    /// Its next packet is a SUBSCRIBE, whose filters all nodes are being told of.
    Cluster,
    /// It does not read what it is sent. Only here can its keep-alive run out, if its socket is empty.
    Output,
}

/// Each in the order in which they were paused.
#[derive(Default)]
pub struct Waiting {
    turn: VecDeque<ConnectionKey>,
    mailbox: VecDeque<ConnectionKey>,
    store: VecDeque<ConnectionKey>,
    hooks: VecDeque<ConnectionKey>,
}

impl Waiting {
    pub fn for_store(&self) -> Vec<ConnectionKey> {
        self.store.iter().copied().collect()
    }
    fn list(&mut self, pause: Pause) -> Option<&mut VecDeque<ConnectionKey>> {
        match pause {
            Pause::Turn => Some(&mut self.turn),
            Pause::Mailbox => Some(&mut self.mailbox),
            Pause::Store => Some(&mut self.store),
            Pause::Hooks => Some(&mut self.hooks),
            Pause::Room
            | Pause::Rate
            | Pause::Interceptor
            | Pause::Barrier
            | Pause::Cluster
            | Pause::Output => None,
        }
    }
}

impl Shard {
    pub(super) fn pause(&mut self, slot: u32, pause: Pause) {
        self.connections[slot].pause = Some(pause);
        let Some(list) = self.waiting.list(pause) else { return };
        if list.len() > 2 * self.connections.count() {
            list.retain(|&key| self.connections.slot(key).is_some());
        }
        list.push_back(self.connections.key(slot));
    }

    /// Handles what has been read meanwhile, and asks for more.
    pub(super) fn resume(&mut self, slot: u32) {
        let key = self.connections.key(slot);
        let connection = &mut self.connections[slot];
        // It may have gone over its rate with the packet that paused it for something else.
        if !connection.hung_up
            && connection.extra.as_ref().is_some_and(|extra| extra.resume_at_ms.is_some())
        {
            return self.pause(slot, Pause::Rate);
        }
        (connection.pause, connection.heard_at_ms) = (None, self.now.ms);
        if matches!(connection.stage, Stage::Claim(_)) {
            return self.effects.push_back(Effect::Claim(key));
        }
        if !connection.input.is_empty() {
            self.read_packets(slot, &[], false);
        }
        self.effects.push_back(Effect::Read(key));
    }

    /// Has a paused connection resumed in the next turn.
    pub(super) fn release(&mut self, key: ConnectionKey, from: Pause) {
        let paused = |&slot: &u32| self.connections[slot].pause == Some(from);
        if let Some(slot) = self.connections.slot(key).filter(paused) {
            self.pause(slot, Pause::Turn);
        }
    }

    /// The client has closed its side. What it sent before is no more than a socket's buffer, and is
    /// read without waiting for credit, so that its will does not wait either.
    pub fn handle_hang_up(&mut self, key: ConnectionKey) {
        let Some(slot) = self.connections.slot(key) else { return };
        if self.has_given_up(slot) {
            return self.handle_closed(key, EndReason::Closed);
        }
        let connection = &mut self.connections[slot];
        connection.hung_up = true;
        if let Some(pause) =
            connection.pause.filter(|&p| p != Pause::Interceptor && connection.session().is_some())
        {
            self.release(key, pause);
        }
    }

    pub(super) fn resume_waiting(&mut self) {
        for pause in [Pause::Turn, Pause::Mailbox, Pause::Store, Pause::Hooks] {
            for _ in 0..self.waiting.list(pause).map_or(0, |list| list.len()) {
                if !self.has_credit(pause) {
                    break;
                }
                let key = self.waiting.list(pause).and_then(VecDeque::pop_front);
                let slot = key.and_then(|key| self.connections.slot(key));
                if let Some(slot) = slot.filter(|&slot| self.connections[slot].pause == Some(pause))
                {
                    self.resume(slot);
                }
            }
        }
    }

    pub(super) fn can_resume(&self) -> bool {
        !self.waiting.turn.is_empty()
            || (!self.waiting.mailbox.is_empty() && self.has_credit(Pause::Mailbox))
            || (!self.waiting.store.is_empty() && self.has_credit(Pause::Store))
    }

    pub(super) fn has_credit(&self, pause: Pause) -> bool {
        match pause {
            Pause::Mailbox => {
                !self.links.is_congested()
                    && !self.outlet.as_ref().is_some_and(|outlet| outlet.is_full())
            }
            Pause::Store => !self.accounting.wal.lacks_credit(),
            Pause::Hooks => !self.shared.hooks.observers.is_behind(),
            _ => true,
        }
    }

    /// Makes sure of a turn when the store or the hooks have caught up.
    pub(super) fn await_credit(&mut self) {
        self.accounting
            .wal
            .sync_point_if(!self.waiting.store.is_empty() || self.inlet_awaits_store());
        if !self.waiting.store.is_empty() {
            self.watch_sync();
        }
        if !self.waiting.hooks.is_empty() {
            self.timers.schedule(Chore::Wake, self.now.ms + HOOKS_CHECK_MS);
        }
    }

    /// The pause that is due after a packet that added to the log.
    #[inline]
    pub(super) fn store_pause(&self, logged: bool) -> Option<Pause> {
        (logged && self.accounting.wal.lacks_credit()).then_some(Pause::Store)
    }
}
