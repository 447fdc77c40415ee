//! Which topics cross a bridge in one direction, and what they are called on the other side.

use super::error::{BridgeRuleError, SetupError};
use super::settings::{BridgeTopic, Direction};
use crate::codec::{QoS, SubscriptionOptions};
use crate::topic::{TopicFilter, TopicName};
use std::collections::BTreeSet;

pub struct BridgeRules {
    list: Vec<BridgeRule>,
    /// The bridge's own topics, which never cross it.
    own: Vec<String>,
}

pub struct BridgeRule {
    /// The filter, with the prefix of the side that messages come from.
    pub filter: String,
    pub qos: QoS,
    pub direction: Direction,
    /// Identifies the rule in the saved state. It changes when the rule does.
    pub key: String,
    from_prefix: String,
    to_prefix: String,
}

pub enum Mapped<'a> {
    To(&'a [u8]),
    Own,
    Nowhere,
}

impl BridgeRules {
    pub fn new(
        topics: &[BridgeTopic],
        toward: Direction,
        own: Vec<String>,
    ) -> Result<Self, SetupError> {
        let mut list = Vec::<BridgeRule>::new();
        for topic in topics.iter().filter(|t| [toward, Direction::Both].contains(&t.direction)) {
            let rule = BridgeRule::new(topic, toward);
            let rule =
                rule.map_err(|cause| SetupError::Topic { filter: topic.filter.clone(), cause })?;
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

    pub fn iter(&self) -> impl Iterator<Item = &BridgeRule> {
        self.list.iter()
    }

    pub fn filters(&self) -> BTreeSet<String> {
        self.iter().map(|rule| rule.filter.clone()).collect()
    }

    /// Maps a topic to its name on the other side, by the first rule that matches.
    #[inline]
    pub fn map<'a>(&self, topic: TopicName<'a>, scratch: &'a mut Vec<u8>) -> Mapped<'a> {
        let is_own = |topic: &[u8]| self.own.iter().any(|own| own.as_bytes() == topic);
        if is_own(topic.as_bytes()) {
            return Mapped::Own;
        }
        let matches = |rule: &&BridgeRule| TopicFilter::trusted(&rule.filter).matches(topic);
        let Some(rule) = self.list.iter().find(matches) else { return Mapped::Nowhere };
        if rule.from_prefix == rule.to_prefix {
            return Mapped::To(topic.as_bytes());
        }
        scratch.clear();
        scratch.extend_from_slice(rule.to_prefix.as_bytes());
        match topic.as_bytes().strip_prefix(rule.from_prefix.as_bytes()) {
            Some(rest) => scratch.extend_from_slice(rest),
            // `a/#` also matches `a`.
            None => {
                scratch.pop_if(|last| *last == b'/');
            }
        }
        match scratch.len() {
            1..=65_535 if is_own(scratch) => Mapped::Own,
            1..=65_535 => Mapped::To(scratch),
            _ => Mapped::Nowhere,
        }
    }
}

impl BridgeRule {
    fn new(topic: &BridgeTopic, toward: Direction) -> Result<Self, BridgeRuleError> {
        let local = &topic.local_prefix;
        let remote = &topic.remote_prefix;
        let (from, to) = if toward == Direction::Out { (local, remote) } else { (remote, local) };
        if let Some(prefix) = [from, to].into_iter().find(|prefix| prefix.contains(['+', '#'])) {
            return Err(BridgeRuleError::WildcardInPrefix(prefix.clone()));
        }
        let filter = format!("{from}{}", topic.filter);
        let target = format!("{to}{}", topic.filter);
        let source = parse_filter(&filter)?;
        parse_filter(&target)?;
        if source.group().is_some() && topic.direction != Direction::In {
            return Err(BridgeRuleError::SharedOutbound);
        }
        let share_bytes = filter.len() - source.pattern().len();
        let from_prefix = from.get(share_bytes..).unwrap_or_default().into();
        let qos = topic.qos;
        let direction = topic.direction;
        let key = format!("{toward:?} {} {filter:?} {target:?}", qos as u8);
        Ok(Self { filter, qos, direction, key, from_prefix, to_prefix: to.clone() })
    }

    /// Returns the options of its subscription: the bridge's own messages do not come back, and
    /// retain flags stay as published.
    pub fn options(&self) -> SubscriptionOptions {
        let no_local = TopicFilter::trusted(&self.filter).group().is_none(); // [MQTT-3.8.3-4]
        SubscriptionOptions { qos: self.qos, no_local, retain_as_published: true, id: None }
    }
}

fn parse_filter(text: &str) -> Result<TopicFilter<'_>, BridgeRuleError> {
    TopicFilter::new(text)
        .map_err(|cause| BridgeRuleError::InvalidFilter { filter: text.into(), cause })
}
