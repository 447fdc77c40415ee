use super::text::{first_disallowed, is_ascii_from};
use super::{TopicError, check_length, levels};
use std::fmt;

/// A topic that can be published to. It is held as bytes so that a message read back from a queue
/// or a batch is not validated again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TopicName<'a>(&'a [u8]);

impl<'a> TopicName<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        Self::scan(bytes).map(|(name, _)| name)
    }

    /// Validates a name, and also returns whether it holds a control character or a noncharacter.
    #[inline]
    pub fn scan(bytes: &'a [u8]) -> Result<(Self, bool), TopicError> {
        check_length(bytes)?;
        // The fast path: nearly all topics have only printable ASCII above the wildcard characters.
        if is_ascii_from(b',', bytes) {
            return Ok((Self(bytes), false));
        }
        let is_disallowed = first_disallowed(bytes).is_some();
        // [MQTT-1.5.4-1] [MQTT-4.7.3-2]
        if (is_disallowed && bytes.contains(&0)) || str::from_utf8(bytes).is_err() {
            return Err(TopicError::NotText);
        }
        if bytes.contains(&b'+') || bytes.contains(&b'#') {
            return Err(TopicError::Wildcard); // [MQTT-3.3.2-2]
        }
        Ok((Self(bytes), is_disallowed))
    }

    /// Skips validation, for bytes that came from a `TopicName`.
    #[inline]
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Returns the name as text. This validates the UTF-8 again, so the hot path uses `as_bytes`.
    pub fn as_str(self) -> &'a str {
        str::from_utf8(self.0).unwrap_or_default()
    }

    pub fn levels(self) -> impl Iterator<Item = &'a [u8]> {
        levels(self.0)
    }

    #[inline]
    pub fn is_deeper_than(self, limit: usize) -> bool {
        self.0.len() >= limit && self.levels().count() > limit
    }

    /// Returns whether the topic starts with `$`, so that no filter that starts with a wildcard
    /// matches it.
    pub fn is_hidden(self) -> bool {
        self.0.starts_with(b"$") // [MQTT-4.7.2-1]
    }

    /// Returns whether this topic is in the tree that only the broker publishes to.
    #[inline]
    pub fn is_system(self) -> bool {
        self.0.starts_with(b"$SYS")
            && matches!(self.0.get(4), None | Some(b'/'))
            && !self.is_bridge_state()
    }

    /// Returns whether the topic matches `$SYS/broker/connection/+/state`, where a bridge publishes
    /// its connection state on both brokers.
    pub fn is_bridge_state(self) -> bool {
        let name = self.0.strip_prefix(b"$SYS/broker/connection/");
        name.and_then(|rest| rest.strip_suffix(b"/state")).is_some_and(|name| !name.contains(&b'/'))
    }
}

/// Quotes and escapes the name, so that it is safe in a log line.
impl fmt::Debug for TopicName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
