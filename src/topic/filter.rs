use super::{TopicError, TopicName, check_length, levels};

const SHARE_PREFIX: &str = "$share/";

/// A valid filter as a client subscribes to it, with the `$share/NAME/` prefix if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicFilter<'a> {
    text: &'a str,
    pattern_start: usize,
}

impl<'a> TopicFilter<'a> {
    pub fn new(text: &'a str) -> Result<Self, TopicError> {
        check_length(text.as_bytes())?;
        if text.contains('\0') {
            return Err(TopicError::NotText);
        }
        let filter = Self::trusted(text);
        if text.starts_with(SHARE_PREFIX) {
            // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
            let named = filter.group().is_some_and(|n| !n.is_empty() && !n.contains(['+', '#']));
            if !named || filter.pattern().is_empty() {
                return Err(TopicError::BadShare);
            }
        }
        let mut levels = filter.pattern().split('/').peekable();
        while let Some(level) = levels.next() {
            // [MQTT-4.7.1-1] [MQTT-4.7.1-2]
            let whole = level == "+" || (level == "#" && levels.peek().is_none());
            if !whole && level.contains(['+', '#']) {
                return Err(TopicError::MisplacedWildcard);
            }
        }
        Ok(filter)
    }

    /// Skips validation, for text that came from a `TopicFilter`.
    pub fn trusted(text: &'a str) -> Self {
        let name_end = text.strip_prefix(SHARE_PREFIX).and_then(|rest| rest.find('/'));
        Self { text, pattern_start: name_end.map_or(0, |end| SHARE_PREFIX.len() + end + 1) }
    }

    pub fn as_str(self) -> &'a str {
        self.text
    }

    /// Returns the share name of a shared subscription.
    pub fn group(self) -> Option<&'a str> {
        self.text.get(SHARE_PREFIX.len()..self.pattern_start.checked_sub(1)?)
    }

    /// Returns the part that topics are matched against.
    pub fn pattern(self) -> &'a str {
        &self.text[self.pattern_start..]
    }

    pub fn levels(self) -> impl Iterator<Item = &'a [u8]> {
        levels(self.pattern().as_bytes())
    }

    pub fn has_wildcard(self) -> bool {
        self.pattern().contains(['+', '#'])
    }

    pub fn matches(self, topic: TopicName) -> bool {
        if topic.is_hidden() && self.pattern().starts_with(['+', '#']) {
            return false;
        }
        let mut topic = topic.levels();
        for wanted in self.levels() {
            match (wanted, topic.next()) {
                (b"#", _) => return true,
                (_, Some(level)) if wanted == b"+" || wanted == level => {}
                _ => return false,
            }
        }
        topic.next().is_none()
    }

    /// Returns whether some topic may match both filters. It ignores that a leading wildcard does not
    /// match a `$` topic, so it has false positives.
    pub fn may_overlap(self, other: TopicFilter) -> bool {
        let mut ours = self.levels();
        let mut theirs = other.levels();
        loop {
            match (ours.next(), theirs.next()) {
                (Some(b"#"), _) | (_, Some(b"#")) | (None, None) => return true,
                (Some(a), Some(b)) if a == b || a == b"+" || b == b"+" => {}
                _ => return false,
            }
        }
    }
}
