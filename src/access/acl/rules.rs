//! Sorts the lines of an ACL file into its sections.

use super::line::{self, AclAccess, AclLine};
use super::tree::{NodeId, Placeholders, Tree};
use super::{AclError, Dialect};
use ahash::AHashMap;
use compact_str::CompactString;
use std::num::NonZeroU32;

pub struct AclRules {
    pub dialect: Dialect,
    pub tree: Tree<FirstLines>,
    /// The root of the `topic` lines that come before any section.
    pub leading: NodeId,
    /// `None` if the file has no patterns.
    pub patterns: Option<NodeId>,
    pub users: AHashMap<CompactString, NodeId>,
}

/// The number of the first line that gives each kind of access.
#[derive(Clone, Copy, Default)]
pub struct FirstLines {
    pub read: Option<NonZeroU32>,
    pub write: Option<NonZeroU32>,
    pub deny: Option<NonZeroU32>,
}

impl AclRules {
    pub fn parse(source: &[u8], dialect: Dialect, file: &str) -> Result<Self, AclError> {
        let mut tree = Tree::default();
        let leading = tree.add_node();
        let patterns = tree.add_node();
        let mut rules = Self { dialect, tree, leading, patterns: None, users: AHashMap::new() };
        let mut section = leading;
        let mut warned = false;
        for (number, text) in line::numbered(source) {
            let line = line::parse(text, dialect);
            match line.map_err(|source| AclError::Line { file: file.into(), number, source })? {
                None => {}
                Some(AclLine::User(name)) => {
                    let root = rules.users.entry(name.into());
                    section = *root.or_insert_with(|| rules.tree.add_node());
                }
                Some(AclLine::Pattern(access, filter)) => {
                    let lines = rules.tree.entry(patterns, filter, Placeholders::Anywhere);
                    lines.merge(FirstLines::new(access, number));
                    rules.patterns = Some(patterns);
                    if dialect == Dialect::Moquette {
                        section = patterns;
                    }
                }
                Some(AclLine::Topic(access, filter)) => {
                    let is_pattern = section == patterns;
                    if is_pattern && !rules.users.is_empty() && !warned {
                        warned = true;
                        log::warn!(
                            "{file} line {number}: as in moquette, a topic line that follows a \
                             pattern line is for every client; put a user line before it if it is not"
                        );
                    }
                    let placeholders =
                        if is_pattern { Placeholders::Anywhere } else { Placeholders::Nowhere };
                    let lines = rules.tree.entry(section, filter, placeholders);
                    lines.merge(FirstLines::new(access, number));
                }
            }
        }
        Ok(rules)
    }
}

impl FirstLines {
    fn new(access: AclAccess, number: NonZeroU32) -> Self {
        Self {
            read: matches!(access, AclAccess::Read | AclAccess::ReadWrite).then_some(number),
            write: matches!(access, AclAccess::Write | AclAccess::ReadWrite).then_some(number),
            deny: (access == AclAccess::Deny).then_some(number),
        }
    }

    pub fn merge(&mut self, other: Self) {
        let first = |a: Option<NonZeroU32>, b| a.into_iter().chain(b).min();
        self.read = first(self.read, other.read);
        self.write = first(self.write, other.write);
        self.deny = first(self.deny, other.deny);
    }
}
