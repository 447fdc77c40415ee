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
    #[serde(flatten)]
    pub view: CredentialView,
    /// Changes whenever the credential does.
    pub revision: String,
}

// What the API and `batonmq credentials` show of a credential. Not a doc comment, which would become
// the description of `Credential`.
#[derive(Serialize, JsonSchema)]
pub struct CredentialView {
    pub name: String,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub has_password: bool,
    #[schemars(with = "Option<schema::Rules>")]
    pub rules: Option<TopicRules>,
    pub limits: Limits,
    #[schemars(with = "Option<schema::Class>")]
    pub class: Option<Class>,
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
        use aws_lc_rs::digest::{SHA256, digest};
        let view = CredentialView::new(stored);
        // The salt is new for each password, and reveals nothing about it.
        let salt = stored.password.as_ref().map(|password| password.salt());
        // A `Value` sorts its keys, so the order of the fields does not affect the revision.
        let input = serde_json::to_value((&view, salt)).expect("a credential is plain data");
        let revision = hex::encode(&digest(&SHA256, input.to_string().as_bytes()).as_ref()[..16]);
        Self { view, revision }
    }
}

impl CredentialView {
    pub fn new(stored: &credentials::Credential) -> Self {
        Self {
            name: stored.name.clone(),
            client_id: stored.client_id.clone(),
            username: stored.username.clone(),
            has_password: stored.password.is_some(),
            rules: stored.rules.clone(),
            limits: stored.limits.into(),
            class: stored.class,
        }
    }
}

impl From<ClientLimits> for Limits {
    fn from(limits: ClientLimits) -> Self {
        let ClientLimits {
            messages_per_second,
            bytes_per_second,
            over_rate,
            packet_bytes,
            inflight,
            queue_messages,
            queue_bytes,
        } = limits;
        Self {
            messages_per_second,
            bytes_per_second,
            over_rate,
            packet_bytes,
            inflight,
            queue_messages,
            queue_bytes,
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

#[cfg(all(test, feature = "admin"))]
mod tests {
    use super::*;

    /// A revision that one node gave out must be accepted by a node of another release.
    #[test]
    fn the_revision_of_a_credential_is_fixed() {
        let stored =
            r#"{"name": "a", "username": "u", "limits": {"packet_bytes": 1024, "inflight": 5}}"#;
        let credential = Credential::new(&serde_json::from_str(stored).unwrap());
        assert_eq!(credential.revision, "9919d769b71e147a243945fa5bc22124");
    }
}
