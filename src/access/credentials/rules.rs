//! The topics that a credential's clients may publish and subscribe to.

use super::regexes::Regexes;
use crate::access::api::Permissions;
use crate::access::filter_set::FilterSet;
use crate::topic::{TopicError, TopicFilter};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// Matching runs on a reactor, and its time grows with the size of the compiled expression.
const REGEX_BYTES_MAX: usize = 1 << 20;

/// Whatever these rules do not allow is denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicRules {
    pub publish: Vec<TopicRule>,
    pub subscribe: Vec<TopicRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TopicRule {
    Filter(String),
    /// It must match the whole topic or filter.
    Regex(String),
}

pub struct CompiledRules {
    publish: Matcher,
    subscribe: Matcher,
}

/// The rules for one action.
struct Matcher {
    filters: FilterSet,
    regexes: Regexes,
}

/// Why a rule is not valid.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("the filter {filter:?} {source}")]
    Filter { filter: String, source: TopicError },
    #[error("the filter {0:?} must come without $share/NAME/")]
    SharedFilter(String),
    #[error("the regular expression {regex:?}: {}", syntax_cause(source))]
    RegexSyntax { regex: String, source: Box<regex_syntax::Error> },
    #[error("the regular expression {0:?} is too large; repeat less")]
    RegexTooLarge(String),
    #[error("the regular expression {0:?} cannot end in a comment")]
    RegexEndsInComment(String),
}

/// Returns the cause alone, since the error's own text spans several lines.
fn syntax_cause(error: &regex_syntax::Error) -> String {
    match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        _ => "it is not valid".into(),
    }
}

impl TopicRules {
    /// Checks the syntax. Unlike compiling, this is cheap enough to do for a whole file.
    pub(super) fn check(&self) -> Result<(), RuleError> {
        self.publish.iter().chain(&self.subscribe).try_for_each(TopicRule::check)
    }

    pub fn compile(&self) -> Result<CompiledRules, RuleError> {
        Ok(CompiledRules {
            publish: Matcher::new(&self.publish)?,
            subscribe: Matcher::new(&self.subscribe)?,
        })
    }
}

impl TopicRule {
    fn check(&self) -> Result<(), RuleError> {
        match self {
            Self::Filter(text) => match TopicFilter::new(text).map(TopicFilter::group) {
                Ok(None) => Ok(()),
                Ok(Some(_)) => Err(RuleError::SharedFilter(text.clone())),
                Err(source) => Err(RuleError::Filter { filter: text.clone(), source }),
            },
            // It is parsed without the anchors: `a)|(b` would be valid between them, and escape them.
            Self::Regex(text) => match regex_syntax::parse(text) {
                Ok(_) => Ok(()),
                Err(error) => {
                    Err(RuleError::RegexSyntax { regex: text.clone(), source: Box::new(error) })
                }
            },
        }
    }
}

impl Permissions for CompiledRules {
    fn may_publish(&self, topic: &str) -> bool {
        self.publish.allows(topic)
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.subscribe.allows(filter)
    }

    /// The expression `a/[^/]+` matches the text `a/#`, so each delivery has to be checked as well.
    fn may_receive(&self, topic: &str) -> bool {
        self.subscribe.allows(topic)
    }
}

impl Matcher {
    fn new(rules: &[TopicRule]) -> Result<Self, RuleError> {
        let mut filters = Vec::new();
        let mut regexes = Vec::new();
        for rule in rules {
            rule.check()?;
            match rule {
                TopicRule::Filter(text) => filters.push(text.clone()),
                TopicRule::Regex(text) => regexes.push(compile_anchored(text)?),
            }
        }
        Ok(Self { filters: FilterSet::new(filters), regexes: Regexes::new(regexes) })
    }

    /// Returns whether a rule allows this topic or filter.
    fn allows(&self, topic: &str) -> bool {
        self.filters.covers(topic) || self.regexes.any_matches(topic)
    }
}

fn compile_anchored(text: &str) -> Result<Regex, RuleError> {
    let built = RegexBuilder::new(&format!(r"\A(?:{text})\z")).size_limit(REGEX_BYTES_MAX).build();
    built.map_err(|error| match error {
        regex::Error::CompiledTooBig(_) => RuleError::RegexTooLarge(text.into()),
        _ => RuleError::RegexEndsInComment(text.into()),
    })
}
