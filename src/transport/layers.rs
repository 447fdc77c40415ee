//! PROXY, TLS and WebSocket stacked over a socket's bytes. It does no I/O itself.

use super::origin::Page;
use super::tls::Tls;
use super::websocket::WebSocket;
use super::{ServerTls, WebSocketRules, proxy};
use crate::access::api::Certificate;
use crate::model::EndReason;
use crate::session::Output;
use rustls::pki_types::CertificateDer;
use std::net::SocketAddr;
use std::sync::Arc;

/// How much output is encoded at once, and so about the most that waits here for a full socket.
const SEND_BYTES: usize = 64 << 10;
/// Only a client that sends pings and reads no pongs gets this far.
const UNSENT_BYTES_MAX: usize = 1 << 20;

/// Why a connection's bytes are not what its listener speaks.
#[derive(Debug)]
pub struct Fault(pub String);

/// The layers that a listener's connections have.
#[derive(Clone, Default)]
pub struct Stack {
    pub proxy: bool,
    pub tls: Option<Arc<ServerTls>>,
    pub websocket: Option<Arc<WebSocketRules>>,
}

pub struct Layers {
    /// What has come of the PROXY header, until all of it has.
    proxy: Option<Vec<u8>>,
    tls: Option<Box<Tls>>,
    pub(super) websocket: Option<WebSocket>,
    /// Ready for the socket.
    pub unsent: Vec<u8>,
    closed: bool,
}

/// What some input came to, beside MQTT bytes.
#[derive(Default)]
pub struct Progress {
    /// The client's address, from a PROXY header.
    pub source: Option<SocketAddr>,
    /// The client has said, in TLS or WebSocket, that it sends no more.
    pub ended: bool,
}

/// What a client showed in its handshakes. The layers hold it for as long as the connection lasts.
#[derive(Default)]
pub struct Presented {
    chain: Vec<CertificateDer<'static>>,
    origin: Option<Box<[u8]>>,
}

impl Stack {
    /// Returns the wall time at which the client's certificate expires, if it has one.
    pub fn check_certificate(&self, client: &Presented) -> Result<Option<u64>, EndReason> {
        self.tls.as_ref().map_or(Ok(None), |tls| tls.check_client(&client.chain))
    }

    /// Returns whether the client is a page from an origin that is neither on loopback nor listed.
    pub fn check_origin(&self, client: &Presented) -> Result<bool, EndReason> {
        let Some((rules, origin)) = self.websocket.as_ref().zip(client.origin.as_ref()) else {
            return Ok(false);
        };
        match rules.origins.judge(origin) {
            Page::Trusted => Ok(false),
            Page::Foreign => Ok(true),
            Page::Refused => Err(EndReason::Revoked),
        }
    }

    /// `None` for plain TCP.
    pub fn open(&self) -> Result<Option<Box<Layers>>, Fault> {
        if !self.proxy && self.tls.is_none() && self.websocket.is_none() {
            return Ok(None);
        }
        let tls = self.tls.as_deref().map(Tls::new).transpose()?;
        Ok(Some(Box::new(Layers::new(self.proxy, tls, self.websocket.clone().map(WebSocket::new)))))
    }
}

impl Layers {
    pub(super) fn new(proxy: bool, tls: Option<Tls>, websocket: Option<WebSocket>) -> Self {
        let (proxy, tls) = (proxy.then(Vec::new), tls.map(Box::new));
        Self { proxy, tls, websocket, unsent: Vec::new(), closed: false }
    }

    /// Whether the next input may cost a signature or a key exchange.
    pub fn is_handshaking(&self) -> bool {
        !self.closed && self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// What is wrong with the socket ending now. Some clients reject a certificate with no alert.
    pub fn hang_up_fault(&self) -> Option<Fault> {
        let is_early = !self.closed && self.tls.as_ref()?.is_mid_handshake();
        is_early.then(|| Fault("TLS: it hung up during the handshake".into()))
    }

    pub fn presented(&self) -> Presented {
        Presented {
            chain: self.tls.as_ref().map(|tls| tls.peer_chain().to_vec()).unwrap_or_default(),
            origin: self.websocket.as_ref().and_then(|websocket| websocket.origin.clone()),
        }
    }

    pub fn client_certificate(&self) -> Option<Certificate> {
        self.tls.as_ref()?.client_certificate()
    }

    /// Adds the MQTT bytes in `input` to `plain`, also those before a fault.
    pub fn receive(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        if self.closed {
            return Ok(());
        }
        let Some(header) = &mut self.proxy else { return self.decode(input, plain, progress) };
        let before = header.len();
        header.extend_from_slice(input);
        let Some((length, source)) = proxy::parse(header)? else { return Ok(()) };
        (self.proxy, progress.source) = (None, source);
        self.decode(&input[length - before..], plain, progress)
    }

    fn decode(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        let mut reply = Vec::new();
        let mut unframe = |bytes: &[u8]| match &mut self.websocket {
            Some(websocket) => websocket.receive(bytes, plain, &mut reply),
            None => {
                plain.extend_from_slice(bytes);
                Ok(())
            }
        };
        let result = match &mut self.tls {
            Some(tls) => tls.receive(input, unframe),
            None => unframe(input).map(|()| false),
        };
        self.wrap(&reply);
        progress.ended = result? || self.websocket.as_ref().is_some_and(WebSocket::is_closed);
        if self.unsent.len() > UNSENT_BYTES_MAX {
            return Err(Fault("it sends pings and does not read the answers".into()));
        }
        Ok(())
    }

    /// Encodes the front of `output` into `unsent`, and returns how much of it that was.
    pub fn send(&mut self, output: &Output, scratch: &mut Vec<u8>) -> usize {
        let count = output.len().min(SEND_BYTES);
        scratch.clear();
        match &self.websocket {
            Some(websocket) if !websocket.is_upgraded() => return count,
            Some(_) => WebSocket::begin_frame(count, scratch),
            None => {}
        }
        let end = scratch.len() + count;
        for slice in output.slices() {
            scratch.extend_from_slice(&slice[..slice.len().min(end - scratch.len())]);
            if scratch.len() == end {
                break;
            }
        }
        self.wrap(scratch);
        count
    }

    /// Adds each layer's goodbye to `unsent`. Input is discarded from here on.
    pub fn close(&mut self) {
        if std::mem::replace(&mut self.closed, true) || self.proxy.is_some() {
            return;
        }
        let mut frame = Vec::new();
        self.websocket.iter_mut().for_each(|websocket| websocket.close(&mut frame));
        self.wrap(&frame);
        self.tls.iter_mut().for_each(|tls| tls.close(&mut self.unsent));
    }

    pub(super) fn wrap(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.send(bytes, &mut self.unsent),
            None => self.unsent.extend_from_slice(bytes),
        }
    }
}
