//! What a bridge says to both brokers before its first message goes out.

use super::memo::Memo;
use super::plan::{Plan, state};
use super::rules::Rule;
use super::settings::Direction;
use super::splice::Splice;
use crate::codec::{PacketId, QoS, ReasonCode, RetainHandling, Version};
use crate::model::MessageRef;
use std::collections::HashMap;

/// The packets that the remote has yet to answer.
pub struct Opening<'a> {
    asked: HashMap<PacketId, Errand<'a>>,
    pub refusal: Option<String>,
}

enum Errand<'a> {
    Subscribe(&'a Rule),
    Unsubscribe(String),
    State,
}

impl<'a> Opening<'a> {
    /// Its packets take their ids from `id` on.
    pub fn begin(plan: &'a Plan, memo: &mut Memo, splice: &mut Splice, mut id: PacketId) -> Self {
        let (local, remote) = (&mut splice.local, &mut splice.remote);
        // Subscribing again is how to get the retained messages.
        for rule in plan.outbound.iter().filter(|rule| memo.settled.insert(rule.key.clone())) {
            let entry = (rule.filter.as_str(), rule.options(), RetainHandling::Always);
            local.granted.encoder.subscribe(&mut local.wire.output, id, &[entry]);
        }

        let (encoder, out) = (remote.granted.encoder, &mut remote.wire.output);
        let mut asked = HashMap::new();
        let mut ask = |errand| {
            id = id.next();
            asked.insert(id, errand);
            id
        };
        for filter in memo.remote.difference(&plan.inbound.filters()) {
            encoder.unsubscribe(out, ask(Errand::Unsubscribe(filter.clone())), &[filter]);
        }
        for rule in plan.inbound.iter() {
            // At QoS 0 the remote has queued nothing, so its retained messages are news. In both
            // directions they would undo newer ones that are about to go out.
            let is_stale = rule.qos == QoS::AtMostOnce && rule.direction == Direction::In;
            let retained = match memo.settled.contains(&rule.key) && !is_stale {
                false => RetainHandling::Always,
                true if encoder.version == Version::V5 => RetainHandling::IfNew,
                true => continue,
            };
            let entry = (rule.filter.as_str(), rule.options(), retained);
            encoder.subscribe(out, ask(Errand::Subscribe(rule)), &[entry]);
        }
        if let Some(will) = &plan.terms.will {
            let up = MessageRef { retain: will.retain(), ..state(will.topic(), true) };
            let id = ask(Errand::State);
            if remote.granted.put(out, up, id) == QoS::AtMostOnce {
                asked.remove(&id);
            }
        }
        Self { asked, refusal: None }
    }

    pub fn is_over(&self) -> bool {
        self.asked.is_empty()
    }

    pub fn awaits_state(&self) -> bool {
        self.asked.values().any(|errand| matches!(errand, Errand::State))
    }

    pub fn answer(&mut self, id: PacketId, code: ReasonCode, memo: &mut Memo) {
        let refused = match (self.asked.remove(&id), code.is_error()) {
            (Some(Errand::Subscribe(rule)), true) => format!("the filter {:?}", rule.filter),
            (Some(Errand::State), true) => "the state topic".into(),
            (Some(Errand::Subscribe(rule)), false) => {
                memo.settled.insert(rule.key.clone());
                return;
            }
            (Some(Errand::Unsubscribe(filter)), _) => {
                memo.remote.remove(&filter);
                return;
            }
            _ => return,
        };
        self.refusal.get_or_insert(format!("the remote refuses {refused}: {}", code.meaning()));
    }
}
