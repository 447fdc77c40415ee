//! The JSON of the `connected` and `disconnected` events. The fields are named as EMQX names them.

use super::{EndReason, Presence};
use serde::ser::{Serialize, SerializeMap, Serializer};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub struct PresenceEvent<'a> {
    pub presence: Cow<'a, Presence>,
    /// Wall time.
    pub at_ms: u64,
    pub change: PresenceChange,
}

#[derive(Clone, Copy, Debug)]
pub enum PresenceChange {
    Connected(ConnectOptions),
    Disconnected(EndReason),
}

/// The options with which a connection began.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectOptions {
    pub keep_alive_s: u16,
    pub clean_start: bool,
    pub expiry_s: u32,
}

struct WebhookEvent<'a> {
    node: &'a str,
    event: &'a PresenceEvent<'a>,
}

impl PresenceEvent<'_> {
    pub fn name(&self) -> &'static str {
        match self.change {
            PresenceChange::Connected(_) => "connected",
            PresenceChange::Disconnected(_) => "disconnected",
        }
    }

    /// Returns the event in the form that webhooks post.
    pub fn for_webhook<'a>(&'a self, node: &'a str) -> impl Serialize + 'a {
        WebhookEvent { node, event: self }
    }

    pub fn to_static(&self) -> PresenceEvent<'static> {
        PresenceEvent { presence: Cow::Owned((*self.presence).clone()), ..*self }
    }
}

impl Serialize for PresenceEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let presence = &*self.presence;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("clientid", presence.client_id.as_str())?;
        map.serialize_entry("username", &presence.username)?;
        map.serialize_entry("ipaddress", &presence.address)?;
        map.serialize_entry("sockport", &presence.port)?;
        map.serialize_entry("proto_name", presence.version.protocol_name())?;
        map.serialize_entry("proto_ver", &(presence.version as u8))?;
        map.serialize_entry("connected_at", &presence.connected_at_ms)?;
        map.serialize_entry("ts", &self.at_ms)?;
        map.serialize_entry("epoch", &presence.epoch.0)?;
        match self.change {
            PresenceChange::Connected(ConnectOptions { keep_alive_s, clean_start, expiry_s }) => {
                map.serialize_entry("keepalive", &keep_alive_s)?;
                map.serialize_entry("clean_start", &clean_start)?;
                map.serialize_entry("expiry_interval", &expiry_s)?;
                map.serialize_entry("connack", &0)?;
            }
            PresenceChange::Disconnected(reason) => {
                map.serialize_entry("reason", reason.name())?;
                map.serialize_entry("graceful", &reason.is_graceful())?;
                map.serialize_entry("disconnected_at", &self.at_ms)?;
            }
        }
        map.end()
    }
}

impl Serialize for WebhookEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let presence = &*self.event.presence;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("event", self.event.name())?;
        map.serialize_entry("node", self.node)?;
        map.serialize_entry("clientid", presence.client_id.as_str())?;
        map.serialize_entry("username", &presence.username)?;
        map.serialize_entry("ipaddress", &presence.address)?;
        map.serialize_entry("ts", &self.event.at_ms)?;
        map.serialize_entry("epoch", &presence.epoch.0)?;
        if let PresenceChange::Disconnected(reason) = self.event.change {
            map.serialize_entry("reason", reason.name())?;
            map.serialize_entry("graceful", &reason.is_graceful())?;
        }
        map.end()
    }
}
