//! A client's way to a broker: its URL, and TLS and WebSocket as layers over bytes, with no I/O.

use super::tls::Tls;
use super::websocket::WebSocket;
use super::{ClientTls, Fault, Layers, ListenUrl, Progress};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io, mem};

/// A broker's URL, with what is needed to open the layers that it names.
#[derive(Clone)]
pub struct Dialer {
    url: ListenUrl,
    /// With its `?`, or empty. It may hold a token, so it is never shown.
    query: String,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

/// One connection's layers. Whatever is in [`Self::unsent`] goes to the socket, from the start and
/// after every call.
pub struct ClientLayers {
    layers: Layers,
    /// MQTT bytes that wait for the WebSocket upgrade.
    early: Vec<u8>,
    scratch: Vec<u8>,
}

impl Dialer {
    /// It reads the TLS files, if the URL needs them.
    pub fn new(text: &str, tls: &ClientTls) -> Result<Self, String> {
        let (plain, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        if plain.contains('@') {
            return Err("a URL cannot hold a user name or password; give them separately".into());
        }
        let url: ListenUrl =
            plain.parse().map_err(|error: String| error.replacen("listener", "URL", 1))?;
        let is_printable = query.bytes().all(|byte| byte.is_ascii_graphic());
        if !query.is_empty() && (url.websocket_path.is_none() || !is_printable) {
            return Err(format!("URL {plain:?}: a query needs ws or wss, and percent-encoding"));
        }
        let name = || {
            let name = ServerName::try_from(url.bare_host().to_owned());
            name.map_err(|_| format!("URL {plain:?} has a host that TLS cannot name"))
        };
        let tls = if url.is_tls { Some((tls.load()?, name()?)) } else { None };
        Ok(Self { url, query: query.into(), tls })
    }

    /// Whoever gives TLS settings does not expect a password to travel in the clear.
    pub fn check_use_of(&self, tls: &ClientTls) -> Result<(), String> {
        if self.tls.is_none() && *tls != ClientTls::default() {
            return Err(format!("there are TLS settings, and {self} has no TLS; use mqtts or wss"));
        }
        Ok(())
    }

    /// It may block on DNS.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        self.url.resolve()
    }

    /// `None` for plain TCP.
    pub fn open(&self) -> Result<Option<Box<ClientLayers>>, Fault> {
        if self.tls.is_none() && self.url.websocket_path.is_none() {
            return Ok(None);
        }
        let tls = self.tls.clone().map(|(config, name)| Tls::client(config, name)).transpose()?;
        let mut request = Vec::new();
        let websocket = self.url.websocket_path.as_ref().map(|path| {
            let target = format!("{path}{}", self.query);
            WebSocket::client(&self.url.authority(), &target, &mut request)
        });
        let mut layers = Layers::new(false, tls, websocket);
        layers.wrap(&request);
        Ok(Some(Box::new(ClientLayers { layers, early: Vec::new(), scratch: Vec::new() })))
    }
}

impl fmt::Display for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl ClientLayers {
    /// Takes MQTT bytes, also before the handshakes have ended. The caller bounds them.
    pub fn send(&mut self, plain: &[u8]) {
        match &self.layers.websocket {
            _ if plain.is_empty() => {}
            None => self.layers.wrap(plain),
            Some(websocket) if !websocket.is_upgraded() => self.early.extend_from_slice(plain),
            Some(_) => {
                self.scratch.clear();
                WebSocket::masked_frame(plain, &mut self.scratch);
                self.layers.wrap(&self.scratch);
            }
        }
    }

    /// Adds the MQTT bytes in `input` to `plain`. Returns whether the server has closed.
    pub fn receive(&mut self, input: &[u8], plain: &mut Vec<u8>) -> Result<bool, Fault> {
        let mut progress = Progress::default();
        self.layers.receive(input, plain, &mut progress)?;
        let early = mem::take(&mut self.early);
        self.send(&early);
        Ok(progress.ended)
    }

    /// Ready for the socket. The caller drains what it has written.
    pub fn unsent(&mut self) -> &mut Vec<u8> {
        &mut self.layers.unsent
    }

    /// Adds each layer's goodbye to [`Self::unsent`].
    pub fn close(&mut self) {
        self.layers.close();
    }
}
