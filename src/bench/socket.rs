//! A socket, and the TLS and WebSocket over it.

use super::target::{BenchTarget, TargetError};
use crate::transport::{ClientLayers, TransportError};
use mio::net::TcpStream;
use std::io::{self, ErrorKind, Read, Write};

/// How many bytes pass through TLS and WebSocket at once. Their buffers hold little more.
const WRAP_BYTES: usize = 64 << 10;

pub struct LayeredSocket {
    pub stream: TcpStream,
    layers: Option<Box<ClientLayers>>,
    /// MQTT bytes to send.
    pub out: Vec<u8>,
    /// This is reported only after the remaining input, which may hold the broker's reason.
    write_error: Option<io::Error>,
}

/// The state of the socket after a read.
pub enum ReadStatus {
    Drained,
    More,
    Ended(SocketEnd),
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum SocketEnd {
    #[error("the broker closed the connection")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
    /// TLS or WebSocket failed.
    #[error(transparent)]
    Layer(TransportError),
}

impl LayeredSocket {
    pub fn open(target: &BenchTarget) -> Result<Self, TargetError> {
        let layers = target.dialer.open().map_err(TargetError::Layer)?;
        Ok(Self { stream: target.dial()?, layers, out: Vec::new(), write_error: None })
    }

    /// Writes until the socket is full. Returns whether the socket still works.
    pub fn flush(&mut self) -> bool {
        let result = match &mut self.layers {
            None => write(&mut self.stream, &mut self.out),
            Some(layers) => loop {
                let count =
                    if layers.unsent().is_empty() { self.out.len().min(WRAP_BYTES) } else { 0 };
                layers.send(&self.out[..count]);
                self.out.drain(..count);
                let result = write(&mut self.stream, layers.unsent());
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

    /// Reads once. The MQTT bytes are in `raw` or in `plain`, whichever avoids a copy.
    pub fn read<'a>(
        &mut self,
        raw: &'a mut [u8],
        plain: &'a mut Vec<u8>,
    ) -> (&'a [u8], ReadStatus) {
        let result = self.stream.read(raw);
        let count = *result.as_ref().unwrap_or(&0);
        let status = match result {
            Ok(1..) if count < raw.len() && self.write_error.is_none() => ReadStatus::Drained,
            Ok(1..) => ReadStatus::More,
            _ if self.write_error.is_some() => {
                ReadStatus::Ended(self.write_error.take().map_or(SocketEnd::Closed, SocketEnd::Io))
            }
            Ok(0) => ReadStatus::Ended(SocketEnd::Closed),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => ReadStatus::Drained,
                ErrorKind::Interrupted => ReadStatus::More,
                _ => ReadStatus::Ended(SocketEnd::Io(error)),
            },
        };
        let Some(layers) = self.layers.as_mut().filter(|_| count > 0) else {
            return (&raw[..count], status);
        };
        plain.clear();
        match layers.receive(&raw[..count], plain) {
            Ok(false) => (plain, status),
            Ok(true) => (plain, ReadStatus::Ended(SocketEnd::Closed)),
            Err(error) => (plain, ReadStatus::Ended(SocketEnd::Layer(error))),
        }
    }
}

fn write(stream: &mut TcpStream, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut written = 0;
    while written < bytes.len() {
        match stream.write(&bytes[written..]) {
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.drain(..written);
    Ok(())
}
