use crate::access::api::Permissions;
use crate::access::covers::covers;
use crate::topic::{TopicError, TopicFilter, TopicName};

/// The topic filters in a service's response. A list that it omits restricts nothing.
pub struct FilterLists {
    publish: Option<Vec<String>>,
    subscribe: Option<Vec<String>>,
}

/// Why a filter in one of the lists is not valid.
#[derive(Debug, thiserror::Error)]
pub enum FilterListError {
    #[error("{list}[{index}] {source}")]
    Invalid { list: &'static str, index: usize, source: TopicError },
    #[error("{list}[{index}] must come without $share/NAME/")]
    Shared { list: &'static str, index: usize },
}

impl FilterLists {
    pub fn new(
        publish: Option<Vec<String>>,
        subscribe: Option<Vec<String>>,
    ) -> Result<Self, FilterListError> {
        for (list, filters) in [("publish", &publish), ("subscribe", &subscribe)] {
            for (index, text) in filters.iter().flatten().enumerate() {
                let filter = TopicFilter::new(text).map_err(|source| FilterListError::Invalid {
                    list,
                    index,
                    source,
                })?;
                if filter.group().is_some() {
                    return Err(FilterListError::Shared { list, index });
                }
            }
        }
        Ok(Self { publish, subscribe })
    }
}

impl Permissions for FilterLists {
    fn may_publish(&self, topic: &str) -> bool {
        allows(&self.publish, |rule| rule.matches(TopicName::trusted(topic.as_bytes())))
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        allows(&self.subscribe, |rule| covers(rule.as_str(), filter))
    }

    fn may_receive(&self, topic: &str) -> bool {
        allows(&self.subscribe, |rule| rule.matches(TopicName::trusted(topic.as_bytes())))
    }
}

fn allows(list: &Option<Vec<String>>, test: impl Fn(TopicFilter) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.iter().any(|rule| test(TopicFilter::trusted(rule))))
}
