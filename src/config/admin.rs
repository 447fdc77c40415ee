use crate::transport::TlsSettings;
use serde::Deserialize;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// The `[admin]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminSettings {
    /// If it is not set, the daemon uses `AdminAddress::USUAL`, and the library opens no admin port.
    pub address: Option<AdminAddress>,
    pub tls: Option<TlsSettings>,
}

/// `HOST:PORT`, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AdminAddress(pub Option<SocketAddr>);

#[derive(Debug, thiserror::Error)]
pub enum AdminAddressError {
    #[error("this build has no admin port; build it with the feature `admin`")]
    FeatureDisabled,
    #[error("admin address {0:?} is not `off`, nor like 127.0.0.1:18083")]
    Invalid(String),
}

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
    type Err = AdminAddressError;

    fn from_str(text: &str) -> Result<Self, AdminAddressError> {
        if text == "off" {
            return Ok(Self(None));
        }
        if cfg!(not(feature = "admin")) {
            return Err(AdminAddressError::FeatureDisabled);
        }
        match text.to_socket_addrs().ok().and_then(Iterator::min) {
            Some(address) => Ok(Self(Some(address))),
            None => Err(AdminAddressError::Invalid(text.into())),
        }
    }
}

impl TryFrom<String> for AdminAddress {
    type Error = AdminAddressError;

    fn try_from(text: String) -> Result<Self, AdminAddressError> {
        text.parse()
    }
}
