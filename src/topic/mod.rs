//! Topic names, topic filters, and a map that finds the filters that match a topic.

mod filter;
mod map;
mod name;
mod stem;
mod text;

pub use filter::TopicFilter;
pub use map::{FilterMap, stem_hash};
pub use name::TopicName;
pub use stem::Stem;
pub use text::{first_disallowed, is_disallowed};

/// Why a text is not a valid topic name or filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("is empty")]
    Empty,
    #[error("is longer than 65,535 bytes")]
    TooLong,
    #[error("is not UTF-8 or holds U+0000")]
    NotText,
    #[error("holds a wildcard")]
    Wildcard,
    #[error("has a wildcard that is not a whole level, or a # that is not last")]
    MisplacedWildcard,
    #[error("is not of the form $share/NAME/FILTER with a NAME free of wildcards")]
    BadShare,
    #[error("is under $SYS, which only the broker publishes to")]
    System,
}

/// Checks the length limits, which are the same for names and filters.
fn check_length(text: &[u8]) -> Result<(), TopicError> {
    match text.len() {
        0 => Err(TopicError::Empty), // [MQTT-4.7.3-1]
        1..=65_535 => Ok(()),
        _ => Err(TopicError::TooLong), // [MQTT-4.7.3-3]
    }
}

fn levels(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'/')
}
