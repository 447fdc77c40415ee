//! `limits.lobby` and `limits.lobby_bytes`: what each pending connection holds, and who goes at a limit.

use super::{Evictable, Lobby, Phase, Waiting};
use crate::model::EndReason;
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::keys::ConnectionSlot;
use crate::transport::TransportUsage;
use std::cmp::Reverse;

/// How far the lobby looks for a connection to evict before it refuses the newcomer.
const EVICTION_SEARCH: usize = 64;
/// What an ordinary client sends first: a CONNECT, a TLS hello or an HTTP request.
const ORDINARY_START_BYTES: usize = 4 << 10;
/// What it holds by the end of its handshakes, with a certificate chain.
const ORDINARY_HANDSHAKE_BYTES: usize = 16 << 10;

/// How much more a connection holds than an ordinary one, and when it came. So of ordinary ones the
/// oldest is heaviest, and a TLS client does not lose to a crowd of lighter sockets.
pub(super) type Weight = (usize, Reverse<u64>);

impl Waiting {
    pub(super) fn bytes(&self) -> usize {
        self.input_bytes + self.transport.state_bytes + self.transport.buffered_bytes
    }

    pub(super) fn weight(&self) -> Option<Weight> {
        let has_progressed = self.transport.steps_done > 0;
        let ordinary = if has_progressed { ORDINARY_HANDSHAKE_BYTES } else { ORDINARY_START_BYTES };
        let excess = (self.input_bytes + self.transport.buffered_bytes).saturating_sub(ordinary);
        (self.bytes() > 0).then_some((excess, Reverse(self.entered_at_ms)))
    }
}

impl Lobby {
    /// Returns whether another TLS handshake may begin. Their fixed state gets half of the bytes, so
    /// that those which have begun have room to finish.
    pub fn has_room_for_handshake(&self, cx: &Context) -> bool {
        self.state_bytes <= most_bytes(cx) / 2
    }

    /// Notes what a connection's transport holds now, and applies the limits.
    pub fn hold_transport(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        slot: ConnectionSlot,
        usage: TransportUsage,
    ) {
        let waiting = self.get_mut(slot);
        let input_bytes = waiting.input_bytes;
        let has_progressed = usage.steps_done > waiting.transport.steps_done;
        let is_new_tls = usage.has_tls && !waiting.transport.has_tls;
        let is_reading = matches!(waiting.phase, Phase::Reading(_));
        let evictable = waiting.evictable;
        self.charge(slot, input_bytes, usage);
        if has_progressed && is_reading {
            self.set_evictable(slot, Some(Evictable::after_progress(cx)));
        } else if is_new_tls {
            self.set_evictable(slot, evictable);
        }
        self.apply_limits(cx, connections, slot);
    }

    /// Notes how many MQTT bytes a connection holds now, and applies the limits. Returns false if the
    /// connection itself had to go.
    pub(super) fn hold(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        slot: ConnectionSlot,
        input_bytes: usize,
    ) -> bool {
        self.charge(slot, input_bytes, self.waiting[&slot].transport);
        self.apply_limits(cx, connections, slot)
    }

    fn charge(&mut self, slot: ConnectionSlot, input_bytes: usize, transport: TransportUsage) {
        let waiting = self.waiting.get_mut(&slot).expect("the connection is in the lobby");
        if let Some(weight) = waiting.weight() {
            self.by_weight.remove(&(weight, slot));
        }
        self.bytes -= waiting.bytes();
        self.state_bytes -= waiting.transport.state_bytes;
        waiting.input_bytes = input_bytes;
        waiting.transport = transport;
        self.bytes += waiting.bytes();
        self.state_bytes += transport.state_bytes;
        if let Some(weight) = waiting.weight() {
            self.by_weight.insert((weight, slot));
        }
    }

    /// Evicts connections that have not got through CONNECT, so that they cannot lock real clients
    /// out: the oldest if there are too many, and the heaviest if they hold too much. Returns false if
    /// `newcomer` had to go.
    fn apply_limits(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        newcomer: ConnectionSlot,
    ) -> bool {
        if cx.is_shutting_down() {
            self.refuse(cx, connections, newcomer, EndReason::Shutdown);
            return false;
        }
        let most = cx.settings.limits.lobby.get().div_ceil(cx.shared.shards());
        let most_bytes = most_bytes(cx);
        loop {
            let found = if self.waiting.len() > most {
                self.silent.iter().map(|&(_, slot)| slot).find(|&slot| slot != newcomer)
            } else if self.bytes > most_bytes && self.waiting.len() > 1 {
                let heaviest = self.by_weight.iter().rev().take(EVICTION_SEARCH);
                heaviest
                    .map(|&(_, slot)| slot)
                    .find(|&slot| slot == newcomer || self.awaits_client(slot))
            } else {
                return true;
            };
            let evicted = found.unwrap_or(newcomer);
            self.refuse(cx, connections, evicted, EndReason::LobbyFull);
            if evicted == newcomer {
                return false;
            }
        }
    }
}

/// Returns this shard's part of `limits.lobby_bytes`.
fn most_bytes(cx: &Context) -> usize {
    let limits = &cx.settings.limits;
    (limits.lobby_bytes.0 / cx.shared.shards()).max(2 * limits.connect_bytes.0)
}
