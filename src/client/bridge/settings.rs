use crate::model::Span;
use serde::Deserialize;
use std::path::PathBuf;

/// A `[[bridge]]` table.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct BridgeSettings {
    pub name: String,
    /// Tried in turn.
    pub urls: Vec<String>,
    /// "3.1", "3.1.1" or "5".
    pub version: Option<String>,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub clean_start: Option<bool>,
    pub keep_alive: Option<Span>,
    pub try_private: Option<bool>,
    pub inflight: Option<u16>,
    pub reconnect_min: Option<Span>,
    pub reconnect_max: Option<Span>,
    /// "both", "local" or "off".
    pub state: Option<String>,
    pub state_topic: Option<String>,
    /// False strips the retain flag from what goes out.
    pub outgoing_retain: Option<bool>,
    #[serde(default)]
    pub tls: BridgeTls,
    #[serde(rename = "topic")]
    pub topics: Vec<BridgeTopic>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct BridgeTls {
    /// A file or a folder; without it, the system's authorities.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub alpn: Option<String>,
    /// The chain is verified, and the host name is not.
    pub any_host_name: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct BridgeTopic {
    pub filter: String,
    /// "in", "out" or "both".
    pub direction: String,
    pub qos: Option<u8>,
    #[serde(default)]
    pub local_prefix: String,
    #[serde(default)]
    pub remote_prefix: String,
}

/// Leaves out the password.
impl std::fmt::Debug for BridgeSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BridgeSettings").field("name", &self.name).finish_non_exhaustive()
    }
}
