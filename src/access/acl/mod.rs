//! Access control lists, in Mosquitto's file format or in moquette's, and Mosquitto's roles.
//!
//! A file becomes one tree of filters with a root for each section. A client holds the number of
//! its section's root and its own names, and a check walks only as deep as the topic is.

mod decide;
mod line;
pub mod roles;
mod rules;
#[cfg(test)]
mod tests;
mod tree;

pub use decide::{Action, Decision};

use super::api::{Authorizer, Identity, Permissions};
use crate::topic::TopicFilter;
use decide::ClientRules;
use roles::{ClientRoles, Roles};
use rules::Rules;
use serde::Deserialize;
use std::fs;
use std::path::Path;
use std::sync::Arc;

/// Whose meaning a file has. The first two look alike and grant different things, so it is never guessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// Leading lines are for anonymous clients, and every SUBSCRIBE is granted
    #[default]
    Mosquitto,
    /// Leading lines are for everyone, and SUBSCRIBE is checked
    Moquette,
    /// The JSON file of Mosquitto's dynamic-security plugin
    #[value(name = "dynamic_security", alias = "dynamic-security")]
    DynamicSecurity,
}

/// The rules of one file. What they do not allow is denied.
pub struct Acl(Form);

enum Form {
    /// The source is kept to quote the deciding line.
    Lines(Arc<Rules>, Box<[u8]>),
    Roles(Arc<Roles>),
}

impl Acl {
    pub fn load(path: &Path, dialect: Dialect) -> Result<Self, String> {
        let source = fs::read(path)
            .map_err(|error| format!("cannot read the ACL file {}: {error}", path.display()))?;
        Self::parse(source, dialect, &path.display().to_string())
    }

    fn parse(source: Vec<u8>, dialect: Dialect, file: &str) -> Result<Self, String> {
        Ok(Self(if dialect == Dialect::DynamicSecurity {
            let roles = roles::File::parse(&source).and_then(|file| Roles::new(&file));
            Form::Roles(Arc::new(roles.map_err(|problem| format!("{file}: {problem}"))?))
        } else {
            Form::Lines(Arc::new(Rules::parse(&source, dialect, file)?), source.into())
        }))
    }

    /// What that client's [`Permissions`] answer, and why. A filter comes with its `$share/NAME/`.
    pub fn explain(
        &self,
        client_id: &str,
        user: Option<&str>,
        action: Action,
        topic: &str,
    ) -> Decision {
        match &self.0 {
            Form::Lines(rules, _) => {
                let filter = TopicFilter::new(topic).ok().filter(|_| action == Action::Subscribe);
                let topic = filter.map_or(topic, TopicFilter::pattern);
                ClientRules::new(rules.clone(), client_id, user).decide(action, topic)
            }
            Form::Roles(roles) => {
                ClientRoles::new(roles.clone(), client_id, user).decide(action, topic)
            }
        }
    }

    /// The text of a line, or the name of a role, that a [`Decision`] names.
    pub fn line(&self, number: u32) -> Option<&str> {
        match &self.0 {
            Form::Lines(_, source) => {
                let (_, text) = line::numbered(source).find(|(at, _)| at.get() == number)?;
                str::from_utf8(text).ok()
            }
            Form::Roles(roles) => roles.name(number),
        }
    }
}

impl Authorizer for Acl {
    fn permissions(&self, client: &Identity<'_>) -> Arc<dyn Permissions> {
        let Identity { client_id, user, .. } = *client;
        match &self.0 {
            Form::Lines(rules, _) => Arc::new(ClientRules::new(rules.clone(), client_id, user)),
            Form::Roles(roles) => Arc::new(ClientRoles::new(roles.clone(), client_id, user)),
        }
    }

    fn may_block(&self) -> bool {
        false
    }
}
