//! `$SYS/broker/...`: values that a new subscription is sent like retained messages, and that the
//! log and the retained index never see.

use super::Router;
use crate::codec::{QoS, SubscriptionOptions};
use crate::model::{MessageBuf, MessageRef, Origin};
use crate::session::SessionKey;
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::sessions::Sessions;
use crate::topic::{TopicFilter, TopicName};
use std::mem;

impl Router {
    /// Publishes the values that have changed. One shard does this for the broker, and each node of a
    /// cluster has its own.
    pub fn publish_statistics(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        values: &[(String, String)],
    ) {
        let new: Vec<_> = values.iter().map(|(topic, value)| statistic(topic, value)).collect();
        let old = mem::replace(&mut *cx.shared.statistics.write(), new.clone());
        for message in new.iter().filter(|message| !old.contains(message)) {
            let mut out = Outgoing::from_body(message, None);
            let (route, dispatcher) = self.route_for_dispatch(cx, message.topic());
            dispatcher.dispatch(cx, connections, sessions, &mut out, None, route);
        }
    }
}

/// Queues the present values for a new subscription.
pub(super) fn queue_statistics(
    cx: &mut Context,
    sessions: &mut Sessions,
    session: SessionKey,
    filter: TopicFilter,
    options: SubscriptionOptions,
) {
    let values = cx.shared.statistics.read().clone();
    for message in values {
        let mut out = Outgoing::from_body(&message, None);
        if filter.matches(out.message.topic) && sessions.may_receive(session, &out.message) {
            let options = DeliveryOptions::retained(&out.message, &options);
            sessions.enqueue(cx, session, &mut out, options);
        }
    }
}

fn statistic(topic: &str, value: &str) -> MessageBuf {
    let plain =
        MessageRef::new(TopicName::trusted(topic.as_bytes()), value.as_bytes(), QoS::AtMostOnce);
    MessageRef { origin: Origin::Notice, ..plain }.to_message()
}
