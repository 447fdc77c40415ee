//! The broker's own messages about clients: presence events, and reports of drops.

use super::Router;
use crate::codec::QoS;
use crate::model::{ClientId, MessageRef, Origin, PresenceEvent};
use crate::routing::Route;
use crate::shard::connections::Connections;
use crate::shard::context::{Context, PeriodicTask};
use crate::shard::sessions::Sessions;
use crate::topic::{TopicName, is_disallowed};
use serde::Serialize;
use std::fmt::Write;

/// The topic of presence events, in the form that webhooks post.
pub const WEBHOOK_EVENTS: &str = "$webhook/events";
/// A webhook's session records its endpoint as a subscription below this, which nothing matches.
pub const WEBHOOK_ENDPOINTS: &str = "$webhook/endpoint/";

const PRESENCE_KINDS: [&str; 2] = ["connected", "disconnected"];

impl Router {
    /// Publishes a presence event for webhooks and subscribers. It is logged behind the record of the
    /// change, and sent once both are synced.
    pub fn publish_presence(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        event: &PresenceEvent,
    ) {
        if self.has_webhooks(cx) {
            let payload = to_json(&event.for_webhook(&cx.settings.node));
            let message = event_message(WEBHOOK_EVENTS, &payload, Origin::Presence);
            self.publish_own(cx, connections, sessions, message);
        }
        if !(cx.settings.mqtt.presence_events && may_want_system(cx)) {
            return;
        }
        let topic = event_topic(cx, "clients", event.presence.client_id.as_str(), event.name());
        if self.may_have_subscribers(cx, &topic) {
            let payload = to_json(event);
            self.publish_own(
                cx,
                connections,
                sessions,
                event_message(&topic, &payload, Origin::Presence),
            );
        }
    }

    /// Reports the drops since the last report, unless that was less than a second ago.
    #[inline]
    pub fn report_drops(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
    ) {
        let Some(at_ms) = cx.monitor.next_drop_report_ms() else { return };
        if cx.now.ms < at_ms && !cx.is_shutting_down() {
            return cx.timers.schedule(PeriodicTask::Wake, at_ms);
        }
        for report in cx.monitor.take_drop_reports() {
            let topic = event_topic(cx, "drops", report.name(), report.reason);
            if self.may_have_subscribers(cx, &topic) {
                let payload = to_json(&report);
                self.publish_own(
                    cx,
                    connections,
                    sessions,
                    event_message(&topic, &payload, Origin::Notice),
                );
            }
        }
    }

    /// Returns whether a webhook or a subscriber here would get this client's presence events.
    pub fn has_presence_subscriber(&mut self, cx: &Context, client_id: &ClientId) -> bool {
        self.has_presence_route(cx, client_id, |route| !route.is_empty())
    }

    /// Returns whether this client's presence events would have to be logged for some subscriber.
    pub fn has_durable_presence_subscriber(&mut self, cx: &Context, client_id: &ClientId) -> bool {
        self.has_presence_route(cx, client_id, |route| route.durable)
    }

    fn has_presence_route(
        &mut self,
        cx: &Context,
        client_id: &ClientId,
        counts: fn(&Route) -> bool,
    ) -> bool {
        self.has_webhooks(cx)
            || (cx.settings.mqtt.presence_events
                && PRESENCE_KINDS.into_iter().any(|kind| {
                    let topic = event_topic(cx, "clients", client_id.as_str(), kind);
                    counts(self.route(cx, TopicName::trusted(topic.as_bytes())))
                }))
    }

    fn has_webhooks(&mut self, cx: &Context) -> bool {
        cx.shared.hooks.connectors.has_remote_webhooks()
            || !self.route(cx, TopicName::trusted(WEBHOOK_EVENTS.as_bytes())).is_empty()
    }

    fn may_have_subscribers(&mut self, cx: &Context, system_topic: &str) -> bool {
        if cx.cluster.may_have_remote_subscribers() {
            return may_want_system(cx);
        }
        !self.route(cx, TopicName::trusted(system_topic.as_bytes())).is_empty()
    }
}

/// Returns the subscriptions of a webhook's session.
pub fn webhook_filters(fingerprint: &str) -> [String; 2] {
    [WEBHOOK_EVENTS.into(), format!("{WEBHOOK_ENDPOINTS}{fingerprint}")]
}

/// Returns the topics that a client's presence events are published on.
pub fn presence_topics(cx: &Context, client_id: &ClientId) -> Vec<String> {
    let mut topics = vec![WEBHOOK_EVENTS.to_owned()];
    if cx.settings.mqtt.presence_events {
        topics.extend(
            PRESENCE_KINDS.map(|kind| event_topic(cx, "clients", client_id.as_str(), kind)),
        );
    }
    topics
}

#[inline]
fn may_want_system(cx: &Context) -> bool {
    cx.shared.interest.may_want_system() || cx.cluster.may_want_system()
}

fn to_json(event: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(event).expect("an event is plain data")
}

fn event_message<'a>(topic: &'a str, payload: &'a [u8], origin: Origin) -> MessageRef<'a> {
    MessageRef {
        origin,
        ..MessageRef::new(TopicName::trusted(topic.as_bytes()), payload, QoS::AtLeastOnce)
    }
}

/// Returns `$SYS/brokers/NODE/{branch}/{name}/{leaf}`, where `name` stays one level whatever it holds.
fn event_topic(cx: &Context, branch: &str, name: &str, leaf: &str) -> String {
    let node = &cx.settings.node;
    let mut topic = String::with_capacity(64 + node.len() + name.len());
    topic.extend(["$SYS/brokers/", node, "/", branch, "/"]);
    for character in name.chars() {
        if needs_encoding(character) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                write!(topic, "%{byte:02X}").expect("a string takes any text");
            }
        } else {
            topic.push(character);
        }
    }
    topic.extend(["/", leaf]);
    topic
}

/// Beside the characters that mean something in a topic, those for which a subscriber is allowed to
/// treat a packet as malformed: else one client's id could disconnect every observer.
fn needs_encoding(character: char) -> bool {
    matches!(character, '/' | '+' | '#' | '%') || is_disallowed(character)
}
