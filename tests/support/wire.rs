//! MQTT from a client's side, written independently of the broker's codec in order to check it.

#![allow(dead_code, reason = "each test program uses a part")]

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const PINGREQ: [u8; 2] = [0xc0, 0];
pub const DISCONNECT: [u8; 2] = [0xe0, 0];

/// MQTT 5 properties in their order: each id with its encoded value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(pub Vec<(u8, Vec<u8>)>);

#[derive(Clone, Debug)]
pub struct Connect {
    /// The protocol level: 3, 4 or 5.
    pub version: u8,
    pub client_id: String,
    pub clean: bool,
    pub keep_alive: u16,
    pub will: Option<Publish>,
    pub username: Option<String>,
    pub password: Option<Vec<u8>>,
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publish {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub id: u16,
    pub retain: bool,
    pub dup: bool,
    pub properties: Properties,
}

/// What a broker sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packet {
    ConnAck {
        session_present: bool,
        code: u8,
        properties: Properties,
    },
    Publish(Publish),
    /// `kind` is `PUBACK`, `PUBREC`, `PUBREL` or `PUBCOMP`.
    Ack {
        kind: u8,
        id: u16,
        code: u8,
        properties: Properties,
    },
    SubAck {
        id: u16,
        codes: Vec<u8>,
        properties: Properties,
    },
    UnsubAck {
        id: u16,
        codes: Vec<u8>,
    },
    PingResp,
    Disconnect {
        code: u8,
        properties: Properties,
    },
    Auth {
        code: u8,
        properties: Properties,
    },
}

enum Shape {
    Fixed(usize),
    Varint,
    Fields(usize),
}

fn shape(id: u8) -> Shape {
    match id {
        0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => Shape::Fixed(1),
        0x13 | 0x21..=0x23 => Shape::Fixed(2),
        0x02 | 0x11 | 0x18 | 0x27 => Shape::Fixed(4),
        0x0b => Shape::Varint,
        0x26 => Shape::Fields(2),
        _ => Shape::Fields(1),
    }
}

impl Properties {
    pub fn with_number(mut self, id: u8, value: u32) -> Self {
        let value = match shape(id) {
            Shape::Fixed(width) => value.to_be_bytes()[4 - width..].to_vec(),
            _ => varint(value as usize),
        };
        self.0.push((id, value));
        self
    }

    pub fn with_bytes(mut self, id: u8, value: impl AsRef<[u8]>) -> Self {
        self.0.push((id, field(value)));
        self
    }

    pub fn with_user(mut self, name: &str, value: &str) -> Self {
        self.0.push((0x26, [field(name), field(value)].concat()));
        self
    }

    pub fn numbers(&self, id: u8) -> Vec<u32> {
        let number = |value: &Vec<u8>| match shape(id) {
            Shape::Varint => take_varint(&mut &value[..]).unwrap() as u32,
            _ => value.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte)),
        };
        self.0.iter().filter(|(other, _)| *other == id).map(|(_, value)| number(value)).collect()
    }

    pub fn number(&self, id: u8) -> Option<u32> {
        self.numbers(id).first().copied()
    }

    pub fn bytes(&self, id: u8) -> Option<&[u8]> {
        self.0.iter().find(|(other, _)| *other == id).map(|(_, value)| &value[2..])
    }

    pub fn text(&self, id: u8) -> Option<&str> {
        self.bytes(id).map(|bytes| str::from_utf8(bytes).unwrap())
    }

    /// Encodes the properties with their length, or nothing before MQTT 5.
    pub fn encode(&self, version: u8) -> Vec<u8> {
        let all: Vec<u8> =
            self.0.iter().flat_map(|(id, value)| [&[*id], &value[..]].concat()).collect();
        if version == 5 { [varint(all.len()), all].concat() } else { Vec::new() }
    }

    fn take(body: &mut &[u8], version: u8) -> Self {
        let present = version == 5 && !body.is_empty();
        let length = if present { take_varint(body).unwrap() } else { 0 };
        let mut section = body.split_off(..length).unwrap();
        let mut list = Vec::new();
        while let Some(&id) = section.split_off_first() {
            let start = section;
            match shape(id) {
                Shape::Fixed(width) => section = &section[width..],
                Shape::Varint => {
                    take_varint(&mut section).unwrap();
                }
                Shape::Fields(count) => {
                    for _ in 0..count {
                        take_field(&mut section);
                    }
                }
            }
            list.push((id, start[..start.len() - section.len()].to_vec()));
        }
        Self(list)
    }
}

impl Connect {
    /// Returns a CONNECT for a clean session with no keep-alive.
    pub fn new(version: u8, client_id: &str) -> Self {
        Self {
            version,
            client_id: client_id.into(),
            clean: true,
            keep_alive: 0,
            will: None,
            username: None,
            password: None,
            properties: Properties::default(),
        }
    }

    /// Resumes a session, and keeps it for ever.
    pub fn persistent(self) -> Self {
        Self { clean: false, ..self }.with(0x11, u32::MAX)
    }

    pub fn with(self, id: u8, value: u32) -> Self {
        Self { properties: self.properties.with_number(id, value), ..self }
    }

    pub fn will(self, will: Publish) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn login(self, username: &str, password: &str) -> Self {
        Self { username: Some(username.into()), password: Some(password.into()), ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        let will_flags = |will: &Publish| 0x04 | will.qos << 3 | u8::from(will.retain) << 5;
        let flags = u8::from(self.clean) << 1
            | self.will.as_ref().map_or(0, will_flags)
            | u8::from(self.password.is_some()) << 6
            | u8::from(self.username.is_some()) << 7;
        let mut body = field(if self.version == 3 { "MQIsdp" } else { "MQTT" });
        body.extend([self.version, flags]);
        body.extend(self.keep_alive.to_be_bytes());
        body.extend(self.properties.encode(self.version));
        body.extend(field(&self.client_id));
        if let Some(will) = &self.will {
            body.extend(
                [will.properties.encode(self.version), field(&will.topic), field(&will.payload)]
                    .concat(),
            );
        }
        body.extend(self.username.iter().flat_map(field));
        body.extend(self.password.iter().flat_map(field));
        packet(0x10, &body)
    }
}

impl Publish {
    pub fn new(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Self {
        Self {
            topic: topic.into(),
            payload: payload.as_ref().into(),
            qos,
            id: qos.min(1).into(),
            ..Self::default()
        }
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn with(self, id: u8, value: u32) -> Self {
        Self { properties: self.properties.with_number(id, value), ..self }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.payload).unwrap()
    }

    pub fn encode(&self, version: u8) -> Vec<u8> {
        let id = if self.qos > 0 { self.id.to_be_bytes().to_vec() } else { Vec::new() };
        let body = [&field(&self.topic)[..], &id, &self.properties.encode(version), &self.payload];
        packet(
            0x30 | u8::from(self.dup) << 3 | self.qos << 1 | u8::from(self.retain),
            &body.concat(),
        )
    }
}

/// Encodes a SUBSCRIBE. Each filter comes with its options byte.
pub fn subscribe(version: u8, id: u16, filters: &[(&str, u8)], properties: &Properties) -> Vec<u8> {
    let list =
        filters.iter().flat_map(|&(filter, options)| [field(filter), vec![options]].concat());
    packet(0x82, &[id.to_be_bytes().to_vec(), properties.encode(version), list.collect()].concat())
}

pub fn unsubscribe(version: u8, id: u16, filters: &[&str]) -> Vec<u8> {
    let list = filters.iter().flat_map(field).collect();
    packet(0xa2, &[id.to_be_bytes().to_vec(), Properties::default().encode(version), list].concat())
}

pub fn ack(kind: u8, id: u16) -> Vec<u8> {
    packet(kind, &id.to_be_bytes())
}

/// Reads the bytes of one packet whose remaining length is below 128. Returns `None` at the end of
/// the stream.
pub fn read_short_packet(stream: &mut impl std::io::Read) -> std::io::Result<Option<Vec<u8>>> {
    let mut packet = vec![0; 2];
    if stream.read(&mut packet[..1])? == 0 {
        return Ok(None);
    }
    stream.read_exact(&mut packet[1..])?;
    assert!(packet[1] < 128, "only short packets are read");
    packet.resize(2 + usize::from(packet[1]), 0);
    stream.read_exact(&mut packet[2..])?;
    Ok(Some(packet))
}

pub fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    [&[first], &varint(body.len())[..], body].concat()
}

pub fn field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u16).to_be_bytes(), bytes.as_ref()].concat()
}

pub fn varint(value: usize) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 0x80], varint(value >> 7)].concat()
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let byte = usize::from(*bytes.split_off_first()?);
    if byte < 128 { Some(byte) } else { Some(byte & 127 | take_varint(bytes)? << 7) }
}

fn take_u16(bytes: &mut &[u8]) -> u16 {
    u16::from_be_bytes(bytes.split_off(..2).unwrap().try_into().unwrap())
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = usize::from(take_u16(bytes));
    bytes.split_off(..length).unwrap()
}

impl Packet {
    /// Takes the first packet off `bytes`, if all of it is there.
    pub fn take(bytes: &mut &[u8], version: u8) -> Option<Self> {
        let (&first, mut rest) = bytes.split_first()?;
        let length = take_varint(&mut rest)?;
        let body = &mut rest.split_off(..length)?;
        *bytes = rest;
        let code = |body: &mut &[u8]| body.split_off_first().copied().unwrap_or(0);
        let properties = |body: &mut &[u8]| Properties::take(body, version);
        let packet = match first {
            0x20 => Self::ConnAck {
                session_present: code(body) == 1,
                code: code(body),
                properties: properties(body),
            },
            0x30..=0x3f => Self::Publish(Publish {
                topic: str::from_utf8(take_field(body)).unwrap().into(),
                qos: first >> 1 & 3,
                id: if first & 6 == 0 { 0 } else { take_u16(body) },
                retain: first & 1 != 0,
                dup: first & 8 != 0,
                properties: properties(body),
                payload: std::mem::take(body).into(),
            }),
            PUBACK | PUBREC | PUBREL | PUBCOMP => Self::Ack {
                kind: first,
                id: take_u16(body),
                code: code(body),
                properties: properties(body),
            },
            0x90 => Self::SubAck {
                id: take_u16(body),
                properties: properties(body),
                codes: std::mem::take(body).into(),
            },
            0xb0 => {
                let id = take_u16(body);
                let _ = properties(body);
                Self::UnsubAck { id, codes: std::mem::take(body).into() }
            }
            0xd0 => Self::PingResp,
            0xe0 if version == 5 => {
                Self::Disconnect { code: code(body), properties: properties(body) }
            }
            0xf0 if version == 5 => Self::Auth { code: code(body), properties: properties(body) },
            _ => panic!("a broker cannot send a packet that starts with {first:#04x}"),
        };
        assert!(body.is_empty(), "bytes follow the last field of {packet:?}");
        Some(packet)
    }
}
