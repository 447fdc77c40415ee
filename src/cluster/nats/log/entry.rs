//! What a log's stream holds, and the rule by which every reader decides which entries count.

use crate::cluster::nats::NatsError;
use bytes::{Buf, BufMut, Bytes};
use std::collections::HashMap;

const VERSION: u8 = 1;
pub const HEADER_BYTES: usize = 41;
pub const NAME_BYTES_MAX: usize = 255;
/// The most that an operation takes, apart from the bytes of an append.
pub const OP_BYTES_MAX: usize = 3 + 2 * NAME_BYTES_MAX;

/// One opening of the log. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author {
    pub term: u64,
    pub attempt: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub author: Author,
    /// Counts the author's entries. Its fence is 0.
    pub number: u64,
    /// The last of them that the author knew to count.
    pub confirmed: u64,
    /// The sequence of an entry that counts, before which no living file has anything. 0 if none.
    pub floor: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op<'a> {
    Create(&'a str),
    Append(&'a str, u64, &'a [u8]),
    Truncate(&'a str, u64),
    Rename(&'a str, &'a str),
    Remove(&'a str),
}

impl Author {
    /// Its first entry. A repeat of it changes nothing.
    pub fn fence(self) -> Bytes {
        Bytes::copy_from_slice(&Header { author: self, ..Header::default() }.encode())
    }
}

impl Header {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [VERSION; HEADER_BYTES];
        let mut rest = &mut bytes[1..];
        let Self { author, number, confirmed, floor } = *self;
        for field in [author.term, author.attempt, number, confirmed, floor] {
            rest.put_u64_le(field);
        }
        bytes
    }

    pub fn decode(entry: &[u8]) -> Result<Self, NatsError> {
        match entry.get(..HEADER_BYTES) {
            Some([VERSION, fields @ ..]) => {
                let mut fields = fields;
                let [term, attempt, number, confirmed, floor] =
                    [(); 5].map(|()| fields.get_u64_le());
                Ok(Self { author: Author { term, attempt }, number, confirmed, floor })
            }
            _ => Err(NatsError::lasting(format!(
                "an entry is not of version {VERSION}; if a later batonmq wrote it, upgrade this one"
            ))),
        }
    }
}

impl<'a> Op<'a> {
    /// Names must be within `NAME_BYTES_MAX`.
    pub fn encode(self, entry: &mut Vec<u8>) {
        let put_name = |entry: &mut Vec<u8>, name: &str| {
            entry.put_u8(name.len() as u8);
            entry.put_slice(name.as_bytes());
        };
        let (kind, name) = match self {
            Self::Create(name) => (1, name),
            Self::Append(name, ..) => (2, name),
            Self::Truncate(name, _) => (3, name),
            Self::Rename(name, _) => (4, name),
            Self::Remove(name) => (5, name),
        };
        entry.put_u8(kind);
        put_name(entry, name);
        match self {
            Self::Append(_, offset, bytes) => {
                entry.put_u64_le(offset);
                entry.put_u32_le(bytes.len() as u32);
                entry.put_slice(bytes);
            }
            Self::Truncate(_, length) => entry.put_u64_le(length),
            Self::Rename(_, to) => put_name(entry, to),
            Self::Create(_) | Self::Remove(_) => {}
        }
    }

    /// Those of a whole entry. `None` stands for one that is malformed.
    pub fn all(entry: &'a [u8]) -> impl Iterator<Item = Option<Self>> {
        let mut rest = entry.get(HEADER_BYTES..).unwrap_or_default();
        std::iter::from_fn(move || (!rest.is_empty()).then(|| Self::decode(&mut rest)))
    }

    fn decode(rest: &mut &'a [u8]) -> Option<Self> {
        let take_name = |rest: &mut &'a [u8]| {
            let length = rest.try_get_u8().ok()?;
            str::from_utf8(rest.split_off(..length.into())?).ok()
        };
        let (kind, name) = (rest.try_get_u8().ok()?, take_name(rest)?);
        Some(match kind {
            1 => Self::Create(name),
            2 => {
                let (offset, length) = (rest.try_get_u64_le().ok()?, rest.try_get_u32_le().ok()?);
                Self::Append(name, offset, rest.split_off(..length as usize)?)
            }
            3 => Self::Truncate(name, rest.try_get_u64_le().ok()?),
            4 => Self::Rename(name, take_name(rest)?),
            5 => Self::Remove(name),
            _ => return None,
        })
    }
}

/// Whose entry counts next, and which.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub author: Author,
    pub next: u64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Counts,
    /// A repeat, one that overtook another, or one from an author that has been fenced.
    Ignored,
    /// Its author had an acknowledgement for an entry that is not there.
    FollowsLoss,
}

impl Cursor {
    /// Makes this entry the one that counts next.
    pub fn at(header: &Header) -> Self {
        Self { author: header.author, next: header.number }
    }

    pub fn judge(&mut self, header: &Header) -> Verdict {
        if header.author == self.author {
            if header.number == self.next {
                self.next = self.next.saturating_add(1);
                return Verdict::Counts;
            }
            return if header.confirmed < self.next {
                Verdict::Ignored
            } else {
                Verdict::FollowsLoss
            };
        }
        // A term may be opened again for as long as nothing has been written in it.
        let is_free = header.author.term > self.author.term || self.next <= 1;
        match header.number {
            _ if header.author < self.author => Verdict::Ignored,
            0 if is_free => {
                *self = Self { author: header.author, next: 1 };
                Verdict::Counts
            }
            0 => Verdict::Ignored,
            _ => Verdict::FollowsLoss,
        }
    }
}

/// The sequence at which each living file was created.
#[derive(Default)]
pub struct Births(HashMap<String, u64>);

impl Births {
    pub fn note(&mut self, op: Op, sequence: u64) {
        match op {
            Op::Create(name) => drop(self.0.insert(name.into(), sequence)),
            Op::Remove(name) => drop(self.0.remove(name)),
            Op::Rename(from, to) => match self.0.remove(from) {
                Some(birth) => drop(self.0.insert(to.into(), birth)),
                None => drop(self.0.remove(to)),
            },
            Op::Append(..) | Op::Truncate(..) => {}
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.values().copied().min()
    }
}
