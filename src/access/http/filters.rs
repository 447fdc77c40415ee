use crate::access::api::Permissions;
use crate::topic::{TopicFilter, TopicName};

/// The lists of a service's answer. One that it left out restricts nothing.
pub struct FilterLists {
    publish: Option<Vec<String>>,
    subscribe: Option<Vec<String>>,
}

impl FilterLists {
    pub fn new(
        publish: Option<Vec<String>>,
        subscribe: Option<Vec<String>>,
    ) -> Result<Self, String> {
        for (name, list) in [("publish", &publish), ("subscribe", &subscribe)] {
            for (at, text) in list.iter().flatten().enumerate() {
                let filter = TopicFilter::new(text).map_err(|why| format!("{name}[{at}] {why}"))?;
                if filter.group().is_some() {
                    return Err(format!("{name}[{at}] must come without $share/NAME/"));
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

/// Whether `rule` matches every topic that `filter` does.
fn covers(rule: &str, filter: &str) -> bool {
    if filter.starts_with('$') && rule.starts_with(['+', '#']) {
        return false;
    }
    let mut asked = filter.split('/');
    for allowed in rule.split('/') {
        match (allowed, asked.next()) {
            ("#", _) => return true,
            (_, Some(level)) if level == allowed || (allowed == "+" && level != "#") => {}
            _ => return false,
        }
    }
    asked.next().is_none()
}
