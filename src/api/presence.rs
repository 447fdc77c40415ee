use super::{Epoch, EventName, MissingNode, Time, schema};
use crate::model::{self, PresenceChange};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum PresenceEvent {
    Connected(Connected),
    Disconnected(Disconnected),
}

/// A connection began.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Connected {
    #[serde(flatten)]
    pub common: PresenceFields,
    pub keepalive: u16,
    pub clean_start: bool,
    pub expiry_interval: u32,
    pub connack: u8,
}

/// A connection ended.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Disconnected {
    #[serde(flatten)]
    pub common: PresenceFields,
    pub reason: String,
    pub graceful: bool,
    pub disconnected_at: Time,
}

/// The fields that both presence events have.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct PresenceFields {
    /// Only in a client id's `history`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("enum" = ["connected", "disconnected"]))]
    pub event: Option<String>,
    pub clientid: String,
    pub username: Option<Box<str>>,
    pub ipaddress: IpAddr,
    /// The listener's port.
    pub sockport: u16,
    pub proto_name: String,
    #[schemars(with = "schema::ProtocolVersion")]
    pub proto_ver: u8,
    pub connected_at: Time,
    pub ts: Time,
    pub epoch: Epoch,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "schema::NodeName")]
    pub node: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// Add `present` for each connection that was open already, and then `synced`.
    #[serde(default)]
    pub snapshot: bool,
}

/// A node did not give its part of the snapshot. The stream ends.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct SnapshotFailure {
    pub ts: Time,
    #[serde(flatten)]
    pub missing: MissingNode,
}

impl PresenceEvent {
    /// Converts a shard's event. `node` is set in a cluster.
    pub fn new(event: &model::PresenceEvent, node: Option<String>) -> Self {
        let presence = &*event.presence;
        let common = PresenceFields {
            event: None,
            clientid: presence.client_id.as_str().into(),
            username: presence.username.clone(),
            ipaddress: presence.address,
            sockport: presence.port,
            proto_name: presence.version.protocol_name().into(),
            proto_ver: presence.version as u8,
            connected_at: Time(presence.connected_at_ms),
            ts: Time(event.at_ms),
            epoch: Epoch(presence.epoch.0),
            node,
        };
        match event.change {
            PresenceChange::Connected(options) => Self::Connected(Connected {
                common,
                keepalive: options.keep_alive_s,
                clean_start: options.clean_start,
                expiry_interval: options.expiry_s,
                connack: 0,
            }),
            PresenceChange::Disconnected(reason) => Self::Disconnected(Disconnected {
                common,
                reason: reason.name().into(),
                graceful: reason.is_graceful(),
                disconnected_at: Time(event.at_ms),
            }),
        }
    }

    pub fn name(&self) -> EventName {
        match self {
            Self::Connected(_) => EventName::Connected,
            Self::Disconnected(_) => EventName::Disconnected,
        }
    }

    pub fn common(&self) -> &PresenceFields {
        let (Self::Connected(Connected { common, .. })
        | Self::Disconnected(Disconnected { common, .. })) = self;
        common
    }

    pub fn common_mut(&mut self) -> &mut PresenceFields {
        let (Self::Connected(Connected { common, .. })
        | Self::Disconnected(Disconnected { common, .. })) = self;
        common
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ClientId, ConnectOptions, EndReason, Presence};
    use serde_json::json;
    use std::borrow::Cow;

    #[test]
    fn an_event_has_the_same_json_as_the_payload_of_its_mqtt_message() {
        let presence = Presence {
            client_id: ClientId::new("pump"),
            username: None,
            address: [192, 0, 2, 1].into(),
            port: 1883,
            version: crate::Version::V31,
            epoch: model::Epoch(7),
            connected_at_ms: 10,
        };
        let options = ConnectOptions { keep_alive_s: 60, clean_start: true, expiry_s: 5 };
        for change in
            [PresenceChange::Connected(options), PresenceChange::Disconnected(EndReason::Kicked)]
        {
            let event =
                model::PresenceEvent { presence: Cow::Borrowed(&presence), at_ms: 20, change };
            assert_eq!(json!(PresenceEvent::new(&event, None)), json!(event));
            let parsed: PresenceEvent = serde_json::from_value(json!(event)).unwrap();
            assert_eq!(parsed.name().to_string(), event.name());
        }
    }
}
