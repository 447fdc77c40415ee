//! The `connected` and `disconnected` events, for subscribers and for those who watch them all.

use super::Shard;
use super::connectors::WEBHOOK_EVENTS;
use crate::codec::QoS;
use crate::model::{ClientId, MessageRef, Origin, Presence, PresenceChange, PresenceEvent};
use crate::routing::Route;
use crate::topic::{TopicName, is_disallowed};
use parking_lot::Mutex;
use serde::Serialize;
use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

/// Its flag says that the connection was open before the watch began. It must not block, and
/// returns whether it wants more.
pub type PresenceSink = Box<dyn FnMut(PresenceEvent<'static>, bool) -> bool + Send>;

pub struct Watcher {
    id: u64,
    /// `None` once it wants no more.
    sink: Arc<Mutex<Option<PresenceSink>>>,
    /// Sessions from this slot on are still to be listed, and so it is told nothing of them yet.
    unlisted: u32,
}

impl Shard {
    pub(super) fn presence_of(&self, slot: u32, session: u32) -> Presence {
        let connection = &self.connections[slot];
        Presence {
            client_id: self.sessions[session].client_id.clone(),
            username: connection.username.clone(),
            address: connection.peer.address,
            port: connection.peer.listener_port,
            version: connection.encoder.version,
            epoch: connection.epoch,
            connected_at_ms: connection.connected_at_ms,
        }
    }

    pub(super) fn announce(&mut self, session: u32, presence: &Presence, change: PresenceChange) {
        let event =
            PresenceEvent { presence: Cow::Borrowed(presence), at_ms: self.now.wall_ms(), change };
        self.watchers.retain(|watcher| watcher.sink.lock().is_some());
        for at in 0..self.watchers.len() {
            if session < self.watchers[at].unlisted {
                self.tell_watcher(at, vec![event.to_static()], false);
            }
        }
        self.queue_for_webhooks(&event);
        if self.settings.mqtt.presence_events && self.may_want_system() {
            let topic = self.event_topic("clients", presence.client_id.as_str(), event.name());
            self.publish_event(&topic, Origin::Presence, &event);
        }
    }

    /// It hears of them once a crash can no longer erase them.
    fn tell_watcher(&mut self, at: usize, events: Vec<PresenceEvent<'static>>, listed: bool) {
        let sink = self.watchers[at].sink.clone();
        self.when_synced(move || {
            sink.lock().take_if(|sink| !events.into_iter().all(|event| sink(event, listed)));
        });
    }

    #[inline]
    fn may_want_system(&self) -> bool {
        self.shared.interest.may_want_system()
            || self.outlet.as_ref().is_some_and(|outlet| outlet.uplink.may_want_system())
    }

    /// The `connected` event of the session's connection.
    pub(super) fn present(&self, session: u32) -> Option<PresenceEvent<'static>> {
        let slot = self.sessions.get(session).filter(|session| !session.embedded)?.connection?;
        let (presence, connection) = (self.presence_of(slot, session), &self.connections[slot]);
        let (at_ms, change) =
            (connection.connected_at_ms, PresenceChange::Connected(connection.opening));
        Some(PresenceEvent { presence: Cow::Owned(presence), at_ms, change })
    }

    /// With `snapshot`, [`Shard::list_for_watcher`] has to be called until it is done.
    pub fn begin_watch(&mut self, id: u64, snapshot: bool, sink: PresenceSink) {
        let sink = Arc::new(Mutex::new(Some(sink)));
        self.watchers.push(Watcher { id, sink, unlisted: if snapshot { 0 } else { u32::MAX } });
    }

    /// Tells it of the next few open connections, at the next sync. Returns whether there are more.
    pub fn list_for_watcher(&mut self, id: u64) -> bool {
        let Some(at) = self.watchers.iter().position(|watcher| watcher.id == id) else {
            return false;
        };
        let (slots, next) = self.sessions.page(self.watchers[at].unlisted);
        let present: Vec<_> = slots.filter_map(|session| self.present(session)).collect();
        self.watchers[at].unlisted = next.unwrap_or(u32::MAX);
        self.tell_watcher(at, present, true);
        next.is_some()
    }

    pub fn end_watch(&mut self, id: u64) {
        self.watchers.retain(|watcher| watcher.id != id);
    }

    /// Whether anyone would be told of this client's connection.
    pub(super) fn presence_is_observed(&mut self, client_id: &ClientId) -> bool {
        self.hooked.lifecycle
            || !self.watchers.is_empty()
            || self.has_webhooks()
            || self.has_presence_route(client_id, |route| !route.is_empty())
    }

    /// Whether this client's events would have to be logged for some subscriber.
    pub(super) fn presence_is_durable(&mut self, client_id: &ClientId) -> bool {
        self.has_webhooks() || self.has_presence_route(client_id, |route| route.durable)
    }

    /// Those that this client's events are published on.
    pub(super) fn presence_topics(&self, client_id: &ClientId) -> Vec<String> {
        let mut topics = vec![WEBHOOK_EVENTS.to_owned()];
        if self.settings.mqtt.presence_events {
            let topic = |kind| self.event_topic("clients", client_id.as_str(), kind);
            topics.extend(["connected", "disconnected"].map(topic));
        }
        topics
    }

    fn has_presence_route(&mut self, client_id: &ClientId, counts: fn(&Route) -> bool) -> bool {
        self.settings.mqtt.presence_events
            && ["connected", "disconnected"].into_iter().any(|kind| {
                let topic = self.event_topic("clients", client_id.as_str(), kind);
                self.with_route(TopicName::trusted(topic.as_bytes()), |_, route| counts(route))
            })
    }

    /// `$SYS/brokers/NODE/{branch}/{name}/{leaf}`, where `name` stays one level whatever it holds.
    pub(super) fn event_topic(&self, branch: &str, name: &str, leaf: &str) -> String {
        let mut topic = String::with_capacity(64 + self.settings.node.len() + name.len());
        topic.extend(["$SYS/brokers/", &self.settings.node, "/", branch, "/"]);
        for character in name.chars() {
            if needs_encoding(character) {
                let mut bytes = [0; 4];
                for byte in character.encode_utf8(&mut bytes).bytes() {
                    let _ = write!(topic, "%{byte:02X}");
                }
            } else {
                topic.push(character);
            }
        }
        topic.extend(["/", leaf]);
        topic
    }

    /// The JSON is made only if somebody subscribes.
    pub(super) fn publish_event(&mut self, topic: &str, origin: Origin, event: &impl Serialize) {
        let topic = TopicName::trusted(topic.as_bytes());
        let is_wanted = match self.outlet {
            Some(_) => self.may_want_system(),
            None => self.with_route(topic, |_, route| !route.is_empty()),
        };
        if !is_wanted {
            return;
        }
        let payload = serde_json::to_vec(event).expect("an event is plain data");
        self.publish_own(MessageRef {
            origin,
            ..MessageRef::new(topic, &payload, QoS::AtLeastOnce)
        });
    }
}

/// Beside the characters that mean something in a topic, those for which a subscriber is allowed to
/// treat a packet as malformed: else one client's id could disconnect every observer.
fn needs_encoding(character: char) -> bool {
    matches!(character, '/' | '+' | '#' | '%') || is_disallowed(character)
}
