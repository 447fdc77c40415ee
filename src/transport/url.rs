use serde::Deserialize;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

/// Each scheme with its default port, whether it uses TLS, and whether it uses WebSocket.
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

#[derive(Debug, thiserror::Error)]
#[error("listener {url:?} {problem}; write it like mqtt://127.0.0.1:1883")]
pub struct ListenUrlError {
    url: String,
    problem: UrlProblem,
}

/// What is wrong with a URL. The message follows the URL.
#[derive(Debug, thiserror::Error)]
pub enum UrlProblem {
    #[error("has no scheme")]
    NoScheme,
    #[error("has a scheme other than mqtt, mqtts, ws or wss")]
    UnknownScheme,
    #[error("is no URL ({0})")]
    Syntax(#[from] ::url::ParseError),
    #[error("has no host")]
    NoHost,
    #[error("has more than a host and a port")]
    ExtraParts,
}

impl ListenUrl {
    pub(super) fn parse(text: &str) -> Result<Self, UrlProblem> {
        let (scheme, rest) = text.split_once("://").ok_or(UrlProblem::NoScheme)?;
        let known = SCHEMES.into_iter().find(|known| known.0.eq_ignore_ascii_case(scheme));
        let (scheme, default_port, is_tls, is_websocket) =
            known.ok_or(UrlProblem::UnknownScheme)?;
        // Under its own scheme a WebSocket URL without a path would be given the path `/`.
        let url = ::url::Url::parse(&format!("mqtt://{rest}"))?;
        let host = url.host_str().ok_or(UrlProblem::NoHost)?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        let has_path = !is_websocket && url.path().len() > 1;
        if has_user || has_path || url.query().is_some() || url.fragment().is_some() {
            return Err(UrlProblem::ExtraParts);
        }
        let path = if url.path().is_empty() { "/mqtt" } else { url.path() };
        Ok(Self {
            scheme: scheme.into(),
            host: host.into(),
            port: url.port().unwrap_or(default_port),
            is_tls,
            websocket_path: is_websocket.then(|| path.into()),
        })
    }

    /// Returns every address that the host has.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = (self.bare_host(), self.port).to_socket_addrs()?.collect();
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    /// Returns the host without the brackets of an IPv6 address.
    pub(super) fn bare_host(&self) -> &str {
        self.host.trim_start_matches('[').trim_end_matches(']')
    }

    pub(super) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Returns this URL with the address that was bound for it.
    pub fn at(&self, address: SocketAddr) -> String {
        format!("{}://{address}{}", self.scheme, self.websocket_path.as_deref().unwrap_or(""))
    }
}

impl FromStr for ListenUrl {
    type Err = ListenUrlError;

    fn from_str(text: &str) -> Result<Self, ListenUrlError> {
        Self::parse(text).map_err(|problem| ListenUrlError { url: text.into(), problem })
    }
}

impl TryFrom<String> for ListenUrl {
    type Error = ListenUrlError;

    fn try_from(text: String) -> Result<Self, ListenUrlError> {
        text.parse()
    }
}

impl fmt::Display for ListenUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.websocket_path.as_deref().unwrap_or("");
        write!(f, "{}://{}:{}{path}", self.scheme, self.host, self.port)
    }
}
