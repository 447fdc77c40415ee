//! The flags of `add` and `set`, and what they do to a credential.

use super::CredentialsCommandError;
use crate::access::ClientLimits;
use crate::access::credentials::{Credential, TopicRule};
use crate::access::scram::Verifier;
use crate::cli::passwd::obtain_password;
use crate::model::Class;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use std::ffi::OsString;

#[derive(Args)]
pub struct Fields {
    /// The client id that a client must have
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Accept any client id
    #[arg(long, conflicts_with = "client_id")]
    no_client_id: bool,
    /// The user name that a client must give
    #[arg(long, value_name = "USER")]
    username: Option<String>,
    /// Accept any user name, or none
    #[arg(long, conflicts_with = "username")]
    no_username: bool,
    /// The password; other users of the machine may see it here
    #[arg(long, group = "secret", allow_hyphen_values = true)]
    password: Option<OsString>,
    /// Ask for the password, or read it from standard input if that is no terminal
    #[arg(long, group = "secret")]
    ask_password: bool,
    /// Admit clients without a password
    #[arg(long, group = "secret")]
    no_password: bool,
    /// Allow publishing to topics that match; once there is a rule, all else is forbidden
    #[arg(long, value_name = "FILTER")]
    publish: Vec<String>,
    /// Likewise, by a regular expression that matches the whole topic
    #[arg(long, value_name = "REGEX")]
    publish_regex: Vec<String>,
    /// Allow no publishing
    #[arg(long, conflicts_with_all = ["publish", "publish_regex"])]
    no_publish: bool,
    /// Allow subscribing within this filter; once there is a rule, all else is forbidden
    #[arg(long, value_name = "FILTER")]
    subscribe: Vec<String>,
    /// Likewise, by a regular expression that matches the whole filter and each topic
    #[arg(long, value_name = "REGEX")]
    subscribe_regex: Vec<String>,
    /// Allow no subscribing
    #[arg(long, conflicts_with_all = ["subscribe", "subscribe_regex"])]
    no_subscribe: bool,
    /// Drop all rules, which leaves only the broker's own
    #[arg(long, conflicts_with_all = [
        "publish", "publish_regex", "no_publish", "subscribe", "subscribe_regex", "no_subscribe",
    ])]
    unrestricted: bool,
    /// Set a limit, such as messages_per_second=10 or queue_bytes=1MiB; KEY=none drops it
    #[arg(long, value_name = "KEY=VALUE")]
    limit: Vec<String>,
    /// The class of its sessions
    #[arg(long, value_enum)]
    class: Option<ClassChoice>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClassChoice {
    Device,
    Application,
    /// As the client id says
    Auto,
}

impl Fields {
    /// Returns the new password, if there is to be one. A new credential has one unless that is declined.
    pub fn password(&self, is_new: bool) -> Result<Option<Verifier>, CredentialsCommandError> {
        if is_new && self.client_id.is_none() && self.username.is_none() {
            return Err(CredentialsCommandError::NoLogin);
        }
        let wanted = self.password.is_some() || self.ask_password || (is_new && !self.no_password);
        if !wanted {
            return Ok(None);
        }
        Ok(Some(Verifier::new(&obtain_password(self.password.clone())?)?))
    }

    pub fn apply(
        &self,
        to: &mut Credential,
        password: Option<&Verifier>,
    ) -> Result<(), CredentialsCommandError> {
        replace(&mut to.client_id, self.client_id.as_ref(), self.no_client_id);
        replace(&mut to.username, self.username.as_ref(), self.no_username);
        replace(&mut to.password, password, self.no_password);
        if self.unrestricted {
            to.rules = None;
        }
        if let Some(rules) = rules(&self.publish, &self.publish_regex, self.no_publish) {
            to.rules.get_or_insert_default().publish = rules;
        }
        if let Some(rules) = rules(&self.subscribe, &self.subscribe_regex, self.no_subscribe) {
            to.rules.get_or_insert_default().subscribe = rules;
        }
        if let Some(rules) = &to.rules {
            rules.compile()?;
        }
        for setting in &self.limit {
            to.limits = with_limit(to.limits, setting)?;
        }
        to.class = match self.class {
            None => to.class,
            Some(ClassChoice::Device) => Some(Class::Device),
            Some(ClassChoice::Application) => Some(Class::Application),
            Some(ClassChoice::Auto) => None,
        };
        Ok(())
    }
}

fn replace<T: Clone>(field: &mut Option<T>, new: Option<&T>, clear: bool) {
    if clear || new.is_some() {
        *field = new.cloned();
    }
}

/// Returns the rules that the flags give, or `None` if they leave them as they are.
fn rules(filters: &[String], regexes: &[String], clear: bool) -> Option<Vec<TopicRule>> {
    let filters = filters.iter().cloned().map(TopicRule::Filter);
    let rules: Vec<_> = filters.chain(regexes.iter().cloned().map(TopicRule::Regex)).collect();
    (clear || !rules.is_empty()).then_some(rules)
}

/// Sets one limit. It uses serde, so that keys, units and checks are those of the settings.
fn with_limit(
    limits: ClientLimits,
    setting: &str,
) -> Result<ClientLimits, CredentialsCommandError> {
    let (key, value) = setting
        .split_once('=')
        .ok_or_else(|| CredentialsCommandError::LimitSyntax(setting.into()))?;
    let mut limits = json!(limits);
    limits[key.replace('-', "_")] = match value {
        "none" => Value::Null,
        _ => value.parse::<u64>().map_or_else(|_| value.into(), Value::from),
    };
    serde_json::from_value(limits)
        .map_err(|source| CredentialsCommandError::Limit { setting: setting.into(), source })
}
