//! The subscriptions and the state message that a bridge sends before it forwards its first
//! message.

use super::config::{BridgeConfig, state_message};
use super::relay::BridgeRelay;
use super::rules::BridgeRule;
use super::settings::Direction;
use super::state::BridgeState;
use crate::codec::{PacketId, QoS, ReasonCode, RetainHandling, Version};
use crate::model::MessageRef;
use std::collections::HashMap;

/// The packets that the remote has yet to answer.
pub struct Handshake<'a> {
    pending: HashMap<PacketId, PendingRequest<'a>>,
    /// The first request that the remote has refused.
    pub refusal: Option<RemoteRefusal>,
}

/// A request that the remote has refused. The bridge runs without it.
#[derive(Debug, thiserror::Error)]
pub enum RemoteRefusal {
    #[error("the remote refuses the filter {0:?}: {meaning}", meaning = .1.meaning())]
    Filter(String, ReasonCode),
    #[error("the remote refuses the state topic: {}", .0.meaning())]
    StateTopic(ReasonCode),
}

enum PendingRequest<'a> {
    Subscribe(&'a BridgeRule),
    Unsubscribe(String),
    State,
}

impl<'a> Handshake<'a> {
    /// Sends the requests, with packet ids from `id` on.
    pub fn begin(
        config: &'a BridgeConfig,
        state: &mut BridgeState,
        relay: &mut BridgeRelay,
        mut id: PacketId,
    ) -> Self {
        let local = &mut relay.local;
        let remote = &mut relay.remote;
        // Subscribing again is how to get the retained messages.
        let outbound = config.outbound.iter().filter(|_| !config.is_leftover);
        for rule in outbound.filter(|rule| state.settled.insert(rule.key.clone())) {
            let entry = (rule.filter.as_str(), rule.options(), RetainHandling::Always);
            local.negotiated.encoder.subscribe(&mut local.stream.output, id, &[entry]);
        }

        let encoder = remote.negotiated.encoder;
        let out = &mut remote.stream.output;
        let mut pending = HashMap::new();
        let mut ask = |request| {
            id = id.next();
            pending.insert(id, request);
            id
        };
        for filter in state.remote.difference(&config.inbound.filters()) {
            encoder.unsubscribe(out, ask(PendingRequest::Unsubscribe(filter.clone())), &[filter]);
        }
        for rule in config.inbound.iter() {
            // At QoS 0 the remote has queued nothing, so its retained messages may be new. For a
            // rule in both directions they would overwrite newer ones that are about to go out.
            let is_stale = rule.qos == QoS::AtMostOnce && rule.direction == Direction::In;
            let retained = if is_stale || !state.settled.contains(&rule.key) {
                RetainHandling::Always
            } else if encoder.version == Version::V5 {
                RetainHandling::IfNew
            } else {
                continue;
            };
            let entry = (rule.filter.as_str(), rule.options(), retained);
            encoder.subscribe(out, ask(PendingRequest::Subscribe(rule)), &[entry]);
        }
        if let Some(will) = &config.connect.will {
            let up = MessageRef { retain: will.retain(), ..state_message(will.topic(), true) };
            let id = ask(PendingRequest::State);
            if remote.negotiated.encode_downgraded(out, up, id) == QoS::AtMostOnce {
                pending.remove(&id);
            }
        }
        Self { pending, refusal: None }
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn awaits_state(&self) -> bool {
        self.pending.values().any(|request| matches!(request, PendingRequest::State))
    }

    pub fn handle_ack(&mut self, id: PacketId, code: ReasonCode, state: &mut BridgeState) {
        let refused = match (self.pending.remove(&id), code.is_error()) {
            (Some(PendingRequest::Subscribe(rule)), true) => {
                RemoteRefusal::Filter(rule.filter.clone(), code)
            }
            (Some(PendingRequest::State), true) => RemoteRefusal::StateTopic(code),
            (Some(PendingRequest::Subscribe(rule)), false) => {
                state.settled.insert(rule.key.clone());
                return;
            }
            (Some(PendingRequest::Unsubscribe(filter)), _) => {
                state.remote.remove(&filter);
                return;
            }
            _ => return,
        };
        self.refusal.get_or_insert(refused);
    }
}
