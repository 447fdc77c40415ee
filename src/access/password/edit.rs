//! Changes to the text of a password file. Lines that they are not about stay byte for byte.

use super::lines::{BOM, Line};
use super::{Hash, Scheme};

/// Refuses a name that would not be read back as it is.
pub fn check_user(user: &str) -> Result<(), String> {
    let why = if user.is_empty() || user.len() > 65_535 {
        "must have 1 to 65,535 bytes"
    } else if user.contains(':') || user.contains(char::is_control) {
        "cannot hold a colon or a control character"
    } else if user.trim() != user || user.starts_with(['#', '\u{feff}']) {
        "cannot start with #, or start or end with a space"
    } else {
        return Ok(());
    };
    Err(format!("a user name in a password file {why}"))
}

/// Replaces the user's hash where it stands, or adds a line.
pub fn set(text: &[u8], user: &str, hash: &Hash) -> Vec<u8> {
    let mut edited = start_like(text);
    let mut found = false;
    for line in Line::all(text) {
        match line.entry() {
            Ok(Some(entry)) if entry.user == user => {
                if !std::mem::replace(&mut found, true) {
                    // What looks like a comment behind a plain password may be a part of it.
                    let plain = Hash::is_plain_text(entry.hash());
                    let comment = entry.secret.strip_prefix(entry.hash()).filter(|_| !plain);
                    edited.extend(entry_line(text, user, hash, comment.unwrap_or("")));
                }
            }
            _ => edited.extend(line.bytes),
        }
    }
    if !found {
        if !matches!(edited.strip_prefix(BOM).unwrap_or(&edited), [] | [.., b'\n']) {
            edited.extend(line_ending(text).as_bytes());
        }
        edited.extend(entry_line(text, user, hash, ""));
    }
    edited
}

/// `None` if the user is not there.
pub fn remove(text: &[u8], user: &str) -> Option<Vec<u8>> {
    let is_users = |line: &Line| matches!(line.entry(), Ok(Some(entry)) if entry.user == user);
    Line::all(text).find(is_users)?;
    let mut edited = start_like(text);
    edited.extend(Line::all(text).filter(|line| !is_users(line)).flat_map(|line| line.bytes));
    Some(edited)
}

/// Hashes the passwords that are in plain text. Doing it twice does no harm.
pub fn hash_plain_text(text: &[u8], scheme: Scheme) -> Result<Vec<u8>, String> {
    let mut edited = start_like(text);
    for line in Line::all(text) {
        match line.entry().map_err(|bad| bad.to_string())? {
            Some(entry) if Hash::is_plain_text(entry.hash()) => {
                let hash = Hash::new(scheme, entry.secret.as_bytes())?;
                edited.extend(entry_line(text, entry.user, &hash, ""));
            }
            _ => edited.extend(line.bytes),
        }
    }
    Ok(edited)
}

fn start_like(text: &[u8]) -> Vec<u8> {
    if text.starts_with(BOM) { BOM.into() } else { Vec::new() }
}

fn line_ending(text: &[u8]) -> &'static str {
    let first = Line::all(text).next();
    if first.is_some_and(|line| line.bytes.ends_with(b"\r\n")) { "\r\n" } else { "\n" }
}

fn entry_line(text: &[u8], user: &str, hash: &Hash, comment: &str) -> Vec<u8> {
    format!("{user}:{}{comment}{}", hash.encode(), line_ending(text)).into()
}
