//! A socket, and the TLS and WebSocket over it.

use super::{Outcome, Target};
use crate::transport::ClientLayers;
use mio::net::TcpStream;
use std::io::{self, ErrorKind, Read, Write};

/// How much goes through the layers at once. They refuse to hold much more.
const WRAP_BYTES: usize = 64 << 10;

pub struct Pipe {
    pub socket: TcpStream,
    layers: Option<Box<ClientLayers>>,
    /// MQTT bytes to send.
    pub out: Vec<u8>,
    /// Reported only after what is still to be read, which may hold the broker's reason.
    write_error: Option<io::Error>,
}

/// What one read came to.
pub enum Level {
    Drained,
    More,
    /// With the cause.
    Ended(String),
}

impl Pipe {
    pub fn open(target: &Target) -> Outcome<Self> {
        let layers = target.dialer.open().map_err(|fault| fault.to_string())?;
        Ok(Self { socket: target.dial()?, layers, out: Vec::new(), write_error: None })
    }

    /// Writes until the socket is full. Returns whether the socket still works.
    pub fn flush(&mut self) -> bool {
        let result = match &mut self.layers {
            None => write(&mut self.socket, &mut self.out),
            Some(layers) => loop {
                let count =
                    if layers.unsent().is_empty() { self.out.len().min(WRAP_BYTES) } else { 0 };
                layers.send(&self.out[..count]);
                self.out.drain(..count);
                let result = write(&mut self.socket, layers.unsent());
                if self.out.is_empty() || !layers.unsent().is_empty() {
                    break result;
                }
            },
        };
        self.write_error = self.write_error.take().or(result.err());
        self.write_error.is_none()
    }

    pub fn has_unsent(&mut self) -> bool {
        !self.out.is_empty()
            || self.layers.as_mut().is_some_and(|layers| !layers.unsent().is_empty())
    }

    /// Reads once. The MQTT bytes are in `raw` or in `plain`, whichever spares a copy.
    pub fn read<'a>(&mut self, raw: &'a mut [u8], plain: &'a mut Vec<u8>) -> (&'a [u8], Level) {
        let result = self.socket.read(raw);
        let count = *result.as_ref().unwrap_or(&0);
        let level = match (result, &self.write_error) {
            (Ok(1..), None) if count < raw.len() => Level::Drained,
            (Ok(1..), _) => Level::More,
            (_, Some(error)) => Level::Ended(error.to_string()),
            (Ok(0), None) => Level::Ended("the broker closed the connection".into()),
            (Err(error), None) => match error.kind() {
                ErrorKind::WouldBlock => Level::Drained,
                ErrorKind::Interrupted => Level::More,
                _ => Level::Ended(error.to_string()),
            },
        };
        let Some(layers) = self.layers.as_mut().filter(|_| count > 0) else {
            return (&raw[..count], level);
        };
        plain.clear();
        match layers.receive(&raw[..count], plain) {
            Ok(false) => (plain, level),
            Ok(true) => (plain, Level::Ended("the broker closed the connection".into())),
            Err(fault) => (plain, Level::Ended(fault.to_string())),
        }
    }
}

fn write(socket: &mut TcpStream, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut written = 0;
    while written < bytes.len() {
        match socket.write(&bytes[written..]) {
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.drain(..written);
    Ok(())
}
