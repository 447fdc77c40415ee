//! A broker, and how to connect to it.

use super::Outcome;
use crate::codec::{Connect, LastWill, QoS, Version};
use crate::topic::TopicName;
use crate::transport::{ClientTls, Dialer};
use socket2::{Domain, Socket, Type};
use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub const KEEP_ALIVE_S: u16 = 600;
/// So that the sessions of a run that failed do not stay for ever. MQTT 3.x has no such limit.
const SESSION_EXPIRY_S: u32 = 86_400;

#[derive(Clone)]
pub struct Access {
    pub version: Version,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: ClientTls,
    /// Used in turn. With none, the kernel picks.
    pub sources: Vec<IpAddr>,
}

pub struct Target {
    pub(super) dialer: Dialer,
    pub(super) access: Access,
    address: SocketAddr,
    dialed: Cell<usize>,
}

/// What differs between the CONNECTs of a run.
pub struct Hello {
    pub client_id: String,
    pub persistent: bool,
    /// A topic and a payload.
    pub will: Option<(String, Vec<u8>)>,
}

impl Target {
    pub fn new(url: &str, access: Access) -> Outcome<Self> {
        let dialer = Dialer::new(url, &access.tls).map_err(|error| error.to_string())?;
        let addresses = dialer.resolve().map_err(|error| format!("{dialer}: {error}"))?;
        let fits = |address: &SocketAddr| {
            access.sources.iter().all(|source| source.is_ipv4() == address.is_ipv4())
        };
        let Some(address) = addresses.into_iter().find(fits) else {
            return Err(format!("{dialer} has no address of the same family as every --source"));
        };
        Ok(Self { dialer, access, address, dialed: Cell::new(0) })
    }

    pub(super) fn dial(&self) -> Outcome<mio::net::TcpStream> {
        let (sources, turn) = (&self.access.sources, self.dialed.replace(self.dialed.get() + 1));
        let source = turn.checked_rem(sources.len()).map(|at| sources[at]);
        self.dial_from(source).map_err(|error| {
            let advice = match (error.raw_os_error(), source) {
                (Some(libc::EMFILE), _) => "; raise `ulimit -Hn`".into(),
                (Some(libc::EADDRNOTAVAIL), Some(source)) => {
                    format!("; --source {source} is not this machine's")
                }
                (Some(libc::EADDRNOTAVAIL | libc::EADDRINUSE), _) => {
                    "; the local ports are used up, so give more addresses with --source".into()
                }
                _ => String::new(),
            };
            format!("connection {} to {} failed: {error}{advice}", turn + 1, self.dialer)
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

impl Hello {
    pub fn new(client_id: String) -> Self {
        Self { client_id, persistent: false, will: None }
    }

    pub fn encode(&self, access: &Access, out: &mut Vec<u8>) {
        let will = self.will.as_ref().map(|(topic, payload)| LastWill {
            topic: TopicName::trusted(topic.as_bytes()),
            payload,
            qos: QoS::AtMostOnce,
            retain: false,
            delay_s: 0,
            properties: Default::default(),
        });
        let connect = Connect {
            clean_start: !self.persistent,
            session_expiry_s: if self.persistent { SESSION_EXPIRY_S } else { 0 },
            keep_alive_s: KEEP_ALIVE_S,
            will,
            username: access.username.as_deref(),
            password: access.password.as_deref().map(str::as_bytes),
            ..Connect::new(access.version, &self.client_id)
        };
        connect.encode(out);
    }
}
