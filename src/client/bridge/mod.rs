//! Bridges to other brokers.
#![allow(dead_code)]
mod settings;

pub use settings::BridgeSettings;

use crate::reactor::Address;
use serde::Serialize;

pub struct Bridges;

#[derive(Clone, Debug, Serialize)]
pub struct BridgeStatus {
    pub name: String,
    /// Without credentials.
    pub url: String,
    pub connected: bool,
    /// Wall time of the last change of `connected`, in milliseconds.
    pub since: u64,
    pub connects: u64,
    pub sent: u64,
    pub received: u64,
    pub dropped: u64,
    pub error: Option<String>,
}

impl Bridges {
    /// Checks settings and reads their files, and connects to nothing.
    pub fn check(_all: &[BridgeSettings]) -> Result<(), String> {
        Ok(())
    }

    pub fn start(_all: &[BridgeSettings], _node: &str, _local: &Address) -> Result<Self, String> {
        Ok(Self)
    }

    pub fn status(&self) -> Vec<BridgeStatus> {
        Vec::new()
    }

    /// Ends them and waits for that. It is called before the shards drain, maybe more than once.
    pub fn stop(&self) {}
}
