//! Standard output, and the API's values as text that is safe for a terminal.

use super::Context;
use super::error::{RemoteError, Result};
use crate::api::{Session, Time};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

impl Context {
    /// Prints `json` under `--json`, and else `text`.
    pub fn report(&self, json: &impl Serialize, text: &str) -> Result {
        if self.json {
            line(&serde_json::to_string_pretty(json).expect("a result is plain data"))
        } else {
            line(text)
        }
    }
}

pub fn line(text: &str) -> Result {
    write(format!("{text}\n").as_bytes())
}

pub fn write(bytes: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => RemoteError::OutputClosed,
        _ => RemoteError::Output(error),
    })
}

/// Escapes the characters that would move the cursor, start a line or change the text's direction.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let affects_layout = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if character.is_control() || affects_layout {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns a table whose columns are without borders, two spaces apart.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}

/// Formats a name and a value on each line.
pub fn fields(rows: impl IntoIterator<Item = (&'static str, String)>) -> String {
    table(rows.into_iter().map(|(name, value)| vec![name.into(), value])).trim_fmt()
}

/// A value that can be shown in a table or a sentence.
pub trait Cell {
    /// Returns it as text that is safe for a terminal, or `-` if there is no value.
    fn cell(&self) -> String;
}

impl Cell for str {
    fn cell(&self) -> String {
        escape(self)
    }
}

impl Cell for String {
    fn cell(&self) -> String {
        escape(self)
    }
}

impl Cell for &str {
    fn cell(&self) -> String {
        escape(self)
    }
}

impl Cell for bool {
    fn cell(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

impl Cell for u64 {
    fn cell(&self) -> String {
        self.to_string()
    }
}

impl Cell for usize {
    fn cell(&self) -> String {
        self.to_string()
    }
}

impl Cell for Time {
    fn cell(&self) -> String {
        /// RFC 3339 ends with the year 9999.
        const END_MS: u64 = 253_402_300_800_000;
        if self.0 >= END_MS {
            return self.0.to_string();
        }
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.0)).to_string()
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> String {
        self.as_ref().map_or("-".into(), T::cell)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn cell(&self) -> String {
        if self.is_empty() {
            return "-".into();
        }
        self.iter().map(T::cell).collect::<Vec<_>>().join(", ")
    }
}

/// Returns a text such as `1 message` or `2 messages`.
pub fn count<T: Display + PartialEq + From<u8>>(number: T, noun: &str) -> String {
    format!("{number} {noun}{}", if number == T::from(1) { "" } else { "s" })
}

pub fn seconds(seconds: impl Into<u64>) -> String {
    humantime::format_duration(Duration::from_secs(seconds.into())).to_string()
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Returns the start of a line about an item. Only those of a cluster have a node.
pub fn node_column(node: Option<&str>) -> String {
    node.map(|node| format!("{}  ", node.cell())).unwrap_or_default()
}

pub fn address(session: &Session) -> String {
    session.ipaddress.zip(session.port).map(|address| SocketAddr::from(address).to_string()).cell()
}

pub fn protocol(level: u8) -> String {
    match level {
        3 => "3.1".into(),
        4 => "3.1.1".into(),
        _ => level.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    #[test]
    fn only_what_controls_a_terminal_is_escaped() {
        assert_eq!(escape("a\n\u{1b}[2J\u{9b}\u{202e}"), r"a\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(escape("पंप \"é\" 泵"), "पंप \"é\" 泵");
    }

    #[test]
    fn time_past_the_calendar_stays_a_number() {
        assert_eq!(Time(1_798_196_400_123).cell(), "2026-12-25T11:00:00.123Z");
        assert_eq!(Time(u64::MAX).cell(), u64::MAX.to_string());
    }
}
