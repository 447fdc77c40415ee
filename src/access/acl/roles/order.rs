//! The order in which a client's roles are checked, and the search for the first that has a rule.

use super::file::Role;
use crate::access::steps;
use ahash::AHashMap;

/// A list of roles. All clients with the same list share it.
pub struct RoleOrder {
    /// The position in the list, by the role's index in the file.
    ranks: AHashMap<u32, u32>,
    /// The denial of the first role that forbids filters with wildcards.
    pub wildcard_denial: Option<RankedRule>,
}

/// One role's rule for a filter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexedRule {
    pub role: u32,
    /// Its position among the role's rules, from 1.
    pub position: u32,
    pub allow: bool,
}

/// A rule of a role in a list. The least one decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedRule {
    rank: u32,
    pub rule: IndexedRule,
}

impl RoleOrder {
    /// `list` holds indexes into `roles`. Of a role that is in it twice, the first place counts.
    pub fn new(list: impl Iterator<Item = u32>, roles: &[Role]) -> Self {
        let mut order = Self { ranks: AHashMap::new(), wildcard_denial: None };
        for (role, rank) in list.zip(0..) {
            order.ranks.entry(role).or_insert(rank);
            if roles[role as usize].allowwildcardsubs == Some(false) {
                let rule = IndexedRule { role, position: 0, allow: false };
                order.wildcard_denial.get_or_insert(RankedRule { rank, rule });
            }
        }
        order
    }

    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// Returns the rule that `applies` and whose role is first in this list. `rules` are those for one
    /// filter, sorted by role. Either they or the list may be long, so it goes through the shorter.
    pub fn first(
        &self,
        rules: &[IndexedRule],
        applies: impl Fn(&IndexedRule) -> bool,
    ) -> Option<RankedRule> {
        let ranked = |rank, rule: IndexedRule| applies(&rule).then_some(RankedRule { rank, rule });
        if rules.len() <= self.ranks.len() {
            let found = rules.iter().filter_map(|&rule| {
                steps::count();
                ranked(*self.ranks.get(&rule.role)?, rule)
            });
            found.min()
        } else {
            let found = self.ranks.iter().filter_map(|(role, &rank)| {
                steps::count();
                ranked(rank, rules[rules.binary_search_by_key(role, |rule| rule.role).ok()?])
            });
            found.min()
        }
    }
}
