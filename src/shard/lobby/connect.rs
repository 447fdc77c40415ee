//! Reads a CONNECT, and makes the checks that need no login.

use super::{Lobby, Phase};
use crate::access::Attempt;
use crate::codec::{Connect, Encoder, Frame, Version};
use crate::model::{ClientId, EndReason};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::effect::Effect;
use crate::shard::keys::ConnectionSlot;
use crate::shard::pending::PendingConnect;
use crate::shard::settings::Settings;
use crate::shard::text::disallowed_in_connect;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

impl Lobby {
    /// Starts the login of a connection, once all of its CONNECT has come.
    pub(super) fn read_connect(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        slot: ConnectionSlot,
    ) {
        let Phase::Reading(input) = self.phase_mut(slot) else { return };
        let bytes = input.len();
        if let Some(version) = Connect::peek_version(input) {
            connections.set_encoder(slot, Encoder::new(version));
        }
        if self.hold(cx, connections, slot, bytes)
            && let Err(reason) = self.try_connect(cx, connections, slot)
        {
            self.refuse(cx, connections, slot, reason);
        }
    }

    fn try_connect(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        slot: ConnectionSlot,
    ) -> Result<(), EndReason> {
        let phase = self.phase_mut(slot);
        let Phase::Reading(input) = phase else { return Ok(()) };
        if let Some(&first) = input.first() {
            Connect::check_first_byte(first)?;
        }
        let limits = &cx.settings.limits;
        let limit = limits.connect_bytes.min(limits.packet_bytes).0 as u32;
        let Some(frame) = Frame::split(input, limit)? else { return Ok(()) };
        let connect = Connect::decode(frame)?;
        cx.counters.connects.add(1);
        cx.counters.packets_received.add(1);
        connections.set_encoder(slot, Encoder::for_client(&connect));
        let peer = connections[slot].peer;
        if !peer.is_embedded() {
            check_client_id(&connect, &cx.settings)?;
        }
        check_contents(cx, &connect)?;

        let number = cx.shared.connect_order.next(cx.id);
        let client_id = match connect.client_id {
            "" => cx.shared.assign_client_id(number.get()),
            given => ClientId::new(given),
        };
        let mut pending = Box::new(PendingConnect {
            client_id,
            number,
            admission: Default::default(),
            input: Vec::new(),
            peer,
            rules_version: cx.rules_version(),
            claim: None,
        });
        let attempt = pending.attempt(&connect);
        let is_welcome = check_welcome(cx, &pending, &attempt);
        pending.input = mem::take(input);
        *phase = Phase::Login(pending);
        self.set_evictable(slot, None);
        is_welcome?;
        cx.emit(Effect::Login(connections.key(slot), peer.listener, attempt));
        Ok(())
    }
}

/// Fails if the client id, the user or the address of a CONNECT is banned.
pub fn check_bans(
    cx: &Context,
    pending: &PendingConnect,
    user: Option<&str>,
) -> Result<(), EndReason> {
    if pending.is_embedded() {
        return Ok(());
    }
    let client_id = pending.client_id.as_str();
    cx.shared.hooks.bans.check(client_id, user, pending.peer.address, cx.now.wall_ms())
}

fn check_welcome(
    cx: &Context,
    pending: &PendingConnect,
    attempt: &Attempt,
) -> Result<(), EndReason> {
    check_bans(cx, pending, attempt.username.as_deref())?;
    if cx.shared.draining.load(Relaxed) && !pending.is_embedded() {
        return Err(EndReason::Drained);
    }
    Ok(())
}

fn check_contents(cx: &Context, connect: &Connect) -> Result<(), EndReason> {
    if let Some(text) = disallowed_in_connect(cx, connect) {
        return Err(EndReason::DisallowedText(text));
    }
    let most = cx.settings.limits.topic_levels;
    match connect.will.filter(|will| will.topic.is_deeper_than(most)) {
        Some(will) => Err(EndReason::TopicTooDeep(will.topic.levels().count(), most)),
        None => Ok(()),
    }
}

fn check_client_id(connect: &Connect, settings: &Settings) -> Result<(), EndReason> {
    let id = connect.client_id;
    if id.len() > settings.limits.client_id_bytes.0 {
        return Err(EndReason::ClientIdTooLong(id.len(), settings.limits.client_id_bytes.0));
    }
    let fault = match connect.version {
        _ if ClientId::is_reserved(id.as_bytes()) => {
            "starts with $bridge/ or $webhook/, which are for our own bridges and webhooks"
        }
        Version::V31 if id.is_empty() => "is empty, which MQTT 3.1 forbids",
        Version::V31 if !settings.mqtt.long_v31_client_ids && id.chars().count() > 23 => {
            "is longer than the 23 characters of MQTT 3.1"
        }
        // 3.1.1 [MQTT-3.1.3-8]
        Version::V311 if id.is_empty() && !connect.clean_start => "is empty without clean session",
        _ => return Ok(()),
    };
    Err(EndReason::ClientIdInvalid(fault))
}
