//! The lines of a password file, for the reader and the editor alike.

pub const BOM: &[u8] = b"\xef\xbb\xbf";

/// It is held as bytes, since a comment may be in any encoding.
pub struct Line<'a> {
    pub number: usize,
    /// With its line ending.
    pub bytes: &'a [u8],
}

pub struct Entry<'a> {
    pub user: &'a str,
    /// All that follows the first colon, trimmed.
    pub secret: &'a str,
}

/// It quotes nothing of the line: in a garbled one, any part may be the password.
#[derive(Debug, thiserror::Error)]
#[error("line {number}: {why}")]
pub struct BadLine {
    number: usize,
    why: String,
}

impl<'a> Line<'a> {
    pub fn all(text: &'a [u8]) -> impl Iterator<Item = Self> {
        let lines = text.split_inclusive(|&byte| byte == b'\n').zip(1..);
        // On any line, because files that each have one get joined.
        lines
            .map(|(bytes, number)| Self { number, bytes: bytes.strip_prefix(BOM).unwrap_or(bytes) })
    }

    /// `None` for a blank line or a comment.
    pub fn entry(&self) -> Result<Option<Entry<'a>>, BadLine> {
        let bytes = self.bytes.trim_ascii();
        if bytes.contains(&b'\r') {
            return Err(self.bad("it holds a lone carriage return; end lines with LF or CRLF"));
        }
        if bytes.starts_with(b"#") && !bytes.contains(&0) {
            return Ok(None);
        }
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| self.bad("it is not UTF-8; save the file as UTF-8"))?.trim();
        if text.is_empty() {
            return Ok(None);
        }
        match text.split_once(':').map(|(user, secret)| (user.trim(), secret.trim())) {
            None => Err(self.bad("it has no colon; write USER:HASH, or start a comment with #")),
            Some(("", _)) => Err(self.bad("it has no user name before the colon")),
            Some((_, "")) => Err(self.bad("it has no password after the colon")),
            Some((user, secret)) => Ok(Some(Entry { user, secret })),
        }
    }

    pub fn bad(&self, why: impl Into<String>) -> BadLine {
        BadLine { number: self.number, why: why.into() }
    }
}

impl<'a> Entry<'a> {
    /// The secret without a comment behind it. No hash holds a `#`, though a password may.
    pub fn hash(&self) -> &'a str {
        match self.secret.split_once('#') {
            Some((hash, _)) if hash.ends_with([' ', '\t']) => hash.trim_end(),
            _ => self.secret,
        }
    }
}
