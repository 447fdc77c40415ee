//! The JSON that Mosquitto's dynamic-security plugin keeps.
//!
//! An unknown key is an error: Mosquitto reads keys in any case, and one that is passed over here
//! could be a restriction.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    #[serde(default, rename = "defaultACLAccess")]
    pub defaults: Defaults,
    #[serde(default)]
    pub clients: Vec<Client>,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub roles: Vec<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anonymous_group: Option<String>,
    #[serde(skip_serializing)]
    change_index: Option<IgnoredAny>,
    /// Our own key: whether a `subscribePattern` such as `#` matches `$SYS/#`, as in Mosquitto 2.0
    /// and not in 2.1. Without it, such a rule matches if it denies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wildcards_cover_dollar: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Defaults {
    pub publish_client_send: bool,
    pub publish_client_receive: bool,
    pub subscribe: bool,
    pub unsubscribe: bool,
}

/// What concerns logging in is read for an import, and never written again.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub username: String,
    #[serde(default)]
    pub roles: Vec<RoleName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textdescription: Option<String>,
    /// Mosquitto goes by the groups' own lists.
    #[serde(skip_serializing, rename = "groups")]
    _groups: Option<IgnoredAny>,
    #[serde(skip_serializing)]
    pub clientid: Option<String>,
    #[serde(default, skip_serializing)]
    pub disabled: bool,
    #[serde(skip_serializing)]
    encoded_password: Option<String>,
    #[serde(skip_serializing)]
    password: Option<String>,
    #[serde(skip_serializing)]
    salt: Option<String>,
    #[serde(skip_serializing)]
    iterations: Option<u32>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub groupname: String,
    #[serde(default)]
    pub roles: Vec<RoleName>,
    #[serde(default)]
    pub clients: Vec<Member>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textdescription: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub username: String,
    #[serde(default = "last")]
    pub priority: i32,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RoleName {
    pub rolename: String,
    #[serde(default = "last")]
    pub priority: i32,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Role {
    pub rolename: String,
    #[serde(default)]
    pub acls: Vec<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowwildcardsubs: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textdescription: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub acltype: Kind,
    pub topic: String,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub allow: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    PublishClientSend,
    PublishClientReceive,
    SubscribeLiteral,
    SubscribePattern,
    UnsubscribeLiteral,
    UnsubscribePattern,
}

impl File {
    /// Whether it has a key that no older Mosquitto writes.
    pub fn is_from_2_1(&self) -> bool {
        self.change_index.is_some()
            || self.clients.iter().any(|each| each.encoded_password.is_some())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        serde_json::from_slice(bytes).map_err(|error| {
            let text = error.to_string();
            match text.rsplit_once(", expected ") {
                // serde quotes a value of the wrong type, and that may be a password.
                Some((found, wanted)) if found.starts_with("invalid") => {
                    format!("expected {wanted}")
                }
                _ => text.replace(char::is_control, " "),
            }
        })
    }
}

impl Client {
    /// As a password file has it. Without one the client cannot log in.
    pub fn hash(&self) -> Option<String> {
        self.encoded_password.clone().or_else(|| {
            let (salt, digest) = (self.salt.as_ref()?, self.password.as_ref()?);
            Some(format!("$7${}${salt}${digest}", self.iterations?))
        })
    }
}

fn last() -> i32 {
    -1
}
