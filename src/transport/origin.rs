//! Which pages a browser may open a WebSocket from. Only a browser sends an origin, and any other
//! client could send whichever it liked, so one that sends none is never refused.

use std::net::IpAddr;

/// In a list of origins, this matches every origin.
const ALL: &str = "*";

pub enum Origins {
    /// Any page may connect, but only one from loopback counts as a client on this machine.
    Any,
    Loopback,
    Listed(Vec<String>),
}

/// How far a listener trusts a page's origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OriginTrust {
    Trusted,
    Foreign,
    Refused,
}

impl Origins {
    pub fn classify(&self, origin: &[u8]) -> OriginTrust {
        let is_listed = |one: &String| one == ALL || one.as_bytes().eq_ignore_ascii_case(origin);
        match self {
            Self::Listed(all) if all.iter().any(is_listed) => OriginTrust::Trusted,
            Self::Any | Self::Loopback if is_loopback(origin) => OriginTrust::Trusted,
            Self::Any => OriginTrust::Foreign,
            Self::Loopback | Self::Listed(_) => OriginTrust::Refused,
        }
    }
}

/// Returns whether the origin is on loopback. No name is resolved: a site's owner can point any of
/// their names at 127.0.0.1.
fn is_loopback(origin: &[u8]) -> bool {
    let origin = String::from_utf8_lossy(origin).to_ascii_lowercase();
    let Some(("http" | "https" | "ws" | "wss", authority)) = origin.split_once("://") else {
        return false;
    };
    let has_port = |&(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    let host = authority.rsplit_once(':').filter(has_port).map_or(authority, |(host, _)| host);
    // paho-mqtt leaves out the brackets.
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host == "localhost" || address.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}
