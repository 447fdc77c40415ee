//! How `batonmq sub` prints a message.

use super::PubSubError;
use crate::Message;
use crate::codec::ForwardedProperty;
use serde_json::json;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

pub const FIELDS: &str = "tpqrlxXjUICRDEFP";

pub enum Format {
    Payload,
    Verbose,
    Pieces(Vec<Piece>),
}

pub enum Piece {
    Text(char),
    /// One of `FIELDS`.
    Field(char),
}

impl Format {
    pub fn parse(text: &str) -> Result<Self, PubSubError> {
        let mut chars = text.chars();
        let mut pieces = Vec::new();
        while let Some(first) = chars.next() {
            let second = if "%\\@".contains(first) { chars.next() } else { Some(first) };
            pieces.push(match (first, second) {
                _ if second == Some(first) => Piece::Text(first),
                ('%', Some(field)) if FIELDS.contains(field) => Piece::Field(field),
                ('\\', Some('0')) => Piece::Text('\0'),
                ('\\', Some('a')) => Piece::Text('\x07'),
                ('\\', Some('e')) => Piece::Text('\x1b'),
                ('\\', Some('n')) => Piece::Text('\n'),
                ('\\', Some('r')) => Piece::Text('\r'),
                ('\\', Some('t')) => Piece::Text('\t'),
                ('\\', Some('v')) => Piece::Text('\x0b'),
                _ => {
                    let found: String = [first].into_iter().chain(second).collect();
                    return Err(PubSubError::Format(found));
                }
            });
        }
        Ok(Self::Pieces(pieces))
    }

    /// Prints a message. `Payload` and `Verbose` treat an empty payload as mosquitto_sub does.
    pub fn print(
        &self,
        message: &Message,
        ends_line: bool,
        out: &mut impl Write,
    ) -> io::Result<()> {
        match (self, message.payload()) {
            (Self::Payload, []) => return Ok(()),
            (Self::Payload, payload) => out.write_all(payload)?,
            (Self::Verbose, []) if !ends_line => {}
            (Self::Verbose, []) => write!(out, "{} (null)", message.topic())?,
            (Self::Verbose, payload) => {
                write!(out, "{} ", message.topic())?;
                out.write_all(payload)?;
            }
            (Self::Pieces(pieces), _) => pieces.iter().try_for_each(|piece| match *piece {
                Piece::Text(text) => write!(out, "{text}"),
                Piece::Field(field) => print_field(field, message, out),
            })?,
        }
        out.write_all(if ends_line { b"\n" } else { b"" })
    }
}

fn print_field(field: char, message: &Message, out: &mut impl Write) -> io::Result<()> {
    let payload = message.payload();
    let now = SystemTime::now();
    let text = match field {
        'p' => return out.write_all(payload),
        'D' => return out.write_all(message.correlation_data().unwrap_or_default()),
        't' => message.topic().into(),
        'q' => (message.qos() as u8).to_string(),
        'r' => u8::from(message.retain()).to_string(),
        'l' => payload.len().to_string(),
        'x' => hex::encode(payload),
        'X' => hex::encode_upper(payload),
        'I' => humantime::format_rfc3339_seconds(now).to_string(),
        'U' => {
            let since = now.duration_since(UNIX_EPOCH).unwrap_or_default();
            format!("{}.{:09}", since.as_secs(), since.subsec_nanos())
        }
        'C' => message.content_type().unwrap_or_default().into(),
        'R' => message.response_topic().unwrap_or_default().into(),
        'E' => message.expiry().map(|left| left.as_secs().to_string()).unwrap_or_default(),
        'F' => (message.forwarded_properties())
            .filter_map(
                |label| if let ForwardedProperty::IsText(is) = label { Some(is) } else { None },
            )
            .map(|is_text| u8::from(is_text).to_string())
            .collect(),
        'P' => {
            let pairs = message.user_properties().map(|(name, value)| format!("{name}:{value}"));
            pairs.collect::<Vec<_>>().join(" ")
        }
        _ => json!({
            "tst": humantime::format_rfc3339_micros(now).to_string(),
            "topic": message.topic(),
            "qos": message.qos() as u8,
            "retain": u8::from(message.retain()),
            "payloadlen": payload.len(),
            "payload": (!payload.is_empty()).then(|| String::from_utf8_lossy(payload)),
        })
        .to_string(),
    };
    out.write_all(text.as_bytes())
}
