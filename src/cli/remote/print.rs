//! Standard output, and the API's values as text that is safe for a terminal.

use super::{Context, Outcome, Stop};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde_json::Value;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

impl Context {
    /// Prints `json` under `--json`, and else `text`.
    pub fn report(&self, json: &Value, text: &str) -> Outcome {
        if self.json { line(&format!("{json:#}")) } else { line(text) }
    }
}

pub fn line(text: &str) -> Outcome {
    write(format!("{text}\n").as_bytes())
}

pub fn write(bytes: &[u8]) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Stop::ReaderLeft,
        _ => Stop::Failed(format!("standard output cannot be written: {error}")),
    })
}

/// Spells out the characters that would move the cursor, start a line or turn the text around.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        match character.is_control() || steers {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Columns without borders, two spaces apart.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}

/// A name and a value on each line.
pub fn fields(rows: impl IntoIterator<Item = (&'static str, String)>) -> String {
    table(rows.into_iter().map(|(name, value)| vec![name.into(), value])).trim_fmt()
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::String(text) => escape(text),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => escape(&other.to_string()),
    }
}

/// The items of a list, and none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Such as `1 message` or `2 messages`.
pub fn count(value: &Value, noun: &str) -> String {
    format!("{} {noun}{}", text(value), if value == 1 { "" } else { "s" })
}

pub fn time(value: &Value) -> String {
    /// RFC 3339 ends with the year 9999.
    const END_MS: u64 = 253_402_300_800_000;
    let instant = |ms| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms));
    value.as_u64().filter(|&ms| ms < END_MS).map_or(text(value), |ms| instant(ms).to_string())
}

pub fn seconds(value: &Value) -> String {
    let span = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    value.as_u64().map_or(text(value), span)
}

pub fn bytes(value: &Value) -> String {
    value.as_u64().map_or(text(value), |bytes| ByteSize(bytes).to_string())
}

/// Goes before the rest of a line about an item. Only those of a cluster have a node.
pub fn node_column(item: &Value) -> String {
    item.get("node").map(|node| format!("{}  ", text(node))).unwrap_or_default()
}

/// Of a client or a presence event.
pub fn address(client: &Value) -> String {
    let host = text(&client["ipaddress"]);
    match client["port"].as_u64() {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host,
    }
}

pub fn protocol(level: &Value) -> String {
    match level.as_u64() {
        Some(3) => "3.1".into(),
        Some(4) => "3.1.1".into(),
        _ => text(level),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_what_steers_a_terminal_is_escaped() {
        assert_eq!(escape("a\n\u{1b}[2J\u{9b}\u{202e}"), r"a\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(escape("पंप \"é\" 泵"), "पंप \"é\" 泵");
    }

    #[test]
    fn time_past_the_calendar_stays_a_number() {
        assert_eq!(time(&json!(1_798_196_400_123u64)), "2026-12-25T11:00:00.123Z");
        assert_eq!(time(&json!(u64::MAX)), u64::MAX.to_string());
    }
}
