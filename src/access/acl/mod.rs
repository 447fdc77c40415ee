//! Access control lists, in Mosquitto's file format or in moquette's.
//!
//! A file becomes one tree of filters with a root for each section. A client holds the number of
//! its section's root and its own names, and a check walks only as deep as the topic is.

mod decide;
mod line;
mod rules;
#[cfg(test)]
mod tests;
mod tree;

pub use decide::{Action, Decision};

use super::api::{Authorizer, Identity, Permissions};
use decide::ClientRules;
use rules::Rules;
use serde::Deserialize;
use std::fs;
use std::path::Path;
use std::sync::Arc;

/// Whose meaning a file has. The two look alike and grant different things, so it is never guessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// Leading lines are for anonymous clients, and every SUBSCRIBE is granted
    #[default]
    Mosquitto,
    /// Leading lines are for everyone, and SUBSCRIBE is checked
    Moquette,
}

/// The rules of one file. What they do not allow is denied.
pub struct Acl {
    rules: Arc<Rules>,
    /// Kept to quote the deciding line.
    source: Box<[u8]>,
}

impl Acl {
    pub fn load(path: &Path, dialect: Dialect) -> Result<Self, String> {
        let source = fs::read(path)
            .map_err(|error| format!("cannot read the ACL file {}: {error}", path.display()))?;
        Self::parse(source, dialect, &path.display().to_string())
    }

    fn parse(source: Vec<u8>, dialect: Dialect, file: &str) -> Result<Self, String> {
        let rules = Arc::new(Rules::parse(&source, dialect, file)?);
        Ok(Self { rules, source: source.into() })
    }

    /// What that client's [`Permissions`] answer, and why.
    pub fn explain(
        &self,
        client_id: &str,
        user: Option<&str>,
        action: Action,
        topic: &str,
    ) -> Decision {
        ClientRules::new(self.rules.clone(), client_id, user).decide(action, topic)
    }

    /// The text of a line that a [`Decision`] names.
    pub fn line(&self, number: u32) -> Option<&str> {
        let (_, text) = line::numbered(&self.source).find(|(at, _)| at.get() == number)?;
        str::from_utf8(text).ok()
    }
}

impl Authorizer for Acl {
    fn permissions(&self, client: &Identity<'_>) -> Arc<dyn Permissions> {
        Arc::new(ClientRules::new(self.rules.clone(), client.client_id, client.user))
    }

    fn may_block(&self) -> bool {
        false
    }
}
