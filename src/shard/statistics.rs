//! `$SYS/broker/...`: values that a new subscription is sent like retained messages, and that the
//! log and the retained index never see.

use super::Shard;
use super::deliver::{DeliveryOptions, Outgoing};
use crate::codec::{QoS, SubscriptionOptions};
use crate::model::{MessageBuf, MessageRef, Origin};
use crate::topic::{TopicFilter, TopicName};

impl Shard {
    /// Publishes those that have changed. One shard does this for the broker.
    pub fn publish_statistics(&mut self, values: &[(String, String)]) {
        let message = |(topic, value): &(String, String)| {
            let plain = MessageRef::new(
                TopicName::trusted(topic.as_bytes()),
                value.as_bytes(),
                QoS::AtMostOnce,
            );
            MessageRef { origin: Origin::Notice, ..plain }.to_message()
        };
        let new: Vec<MessageBuf> = values.iter().map(message).collect();
        let old = std::mem::replace(&mut *self.shared.statistics.write(), new.clone());
        for message in new.iter().filter(|message| !old.contains(message)) {
            // Each node of a cluster has its own.
            let mut out = Outgoing::from_body(message, None);
            self.with_route(message.topic(), |shard, route| shard.dispatch(&mut out, None, route));
        }
    }

    pub(super) fn owe_statistics(
        &mut self,
        session: u32,
        filter: TopicFilter,
        options: SubscriptionOptions,
    ) {
        let values = self.shared.statistics.read().clone();
        for message in values {
            let mut out = Outgoing::from_body(&message, None);
            if filter.matches(out.message.topic) && self.is_readable(session, &out.message) {
                let terms = DeliveryOptions {
                    retain: true,
                    ..DeliveryOptions::new(&out.message, &options)
                };
                self.enqueue(session, &mut out, terms);
            }
        }
    }
}
