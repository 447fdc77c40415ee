//! What a credential lets its clients publish and subscribe to.

use crate::access::api::Permissions;
use crate::topic::{TopicFilter, TopicName};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// Matching runs on a reactor, and its time grows with the size of the compiled expression.
const REGEX_BYTES_MAX: usize = 1 << 20;

/// All that these do not allow is forbidden.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub publish: Vec<Rule>,
    pub subscribe: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Filter(String),
    /// It has to match all of the text.
    Regex(String),
}

pub struct Compiled {
    publish: Vec<Matcher>,
    subscribe: Vec<Matcher>,
}

enum Matcher {
    Filter(String),
    Regex(Regex),
}

impl Rules {
    /// Cheap enough to do for a whole file, which compiling is not.
    pub(super) fn check(&self) -> Result<(), String> {
        self.publish.iter().chain(&self.subscribe).try_for_each(Rule::check)
    }

    pub fn compile(&self) -> Result<Compiled, String> {
        let all = |rules: &[Rule]| rules.iter().map(Rule::compile).collect::<Result<_, _>>();
        Ok(Compiled { publish: all(&self.publish)?, subscribe: all(&self.subscribe)? })
    }
}

impl Rule {
    fn check(&self) -> Result<(), String> {
        match self {
            Self::Filter(text) => match TopicFilter::new(text).map(TopicFilter::group) {
                Ok(None) => Ok(()),
                Ok(Some(_)) => Err(format!("the filter {text:?} must come without $share/NAME/")),
                Err(error) => Err(format!("the filter {text:?} {error}")),
            },
            // Alone, since `a)|(b` would be valid between the anchors, and escape them.
            Self::Regex(text) => regex_syntax::parse(text).map(drop).map_err(|error| {
                let why = match error {
                    regex_syntax::Error::Parse(error) => error.kind().to_string(),
                    regex_syntax::Error::Translate(error) => error.kind().to_string(),
                    _ => "it is not valid".into(),
                };
                format!("the regular expression {text:?}: {why}")
            }),
        }
    }

    fn compile(&self) -> Result<Matcher, String> {
        self.check()?;
        match self {
            Self::Filter(text) => Ok(Matcher::Filter(text.clone())),
            Self::Regex(text) => RegexBuilder::new(&format!(r"\A(?:{text})\z"))
                .size_limit(REGEX_BYTES_MAX)
                .build()
                .map(Matcher::Regex)
                .map_err(|error| match error {
                    regex::Error::CompiledTooBig(_) => {
                        format!("the regular expression {text:?} is too large; repeat less")
                    }
                    _ => format!("the regular expression {text:?} cannot end in a comment"),
                }),
        }
    }
}

impl Permissions for Compiled {
    fn may_publish(&self, topic: &str) -> bool {
        self.publish.iter().any(|rule| rule.matches(topic))
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.subscribe.iter().any(|rule| match rule {
            Matcher::Filter(allowed) => covers(allowed, filter),
            Matcher::Regex(regex) => regex.is_match(filter),
        })
    }

    /// `a/[^/]+` matches the text `a/#`, so a subscription alone would give more than the rule.
    fn may_receive(&self, topic: &str) -> bool {
        self.subscribe.iter().any(|rule| rule.matches(topic))
    }
}

impl Matcher {
    fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Filter(filter) => {
                TopicFilter::trusted(filter).matches(TopicName::trusted(topic.as_bytes()))
            }
            Self::Regex(regex) => regex.is_match(topic),
        }
    }
}

/// Whether `allowed` matches every topic that `wanted` does.
fn covers(allowed: &str, wanted: &str) -> bool {
    if wanted.starts_with('$') && allowed.starts_with(['+', '#']) {
        return false; // [MQTT-4.7.2-1]
    }
    let mut wanted = wanted.split('/');
    for level in allowed.split('/') {
        match (level, wanted.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(asked)) if level == "+" || level == asked => {}
            _ => return false,
        }
    }
    wanted.next().is_none()
}
