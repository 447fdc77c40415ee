//! Compares the tree with a reference that goes line by line, and bounds the work of a decision.

use super::AclAction::{Publish, Receive, Subscribe};
use super::decide::is_reserved;
use super::*;
use crate::access::filter_set::tests::random_filter;
use crate::access::steps;
use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Leading,
    User(&'static str),
    Patterns,
}

struct Rule {
    number: u32,
    section: Section,
    access: &'static str,
    filter: String,
}

struct Reference<'a> {
    rules: &'a [Rule],
    dialect: Dialect,
    client_id: &'static str,
    user: Option<&'static str>,
}

impl Reference<'_> {
    fn decide(&self, action: AclAction, topic: &str) -> Decision {
        if self.dialect == Dialect::Mosquitto && action == Subscribe {
            return Decision::LeftToDelivery;
        }
        if is_reserved(self.dialect, action, topic) {
            return Decision::Reserved;
        }
        let wildcard_in_name =
            self.client_id.contains(['+', '#']) || self.user.unwrap_or("").contains(['+', '#']);
        let patterns = (!wildcard_in_name).then_some(Section::Patterns);
        let own = self.user.map(Section::User);
        let sections = match self.dialect {
            Dialect::Moquette => [Some(Section::Leading), patterns, own],
            _ => [self.user.is_none().then_some(Section::Leading), own, patterns],
        };
        let wanted = if action == Publish { "write" } else { "read" };
        for section in sections.into_iter().flatten() {
            let mut allowing = None;
            for rule in self.rules.iter().filter(|rule| rule.section == section) {
                let Some(may_allow) = self.matches(rule, topic) else { continue };
                if rule.access == "deny" {
                    return Decision::Denied(rule.number);
                }
                if may_allow && rule.access.contains(wanted) {
                    allowing.get_or_insert(rule.number);
                }
            }
            if let Some(number) = allowing {
                return Decision::Allowed(number);
            }
        }
        if wildcard_in_name && self.rules.iter().any(|rule| rule.section == Section::Patterns) {
            return Decision::WildcardInName;
        }
        Decision::Unmatched
    }

    /// Returns `None` unless the rule matches, and then whether it may allow as well as deny.
    fn matches(&self, rule: &Rule, topic: &str) -> Option<bool> {
        let filter = self.substitute(rule)?;
        let hidden = self.dialect == Dialect::Mosquitto
            && topic.starts_with('$')
            && !rule.filter.starts_with('$');
        if hidden && rule.filter.starts_with(['+', '#']) {
            return None;
        }
        let may_allow = !hidden && filter.split('/').count() == rule.filter.split('/').count();
        let mut levels = topic.split('/');
        for wanted in filter.split('/') {
            if wanted == "#" {
                return Some(may_allow);
            }
            levels.next().filter(|&level| wanted == "+" || wanted == level)?;
        }
        levels.next().is_none().then_some(may_allow)
    }

    fn substitute(&self, rule: &Rule) -> Option<String> {
        if rule.section != Section::Patterns {
            return Some(rule.filter.clone());
        }
        let user = self.user.or((self.dialect == Dialect::Moquette).then_some(""));
        if user.is_none() && rule.filter.contains("%u") {
            return None;
        }
        let parts = rule.filter.split("%c").map(|part| part.replace("%u", user.unwrap_or("")));
        Some(parts.collect::<Vec<_>>().join(self.client_id))
    }
}

fn random_file(rng: &mut Rng, dialect: Dialect) -> (String, Vec<Rule>) {
    let pieces = ["%c", "%c", "%u", "a", "a", "b", "-", "%", "c", "$", "é", "è"];
    let mut levels = vec![String::from("+"), String::from("%c"), String::new()];
    for _ in 0..8 {
        levels.push((0..rng.usize(1..5)).filter_map(|_| rng.choice(pieces)).collect());
    }
    let levels: Vec<_> = levels.iter().map(String::as_str).collect();
    let accesses = ["read", "write", "readwrite", "deny"];
    let accesses = &accesses[..if dialect == Dialect::Moquette { 3 } else { 4 }];
    let mut lines = Vec::new();
    let mut rules = Vec::new();
    let mut current = Section::Leading;
    for number in 1..rng.u32(2..40) {
        let filter = random_filter(rng, &levels);
        if filter.is_empty() || rng.u8(..10) == 0 {
            let user = rng.choice(["a", "b", "+"]).unwrap();
            current = Section::User(user);
            lines.push(format!("user {user}"));
            continue;
        }
        let (keyword, section) =
            if rng.u8(..3) == 0 { ("topic", current) } else { ("pattern", Section::Patterns) };
        if dialect == Dialect::Moquette {
            current = section;
        }
        let access = *rng.choice(accesses).unwrap();
        lines.push(format!("{keyword} {access} {filter}"));
        rules.push(Rule { number, section, access, filter });
    }
    (lines.join("\n"), rules)
}

/// Returns a topic or a filter that the rule matches, or nearly matches.
fn topic_near(rng: &mut Rng, rule: &Rule, client_id: &str, user: &str) -> String {
    let mut levels = Vec::new();
    for level in rule.filter.split('/') {
        levels.push(match (level, rng.u8(..12)) {
            ("+" | "#", _) | (_, 0) => rng.choice(["a", "", "$a", "+", "#", "a/b"]).unwrap().into(),
            (_, 1) => level.into(),
            (_, 2) => level.replace("%c", client_id).replace("%u", user) + "a",
            _ => level.replace("%c", client_id).replace("%u", user),
        });
    }
    if rng.u8(..8) == 0 {
        levels.pop();
    }
    levels.join("/")
}

#[test]
fn decides_as_the_lines_do_one_by_one() {
    let names = ["a", "a", "b", "aa", "a-", "é", "", "a/b", "a/", "/", "$a", "%u", "%c", "+", "a#"];
    let mut allowed = 0;
    let mut denied = 0;
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let dialect = if rng.bool() { Dialect::Mosquitto } else { Dialect::Moquette };
        let (text, rules) = random_file(rng, dialect);
        let acl = Acl::parse(text.clone().into(), dialect, "acl").unwrap();
        for rule in rules.iter().chain(&rules) {
            let client_id = rng.choice(names).unwrap();
            let user = rng.choice(names).filter(|_| rng.u8(..4) > 0);
            let topic = topic_near(rng, rule, client_id, user.unwrap_or(""));
            for action in [Publish, Subscribe, Receive] {
                let decision = acl.explain(client_id, user, action, &topic);
                assert_eq!(
                    decision,
                    Reference { rules: &rules, dialect, client_id, user }.decide(action, &topic),
                    "seed {seed}: {client_id:?} {user:?} {action:?} {topic:?} in\n{text}"
                );
                allowed += usize::from(matches!(decision, Decision::Allowed(_)));
                denied += usize::from(matches!(decision, Decision::Denied(_)));
            }
        }
    }
    assert!(allowed > 10_000 && denied > 1000, "{allowed} allowed and {denied} denied");
}

#[test]
fn lines_that_do_not_match_are_not_visited() {
    let shapes =
        ["%c-N/#", "N-%u", "aN%cb", "a%cbN", "%u-N-%c", "%c%uN%c/+", "d/+/%cN/x", "%c/N", "N/%u"];
    for shape in shapes {
        for dialect in [Dialect::Mosquitto, Dialect::Moquette] {
            let [few, many] = [100, 10_000].map(|count| {
                let line = |n| format!("pattern {}\n", shape.replace('N', &format!("{n}.")));
                let text: String = (0..count).map(line).collect();
                let acl = Acl::parse(text.into(), dialect, "acl").unwrap();
                let names = shape.replace("%c", "id").replace("%u", "ann").replace(['+', '#'], "x");
                let topic = |n| names.replace('N', n);
                let address = ([127, 0, 0, 1], 1).into();
                steps::taken_by(|| {
                    let identity = Identity { client_id: "id", user: Some("ann"), address };
                    let client = acl.permissions(&identity);
                    let own = topic("77.");
                    assert!(client.may_publish(&own) && client.may_receive(&own));
                    assert!(client.may_subscribe(&own) && !client.may_publish(&topic("7x.")));
                })
            });
            // The trie of the longer file has a node for the `.`, where it branches into more digits.
            assert!(many <= few + 3 && many <= 60, "{shape}: {few} and {many} steps");
        }
    }
}

#[test]
fn a_level_may_hold_any_number_of_placeholders() {
    let lines = (1..500).map(|n| format!("pattern {}-\n", "%c".repeat(n)));
    let acl = Acl::parse(lines.collect::<String>().into(), Dialect::Mosquitto, "acl").unwrap();
    assert_eq!(acl.explain("a", None, Publish, &("a".repeat(400) + "-")), Decision::Allowed(400));
}
