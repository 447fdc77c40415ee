//! A bridge's settings, checked and with their defaults.

use super::rules::Rules;
use super::settings::{BridgeSettings, Direction, Refused, StateAt};
use crate::Message;
use crate::client::link::Terms;
use crate::codec::{QoS, Version};
use crate::model::MessageRef;
use crate::topic::TopicName;
use crate::transport::Dialer;

/// These two leave a run of packet ids free for the bridge's own packets.
pub const INFLIGHT_MAX: u16 = 16_384;
const TOPICS_MAX: usize = 4096;
const NAME_BYTES_MAX: usize = 256;

pub struct Plan {
    pub name: String,
    /// The client id of its local session, and the topic of its memo.
    pub local_id: String,
    pub dialers: Vec<Dialer>,
    pub terms: Terms,
    pub outbound: Rules,
    pub inbound: Rules,
    pub outgoing_retain: bool,
    pub keeps_refused: bool,
    /// `None` if it is off. The remote is told exactly if there is a will.
    pub state_topic: Option<String>,
}

impl Plan {
    pub fn new(settings: &BridgeSettings, node: &str) -> Result<Self, String> {
        let name = &settings.name;
        let is_odd = |c: char| c.is_control() || matches!(c, '/' | '+' | '#');
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(is_odd) {
            return Err(format!("a name has 1 to {NAME_BYTES_MAX} bytes, and none of / + #"));
        }
        if settings.urls.is_empty() {
            return Err("urls is empty; give one such as \"mqtt://host:1883\"".into());
        }
        if !(1..=TOPICS_MAX).contains(&settings.topics.len()) {
            return Err(format!("it needs 1 to {TOPICS_MAX} [[bridge.topic]] tables"));
        }
        let dial = |url: &String| {
            let dialer = Dialer::new(url, &settings.tls)?;
            dialer.check_use_of(&settings.tls).map(|()| dialer)
        };
        let dialers = settings.urls.iter().map(dial).collect::<Result<_, _>>()?;
        let mut terms = terms(settings, node)?;
        let local_id = super::session_id(name).as_str().to_owned();
        let state_topic = state_topic(settings, &terms.client_id)?;
        let outgoing_retain = settings.outgoing_retain.unwrap_or(true);
        let told = state_topic.as_deref().filter(|_| settings.state == StateAt::Both);
        terms.will = told.map(|topic| {
            Message(MessageRef { retain: outgoing_retain, ..state(topic, false) }.to_message())
        });
        terms.check()?;
        let own: Vec<_> = [local_id.clone()].into_iter().chain(state_topic.clone()).collect();
        Ok(Self {
            name: name.clone(),
            local_id,
            dialers,
            terms,
            outbound: Rules::new(&settings.topics, Direction::Out, own.clone())?,
            inbound: Rules::new(&settings.topics, Direction::In, own)?,
            outgoing_retain,
            keeps_refused: settings.refused == Refused::Keep,
            state_topic,
        })
    }
}

/// The message that says whether a bridge is up. `topic` has been checked.
pub fn state(topic: &str, is_up: bool) -> MessageRef<'_> {
    let (topic, payload) = (TopicName::trusted(topic.as_bytes()), if is_up { b"1" } else { b"0" });
    MessageRef { retain: true, ..MessageRef::new(topic, payload, QoS::AtLeastOnce) }
}

fn terms(settings: &BridgeSettings, node: &str) -> Result<Terms, String> {
    let (usual, version) = (Terms::default(), Version::from(settings.version));
    let sends_qos_2 = (settings.topics.iter())
        .any(|topic| topic.direction != Direction::In && topic.qos == QoS::ExactlyOnce);
    let is_blind = sends_qos_2 && version != Version::V5;
    let inflight = if is_blind { Terms::BLIND_QOS_2_WINDOW } else { usual.inflight };
    let inflight = settings.inflight.unwrap_or(inflight);
    if !(1..=INFLIGHT_MAX).contains(&inflight) {
        return Err(format!("inflight is 1 to {INFLIGHT_MAX}"));
    }
    let keep_alive_s = settings.keep_alive.map(|span| span.ms().div_ceil(1000).try_into());
    let keep_alive_s = keep_alive_s.transpose().map_err(|_| "keep_alive is at most \"65535s\"")?;
    let client_id = settings.client_id.clone();
    let client_id = client_id.unwrap_or_else(|| format!("{node}.{}", settings.name));
    if client_id.is_empty() {
        return Err("client_id is empty; leave it out for the default".into());
    }
    let clean_start = settings.clean_start.unwrap_or(false);
    let (min, max) = (settings.reconnect_min.map(|s| s.0), settings.reconnect_max.map(|s| s.0));
    let reconnect_min = min.unwrap_or(usual.reconnect_min.min(max.unwrap_or(usual.reconnect_max)));
    Ok(Terms {
        version,
        is_bridge: version != Version::V5 && settings.try_private.unwrap_or(true),
        client_id,
        username: settings.username.clone(),
        password: settings.password.clone().map(String::into_bytes),
        clean_start,
        session_expiry_s: if clean_start { 0 } else { u32::MAX },
        keep_alive_s: keep_alive_s.unwrap_or(usual.keep_alive_s),
        inflight,
        reconnect_min,
        reconnect_max: max.unwrap_or(usual.reconnect_max.max(reconnect_min)),
        ..usual
    })
}

fn state_topic(settings: &BridgeSettings, client_id: &str) -> Result<Option<String>, String> {
    if settings.state == StateAt::Off {
        return Ok(None);
    }
    let usual = || format!("$SYS/broker/connection/{client_id}/state");
    let topic = settings.state_topic.clone().unwrap_or_else(usual);
    match Message::new(&topic, "") {
        Ok(_) => Ok(Some(topic)),
        Err(error) => Err(format!("its state cannot go to {topic:?}: {error}; set state_topic")),
    }
}
