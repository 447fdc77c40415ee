//! Who may connect, and what they may then do.

pub mod acl;
pub mod api;
pub mod credentials;
pub mod http;
pub mod jwt;
mod limits;
pub mod password;
pub mod scram;

pub use limits::{ClientLimits, OverRate};

use crate::codec::Connect;
use crate::model::EndReason;
use std::net::IpAddr;

/// What a login yields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grant {
    /// Whether the client may read the broker's own events.
    pub reads_system: bool,
}

/// Decides on a CONNECT, and on its will.
pub fn login(connect: &Connect, address: IpAddr) -> Result<Grant, EndReason> {
    if connect.auth_method.is_some() {
        return Err(EndReason::BadAuthMethod); // [MQTT-4.12.0-1]
    }
    if connect.will.is_some_and(|will| will.topic.is_system()) {
        return Err(EndReason::NotAuthorized("its will is for a $SYS topic"));
    }
    Ok(Grant { reads_system: address.is_loopback() })
}
