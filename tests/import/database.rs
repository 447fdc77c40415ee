//! Writes a `mosquitto.db` of format 6, for states that a real Mosquitto would take too long to
//! reach.

use std::time::UNIX_EPOCH;

pub const QUEUED: u8 = 11;

/// The bytes of the file.
pub struct Database {
    pub bytes: Vec<u8>,
    /// As on a MIPS router.
    pub big_endian: bool,
}

pub fn now_s() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn length(text: &str) -> [u8; 2] {
    (text.len() as u16).to_be_bytes()
}

impl Database {
    pub fn new() -> Self {
        let bytes = b"\x00\xb5\x00mosquitto db\0\0\0\0\0\0\0\x06".into();
        let mut database = Self { bytes, big_endian: false };
        database.chunk(1, &[&[0; 8], &[1, 8], &[0; 6]]);
        database
    }

    pub fn chunk(&mut self, kind: u32, parts: &[&[u8]]) {
        let body = parts.concat();
        self.bytes.extend([kind, body.len() as u32].map(u32::to_be_bytes).concat());
        self.bytes.extend(body);
    }

    fn native(&self, number: u64) -> [u8; 8] {
        if self.big_endian { number.to_be_bytes() } else { number.to_le_bytes() }
    }

    pub fn message(&mut self, id: u64, topic: &str, payload: &[u8], expires_at_s: u64) {
        let [id, expiry] = [id, expires_at_s].map(|number| self.native(number));
        let size = (payload.len() as u32).to_be_bytes();
        let rest = [&[0; 6][..], &length(topic), &[0, 0, 1, 0], topic.as_bytes(), payload];
        self.chunk(2, &[&id, &expiry, &size, &rest.concat()]);
    }

    pub fn claim(&mut self, client_id: &str, message: u64, qos: u8, state: u8) {
        let id = self.native(message);
        let packet_id = (message as u16).to_be_bytes();
        self.chunk(
            3,
            &[&id, &packet_id, &length(client_id), &[qos, state, 0, 1], client_id.as_bytes()],
        );
    }

    pub fn retain(&mut self, message: u64) {
        self.chunk(4, &[&self.native(message)]);
    }

    pub fn subscription(&mut self, client_id: &str, filter: &str) {
        let lengths = [length(client_id), length(filter)].concat();
        self.chunk(5, &[&[0; 4], &lengths, &[1, 0, 0, 0], client_id.as_bytes(), filter.as_bytes()]);
    }

    pub fn client(&mut self, client_id: &str, expiry_s: u32, expires_at_s: u64) {
        let at = self.native(expires_at_s);
        let expiry = expiry_s.to_be_bytes();
        self.chunk(6, &[&at, &expiry, &[0, 1], &length(client_id), &[0; 8], client_id.as_bytes()]);
    }
}
