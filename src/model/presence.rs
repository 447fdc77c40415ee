use super::{ClientId, Epoch};
use crate::codec::Version;
use std::net::IpAddr;

/// What a connection's `disconnected` event says of it, so the log keeps this while it is open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presence {
    pub client_id: ClientId,
    pub username: Option<Box<str>>,
    pub address: IpAddr,
    /// The listener's.
    pub port: u16,
    pub version: Version,
    pub epoch: Epoch,
    pub connected_at_ms: u64,
}
