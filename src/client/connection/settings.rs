use crate::Message;
use crate::codec::{Connect, LastWill, MessageProperties, Version};
use std::time::Duration;

/// The fields of CONNECT, and the timeouts of a connection. It holds a password, so it is not
/// `Debug`.
#[derive(Clone)]
pub struct ConnectSettings {
    pub version: Version,

    pub client_id: String,
    pub username: Option<String>,
    pub password: Option<Vec<u8>>,
    pub clean_start: bool,
    pub session_expiry_s: u32,
    pub keep_alive_s: u16,
    pub will: Option<Message>,
    pub will_expiry_s: Option<u32>,
    pub will_delay_s: u32,
    /// How many messages may be unacknowledged, in each direction.
    pub inflight: u16,
    pub timeout: Duration,
    pub reconnect_min: Duration,
    pub reconnect_max: Duration,
}

/// Why settings do not make a valid CONNECT.
#[derive(Debug, thiserror::Error)]
pub enum InvalidConnect {
    #[error("the {0} is longer than 65,535 bytes")]
    TooLong(&'static str),
    #[error("the {0} holds U+0000")]
    NullCharacter(&'static str),
    #[error("in MQTT 3.x a password needs a user name")]
    PasswordWithoutUser,
    #[error("the least wait to reconnect must be above 0, and not above the most")]
    ReconnectRange,
}

impl Default for ConnectSettings {
    fn default() -> Self {
        Self {
            version: Version::V5,

            client_id: String::new(),
            username: None,
            password: None,
            clean_start: true,
            session_expiry_s: 0,
            keep_alive_s: 60,
            will: None,
            will_expiry_s: None,
            will_delay_s: 0,
            inflight: 1024,
            timeout: Duration::from_secs(30),
            reconnect_min: Duration::from_secs(1),
            reconnect_max: Duration::from_secs(30),
        }
    }
}

impl ConnectSettings {
    /// MQTT 3.x cannot say how many QoS 2 messages a broker takes at once. Mosquitto takes 20.
    pub const MQTT_3_QOS_2_WINDOW: u16 = 20;

    pub fn check(&self) -> Result<(), InvalidConnect> {
        let fields = [
            ("client id", Some(self.client_id.as_bytes()), true),
            ("user name", self.username.as_deref().map(str::as_bytes), true),
            ("password", self.password.as_deref(), false),
            ("will's payload", self.will.as_ref().map(Message::payload), false),
        ];
        for (name, bytes, is_text) in fields {
            let bytes = bytes.unwrap_or_default();
            if bytes.len() > u16::MAX.into() {
                return Err(InvalidConnect::TooLong(name));
            }
            if is_text && bytes.contains(&0) {
                return Err(InvalidConnect::NullCharacter(name));
            }
        }
        if self.version != Version::V5 && self.password.is_some() && self.username.is_none() {
            return Err(InvalidConnect::PasswordWithoutUser);
        }
        let allowed = self.reconnect_min..=Duration::from_secs(u32::MAX.into());
        if self.reconnect_min.is_zero() || !allowed.contains(&self.reconnect_max) {
            return Err(InvalidConnect::ReconnectRange);
        }
        Ok(())
    }

    pub fn packet(&self) -> Connect<'_> {
        let will = self.will.as_ref().map(|will| will.0.view()).map(|will| LastWill {
            topic: will.topic,
            payload: will.payload,
            qos: will.qos,
            retain: will.retain,
            delay_s: self.will_delay_s,
            properties: MessageProperties::new(will.properties, self.will_expiry_s),
        });
        Connect {
            clean_start: self.clean_start,
            keep_alive_s: self.keep_alive_s,
            will,
            username: self.username.as_deref(),
            password: self.password.as_deref(),
            session_expiry_s: self.session_expiry_s,
            receive_maximum: self.inflight,
            ..Connect::new(self.version, &self.client_id)
        }
    }
}
