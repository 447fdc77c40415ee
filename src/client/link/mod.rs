//! One connection to a broker, from DNS to keep-alive, and what decides about the next one. The
//! client and the bridges are both built on it.

mod backoff;
mod caution;
mod loss;
mod poller;
mod terms;
mod wire;

pub use backoff::Backoff;
pub use caution::Caution;
pub use loss::Loss;
pub use poller::{Bell, Poller};
pub use terms::Terms;
pub use wire::{Socket, Wire};

use crate::codec::{Connect, Encoder, OutPublish, QoS, ReasonCode, ServerConnAck, ServerPacket};
use crate::transport::{Dialer, TCP_TIMEOUT, set_tcp_timeout};
use mio::net::TcpStream;
use std::time::{Duration, Instant};
use std::{io, net, thread};

/// A connection that has had its CONNACK.
pub struct Link {
    pub wire: Wire<TcpStream>,
    pub granted: Granted,
    ping_at: Instant,
    /// No sign of life has followed the last PINGREQ.
    is_silent: bool,
}

/// What a CONNACK allows.
#[derive(Clone, Copy)]
pub struct Granted {
    pub encoder: Encoder,
    pub session_present: bool,
    pub window: u16,
    pub maximum_qos: QoS,
    pub retain_available: bool,
    keep_alive: Duration,
}

impl Link {
    pub fn open(dialer: &Dialer, terms: &Terms, poller: &mut Poller) -> Result<Self, Loss> {
        let deadline = Instant::now() + terms.timeout;
        let socket = reach(dialer, deadline, poller)?;
        // The keep-alive is to end it first, since that gives the better reason.
        let silence = 2 * Duration::from_secs(terms.keep_alive_s.into());
        set_tcp_timeout(&socket, TCP_TIMEOUT + silence)?;
        let layers = dialer.open().map_err(|fault| Loss::Failed(fault.0))?;
        let mut wire = Wire::new(socket, layers, poller)?;
        let granted = wire.greet(&terms.connect(), deadline, poller)?;
        Ok(Self { wire, granted, ping_at: Instant::now() + granted.keep_alive, is_silent: false })
    }

    /// Pings when that is due, and returns when to call again. A broker's silence counts only while
    /// its socket `is_read`.
    pub fn keep_alive(&mut self, is_read: bool) -> Result<Option<Instant>, Loss> {
        let (now, interval) = (Instant::now(), self.granted.keep_alive);
        if interval.is_zero() {
            return Ok(None);
        }
        if self.wire.take_sign_of_life() || !is_read {
            self.is_silent = false;
        }
        if now >= self.ping_at {
            // The answer may have come during a stall of this thread.
            if self.is_silent && !self.wire.has_input() {
                return Err(Loss::Failed(format!("it has not answered a ping in {interval:?}")));
            }
            // Also on a busy link: QoS 0 alone would never show that the other end is gone.
            self.granted.encoder.pingreq(&mut self.wire.output);
            (self.ping_at, self.is_silent) = (now + interval, true);
        }
        Ok(Some(self.ping_at))
    }
}

impl<S: Socket> Wire<S> {
    /// Sends CONNECT and waits for CONNACK.
    pub fn greet(
        &mut self,
        connect: &Connect,
        deadline: Instant,
        poller: &mut Poller,
    ) -> Result<Granted, Loss> {
        connect.encode(&mut self.output);
        let frame = self.await_frame(deadline, poller)?;
        let granted = match ServerPacket::decode(frame, connect.version) {
            Ok(ServerPacket::ConnAck(welcome)) if welcome.code.is_error() => {
                return Err(Loss::Refused(welcome.code, welcome.reason.map(String::from)));
            }
            Ok(ServerPacket::ConnAck(welcome)) => Granted::new(connect, &welcome),
            Ok(ServerPacket::Disconnect(code, why)) => return Err(Loss::told(code, why)),
            Err(error) if frame.first == 0x20 => return Err(error.into()),
            _ => return Err(Loss::Failed("it does not speak MQTT; is the scheme right?".into())),
        };
        let size = frame.size;
        self.consume(size);
        Ok(granted)
    }
}

impl Granted {
    /// [MQTT-3.2.2-11] [MQTT-3.2.2-14] [MQTT-3.2.2-15]
    #[inline]
    pub fn check(&self, publish: &OutPublish) -> Result<(), ReasonCode> {
        if publish.qos > self.maximum_qos {
            Err(ReasonCode::QOS_NOT_SUPPORTED)
        } else if publish.retain && !self.retain_available {
            Err(ReasonCode::RETAIN_NOT_SUPPORTED)
        } else if !self.encoder.accepts(publish) {
            Err(ReasonCode::PACKET_TOO_LARGE)
        } else {
            Ok(())
        }
    }

    fn new(connect: &Connect, welcome: &ServerConnAck) -> Self {
        let keep_alive_s = welcome.server_keep_alive_s.unwrap_or(connect.keep_alive_s);
        Self {
            encoder: Encoder::for_server(connect.version, welcome),
            session_present: welcome.session_present,
            window: welcome.receive_maximum,
            maximum_qos: welcome.maximum_qos,
            retain_available: welcome.retain_available,
            keep_alive: Duration::from_secs(keep_alive_s.into()), // [MQTT-3.2.2-21]
        }
    }
}

/// DNS cannot be interrupted, so it runs on a thread that a stop can leave behind.
fn reach(dialer: &Dialer, deadline: Instant, poller: &mut Poller) -> Result<TcpStream, Loss> {
    let (dialer, bell, (done, result)) =
        (dialer.clone(), poller.bell(), crossbeam_channel::bounded(1));
    thread::Builder::new().name("mqtt-dial".into()).spawn(move || {
        let _ = done.send(try_addresses(&dialer, deadline));
        bell.ring();
    })?;
    loop {
        if let Ok(socket) = result.try_recv() {
            return Ok(socket?);
        }
        poller.wait_within(deadline, Duration::ZERO)?;
    }
}

fn try_addresses(dialer: &Dialer, deadline: Instant) -> io::Result<TcpStream> {
    let addresses = dialer.resolve()?;
    let mut first_error = None;
    for (at, address) in addresses.iter().enumerate() {
        let left = deadline.saturating_duration_since(Instant::now());
        match net::TcpStream::connect_timeout(address, left / (addresses.len() - at) as u32) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_nonblocking(true)?;
                return Ok(TcpStream::from_std(socket));
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("its host has no address")))
}
