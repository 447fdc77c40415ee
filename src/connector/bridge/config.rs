//! A bridge's settings, checked and with their defaults.

use super::Bridge;
use super::error::SetupError;
use super::rules::BridgeRules;
use super::settings::{BridgeSettings, Direction, Refused, StateAt};
use crate::Message;
use crate::client::connection::ConnectSettings;
use crate::codec::{QoS, Version};
use crate::model::{ClientId, MessageRef};
use crate::session::NEVER_EXPIRES;
use crate::topic::TopicName;
use crate::transport::Dialer;

/// This limit and `TOPICS_MAX` leave a range of packet ids free for the bridge's own packets.
pub const INFLIGHT_MAX: u16 = 16_384;
const TOPICS_MAX: usize = 4096;
const NAME_BYTES_MAX: usize = 256;

pub struct BridgeConfig {
    pub name: String,
    /// The client id of its local session, and the topic of its saved state.
    pub local_id: String,
    pub dialers: Vec<Dialer>,
    pub connect: ConnectSettings,
    /// Whether CONNECT says that it comes from a bridge, as Mosquitto's does. MQTT 3.x only.
    pub try_private: bool,
    pub outbound: BridgeRules,
    pub inbound: BridgeRules,
    pub outgoing_retain: bool,
    pub keeps_refused: bool,
    /// `None` if it is off. The remote gets the state message exactly if there is a will.
    pub state_topic: Option<String>,
    /// It only empties a queue: it subscribes to nothing, and saves no state.
    pub is_leftover: bool,
}

impl BridgeConfig {
    pub fn new(bridge: &Bridge, node: &str) -> Result<Self, SetupError> {
        let settings = &bridge.settings;
        let name = &settings.name;
        let is_forbidden = |c: char| c.is_control() || matches!(c, '/' | '+' | '#');
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(is_forbidden) {
            return Err(SetupError::InvalidName { bytes_max: NAME_BYTES_MAX });
        }
        if settings.urls.is_empty() {
            return Err(SetupError::NoUrls);
        }
        if !(1..=TOPICS_MAX).contains(&settings.topics.len()) {
            return Err(SetupError::TopicCount { max: TOPICS_MAX });
        }
        let mut connect = connect_settings(settings, node)?;
        let local_id = bridge.session().as_str().to_owned();
        let state_topic = state_topic(settings, &connect.client_id)?;
        let outgoing_retain = settings.outgoing_retain.unwrap_or(true);
        let will_topic = state_topic.as_deref().filter(|_| settings.state == StateAt::Both);
        connect.will = will_topic.map(|topic| {
            Message(
                MessageRef { retain: outgoing_retain, ..state_message(topic, false) }.to_message(),
            )
        });
        connect.check()?;
        let own: Vec<_> = [local_id.clone()].into_iter().chain(state_topic.clone()).collect();
        Ok(Self {
            name: name.clone(),
            local_id,
            dialers: bridge.dialers.clone(),
            try_private: connect.version != Version::V5 && settings.try_private.unwrap_or(true),
            connect,
            outbound: BridgeRules::new(&settings.topics, Direction::Out, own.clone())?,
            inbound: BridgeRules::new(&settings.topics, Direction::In, own)?,
            outgoing_retain,
            keeps_refused: settings.refused == Refused::Keep,
            state_topic,
            is_leftover: false,
        })
    }

    /// Returns the settings for sending out the queue that `node` had of its own.
    ///
    /// The clean start ends the session that this node's bridge had on the remote, which would
    /// otherwise queue for ever. It must not end the session of the cluster's bridge.
    pub fn for_leftover(self, bridge: &Bridge, node: &str) -> Result<Self, SetupError> {
        let mut client_id = connect_settings(&bridge.settings, node)?.client_id;
        if client_id == self.connect.client_id {
            client_id = format!("{client_id}.{node}");
        }
        let connect = ConnectSettings {
            client_id,
            clean_start: true,
            session_expiry_s: 0,
            will: None,
            ..self.connect
        };
        connect.check()?;
        Ok(Self {
            local_id: ClientId::new(&self.local_id).leftover_of(node).as_str().into(),
            connect,
            inbound: BridgeRules::new(&[], Direction::In, Vec::new())?,
            state_topic: None,
            is_leftover: true,
            ..self
        })
    }
}

/// Parses the remote's URLs, and reads the TLS files.
pub fn load_dialers(settings: &BridgeSettings) -> Result<Vec<Dialer>, SetupError> {
    let load = |url: &String| {
        let dialer = Dialer::new(url, &settings.tls)?;
        dialer.check_use_of(&settings.tls).map(|()| dialer)
    };
    settings.urls.iter().map(load).collect::<Result<_, _>>().map_err(SetupError::Url)
}

/// Returns the message that says whether a bridge is up. `topic` must be valid.
pub fn state_message(topic: &str, is_up: bool) -> MessageRef<'_> {
    let topic = TopicName::trusted(topic.as_bytes());
    let payload = if is_up { b"1" } else { b"0" };
    MessageRef { retain: true, ..MessageRef::new(topic, payload, QoS::AtLeastOnce) }
}

fn connect_settings(settings: &BridgeSettings, node: &str) -> Result<ConnectSettings, SetupError> {
    let default = ConnectSettings::default();
    let version = Version::from(settings.version);
    let sends_qos_2 = (settings.topics.iter())
        .any(|topic| topic.direction != Direction::In && topic.qos == QoS::ExactlyOnce);
    let lacks_receive_maximum = sends_qos_2 && version != Version::V5;
    let inflight =
        if lacks_receive_maximum { ConnectSettings::MQTT_3_QOS_2_WINDOW } else { default.inflight };
    let inflight = settings.inflight.unwrap_or(inflight);
    if !(1..=INFLIGHT_MAX).contains(&inflight) {
        return Err(SetupError::Inflight { max: INFLIGHT_MAX });
    }
    let keep_alive_s = settings.keep_alive.map(|span| span.ms().div_ceil(1000).try_into());
    let keep_alive_s = keep_alive_s.transpose().map_err(|_| SetupError::KeepAlive)?;
    let client_id = settings.client_id.clone();
    let client_id = client_id.unwrap_or_else(|| format!("{node}.{}", settings.name));
    if client_id.is_empty() {
        return Err(SetupError::EmptyClientId);
    }
    let clean_start = settings.clean_start.unwrap_or(false);
    let min = settings.reconnect_min.map(|s| s.0);
    let max = settings.reconnect_max.map(|s| s.0);
    let reconnect_min =
        min.unwrap_or(default.reconnect_min.min(max.unwrap_or(default.reconnect_max)));
    Ok(ConnectSettings {
        version,

        client_id,
        username: settings.username.clone(),
        password: settings.password.clone().map(String::into_bytes),
        clean_start,
        session_expiry_s: if clean_start { 0 } else { NEVER_EXPIRES },
        keep_alive_s: keep_alive_s.unwrap_or(default.keep_alive_s),
        inflight,
        reconnect_min,
        reconnect_max: max.unwrap_or(default.reconnect_max.max(reconnect_min)),
        ..default
    })
}

fn state_topic(settings: &BridgeSettings, client_id: &str) -> Result<Option<String>, SetupError> {
    if settings.state == StateAt::Off {
        return Ok(None);
    }
    let default = || format!("$SYS/broker/connection/{client_id}/state");
    let topic = settings.state_topic.clone().unwrap_or_else(default);
    match Message::new(&topic, "") {
        Ok(_) => Ok(Some(topic)),
        Err(cause) => Err(SetupError::StateTopic { topic, cause }),
    }
}
