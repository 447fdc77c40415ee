//! The UTF-8 byte order mark, which some editors put at the start of a text file.

pub const BOM: &str = "\u{feff}";

/// Returns `bytes` without a leading byte order mark.
pub fn strip(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes)
}

/// Returns `text` without a leading byte order mark or surrounding whitespace. It suits a file that
/// holds one value, such as a token.
pub fn trim(text: &str) -> &str {
    text.trim_start_matches(BOM).trim()
}
