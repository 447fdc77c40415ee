//! A broker with a listener of every kind, and clients for them.

pub use crate::support::pki::{Authority, Identity, SERVER_TLS};
pub use crate::support::websocket::*;
pub use crate::support::{Client, Connect, Daemon, Packet, Publish, batonmq, wait_for, wire};
pub use rustls::HandshakeKind;
pub use rustls::version::{TLS12, TLS13};
pub use std::io::{Read, Write};
pub use std::net::TcpStream;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

pub type Tls = rustls::StreamOwned<ClientConnection, TcpStream>;

pub static TLS_VERSIONS: [&SupportedProtocolVersion; 2] = [&TLS12, &TLS13];
pub const SCHEMES: [&str; 4] = ["mqtt", "mqtts", "ws", "wss"];
/// The address in it is only ever text in a header.
pub const PROXY_LINE: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 1883\r\n";
pub const PROXIED: &str = "proxy_protocol = true\nallow_anonymous = true\n";
pub const EVENTS: &str = "$SYS/brokers/+/clients/+/connected";

pub trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

pub struct TransportBroker {
    pub daemon: Daemon,
    pub authority: Authority,
}

impl TransportBroker {
    /// Writes `ca.pem` and the server's files, and does not start the broker.
    pub fn prepare() -> Self {
        let daemon = Daemon::prepare();
        Self { authority: daemon.install_certificate(), daemon }
    }

    pub fn start(settings: &str) -> Self {
        let mut broker = Self::prepare();
        broker.launch(settings);
        broker
    }

    /// Each scheme gets a listener without the PROXY protocol, and one with it.
    pub fn launch(&mut self, settings: &str) {
        self.launch_with(batonmq(), settings);
    }

    pub fn launch_with(&mut self, command: Command, settings: &str) {
        let listeners = [false, true].map(|proxy| {
            let listener = |scheme| {
                let keys = if proxy { PROXIED } else { "" };
                format!("[[listener]]\nurl = '{scheme}://127.0.0.1:0'\n{keys}")
            };
            SCHEMES.map(listener).concat()
        });
        self.daemon
            .launch_with(command, &format!("{SERVER_TLS}{settings}\n{}", listeners.concat()));
    }

    fn address(&self, scheme: &str, proxy: bool) -> SocketAddr {
        let at = SCHEMES.iter().position(|&known| known == scheme).unwrap();
        self.daemon.addresses[at + usize::from(proxy) * SCHEMES.len()]
    }

    pub fn dial(&self, scheme: &str) -> TcpStream {
        Client::dial(self.address(scheme, false))
    }

    pub fn dial_proxied(&self, scheme: &str) -> TcpStream {
        Client::dial(self.address(scheme, true))
    }

    /// Puts a scheme's layers on a socket.
    pub fn layer(&self, scheme: &str, socket: TcpStream) -> Box<dyn Stream> {
        let secured = |socket| secure(socket, &trusting(&self.authority, &TLS13, None));
        match scheme {
            "mqtt" => Box::new(socket),
            "mqtts" => Box::new(secured(socket)),
            "ws" => Box::new(WebSocket::open(socket)),
            _ => Box::new(WebSocket::open(secured(socket))),
        }
    }

    #[track_caller]
    pub fn client(&self, scheme: &str, client_id: &str) -> Client<Box<dyn Stream>> {
        join(self.layer(scheme, self.dial(scheme)), client_id)
    }

    #[track_caller]
    pub fn proxied(&self, scheme: &str, header: &[u8], client_id: &str) -> Client<Box<dyn Stream>> {
        let mut socket = self.dial_proxied(scheme);
        socket.write_all(header).unwrap();
        join(self.layer(scheme, socket), client_id)
    }

    #[track_caller]
    pub fn tls_client(&self, config: &Arc<ClientConfig>, client_id: &str) -> Client<Tls> {
        join(secure(self.dial("mqtts"), config), client_id)
    }

    /// Follows the `connected` events.
    pub fn observer(&self) -> Client {
        let mut observer = self.daemon.client("observer");
        observer.subscribe(EVENTS, 0);
        observer
    }

    /// Waits for a log line about this socket that contains `cause`.
    #[track_caller]
    pub fn assert_logged(&self, socket: &TcpStream, cause: &str) {
        let from = format!("from {} ", socket.local_addr().unwrap());
        // An earlier socket may have had the same port.
        let is_it = |line: &str| line.contains(&from) && line.contains(cause);
        wait_for(cause, || self.daemon.log().lines().any(is_it).then_some(()));
    }

    /// Asserts that the handshake fails, and that the log says why.
    #[track_caller]
    pub fn assert_tls_fails(&self, config: &Arc<ClientConfig>, cause: &str) {
        let mut stream = secure(self.dial("mqtts"), config);
        let sent = stream.write_all(&Connect::new(5, "refused").encode());
        assert!(!matches!(sent.and_then(|()| stream.read(&mut [0])), Ok(1..)), "it was answered");
        self.assert_logged(&stream.sock, cause);
    }
}

/// Connections that share the result can resume each other's TLS sessions.
pub fn trusting(
    authority: &Authority,
    version: &'static SupportedProtocolVersion,
    identity: Option<&Identity>,
) -> Arc<ClientConfig> {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(der(&authority.pem())).unwrap();
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    Arc::new(match identity {
        None => builder.with_no_client_auth(),
        Some(Identity { cert, key, .. }) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
            let chain = CertificateDer::pem_slice_iter(cert.as_bytes()).map(Result::unwrap);
            builder.with_client_auth_cert(chain.collect(), key).unwrap()
        }
    })
}

/// The handshake happens at the first read or write.
pub fn secure(socket: TcpStream, config: &Arc<ClientConfig>) -> Tls {
    let name = "localhost".try_into().unwrap();
    Tls::new(ClientConnection::new(config.clone(), name).unwrap(), socket)
}

/// Connects an MQTT 5 client with a clean session.
#[track_caller]
pub fn join<S: Stream>(stream: S, client_id: &str) -> Client<S> {
    Client::over(stream, 5).handshake(&Connect::new(5, client_id)).unwrap()
}

impl<S: Stream> Client<S> {
    /// Asserts that a message goes to the broker and comes back.
    #[track_caller]
    pub fn assert_echoes(&mut self) {
        self.subscribe("echo", 0);
        self.publish(Publish::new("echo", "hello", 1));
        assert_eq!(self.receive().text(), "hello");
        self.unsubscribe(&["echo"]);
    }
}
