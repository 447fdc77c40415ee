//! The grammar of one line.

use super::Dialect;
use std::iter;
use std::num::NonZeroU32;

/// Bounds the recursion of a check.
const LEVELS_MAX: usize = 256;
const BLANKS: [char; 2] = [' ', '\t'];

pub enum Line<'a> {
    User(&'a str),
    Topic(Access, &'a str),
    Pattern(Access, &'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
    Deny,
}

/// A file's lines, less the blanks around them. Any may start with a byte order mark, because
/// files get joined with `cat`.
pub fn numbered(source: &[u8]) -> impl Iterator<Item = (NonZeroU32, &[u8])> {
    let numbers = iter::successors(Some(NonZeroU32::MIN), |last| Some(last.saturating_add(1)));
    let lines = source.split(|&byte| byte == b'\n');
    numbers.zip(lines.map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii()))
}

/// `None` for a blank line or a comment.
pub fn parse(line: &[u8], dialect: Dialect) -> Result<Option<Line<'_>>, String> {
    // Comments too: in a file whose lines end in a bare CR, the first would swallow every rule.
    if let Some(byte) = line.iter().find(|&&byte| byte.is_ascii_control() && byte != b'\t') {
        return Err(format!(
            "holds the control character {:?}; save the file as UTF-8 with LF or CRLF line ends",
            char::from(*byte)
        ));
    }
    if line.is_empty() || line.starts_with(b"#") {
        return Ok(None);
    }
    let line = str::from_utf8(line).map_err(|_| "is not UTF-8; save the file as UTF-8")?;
    let (keyword, rest) = first_word(line);
    Ok(Some(if is_word(keyword, "user", dialect) {
        Line::User(user(rest, dialect)?)
    } else if is_word(keyword, "topic", dialect) {
        rule(rest, dialect).map(|(access, filter)| Line::Topic(access, filter))?
    } else if is_word(keyword, "pattern", dialect) {
        rule(rest, dialect).map(|(access, filter)| Line::Pattern(access, filter))?
    } else {
        // The word is not quoted: were this a password file, it would be a name and its hash.
        return Err("does not start with user, topic, pattern or #".into());
    }))
}

fn user(rest: &str, dialect: Dialect) -> Result<&str, String> {
    let name = match (dialect, first_word(rest)) {
        (Dialect::Mosquitto | Dialect::DynamicSecurity, _) => rest,
        (Dialect::Moquette, (name, after)) if after.is_empty() || after.starts_with('#') => name,
        (Dialect::Moquette, (name, _)) => {
            return Err(format!("moquette reads the user {rest:?} as {name:?}; write one word"));
        }
    };
    if name.is_empty() { Err("no name follows \"user\"".into()) } else { Ok(name) }
}

fn rule(rest: &str, dialect: Dialect) -> Result<(Access, &str), String> {
    let rest = if dialect == Dialect::Moquette { without_comment(rest) } else { rest };
    let (access, filter) = match first_word(rest) {
        ("", _) => return Err("names no topic".into()),
        (filter, "") => (Access::ReadWrite, filter),
        (word, filter) => (access(word, dialect)?, filter),
    };
    check_filter(filter)?;
    Ok((access, filter))
}

fn access(word: &str, dialect: Dialect) -> Result<Access, String> {
    let words = [
        ("read", Access::Read),
        ("write", Access::Write),
        ("readwrite", Access::ReadWrite),
        ("deny", Access::Deny),
    ];
    let found = words.into_iter().find(|(known, _)| is_word(word, known, dialect));
    match (found, dialect) {
        (Some((_, Access::Deny)) | None, Dialect::Moquette) => {
            Err(format!("unknown access {word:?}; moquette has read, write and readwrite"))
        }
        (None, _) => Err(format!("unknown access {word:?}; use read, write, readwrite or deny")),
        (Some((_, access)), _) => Ok(access),
    }
}

/// In moquette's files a `#` starts a comment, unless it stands where a wildcard can.
fn without_comment(rule: &str) -> &str {
    let is_wildcard = |before: &str| {
        let word = before.strip_suffix(BLANKS).map(str::trim_ascii_end);
        before.is_empty()
            || before.ends_with('/')
            || word.is_some_and(|word| access(word, Dialect::Moquette).is_ok())
    };
    let mut marks = rule.match_indices('#').map(|(at, _)| &rule[..at]);
    marks.find(|before| !is_wildcard(before)).map_or(rule, str::trim_ascii_end)
}

/// Not `TopicFilter::new`: to a rule, `$share` is a level like any other.
pub fn check_filter(filter: &str) -> Result<(), String> {
    let depth = filter.split('/').count();
    if depth > LEVELS_MAX {
        return Err(format!("the topic has more than {LEVELS_MAX} levels"));
    }
    for (at, level) in filter.split('/').enumerate() {
        let whole = level == "+" || (level == "#" && at + 1 == depth);
        if !whole && level.contains(['+', '#']) {
            return Err(format!(
                "in {filter:?}, + and # must be whole levels and # the last; \
                 put a comment on a line of its own"
            ));
        }
    }
    Ok(())
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(BLANKS).map_or((text, ""), |(word, rest)| (word, rest.trim_ascii_start()))
}

fn is_word(word: &str, known: &str, dialect: Dialect) -> bool {
    word == known || (dialect == Dialect::Moquette && word.eq_ignore_ascii_case(known))
}
