use super::socket::Socket;
use super::{Listener, Reactor, listener_token};
use crate::shard::Peer;
use mio::net::TcpListener;
use mio::{Interest, Registry};
use rustix::process::{Resource, getrlimit};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

const ACCEPTS_PER_TURN: u32 = 64;
const STREAK_PER_DOUBLING: u32 = 3;
const RETRY_MS: u64 = 100;
const WARNING_INTERVAL_MS: u64 = 10_000;
/// Clients do not get the last descriptors, so that the store can always open a file.
const RESERVED_DESCRIPTORS: u64 = 16;

pub struct Acceptor {
    socket: TcpListener,
    listener: u16,
    port: u16,
    /// When to accept, if connections may be waiting.
    accept_at_ms: Option<u64>,
    quiet_until_ms: u64,
    descriptors: u64,
    /// How many turns in a row it has had as many connections as it was asked for.
    streak: u32,
    token: mio::Token,
    is_open: bool,
}

impl Acceptor {
    pub fn new(
        socket: std::net::TcpListener,
        number: usize,
        listener: u16,
        registry: &Registry,
    ) -> io::Result<Self> {
        let mut socket = TcpListener::from_std(socket);
        let token = listener_token(number);
        registry.register(&mut socket, token, Interest::READABLE)?;
        let port = socket.local_addr()?.port();
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            socket,
            listener,
            port,
            accept_at_ms: None,
            quiet_until_ms: 0,
            descriptors,
            streak: 0,
            token,
            is_open: false,
        })
    }

    pub fn next_accept_ms(&self) -> Option<u64> {
        self.accept_at_ms
    }

    pub fn wake(&mut self) {
        if self.is_open {
            self.accept_at_ms.get_or_insert(0);
        }
    }

    /// Until now, connections have waited in the kernel's backlog.
    pub fn open(&mut self) {
        self.is_open = true;
        self.accept_at_ms = Some(0);
    }

    fn wanted(&self) -> u32 {
        1 << (self.streak / STREAK_PER_DOUBLING)
    }

    /// Has the poll say whether more wait. An `accept` that finds none costs several times as much,
    /// since the kernel makes a socket before it looks.
    fn ask_again(&mut self, registry: &Registry) {
        self.streak = (self.streak + 1).min(STREAK_PER_DOUBLING * ACCEPTS_PER_TURN.ilog2());
        if registry.reregister(&mut self.socket, self.token, Interest::READABLE).is_ok() {
            self.accept_at_ms = None;
        }
    }

    fn accept(&mut self, listener: &Listener, now_ms: u64) -> Option<(Socket, Peer)> {
        self.accept_at_ms.filter(|&at| at <= now_ms)?;
        // Over the rate, connections wait in the kernel's backlog.
        if let Some(wait_ms @ 1..) =
            listener.rate.as_ref().map(|rate| rate.lock().wait_ms(1, now_ms))
        {
            self.accept_at_ms = Some(now_ms + wait_ms);
            return None;
        }
        let error = match self.socket.accept() {
            // The kernel gives out the lowest free number, so a high one means that few are left.
            Ok((stream, _))
                if stream.as_raw_fd() as u64 + RESERVED_DESCRIPTORS >= self.descriptors =>
            {
                let limit = self.descriptors;
                self.warn(now_ms, format_args!("the limit of {limit} open files is reached"));
                return None;
            }
            Ok((stream, from)) => {
                if let Some(rate) = &listener.rate {
                    rate.lock().take(1);
                }
                let layers = listener
                    .stack
                    .open()
                    .map_err(|fault| self.warn(now_ms, format_args!("{fault}")));
                let address = from.ip().to_canonical();
                let peer = Peer {
                    address,
                    port: from.port(),
                    listener: Some(self.listener),
                    listener_port: self.port,
                    is_local: address.is_loopback(),
                };
                return Some((Socket::new(stream, layers.ok()?), peer));
            }
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::WouldBlock => self.accept_at_ms = None,
            ErrorKind::ConnectionAborted | ErrorKind::Interrupted => {}
            _ => {
                self.accept_at_ms = Some(now_ms + RETRY_MS);
                self.warn(now_ms, format_args!("{error}"));
            }
        }
        None
    }

    fn warn(&mut self, now_ms: u64, cause: std::fmt::Arguments) {
        if now_ms >= self.quiet_until_ms {
            self.quiet_until_ms = now_ms + WARNING_INTERVAL_MS;
            log::warn!("port {} cannot take new connections: {cause}", self.port);
        }
    }
}

impl Reactor {
    pub(super) fn accept(&mut self) {
        let now_ms = self.clock.last().ms;
        for number in 0..self.acceptors.len() {
            let wanted = self.acceptors[number].wanted();
            for taken in 0..=wanted {
                let acceptor = &mut self.acceptors[number];
                if taken == wanted {
                    acceptor.ask_again(self.poll.registry());
                    break;
                }
                let listener = &self.listeners.listeners[usize::from(acceptor.listener)];
                let Some((socket, peer)) = acceptor.accept(listener, now_ms) else {
                    acceptor.streak = STREAK_PER_DOUBLING * taken.max(1).ilog2();
                    break;
                };
                let key = self.shard.accept(peer);
                self.sockets.insert(key, socket);
                // CONNECT is often there already, and the socket then moves before it is registered.
                self.read(key);
            }
        }
    }
}
