//! Which topics cross a bridge in one direction, and what they are called on the other side.

use super::settings::{BridgeTopic, Direction};
use crate::codec::{QoS, SubscriptionOptions};
use crate::topic::{TopicFilter, TopicName};
use std::collections::BTreeSet;

pub struct Rules {
    list: Vec<Rule>,
    /// The bridge's own topics, which never cross it.
    own: Vec<String>,
}

pub struct Rule {
    /// With the prefix of the side that messages come from.
    pub filter: String,
    pub qos: QoS,
    pub direction: Direction,
    /// Differs between rules that do different things.
    pub key: String,
    from_prefix: String,
    to_prefix: String,
}

pub enum Mapped<'a> {
    To(&'a [u8]),
    Own,
    Nowhere,
}

impl Rules {
    pub fn new(topics: &[BridgeTopic], way: Direction, own: Vec<String>) -> Result<Self, String> {
        let mut list = Vec::<Rule>::new();
        for topic in topics.iter().filter(|t| [way, Direction::Both].contains(&t.direction)) {
            let rule = Rule::new(topic, way);
            let rule = rule.map_err(|error| format!("topic {:?}: {error}", topic.filter))?;
            // A session has one subscription to a filter.
            match list.iter_mut().find(|earlier| earlier.filter == rule.filter) {
                Some(earlier) => {
                    earlier.qos = earlier.qos.max(rule.qos);
                    earlier.key += &rule.key;
                }
                None => list.push(rule),
            }
        }
        Ok(Self { list, own })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.list.iter()
    }

    pub fn filters(&self) -> BTreeSet<String> {
        self.iter().map(|rule| rule.filter.clone()).collect()
    }

    /// By the first rule that matches.
    #[inline]
    pub fn map<'a>(&self, topic: TopicName<'a>, scratch: &'a mut Vec<u8>) -> Mapped<'a> {
        let is_own = |topic: &[u8]| self.own.iter().any(|own| own.as_bytes() == topic);
        if is_own(topic.as_bytes()) {
            return Mapped::Own;
        }
        let matches = |rule: &&Rule| TopicFilter::trusted(&rule.filter).matches(topic);
        let Some(rule) = self.list.iter().find(matches) else { return Mapped::Nowhere };
        if rule.from_prefix == rule.to_prefix {
            return Mapped::To(topic.as_bytes());
        }
        scratch.clear();
        scratch.extend_from_slice(rule.to_prefix.as_bytes());
        match topic.as_bytes().strip_prefix(rule.from_prefix.as_bytes()) {
            Some(rest) => scratch.extend_from_slice(rest),
            // `a/#` also matches `a`.
            None => _ = scratch.pop_if(|last| *last == b'/'),
        }
        match scratch.len() {
            1..=65_535 if is_own(scratch) => Mapped::Own,
            1..=65_535 => Mapped::To(scratch),
            _ => Mapped::Nowhere,
        }
    }
}

impl Rule {
    fn new(topic: &BridgeTopic, way: Direction) -> Result<Self, String> {
        let (local, remote) = (&topic.local_prefix, &topic.remote_prefix);
        let (from, to) = if way == Direction::Out { (local, remote) } else { (remote, local) };
        if let Some(prefix) = [from, to].into_iter().find(|prefix| prefix.contains(['+', '#'])) {
            return Err(format!("the prefix {prefix:?} holds a wildcard"));
        }
        let [filter, target] = [from, to].map(|prefix| format!("{prefix}{}", topic.filter));
        let [source, mapped] = [&filter, &target].map(|text| {
            TopicFilter::new(text).map_err(|error| format!("the filter {text:?} {error}"))
        });
        let (source, _) = (source?, mapped?);
        if source.group().is_some() && topic.direction != Direction::In {
            return Err("a shared subscription can only have the direction \"in\"".into());
        }
        let share_bytes = filter.len() - source.pattern().len();
        let from_prefix = from.get(share_bytes..).unwrap_or_default().into();
        let (qos, direction) = (topic.qos, topic.direction);
        let key = format!("{way:?} {} {filter:?} {target:?}", qos as u8);
        Ok(Self { filter, qos, direction, key, from_prefix, to_prefix: to.clone() })
    }

    /// Nothing that the bridge publishes comes back to it, and retain flags stay as they are.
    pub fn options(&self) -> SubscriptionOptions {
        let no_local = TopicFilter::trusted(&self.filter).group().is_none(); // [MQTT-3.8.3-4]
        SubscriptionOptions { qos: self.qos, no_local, retain_as_published: true, id: None }
    }
}
