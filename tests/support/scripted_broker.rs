//! The server's side of an MQTT connection, for testing the broker's own client and its bridges.

use super::{TIMEOUT, wait_for, wire};
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

/// One connection, on which the test sends what a broker would.
pub struct ScriptedBroker(TcpStream);

impl ScriptedBroker {
    pub fn listen() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    /// Admits the next client, in the version that it speaks.
    #[track_caller]
    pub fn accept(listener: &TcpListener, session_present: bool) -> Self {
        let socket = wait_for("a connection", || listener.accept().ok()).0;
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        let mut broker = Self(socket);
        let is_v5 = broker.expect(0x10)[6] == 5;
        let length = 2 + u8::from(is_v5);
        broker.send(&[0x20, length, session_present.into(), 0, 0][..2 + usize::from(length)]);
        broker
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    /// Returns the next packet's first byte and body, or `None` at the end.
    pub fn next(&mut self) -> Option<(u8, Vec<u8>)> {
        let packet = wire::read_short_packet(&mut self.0).unwrap()?;
        Some((packet[0], packet[2..].to_vec()))
    }

    #[track_caller]
    pub fn expect(&mut self, first: u8) -> Vec<u8> {
        let (came, body) = self.next().expect("it closed the connection");
        assert_eq!(came, first, "{body:?}");
        body
    }

    /// Answers a SUBSCRIBE of MQTT 3.1.1, and returns it.
    #[track_caller]
    pub fn grant(&mut self) -> Vec<u8> {
        let body = self.expect(0x82);
        self.send([0x90, 3, body[0], body[1], body[body.len() - 1]]);
        body
    }

    /// Sends `packet` over and over and reads nothing, until the other end gives up.
    #[track_caller]
    pub fn flood(mut self, packet: &[u8]) {
        let batch = packet.repeat((64 << 10) / packet.len());
        let error = (0..1024).find_map(|_| self.0.write_all(&batch).err());
        assert_ne!(error.expect("it took 64 MiB").kind(), std::io::ErrorKind::WouldBlock);
    }
}
