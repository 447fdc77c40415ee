use serde::Deserialize;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

/// Each with its usual port, and whether it means TLS and WebSocket.
const SCHEMES: [(&str, u16, bool, bool); 4] = [
    ("mqtt", 1883, false, false),
    ("mqtts", 8883, true, false),
    ("ws", 80, false, true),
    ("wss", 443, true, true),
];

/// `SCHEME://HOST[:PORT]`, and for WebSocket a path.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ListenUrl {
    scheme: String,
    host: String,
    port: u16,
    pub is_tls: bool,
    pub websocket_path: Option<String>,
}

impl ListenUrl {
    /// Every address that the host has.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = (self.bare_host(), self.port).to_socket_addrs()?.collect();
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    /// Without the brackets of an IPv6 address.
    pub(super) fn bare_host(&self) -> &str {
        self.host.trim_start_matches('[').trim_end_matches(']')
    }

    pub(super) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// This URL with the address that was bound for it.
    pub fn at(&self, address: SocketAddr) -> String {
        format!("{}://{address}{}", self.scheme, self.websocket_path.as_deref().unwrap_or(""))
    }
}

impl FromStr for ListenUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            |what: &str| format!("listener {text:?} {what}; write it like mqtt://127.0.0.1:1883");
        let (scheme, rest) = text.split_once("://").ok_or_else(|| wrong("has no scheme"))?;
        let known = SCHEMES.into_iter().find(|known| known.0.eq_ignore_ascii_case(scheme));
        let (scheme, usual_port, is_tls, is_websocket) =
            known.ok_or_else(|| wrong("has a scheme other than mqtt, mqtts, ws or wss"))?;
        // Under its own scheme a WebSocket URL without a path would be given the path `/`.
        let url = ::url::Url::parse(&format!("mqtt://{rest}"));
        let url = url.map_err(|error| wrong(&format!("is no URL ({error})")))?;
        let host = url.host_str().ok_or_else(|| wrong("has no host"))?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        let has_path = !is_websocket && url.path().len() > 1;
        if has_user || has_path || url.query().is_some() || url.fragment().is_some() {
            return Err(wrong("has more than a host and a port"));
        }
        let path = if url.path().is_empty() { "/mqtt" } else { url.path() };
        let (host, port) = (host.into(), url.port().unwrap_or(usual_port));
        Ok(Self {
            scheme: scheme.into(),
            host,
            port,
            is_tls,
            websocket_path: is_websocket.then(|| path.into()),
        })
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
        let path = self.websocket_path.as_deref().unwrap_or("");
        write!(f, "{}://{}:{}{path}", self.scheme, self.host, self.port)
    }
}
