//! The JSON file of Mosquitto's dynamic-security plugin.
//!
//! An unknown key is an error: Mosquitto reads keys in any letter case, so a key that was ignored
//! here could be a restriction.

use super::RolesError;
use crate::access::redact;
use crate::bom;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct DynsecFile {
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

/// The login fields are read for an import, and are never serialized.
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
    /// It is ignored, since Mosquitto uses the groups' own member lists.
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
    pub acls: Vec<RoleRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowwildcardsubs: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    textdescription: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RoleRule {
    pub acltype: AclType,
    pub topic: String,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub allow: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AclType {
    PublishClientSend,
    PublishClientReceive,
    SubscribeLiteral,
    SubscribePattern,
    UnsubscribeLiteral,
    UnsubscribePattern,
}

impl DynsecFile {
    /// Returns whether the file has a key that only Mosquitto 2.1 and later write.
    pub fn is_from_2_1(&self) -> bool {
        self.change_index.is_some()
            || self.clients.iter().any(|each| each.encoded_password.is_some())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, RolesError> {
        serde_json::from_slice(bom::strip(bytes))
            .map_err(|error| RolesError::Json { redacted: redact::json_error(&error) })
    }
}

impl Client {
    /// Returns the password hash in the format of a password file. Without one the client cannot
    /// log in.
    pub fn hash(&self) -> Option<String> {
        self.encoded_password.clone().or_else(|| {
            let salt = self.salt.as_ref()?;
            let digest = self.password.as_ref()?;
            Some(format!("$7${}${salt}${digest}", self.iterations?))
        })
    }
}

fn last() -> i32 {
    -1
}
