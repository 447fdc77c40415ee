//! Just enough of an MQTT 5 client for the examples. A real program would use a client library.

#![allow(dead_code, reason = "each example uses a part")]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

pub struct Device(TcpStream);

impl Device {
    /// The inner error is CONNACK's reason code. `login` is a user name and a password.
    pub fn connect(
        broker: SocketAddr,
        client_id: &str,
        login: Option<[&str; 2]>,
    ) -> io::Result<Result<Self, u8>> {
        let mut device = Self(TcpStream::connect(broker)?);
        let flags = if login.is_some() { 0xc2 } else { 0x02 };
        let mut body = [field("MQTT"), vec![5, flags, 0, 0, 0], field(client_id)].concat();
        body.extend(login.into_iter().flatten().flat_map(field));
        let code = device.ask(0x10, &body)?[1];
        Ok(if code == 0 { Ok(device) } else { Err(code) })
    }

    /// At QoS 1. Returns whether the broker took it.
    pub fn publish(&mut self, topic: &str, payload: &str) -> io::Result<bool> {
        let puback =
            self.ask(0x32, &[&field(topic)[..], &[0, 1, 0], payload.as_bytes()].concat())?;
        Ok(puback.get(2).is_none_or(|&code| code < 0x80))
    }

    /// Sends a packet, and returns the body of the answer. Both must be under 128 bytes.
    fn ask(&mut self, first: u8, body: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(&[&[first, body.len() as u8], body].concat())?;
        let mut header = [0; 2];
        self.0.read_exact(&mut header)?;
        let mut answer = vec![0; header[1].into()];
        self.0.read_exact(&mut answer).map(|()| answer)
    }
}

fn field(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
