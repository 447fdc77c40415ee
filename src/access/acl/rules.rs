//! Sorts the lines of an ACL file into its sections.

use super::line::{self, AclLine};
use super::tree::{NodeId, Tree};
use super::{AclError, Dialect};
use ahash::AHashMap;
use compact_str::CompactString;

pub struct AclRules {
    pub dialect: Dialect,
    pub tree: Tree,
    /// The root of the `topic` lines that come before any section.
    pub leading: NodeId,
    /// `None` if the file has no patterns.
    pub patterns: Option<NodeId>,
    pub users: AHashMap<CompactString, NodeId>,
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
                    rules.tree.insert(patterns, filter, true, access, number);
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
                    rules.tree.insert(section, filter, is_pattern, access, number);
                }
            }
        }
        Ok(rules)
    }
}
