//! The lines of a `KEY VALUE` configuration file, and what becomes of each.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

/// Keeps a database or a device that is named by mistake from being read to its end.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// Its value may be a secret, so nothing shows that.
pub struct Line {
    /// `FILE:NUMBER`.
    pub place: String,
    pub key: String,
    pub value: String,
    verdict: RefCell<Option<(Verdict, String)>>,
}

/// In rising order of weight: a verdict never replaces a heavier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    NotNeeded,
    ClusterMessage,
    Unsupported,
    /// It stops the import.
    Refused,
}

/// The lines that configure one thing, such as a listener.
#[derive(Clone, Default)]
pub struct Section(pub Vec<Rc<Line>>);

/// The lines of a file that are neither blank nor comments.
pub fn read(path: &Path) -> Result<Vec<Rc<Line>>, String> {
    let file = printable(&path.display().to_string());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|opened| opened.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {file}: {error}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("{file} has more than 16 MiB, and so is no configuration file"));
    }
    let mut lines = Vec::new();
    for (text, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        let text = crate::bom::strip(text).trim_ascii();
        let bad = |what| format!("{file}:{number} {what}; save the file as UTF-8 with LF or CRLF");
        // Comments too: where lines end in a bare CR, the first would swallow the rest.
        if text.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
            return Err(bad("holds a control character"));
        }
        if text.is_empty() || text.starts_with(b"#") {
            continue;
        }
        let text = str::from_utf8(text).map_err(|_| bad("is not UTF-8"))?;
        let (key, value) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        lines.push(Rc::new(Line {
            place: format!("{file}:{number}"),
            key: key.into(),
            value: value.trim_ascii().into(),
            verdict: RefCell::default(),
        }));
    }
    Ok(lines)
}

/// Fit for one line of a terminal or of a comment.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect()
}

impl Line {
    pub fn carried(&self, note: impl Into<String>) {
        self.judge(Verdict::ClusterMessage, note);
    }

    pub fn not_needed(&self, why: impl Into<String>) {
        self.judge(Verdict::NotNeeded, why);
    }

    pub fn unsupported(&self, effect: impl Into<String>) {
        self.judge(Verdict::Unsupported, effect);
    }

    pub fn refuse(&self, why: impl Into<String>) {
        self.judge(Verdict::Refused, why);
    }

    /// Of two refusals the first stands, since the second may only follow from it.
    pub fn judge(&self, verdict: Verdict, note: impl Into<String>) {
        let mut slot = self.verdict.borrow_mut();
        if slot.as_ref().is_none_or(|(old, _)| *old <= verdict && *old != Verdict::Refused) {
            *slot = Some((verdict, printable(&note.into())));
        }
    }

    pub fn verdict(&self) -> Option<(Verdict, String)> {
        self.verdict.borrow().clone()
    }

    /// Its place and key. A word that is no key may be a password, and is left out.
    pub fn label(&self) -> String {
        let is_key = self.key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        format!("{} {}", self.place, if is_key { &self.key } else { "(no option)" })
    }

    /// An error refuses the line.
    pub fn accept<T>(&self, result: Result<T, impl Into<String>>) -> Option<T> {
        result.map_err(|why| self.refuse(why)).ok()
    }

    /// The words of its value, up to a comment.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.value.split_ascii_whitespace().take_while(|word| !word.starts_with('#'))
    }

    pub fn word(&self) -> &str {
        self.words().next().unwrap_or_default()
    }

    pub fn text(&self) -> Option<&str> {
        self.accept(Some(&*self.value).filter(|text| !text.is_empty()).ok_or("it has no value"))
    }

    pub fn flag(&self) -> Option<bool> {
        self.accept(match self.word() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("its value must be true or false"),
        })
    }

    pub fn number(&self, range: RangeInclusive<i64>) -> Option<i64> {
        let number = self.word().parse().ok().filter(|number| range.contains(number));
        self.accept(number.ok_or_else(|| {
            format!("its value must be a number from {} to {}", range.start(), range.end())
        }))
    }

    /// A number and one letter, as seconds.
    pub fn period(&self, units: &[(char, u32)]) -> Option<u32> {
        let seconds = units.iter().find_map(|&(unit, seconds)| {
            self.word().strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds)
        });
        let units: String = units.iter().flat_map(|&(unit, _)| [' ', unit]).collect();
        self.accept(seconds.filter(|&seconds| seconds > 0).ok_or_else(|| {
            format!("its value must be a number and one of{units}, from 1 second to 136 years")
        }))
    }
}

impl Section {
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Line> {
        self.0.iter().map(|line| &**line).filter(move |line| line.key == key)
    }

    /// The last line with this key, which is the one that counts.
    pub fn get(&self, key: &str) -> Option<&Line> {
        self.any(&[key])
    }

    /// The same, for an option that has several names.
    pub fn any(&self, keys: &[&str]) -> Option<&Line> {
        let lines = self.0.iter().filter(|line| keys.contains(&&*line.key));
        let last = lines.reduce(|earlier, later| {
            earlier.not_needed(format!("{} replaces it", later.place));
            later
        });
        last.map(|line| &**line)
    }

    /// The line, if it says `true`. One that says `false` is not needed.
    pub fn enabled(&self, key: &str) -> Option<&Line> {
        let line = self.get(key)?;
        line.not_needed("it is off");
        line.flag()?.then_some(line)
    }

    /// Judges the lines that have no verdict yet.
    pub fn judge_rest(&self, verdict: Verdict, note: &str) {
        let open = self.0.iter().filter(|line| line.verdict().is_none());
        open.for_each(|line| line.judge(verdict, note));
    }
}
