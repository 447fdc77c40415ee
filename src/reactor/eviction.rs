//! Makes room for a connection in a listener's backlog, by closing one that has not sent CONNECT.
//!
//! Descriptors belong to the process, so the one that goes may be another shard's.

use super::{Reactor, ReactorInput};
use crate::model::{EndReason, ShardId};
use crate::shard::{ConnectionKey, Evictable};
use crossbeam_utils::atomic::AtomicCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Another shard's connection goes first only if it is this much older, since asking takes a turn.
const OWN_PREFERENCE_MS: u64 = 100;

/// A reactor's first evictable connection, as the other reactors see it.
#[derive(Default)]
#[repr(align(128))]
pub struct Offer {
    first: AtomicCell<Option<Evictable>>,
    /// It has yet to answer a request to evict. It gets no second one, since it may be stuck.
    is_asked: AtomicBool,
}

/// What a new connection lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    Descriptors,
    /// Room in `limits.lobby_bytes` for its TLS handshake.
    LobbyBytes,
}

/// What came of an attempt to make room.
pub enum Eviction {
    Done,
    /// The first connection had input, which has been read. The next turn can try again.
    Spared,
    /// It is too early for any connection to go, or another shard has been asked.
    Later,
}

impl Shortage {
    /// Returns for how long a backlog waits for a connection that is not yet overdue. After that
    /// connections go at once, or a long backlog would take that time over and over.
    fn backlog_wait_ms(self, evictable: Evictable) -> u64 {
        match (self, evictable.has_progressed) {
            (Self::Descriptors, false) => 250,
            (Self::Descriptors, true) | (Self::LobbyBytes, false) => 1000,
            // A reconnect storm has a backlog for long, and its handshakes have to finish.
            (Self::LobbyBytes, true) => u64::MAX,
        }
    }
}

impl Reactor {
    /// Tells the other reactors of this one's first evictable connection.
    pub(super) fn offer_evictable(&mut self) {
        let first = self.shard.first_evictable().map(|(evictable, _)| evictable);
        if first != self.offered {
            self.offered = first;
            self.peers[usize::from(self.id)].offer.first.store(first);
        }
    }

    pub(super) fn has_any_shard_evictable(&mut self) -> bool {
        self.offer_evictable();
        self.peers.iter().any(|peer| peer.offer.first.load().is_some())
    }

    /// Evicts a connection for a backlog that has waited for `blocked_ms`.
    pub(super) fn make_room(&mut self, shortage: Shortage, blocked_ms: u64) -> Eviction {
        self.offer_evictable();
        let now_ms = self.clock.last().ms;
        let may_go = |first: &Evictable| {
            let has_waited = blocked_ms >= shortage.backlog_wait_ms(*first);
            first.overdue_at_ms <= now_ms || (has_waited && !first.is_fresh(now_ms))
        };
        if shortage == Shortage::LobbyBytes {
            return match self.first_evictable(shortage) {
                Some((first, _)) if may_go(&first) => self.evict_first(shortage),
                _ => Eviction::Later,
            };
        }
        let candidates = self.peers.iter().enumerate().filter_map(|(shard, peer)| {
            let first = peer.offer.first.load().filter(may_go)?;
            if shard == usize::from(self.id) {
                return Some((first.overdue_at_ms, shard, first));
            }
            let can_help = !peer.offer.is_asked.load(SeqCst);
            can_help.then_some((first.overdue_at_ms + OWN_PREFERENCE_MS, shard, first))
        });
        let Some((_, shard, first)) = candidates.min() else { return Eviction::Later };
        if shard == usize::from(self.id) {
            return self.evict_first(shortage);
        }
        let peer = &self.peers[shard];
        if !peer.offer.is_asked.swap(true, SeqCst) {
            peer.send(ReactorInput::Evict(self.id, first));
        }
        Eviction::Later
    }

    /// Answers another shard's request for a descriptor.
    pub(super) fn evict_for(&mut self, asker: ShardId, seen: Evictable) {
        // If the one that it saw has gone, the next may be too young.
        if self.shard.first_evictable().is_some_and(|(first, _)| first <= seen) {
            self.evict_first(Shortage::Descriptors);
        }
        self.offer_evictable();
        self.peers[usize::from(self.id)].offer.is_asked.store(false, SeqCst);
        self.peers[usize::from(asker)].send(ReactorInput::Evicted);
    }

    fn first_evictable(&mut self, shortage: Shortage) -> Option<(Evictable, ConnectionKey)> {
        match shortage {
            Shortage::Descriptors => self.shard.first_evictable(),
            Shortage::LobbyBytes => self.shard.first_evictable_with_tls(),
        }
    }

    /// Closes the first evictable connection, unless the bytes that wait in its socket take it further.
    fn evict_first(&mut self, shortage: Shortage) -> Eviction {
        let Some(first @ (_, key)) = self.first_evictable(shortage) else { return Eviction::Later };
        if self.sockets.get(key).is_some_and(|socket| socket.probe()) {
            self.read_once(key);
            self.read_later(key);
            if self.first_evictable(shortage) != Some(first) {
                return Eviction::Spared;
            }
        }
        self.shard.handle_closed(key, EndReason::LobbyFull);
        self.apply_effects();
        Eviction::Done
    }
}
