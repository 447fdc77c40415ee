use super::schema;
use crate::access::credentials::{self, TopicRules};
use crate::access::{ClientLimits, OverRate};
use crate::model::Class;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};

#[derive(Serialize, JsonSchema)]
pub struct Credential {
    pub name: String,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub has_password: bool,
    #[schemars(with = "Option<schema::Rules>")]
    pub rules: Option<TopicRules>,
    pub limits: Limits,
    #[schemars(with = "Option<schema::Class>")]
    pub class: Option<Class>,
    /// Changes whenever the credential does.
    pub revision: String,
}

/// A reply has only the limits that are set.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    messages_per_second: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Size>")]
    bytes_per_second: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::OverRate>")]
    over_rate: Option<OverRate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Size>")]
    packet_bytes: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inflight: Option<NonZeroU16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_messages: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Size>")]
    queue_bytes: Option<NonZeroUsize>,
}

/// It needs a client id or a user name. With a null password it admits any client that matches.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend(
    "required" = ["name", "password"],
    "examples" = [{"name": "pump-7", "username": "pump-7", "password": "change me"}]
))]
pub struct NewCredential(pub CredentialChange);

/// A field that is left out stays, and null clears one.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CredentialChange {
    /// As it was read. If the credential has changed since, the answer is 409.
    #[serde(deserialize_with = "revision")]
    pub revision: Option<String>,
    /// In a change, it renames the credential.
    #[serde(deserialize_with = "given")]
    #[schemars(with = "String", length(min = 1))]
    pub name: Option<String>,
    #[serde(deserialize_with = "given")]
    pub client_id: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    pub username: Option<Option<String>>,
    #[serde(deserialize_with = "password")]
    #[schemars(length(min = 1), extend("writeOnly" = true))]
    pub password: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    #[schemars(with = "Option<schema::Rules>")]
    pub rules: Option<Option<TopicRules>>,
    #[serde(deserialize_with = "given")]
    #[schemars(with = "Option<Limits>")]
    pub limits: Option<Option<ClientLimits>>,
    #[serde(deserialize_with = "given")]
    #[schemars(with = "Option<schema::Class>")]
    pub class: Option<Option<Class>>,
}

impl Credential {
    #[cfg(feature = "admin")]
    pub fn new(stored: &credentials::Credential) -> Self {
        let limits = stored.limits;
        Self {
            name: stored.name.clone(),
            client_id: stored.client_id.clone(),
            username: stored.username.clone(),
            has_password: stored.password.is_some(),
            rules: stored.rules.clone(),
            limits: Limits {
                messages_per_second: limits.messages_per_second,
                bytes_per_second: limits.bytes_per_second,
                over_rate: limits.over_rate,
                packet_bytes: limits.packet_bytes,
                inflight: limits.inflight,
                queue_messages: limits.queue_messages,
                queue_bytes: limits.queue_bytes,
            },
            class: stored.class,
            revision: stored.revision(),
        }
    }
}

/// Reads a field that is there as `Some`, also if it is null.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// Reads a password. The error does not quote it.
fn password<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    match Option::<String>::deserialize(field) {
        Ok(password) if password.as_deref() != Some("") => Ok(Some(password)),
        _ => Err(D::Error::custom("`password` must be text that is not empty, or null")),
    }
}

fn revision<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(field)
        .map_err(|_| D::Error::custom("`revision` must be text, as an answer gave it"))
}
