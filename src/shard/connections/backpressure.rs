//! Connections that are not read for now, and what lets them go on.

use super::Connections;
use crate::model::EndReason;
use crate::shard::context::{Context, PeriodicTask};
use crate::shard::keys::{ConnectionKey, ConnectionSlot};
use std::collections::VecDeque;

const HOOKS_CHECK_MS: u64 = 2;

/// A heavy connection goes ahead of light ones if none has resumed for this long.
const HEAVY_TURN_MS: u64 = 100;

/// What handling a packet comes to: go on, pause the connection, or end it.
pub type Handled = Result<Option<Pause>, EndReason>;

/// Why a connection is not being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It has had its share of this turn.
    Turn,
    /// It added to a link that another shard or node is behind with.
    Link,
    /// It added to a log that the store is behind with.
    Store,
    /// It would add to the events of an observer that is behind, or evict a connection whose last
    /// messages interceptors have yet to see.
    Hooks,
    /// It added to the full buffer of a node that is silent.
    SilentNode,
    /// It added to too many messages that are neither logged nor confirmed by other nodes.
    Unconfirmed,
    /// It speaks MQTT 3.x, and many of its messages wait for room.
    Room,
    /// It has begun a large packet, which waits for memory.
    Memory,
    /// It is over its rate.
    Rate,
    /// An interceptor has its last message.
    Interceptor,
    /// It subscribed, and its retained messages have to follow what is under way between shards, or
    /// are being read from other nodes.
    Barrier,
    /// Its next packet is a SUBSCRIBE, whose filters all nodes are being told of.
    Cluster,
    /// It does not read what it is sent. Only here can its keep-alive run out, if its socket is empty.
    Output,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// One for each of [`Pause::POLLED`].
    lists: [PausedList; Pause::POLLED.len()],
    /// When this turn began.
    now_ms: u64,
}

/// Connections in the order in which they were paused. Each heavy one may use up all the credit that
/// they wait for, so light ones go first.
#[derive(Default)]
struct PausedList {
    light: VecDeque<Paused>,
    heavy: VecDeque<Paused>,
    heavy_resumed_at_ms: u64,
}

#[derive(Clone, Copy)]
struct Paused {
    key: ConnectionKey,
    since_ms: u64,
}

impl Pause {
    /// Those whose end each turn looks for. Any other ends with [`Connections::release`].
    pub const POLLED: [Self; 6] =
        [Self::Turn, Self::Link, Self::Store, Self::Hooks, Self::SilentNode, Self::Unconfirmed];

    /// Returns whether what a polled pause waits for has come.
    pub fn is_over(self, cx: &Context) -> bool {
        match self {
            Self::Link => cx.has_link_credit(),
            Self::Store => cx.has_store_credit(),
            Self::Hooks => !cx.shared.hooks.observers.is_behind(),
            Self::SilentNode => !cx.cluster.has_full_buffer(),
            Self::Unconfirmed => !cx.cluster.has_too_much_unconfirmed(),
            _ => true,
        }
    }

    /// Returns the pause for a publisher whose message has found a link or a node's buffer full.
    #[cold]
    pub fn for_congestion(cx: &Context) -> Self {
        if !cx.has_link_credit() {
            Self::Link
        } else if cx.cluster.has_too_much_unconfirmed() {
            Self::Unconfirmed
        } else {
            Self::SilentNode
        }
    }

    /// Returns the pause that is due after a packet, which may have added to the log.
    #[inline]
    pub fn after_logging(cx: &Context, has_logged: bool) -> Option<Self> {
        (has_logged && !cx.has_store_credit()).then_some(Self::Store)
    }
}

impl PausedList {
    #[inline]
    fn len(&self) -> usize {
        self.light.len() + self.heavy.len()
    }

    fn pop(&mut self, now_ms: u64) -> Option<Paused> {
        let is_overdue = self.heavy_resumed_at_ms + HEAVY_TURN_MS <= now_ms;
        if !self.heavy.is_empty() && (self.light.is_empty() || is_overdue) {
            self.heavy_resumed_at_ms = now_ms;
            return self.heavy.pop_front();
        }
        self.light.pop_front()
    }
}

impl Waiting {
    pub fn of(&self, pause: Pause) -> impl Iterator<Item = ConnectionKey> {
        let PausedList { light, heavy, .. } = &self.lists[pause as usize];
        light.iter().chain(heavy).map(|paused| paused.key)
    }
}

impl Connections {
    pub fn pause(&mut self, slot: ConnectionSlot, pause: Pause) {
        self.pause_by_weight(slot, pause, false);
    }

    /// Pauses a connection. It is heavy if its last read has caused much work.
    pub fn pause_by_weight(&mut self, slot: ConnectionSlot, pause: Pause, is_heavy: bool) {
        self.get_mut(slot).pause = Some(pause);
        let key = self.key(slot);
        let Some(list) = self.waiting.lists.get_mut(pause as usize) else { return };
        // Those that wait only for a turn have equal parts of it.
        let list = if is_heavy && pause != Pause::Turn { &mut list.heavy } else { &mut list.light };
        if list.len() > 2 * self.slab.len() {
            let generation = |key: ConnectionKey| Some(self.slab.get(key.index())?.generation);
            list.retain(|&Paused { key, .. }| generation(key) == Some(key.generation));
        }
        list.push_back(Paused { key, since_ms: self.waiting.now_ms });
    }

    /// Ends a connection's pause. Returns false if it has been paused again, since the packet that
    /// paused it also took it over its rate.
    pub fn unpause(&mut self, cx: &Context, slot: ConnectionSlot) -> bool {
        let connection = self.get_mut(slot);
        let is_over_rate = connection.extra.as_ref().is_some_and(|it| it.resume_at_ms.is_some());
        if is_over_rate && !connection.has_hung_up {
            self.pause(slot, Pause::Rate);
            return false;
        }
        connection.pause = None;
        connection.heard_at_ms = cx.now.ms;
        true
    }

    /// Has a connection resumed in the next turn, if it is paused for this reason.
    pub fn release(&mut self, key: ConnectionKey, pause: Pause) {
        if let Some(slot) = self.slot(key).filter(|&slot| self[slot].pause == Some(pause)) {
            self.pause(slot, Pause::Turn);
        }
    }

    /// Notes that the client has closed its side. What it sent before is no more than a socket's
    /// buffer, and is read without waiting for credit, so that its will does not wait either.
    pub fn note_hang_up(&mut self, slot: ConnectionSlot) {
        let connection = self.get_mut(slot);
        connection.has_hung_up = true;
        let waits = connection.pause.is_some_and(|pause| pause != Pause::Interceptor);
        if waits && connection.session().is_some() {
            self.pause(slot, Pause::Turn);
        }
    }

    /// Returns whether a pause keeps the connection from being read.
    #[inline]
    pub fn is_blocked(&self, slot: ConnectionSlot) -> bool {
        self[slot].pause.is_some() && !self.sync_watch.reads_ahead(&self[slot])
    }

    /// Returns how many are listed for a polled pause.
    #[inline]
    pub fn count_waiting(&self, pause: Pause) -> usize {
        self.waiting.lists[pause as usize].len()
    }

    /// Takes the first connection off the list of a polled pause, and returns it if it still waits.
    pub fn pop_waiting(&mut self, pause: Pause) -> Option<ConnectionSlot> {
        let key = self.waiting.lists[pause as usize].pop(self.waiting.now_ms)?.key;
        self.slot(key).filter(|&slot| self[slot].pause == Some(pause))
    }

    #[inline]
    pub fn begin_turn(&mut self, now_ms: u64) {
        self.waiting.now_ms = now_ms;
        self.begin_writing();
    }

    /// Returns whether any connection is listed for a polled pause.
    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.waiting.lists.iter().any(|list| list.len() > 0)
    }

    /// Returns since when the first connection has waited for nothing but a turn.
    #[inline]
    pub fn waiting_since_ms(&self) -> Option<u64> {
        self.waiting.lists[Pause::Turn as usize].light.front().map(|paused| paused.since_ms)
    }

    /// Returns whether the next turn has a connection to resume. Hooks are looked at on a timer.
    pub fn can_resume(&self, cx: &Context) -> bool {
        [Pause::Turn, Pause::Link, Pause::Store, Pause::SilentNode]
            .into_iter()
            .any(|pause| self.count_waiting(pause) > 0 && pause.is_over(cx))
    }

    /// Makes sure of a turn when the store or the hooks have caught up.
    pub fn await_credit(&mut self, cx: &mut Context) {
        if self.count_waiting(Pause::Store) > 0 {
            cx.accounting.wal.sync_point();
            self.sync_watch.watch(cx);
        }
        if self.count_waiting(Pause::Hooks) > 0 {
            cx.timers.schedule(PeriodicTask::Wake, cx.now.ms + HOOKS_CHECK_MS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Pause;

    #[test]
    fn the_polled_pauses_come_first_since_they_index_the_lists() {
        assert_eq!(Pause::POLLED.map(|pause| pause as usize), [0, 1, 2, 3, 4, 5]);
    }
}
