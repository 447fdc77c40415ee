use crate::transport::TlsSettings;
use serde::Deserialize;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// The `[admin]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminSettings {
    /// Without it the daemon takes `AdminAddress::USUAL`, and the library has no admin port.
    pub address: Option<AdminAddress>,
    pub tls: Option<TlsSettings>,
}

/// `HOST:PORT`, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AdminAddress(pub Option<SocketAddr>);

impl AdminSettings {
    pub fn socket_address(&self) -> Option<SocketAddr> {
        self.address?.0
    }
}

impl AdminAddress {
    pub const USUAL: Self =
        Self(Some(SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 18083)));
}

impl FromStr for AdminAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "off" {
            return Ok(Self(None));
        }
        if cfg!(not(feature = "admin")) {
            return Err("this build has no admin port; build it with the feature `admin`".into());
        }
        let first = text.to_socket_addrs().ok().and_then(Iterator::min);
        let advice = || format!("admin address {text:?} is not `off`, nor like 127.0.0.1:18083");
        first.map(|address| Self(Some(address))).ok_or_else(advice)
    }
}

impl TryFrom<String> for AdminAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
