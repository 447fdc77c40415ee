use crate::access::api::Permissions;
use crate::access::filter_set::FilterSet;
use crate::topic::{TopicError, TopicFilter};

/// The topic filters in a service's response. A list that it omits restricts nothing.
pub struct FilterLists {
    publish: Option<FilterSet>,
    subscribe: Option<FilterSet>,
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
        Ok(Self { publish: publish.map(FilterSet::new), subscribe: subscribe.map(FilterSet::new) })
    }
}

impl Permissions for FilterLists {
    fn may_publish(&self, topic: &str) -> bool {
        self.publish.as_ref().is_none_or(|filters| filters.covers(topic))
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.subscribe.as_ref().is_none_or(|filters| filters.covers(filter))
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.may_subscribe(topic)
    }
}
