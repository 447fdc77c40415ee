use super::Rules;
use crate::access::ClientLimits;
use crate::access::scram::Verifier;
use crate::model::Class;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// One way to log in, as the file holds it. A client has to present each part that is set.
#[derive(Clone, Default, Deserialize, Serialize)]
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
    pub rules: Option<Rules>,
    #[serde(default, skip_serializing_if = "sets_none")]
    pub limits: ClientLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
}

impl Credential {
    /// Who a client that logs in with it is.
    pub fn user(&self) -> &str {
        self.username.as_deref().unwrap_or(&self.name)
    }

    /// As it is shown: of a password, this only says whether there is one.
    pub fn describe(&self) -> Value {
        json!({
            "name": self.name,
            "client_id": self.client_id,
            "username": self.username,
            "has_password": self.password.is_some(),
            "class": self.class,
            "rules": self.rules,
            "limits": self.set_limits(),
        })
    }

    /// Changes whenever the credential does. Each new password has a new salt, which stands for it
    /// here, so that this tells nothing about the password.
    #[cfg(feature = "admin")]
    pub fn revision(&self) -> String {
        use aws_lc_rs::digest::{SHA256, digest};
        let salt = self.password.as_ref().map(Verifier::salt);
        let text = json!([self.describe(), salt]).to_string();
        hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
    }

    pub fn set_limits(&self) -> Map<String, Value> {
        let Value::Object(mut limits) = json!(self.limits) else { return Map::new() };
        limits.retain(|_, limit| !limit.is_null());
        limits
    }

    pub fn check(&self) -> Result<(), String> {
        let texts = [
            ("name", Some(&self.name)),
            ("client id", self.client_id.as_ref()),
            ("user name", self.username.as_ref()),
        ];
        for (what, text) in texts {
            let Some(text) = text else { continue };
            if text.is_empty() || text.len() > 65_535 || text.contains(char::is_control) {
                return Err(format!("its {what} needs 1 to 65,535 bytes and no control character"));
            }
        }
        if self.client_id.is_none() && self.username.is_none() {
            return Err("it needs a client id, a user name or both".into());
        }
        self.rules.as_ref().map_or(Ok(()), Rules::check)
    }
}

fn sets_none(limits: &ClientLimits) -> bool {
    *limits == ClientLimits::default()
}
