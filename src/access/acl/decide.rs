//! Decides on a topic by searching a file's sections, in the order that its dialect defines.

use super::Dialect;
use super::rules::{AclRules, FirstLines};
use super::templates::Names;
use super::tree::{NodeId, Start, TreeQuery};
use crate::access::api::Permissions;
use crate::topic::TopicName;
use compact_str::CompactString;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum AclAction {
    Publish,
    Subscribe,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The line with this number allows it.
    Allowed(u32),
    /// The line with this number denies it.
    Denied(u32),
    /// Mosquitto grants every SUBSCRIBE, and checks each delivery instead.
    LeftToDelivery,
    /// No line can allow this topic.
    Reserved,
    /// No `topic` line matched, and patterns do not apply to a client with `+` or `#` in a name.
    WildcardInName,
    Unmatched,
    /// The role with this index decided, or else the file's default did.
    ByRole {
        allowed: bool,
        role: Option<u32>,
    },
}

/// A file's rules, applied to one client.
pub struct ClientRules {
    rules: Arc<AclRules>,
    /// The root of its user's section.
    own: Option<NodeId>,
    client_id: CompactString,
    user: Option<CompactString>,
    wildcard_in_name: bool,
}

impl Decision {
    pub fn allows(self) -> bool {
        matches!(self, Self::Allowed(_) | Self::LeftToDelivery | Self::ByRole { allowed: true, .. })
    }
}

impl ClientRules {
    pub fn new(rules: Arc<AclRules>, client_id: &str, user: Option<&str>) -> Self {
        Self {
            own: user.and_then(|user| rules.users.get(user).copied()),
            rules,
            client_id: client_id.into(),
            user: user.map(CompactString::from),
            wildcard_in_name: user.into_iter().chain([client_id]).any(|n| n.contains(['+', '#'])),
        }
    }

    pub fn decide(&self, action: AclAction, topic: &str) -> Decision {
        let rules = &*self.rules;
        if rules.dialect == Dialect::Mosquitto && action == AclAction::Subscribe {
            return Decision::LeftToDelivery;
        }
        if is_reserved(rules.dialect, action, topic) {
            return Decision::Reserved;
        }
        let patterns = rules.patterns.filter(|_| !self.wildcard_in_name);
        let user = self.user.as_deref();
        let (sections, user, hidden) = match rules.dialect {
            Dialect::Mosquitto | Dialect::DynamicSecurity => (
                [user.is_none().then_some(rules.leading), self.own, patterns],
                user,
                topic.starts_with('$'),
            ),
            Dialect::Moquette => {
                ([Some(rules.leading), patterns, self.own], user.or(Some("")), false)
            }
        };
        let names = Names { client_id: Some(self.client_id.as_str()), user };
        let query = TreeQuery { topic, names, plus_matches_hash: true };
        for root in sections.into_iter().flatten() {
            let lines = self.matching_lines(root, &query, hidden);
            if let Some(number) = lines.deny {
                return Decision::Denied(number.get());
            }
            let allowing = if action == AclAction::Publish { lines.write } else { lines.read };
            if let Some(number) = allowing {
                return Decision::Allowed(number.get());
            }
        }
        if patterns == rules.patterns { Decision::Unmatched } else { Decision::WildcardInName }
    }

    /// Returns the lines of a section that match. If the topic is `hidden`, only a rule that itself
    /// starts with `$` can allow it.
    fn matching_lines(&self, root: NodeId, query: &TreeQuery, hidden: bool) -> FirstLines {
        let mut found = FirstLines::default();
        self.rules.tree.find(root, query, |lines, matched| {
            if hidden && matched.start == Start::Wildcard {
                return;
            }
            // A name that contains `/` or starts with `$` would reach topics that are not the client's,
            // so such a match allows nothing. A denial still applies.
            if matched.name_spans_levels || (hidden && matched.start == Start::Placeholder) {
                found.merge(FirstLines { deny: lines.deny, ..FirstLines::default() });
            } else {
                found.merge(*lines);
            }
        });
        found
    }
}

pub(super) fn is_reserved(dialect: Dialect, action: AclAction, topic: &str) -> bool {
    let writes = action == AclAction::Publish;
    let is_system = TopicName::trusted(topic.as_bytes()).is_system();
    match dialect {
        // Mosquitto compares the first letters, not the first level.
        Dialect::Mosquitto | Dialect::DynamicSecurity => {
            let is_bridge_state = topic.starts_with("$SYS/") && !is_system;
            topic.starts_with("$share") || (writes && topic.starts_with("$SYS") && !is_bridge_state)
        }
        Dialect::Moquette => writes && is_system,
    }
}

impl Permissions for ClientRules {
    fn may_publish(&self, topic: &str) -> bool {
        self.decide(AclAction::Publish, topic).allows()
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.decide(AclAction::Subscribe, filter).allows()
    }

    /// moquette does not check deliveries. It grants the filter `a/#` under the rule `a/+`, so its
    /// clients can read more than their rules say. This check prevents that.
    fn may_receive(&self, topic: &str) -> bool {
        self.decide(AclAction::Receive, topic).allows()
    }
}
