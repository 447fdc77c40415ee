//! WebSocket from a client's side, written independently of the broker's in order to check it.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

/// Bits of a frame's first byte.
pub const FIN: u8 = 0x80;
pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

pub const OFFER_MQTT: &str = "Sec-WebSocket-Protocol: mqtt\r\n";
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

/// As a stream, it makes a frame of each write, and ends at the broker's Close.
pub struct WebSocket<S> {
    pub inner: S,
    unread: VecDeque<u8>,
}

/// Returns an upgrade request, with the key of the example in RFC 6455.
pub fn request(path: &str, headers: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n{headers}\r\n"
    )
}

/// Sends `bytes`, and returns the head of the HTTP response.
#[track_caller]
pub fn send_request(stream: &mut (impl Read + Write), bytes: impl AsRef<[u8]>) -> String {
    stream.write_all(bytes.as_ref()).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(take::<1>(stream).unwrap()[0].into());
    }
    head
}

/// Returns all bytes that come before a FIN or a reset.
#[track_caller]
pub fn rest_of(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let result = stream.read_to_end(&mut bytes).map_err(|error| error.kind());
    assert_ne!(result, Err(io::ErrorKind::WouldBlock), "it was not closed");
    bytes
}

pub fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    frame_of_length(first, payload.len() as u64, payload)
}

/// Returns a frame that declares `length`, whatever it holds.
pub fn frame_of_length(first: u8, length: u64, payload: &[u8]) -> Vec<u8> {
    let mut frame = match length {
        0..126 => vec![first, 0x80 | length as u8],
        126..65536 => [&[first, 0xfe][..], &(length as u16).to_be_bytes()].concat(),
        _ => [&[first, 0xff][..], &length.to_be_bytes()].concat(),
    };
    frame.extend(MASK);
    frame.extend(payload.iter().enumerate().map(|(at, byte)| byte ^ MASK[at % 4]));
    frame
}

fn take<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

impl<S: Read + Write> WebSocket<S> {
    #[track_caller]
    pub fn open(inner: S) -> Self {
        Self::open_with(inner, request("/mqtt", OFFER_MQTT).as_bytes())
    }

    #[track_caller]
    pub fn open_with(mut inner: S, bytes: &[u8]) -> Self {
        let head = send_request(&mut inner, bytes);
        assert!(head.starts_with("HTTP/1.1 101 "), "{head}");
        Self { inner, unread: VecDeque::new() }
    }

    pub fn send(&mut self, frames: &[Vec<u8>]) {
        self.inner.write_all(&frames.concat()).unwrap();
    }

    /// Returns the next frame's first byte and payload.
    pub fn next_frame(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let [first, short] = take(&mut self.inner)?;
        let (length, least) = match short {
            0..126 => (short.into(), 0),
            126 => (u16::from_be_bytes(take(&mut self.inner)?).into(), 126),
            127 => (u64::from_be_bytes(take(&mut self.inner)?), 65536),
            _ => panic!("a server must not mask"),
        };
        assert!(length >= least, "a length must take the fewest bytes");
        let mut payload = vec![0; length as usize];
        self.inner.read_exact(&mut payload).map(|()| (first, payload))
    }

    /// Asserts that the next frame is a Close with this code, and that nothing follows it.
    #[track_caller]
    pub fn assert_closed(&mut self, code: u16) {
        assert_eq!(self.next_frame().unwrap(), (FIN | CLOSE, code.to_be_bytes().into()));
        assert_eq!(rest_of(&mut self.inner), b"");
    }
}

impl<S: Read + Write> Read for WebSocket<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let (first, payload) = self.next_frame()?;
            if first != FIN | CLOSE {
                assert_eq!(first, FIN | BINARY);
                self.unread = payload.into();
            }
        }
        self.unread.read(buffer)
    }
}

impl<S: Write> Write for WebSocket<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write_all(&frame(FIN | BINARY, bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
