use super::{RuleError, TopicRules};
use crate::access::ClientLimits;
use crate::access::scram::Verifier;
use crate::model::Class;
use serde::{Deserialize, Serialize};

/// One way to log in, as the file stores it. A client must present each part that is set.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Verifier>,
    /// Without them, only the broker's authorizers restrict the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<TopicRules>,
    #[serde(default, skip_serializing_if = "sets_none")]
    pub limits: ClientLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
}

/// Why a credential is not valid.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("its {0} needs 1 to 65,535 bytes and no control character")]
    BadText(&'static str),
    #[error("it needs a client id, a user name or both")]
    NoIdentity,
    #[error(transparent)]
    Rule(#[from] RuleError),
}

impl Credential {
    /// Returns the user that a client becomes by logging in with this credential.
    pub fn user(&self) -> &str {
        self.username.as_deref().unwrap_or(&self.name)
    }

    pub fn check(&self) -> Result<(), CredentialError> {
        let texts = [
            ("name", Some(&self.name)),
            ("client id", self.client_id.as_ref()),
            ("user name", self.username.as_ref()),
        ];
        for (what, text) in texts {
            let Some(text) = text else { continue };
            if text.is_empty() || text.len() > 65_535 || text.contains(char::is_control) {
                return Err(CredentialError::BadText(what));
            }
        }
        if self.client_id.is_none() && self.username.is_none() {
            return Err(CredentialError::NoIdentity);
        }
        if let Some(rules) = &self.rules {
            rules.check()?;
        }
        Ok(())
    }
}

fn sets_none(limits: &ClientLimits) -> bool {
    *limits == ClientLimits::default()
}
