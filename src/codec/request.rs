//! Encodes the packets that only a client sends. PUBLISH and its acknowledgements are written as a
//! server writes them.

use super::connect::{BRIDGE, CLEAN_START, PASSWORD, USER_NAME, WILL, WILL_RETAIN};
use super::encode::{put_header, put_varint};
use super::properties::id::*;
use super::{Connect, Encoder, LastWill, PacketId, RetainHandling, SubscriptionOptions, Version};

impl<'a> Connect<'a> {
    /// Returns a CONNECT for a clean start with no keep-alive, no will, no login and no limits.
    pub fn new(version: Version, client_id: &'a str) -> Self {
        Self {
            version,
            is_bridge: false,
            clean_start: true,
            keep_alive_s: 0,
            client_id,
            will: None,
            username: None,
            password: None,
            session_expiry_s: 0,
            receive_maximum: u16::MAX,
            maximum_packet_size: u32::MAX,
            topic_alias_maximum: 0,
            wants_problem_info: true,
            auth_method: None,
            auth_data: None,
        }
    }

    /// Writes the packet. No field may be longer than 65,535 bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let is_v5 = self.version == Version::V5;
        let will_flags =
            |will: LastWill| WILL | (will.qos as u8) << 3 | (u8::from(will.retain) * WILL_RETAIN);
        let flags = (u8::from(self.clean_start) * CLEAN_START)
            | self.will.map_or(0, will_flags)
            | self.username.map_or(0, |_| USER_NAME)
            | self.password.map_or(0, |_| PASSWORD);
        let mut body = Vec::with_capacity(64);
        put_binary(&mut body, self.version.protocol_name().as_bytes());
        body.extend([self.version as u8 | (u8::from(self.is_bridge && !is_v5) * BRIDGE), flags]);
        body.extend(self.keep_alive_s.to_be_bytes());
        if is_v5 {
            put_section(&mut body, &self.properties());
        }
        put_binary(&mut body, self.client_id.as_bytes());
        if let Some(will) = &self.will {
            if is_v5 {
                put_section(&mut body, &will_properties(will));
            }
            put_binary(&mut body, will.topic.as_bytes());
            put_binary(&mut body, will.payload);
        }
        for field in self.username.map(str::as_bytes).into_iter().chain(self.password) {
            put_binary(&mut body, field);
        }
        put_with_header(out, 0x10, &body);
    }

    /// Encodes the properties that differ from their defaults.
    fn properties(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut put = |differs: bool, id: u8, value: &[u8]| {
            if differs {
                out.push(id);
                out.extend_from_slice(value);
            }
        };
        let expiry_s = self.session_expiry_s;
        let window = self.receive_maximum;
        let size = self.maximum_packet_size;
        let aliases = self.topic_alias_maximum;
        put(expiry_s != 0, SESSION_EXPIRY, &expiry_s.to_be_bytes());
        put(window != u16::MAX, RECEIVE_MAXIMUM, &window.to_be_bytes());
        put(size != u32::MAX, MAXIMUM_PACKET_SIZE, &size.to_be_bytes());
        put(aliases != 0, TOPIC_ALIAS_MAXIMUM, &aliases.to_be_bytes());
        put(!self.wants_problem_info, REQUEST_PROBLEM_INFO, &[0]);
        for (id, value) in
            [(AUTH_METHOD, self.auth_method.map(str::as_bytes)), (AUTH_DATA, self.auth_data)]
        {
            if let Some(value) = value {
                out.push(id);
                put_binary(&mut out, value);
            }
        }
        out
    }
}

fn will_properties(will: &LastWill) -> Vec<u8> {
    let mut out = will.properties.forwarded(&mut Vec::new()).to_vec();
    let delay_s = Some(will.delay_s).filter(|&seconds| seconds > 0);
    for (id, seconds) in [(MESSAGE_EXPIRY, will.properties.expiry_s), (WILL_DELAY, delay_s)] {
        if let Some(seconds) = seconds {
            out.push(id);
            out.extend(seconds.to_be_bytes());
        }
    }
    out
}

impl Encoder {
    /// Writes a SUBSCRIBE for one or more valid filters. MQTT 3.x gets only the QoS of the options.
    /// A packet has one subscription identifier, which is the first filter's.
    pub fn subscribe(
        self,
        out: &mut Vec<u8>,
        id: PacketId,
        filters: &[(&str, SubscriptionOptions, RetainHandling)],
    ) {
        let is_v5 = self.version == Version::V5;
        let mut body = id.get().to_be_bytes().to_vec();
        if is_v5 {
            let mut properties = Vec::new();
            if let Some(identifier) = filters.first().and_then(|(_, options, _)| options.id) {
                properties.push(SUBSCRIPTION_ID);
                put_varint(&mut properties, identifier.get().into());
            }
            put_section(&mut body, &properties);
        }
        for &(filter, options, retained) in filters {
            put_binary(&mut body, filter.as_bytes());
            let all = options.bits() | (retained as u8) << 4;
            body.push(if is_v5 { all } else { options.qos as u8 });
        }
        put_with_header(out, 0x82, &body);
    }

    /// Writes an UNSUBSCRIBE for one or more valid filters.
    pub fn unsubscribe(self, out: &mut Vec<u8>, id: PacketId, filters: &[&str]) {
        let mut body = id.get().to_be_bytes().to_vec();
        if self.version == Version::V5 {
            put_section(&mut body, &[]);
        }
        for filter in filters {
            put_binary(&mut body, filter.as_bytes());
        }
        put_with_header(out, 0xa2, &body);
    }

    pub fn pingreq(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[0xc0, 0]);
    }

    /// Writes a client's normal DISCONNECT, which cancels its will.
    pub fn client_disconnect(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[0xe0, 0]);
    }
}

fn put_binary(out: &mut Vec<u8>, value: &[u8]) {
    out.extend((value.len() as u16).to_be_bytes());
    out.extend_from_slice(value);
}

fn put_section(out: &mut Vec<u8>, properties: &[u8]) {
    put_varint(out, properties.len() as u64);
    out.extend_from_slice(properties);
}

fn put_with_header(out: &mut Vec<u8>, first: u8, body: &[u8]) {
    put_header(out, first, body.len());
    out.extend_from_slice(body);
}
