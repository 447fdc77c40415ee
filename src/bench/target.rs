//! A broker, and how to connect to it.

use super::BenchResult;
use crate::codec::{Connect, LastWill, QoS, Version};
use crate::topic::TopicName;
use crate::transport::{ClientTls, Dialer, DialerError, TransportError};
use socket2::{Domain, Socket, Type};
use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub const KEEP_ALIVE_S: u16 = 600;
/// The sessions of a failed run expire after this. MQTT 3.x has no such limit.
const SESSION_EXPIRY_S: u32 = 86_400;

#[derive(Clone)]
pub struct DialOptions {
    pub version: Version,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: ClientTls,
    /// The local addresses, used round-robin. If there are none, the kernel picks one.
    pub sources: Vec<IpAddr>,
}

pub struct BenchTarget {
    pub(super) dialer: Dialer,
    pub(super) options: DialOptions,
    address: SocketAddr,
    dialed: Cell<usize>,
}

/// The fields that differ between the CONNECTs of a run.
pub struct ConnectParams {
    pub client_id: String,
    pub persistent: bool,
    /// A topic and a payload.
    pub will: Option<(String, Vec<u8>)>,
    /// MQTT 3.x has no such delay.
    pub will_delay_s: u32,
}

/// Why the broker cannot be reached.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// The URL or the TLS settings are wrong.
    #[error(transparent)]
    Dialer(DialerError),
    /// TLS or WebSocket could not be started.
    #[error(transparent)]
    Layer(TransportError),
    #[error("{url}: {source}")]
    Resolve { url: String, source: io::Error },
    #[error("{url} has no address of the same family as every --source")]
    AddressFamily { url: String },
    #[error("connection {number} to {url} failed: {source}{}", connect_advice(source, *local))]
    Connect { number: usize, url: String, local: Option<IpAddr>, source: io::Error },
}

impl BenchTarget {
    pub fn new(url: &str, options: DialOptions) -> BenchResult<Self> {
        let dialer = Dialer::new(url, &options.tls).map_err(TargetError::Dialer)?;
        let addresses = dialer
            .resolve()
            .map_err(|source| TargetError::Resolve { url: dialer.to_string(), source })?;
        let fits = |address: &SocketAddr| {
            options.sources.iter().all(|source| source.is_ipv4() == address.is_ipv4())
        };
        let Some(address) = addresses.into_iter().find(fits) else {
            return Err(TargetError::AddressFamily { url: dialer.to_string() }.into());
        };
        Ok(Self { dialer, options, address, dialed: Cell::new(0) })
    }

    /// Starts to connect, from the next of the local addresses.
    pub(super) fn dial(&self) -> Result<mio::net::TcpStream, TargetError> {
        let sources = &self.options.sources;
        let earlier = self.dialed.replace(self.dialed.get() + 1);
        let local = earlier.checked_rem(sources.len()).map(|index| sources[index]);
        self.dial_from(local).map_err(|source| TargetError::Connect {
            number: earlier + 1,
            url: self.dialer.to_string(),
            local,
            source,
        })
    }

    fn dial_from(&self, source: Option<IpAddr>) -> io::Result<mio::net::TcpStream> {
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        // A socket is only closed once the broker has closed its end. A reset then spares both a
        // minute of TIME_WAIT, in which a storm would use up all ports.
        socket.set_linger(Some(Duration::ZERO))?;
        if let Some(source) = source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        match socket.connect(&self.address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(mio::net::TcpStream::from_std(socket.into())),
        }
    }
}

fn connect_advice(error: &io::Error, local: Option<IpAddr>) -> String {
    match (error.raw_os_error(), local) {
        (Some(libc::EMFILE), _) => "; raise `ulimit -Hn`".into(),
        (Some(libc::EADDRNOTAVAIL), Some(local)) => {
            format!("; --source {local} is not this machine's")
        }
        (Some(libc::EADDRNOTAVAIL | libc::EADDRINUSE), _) => {
            "; the local ports are used up, so give more addresses with --source".into()
        }
        _ => String::new(),
    }
}

impl ConnectParams {
    pub fn new(client_id: String) -> Self {
        Self { client_id, persistent: false, will: None, will_delay_s: 0 }
    }

    pub fn encode(&self, options: &DialOptions, out: &mut Vec<u8>) {
        let will = self.will.as_ref().map(|(topic, payload)| LastWill {
            topic: TopicName::trusted(topic.as_bytes()),
            payload,
            qos: QoS::AtMostOnce,
            retain: false,
            delay_s: self.will_delay_s,
            properties: Default::default(),
        });
        let connect = Connect {
            clean_start: !self.persistent,
            session_expiry_s: if self.persistent { SESSION_EXPIRY_S } else { 0 },
            keep_alive_s: KEEP_ALIVE_S,
            will,
            username: options.username.as_deref(),
            password: options.password.as_deref().map(str::as_bytes),
            ..Connect::new(options.version, &self.client_id)
        };
        connect.encode(out);
    }
}
