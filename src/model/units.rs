//! Sizes and durations as a configuration file writes them.

use serde::de::{Deserialize, Deserializer, Error, Visitor};
use std::fmt;
use std::time::Duration;

/// A number of bytes: `1048576` or `"1MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

/// A duration: `"500ms"`, `"10s"` or `"7days"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Size {
    pub const fn mib(count: usize) -> Self {
        Self(count << 20)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidSpan {
    #[error("{0:?} is more than 136 years")]
    TooLong(String),
    #[error("{0:?} is no duration such as \"10s\": {1}")]
    Malformed(String, humantime::DurationError),
}

impl Span {
    /// Longer ones are refused, so that no deadline overflows.
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }

    pub fn ms(self) -> u64 {
        self.0.as_millis() as u64
    }

    pub fn parse(text: &str) -> Result<Self, InvalidSpan> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::LONGEST => Ok(Self(duration)),
            Ok(_) => Err(InvalidSpan::TooLong(text.into())),
            Err(error) => Err(InvalidSpan::Malformed(text.into(), error)),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SizeVisitor)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(SpanVisitor)
    }
}

struct SizeVisitor;

impl Visitor<'_> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number of bytes, or a size such as \"16MiB\"")
    }

    fn visit_i64<E: Error>(self, bytes: i64) -> Result<Size, E> {
        usize::try_from(bytes).map(Size).map_err(|_| E::custom("a size cannot be negative"))
    }

    fn visit_u64<E: Error>(self, bytes: u64) -> Result<Size, E> {
        self.visit_i64(bytes.try_into().map_err(|_| E::custom("that size is too large"))?)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Size, E> {
        let size = text.parse::<bytesize::ByteSize>();
        let size = size.map_err(|_| E::custom(format!("{text:?} is no size such as \"16MiB\"")))?;
        self.visit_u64(size.0)
    }
}

struct SpanVisitor;

impl Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a duration with its unit, in quotes, such as \"10s\"")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Span, E> {
        Span::parse(text).map_err(E::custom)
    }
}
