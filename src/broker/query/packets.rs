//! Describes traced packets. Only the start of each was kept, and it may be malformed, so this reads
//! as far as it can where the codec would refuse.

use super::timeline;
use crate::api::{Direction, Time, TraceEvent, TraceNote, TracePacket};
use crate::codec::Version;
use crate::shard::Traced;
use std::fmt::Write;

const PAYLOAD_BYTES: usize = 256;
#[rustfmt::skip]
const TYPES: [&str; 16] = [
    "RESERVED", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
    "SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
];

pub fn describe(ts: Time, traced: &Traced, payloads: bool, node: Option<String>) -> TraceEvent {
    let (is_inbound, kind, bytes, text) = match traced {
        Traced::HistoryEntry(entry) => {
            return TraceEvent::Note(TraceNote { ts, text: timeline::describe(entry).text, node });
        }
        Traced::Connect(text, size) => (true, TYPES[1], *size, text.clone()),
        Traced::Packet { is_inbound, version, head, size } => {
            let mut head = Head {
                rest: head,
                cut: size - head.len(),
                is_v5: *version == Version::V5,
                text: String::new(),
            };
            let first = head.byte().unwrap_or(0);
            head.read(first, payloads);
            (*is_inbound, TYPES[usize::from(first >> 4)], *size, head.text.trim_start().into())
        }
    };
    let direction = if is_inbound { Direction::In } else { Direction::Out };
    TraceEvent::Packet(TracePacket { ts, direction, packet_type: kind.into(), bytes, text, node })
}

struct Head<'a> {
    rest: &'a [u8],
    /// How many more bytes the packet had.
    cut: usize,
    is_v5: bool,
    text: String,
}

impl<'a> Head<'a> {
    /// Describes the packet. In CONNECT, CONNACK and AUTH it never reads as far as a secret.
    fn read(&mut self, first: u8, payloads: bool) -> Option<()> {
        self.varint()?;
        match TYPES[usize::from(first >> 4)] {
            "CONNACK" => {
                let present = self.byte()? & 1 == 1;
                self.append(format_args!("session_present={present}"));
                self.code()
            }
            "PUBLISH" => self.publish(first, payloads),
            "PUBACK" | "PUBREC" | "PUBREL" | "PUBCOMP" => self.id().and_then(|()| self.code()),
            kind @ ("SUBSCRIBE" | "UNSUBSCRIBE") => {
                self.id().and_then(|()| self.skip_properties())?;
                loop {
                    self.string("filter")?;
                    if kind == "SUBSCRIBE" {
                        let qos = self.byte()? & 3;
                        self.append(format_args!("qos={qos}"));
                    }
                }
            }
            "SUBACK" | "UNSUBACK" => {
                self.id().and_then(|()| self.skip_properties())?;
                loop {
                    self.code()?;
                }
            }
            "DISCONNECT" | "AUTH" => self.code(),
            _ => None,
        }
    }

    fn publish(&mut self, first: u8, payloads: bool) -> Option<()> {
        let qos = first >> 1 & 3;
        self.string("topic")?;
        self.append(format_args!("qos={qos} retain={} dup={}", first & 1 == 1, first & 8 == 8));
        if qos > 0 {
            self.id()?;
        }
        self.skip_properties()?;
        let bytes = self.rest.len() + self.cut;
        let shown = &self.rest[..self.rest.len().min(PAYLOAD_BYTES)];
        self.append(format_args!("payload_bytes={bytes}"));
        if payloads {
            self.append(format_args!("payload={:?}", String::from_utf8_lossy(shown)));
        }
        Some(())
    }

    fn append(&mut self, field: std::fmt::Arguments) {
        let _ = write!(self.text, " {field}");
    }

    fn id(&mut self) -> Option<()> {
        self.number().map(|id| self.append(format_args!("id={id}")))
    }

    fn code(&mut self) -> Option<()> {
        self.byte().map(|code| self.append(format_args!("code={code:#04x}")))
    }

    fn string(&mut self, name: &str) -> Option<()> {
        let length = self.number()?.into();
        let text = String::from_utf8_lossy(&self.rest[..self.rest.len().min(length)]);
        self.append(format_args!("{name}={text:?}"));
        self.take(length).map(drop)
    }

    fn skip_properties(&mut self) -> Option<()> {
        let length = if self.is_v5 { self.varint()? } else { 0 };
        self.take(length).map(drop)
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    fn varint(&mut self) -> Option<usize> {
        let width = self.rest.iter().take(4).position(|&byte| byte < 0x80)? + 1;
        Some(
            self.take(width)?
                .iter()
                .rev()
                .fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)),
        )
    }
}
