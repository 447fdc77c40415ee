//! Edits the text of a password file. Other users' lines stay the same, byte for byte.

use super::lines::PasswordLine;
use super::{Hash, HashError, PasswordLineError, Scheme};
use crate::bom::{self, BOM};

/// Why a password file cannot hold a user name.
#[derive(Debug, thiserror::Error)]
pub enum UserNameError {
    #[error("a user name in a password file must have 1 to 65,535 bytes")]
    Length,
    #[error("a user name in a password file cannot hold a colon or a control character")]
    Character,
    #[error("a user name in a password file cannot start with #, or start or end with a space")]
    StartOrEnd,
}

/// Why the plain-text passwords of a file cannot be hashed.
#[derive(Debug, thiserror::Error)]
pub enum HashFileError {
    #[error(transparent)]
    Line(#[from] PasswordLineError),
    #[error(transparent)]
    Hash(#[from] HashError),
}

/// Refuses a name that would not be read back as it is.
pub fn check_user(user: &str) -> Result<(), UserNameError> {
    if user.is_empty() || user.len() > 65_535 {
        Err(UserNameError::Length)
    } else if user.contains(':') || user.contains(char::is_control) {
        Err(UserNameError::Character)
    } else if bom::trim(user) != user || user.starts_with('#') {
        Err(UserNameError::StartOrEnd)
    } else {
        Ok(())
    }
}

/// Replaces the user's hash in place, or adds a line.
pub fn set(text: &[u8], user: &str, hash: &Hash) -> Vec<u8> {
    let mut edited = bom_of(text);
    let mut found = false;
    for line in PasswordLine::all(text) {
        match line.entry() {
            Ok(Some(entry)) if entry.user == user => {
                if !std::mem::replace(&mut found, true) {
                    // What looks like a comment after a plain-text password may be a part of it.
                    let plain = Hash::is_plain_text(entry.hash());
                    let comment = entry.secret.strip_prefix(entry.hash()).filter(|_| !plain);
                    edited.extend(entry_line(text, user, hash, comment.unwrap_or("")));
                }
            }
            _ => edited.extend(line.bytes),
        }
    }
    if !found {
        if !matches!(bom::strip(&edited), [] | [.., b'\n']) {
            edited.extend(line_ending(text).as_bytes());
        }
        edited.extend(entry_line(text, user, hash, ""));
    }
    edited
}

/// Removes the user's lines. Returns `None` if the user is not there.
pub fn remove(text: &[u8], user: &str) -> Option<Vec<u8>> {
    let is_users =
        |line: &PasswordLine| matches!(line.entry(), Ok(Some(entry)) if entry.user == user);
    PasswordLine::all(text).find(is_users)?;
    let mut edited = bom_of(text);
    edited
        .extend(PasswordLine::all(text).filter(|line| !is_users(line)).flat_map(|line| line.bytes));
    Some(edited)
}

/// Hashes the passwords that are in plain text, and leaves hashes as they are.
pub fn hash_plain_text(text: &[u8], scheme: Scheme) -> Result<Vec<u8>, HashFileError> {
    let mut edited = bom_of(text);
    for line in PasswordLine::all(text) {
        match line.entry()? {
            Some(entry) if Hash::is_plain_text(entry.hash()) => {
                let hash = Hash::new(scheme, entry.secret.as_bytes())?;
                edited.extend(entry_line(text, entry.user, &hash, ""));
            }
            _ => edited.extend(line.bytes),
        }
    }
    Ok(edited)
}

fn bom_of(text: &[u8]) -> Vec<u8> {
    if text.starts_with(BOM.as_bytes()) { BOM.into() } else { Vec::new() }
}

fn line_ending(text: &[u8]) -> &'static str {
    let first = PasswordLine::all(text).next();
    if first.is_some_and(|line| line.bytes.ends_with(b"\r\n")) { "\r\n" } else { "\n" }
}

fn entry_line(text: &[u8], user: &str, hash: &Hash, comment: &str) -> Vec<u8> {
    format!("{user}:{}{comment}{}", hash.encode(), line_ending(text)).into()
}
