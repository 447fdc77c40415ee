use serde::Deserialize;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

/// `mqtt://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ListenUrl {
    host: String,
    port: u16,
}

impl ListenUrl {
    /// Every address that the host has.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let host = self.host.trim_start_matches('[').trim_end_matches(']');
        let mut addresses: Vec<_> = (host, self.port).to_socket_addrs()?.collect();
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }
}

impl FromStr for ListenUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            |what: &str| format!("listener {text:?} {what}; write it like mqtt://127.0.0.1:1883");
        let url =
            ::url::Url::parse(text).map_err(|error| wrong(&format!("is no URL ({error})")))?;
        if url.scheme() != "mqtt" {
            return Err(wrong("has an unknown scheme"));
        }
        let host = url.host_str().ok_or_else(|| wrong("has no host"))?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.query().is_some() || url.fragment().is_some() || url.path().len() > 1 {
            return Err(wrong("has more than a host and a port"));
        }
        Ok(Self { host: host.into(), port: url.port().unwrap_or(1883) })
    }
}

impl TryFrom<String> for ListenUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ListenUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mqtt://{}:{}", self.host, self.port)
    }
}
