//! The `connected` and `disconnected` events.

use super::Shard;
use crate::codec::QoS;
use crate::model::{ClientId, EndReason, MessageRef, Origin, Presence};
use crate::topic::TopicName;
use serde::Serialize;
use std::fmt::Write;
use std::net::IpAddr;

/// The fields are named as EMQX names them.
#[derive(Serialize)]
struct Event<'a, T> {
    clientid: &'a str,
    username: Option<&'a str>,
    ipaddress: IpAddr,
    sockport: u16,
    proto_name: &'static str,
    proto_ver: u8,
    connected_at: u64,
    ts: u64,
    epoch: u64,
    #[serde(flatten)]
    more: T,
}

#[derive(Serialize)]
struct Connected {
    keepalive: u16,
    clean_start: bool,
    expiry_interval: u32,
    connack: u8,
}

#[derive(Serialize)]
struct Disconnected {
    reason: &'static str,
    graceful: bool,
    disconnected_at: u64,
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

    pub(super) fn announce_connected(
        &mut self,
        presence: &Presence,
        slot: u32,
        clean_start: bool,
        expiry_interval: u32,
    ) {
        let keepalive = self.connections[slot].keep_alive_s;
        let more = Connected { keepalive, clean_start, expiry_interval, connack: 0 };
        self.announce(presence, "connected", more);
    }

    pub(super) fn announce_disconnected(&mut self, presence: &Presence, reason: EndReason) {
        let (graceful, disconnected_at) = (reason.is_graceful(), self.now.wall_ms());
        let more = Disconnected { reason: reason.name(), graceful, disconnected_at };
        self.announce(presence, "disconnected", more);
    }

    fn announce(&mut self, presence: &Presence, kind: &str, more: impl Serialize) {
        if !self.settings.mqtt.presence_events {
            return;
        }
        let event = Event {
            clientid: presence.client_id.as_str(),
            username: presence.username.as_deref(),
            ipaddress: presence.address,
            sockport: presence.port,
            proto_name: presence.version.protocol_name(),
            proto_ver: presence.version as u8,
            connected_at: presence.connected_at_ms,
            ts: self.now.wall_ms(),
            epoch: presence.epoch.0,
            more,
        };
        let topic = self.event_topic("clients", presence.client_id.as_str(), kind);
        self.publish_event(&topic, Origin::Presence, &event);
    }

    /// Whether this client's events would have to be logged for some subscriber.
    pub(super) fn presence_is_durable(&mut self, client_id: &ClientId) -> bool {
        self.settings.mqtt.presence_events
            && ["connected", "disconnected"].into_iter().any(|kind| {
                let topic = self.event_topic("clients", client_id.as_str(), kind);
                self.with_route(TopicName::trusted(topic.as_bytes()), |_, route| route.durable)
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
        if self.with_route(topic, |_, route| route.is_empty()) {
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
    matches!(character, '/' | '+' | '#' | '%' | '\u{fdd0}'..='\u{fdef}')
        || character.is_control()
        || u32::from(character) & 0xfffe == 0xfffe
}
