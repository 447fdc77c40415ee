//! The JSON that goes to the service, and the JSON that comes back.

use super::filters::FilterLists;
use crate::access::ClientLimits;
use crate::access::api::{Denial, Grant, Login, Verdict};
use crate::access::review::Basis;
use crate::model::Class;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The end of the year 9999.
const EXPIRY_MAX_S: u64 = 253_402_300_799;

/// The client's port is left out: the cache goes by these bytes, and it differs each time.
pub fn request(login: &Login) -> Vec<u8> {
    let text = login.password.and_then(|bytes| str::from_utf8(bytes).ok());
    let binary = login.password.filter(|_| text.is_none());
    let request = serde_json::json!({
        "client_id": login.client_id,
        "username": login.username,
        "password": text,
        "password_base64": binary.map(|bytes| STANDARD.encode(bytes)),
        "address": login.address.ip().to_canonical(),
        "listener": login.listener,
        "certificate_name": login.certificate.and_then(|c| c.common_name.as_deref()),
    });
    request.to_string().into_bytes()
}

/// Unknown fields are errors, because a misspelt `publish` would otherwise allow every topic.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    result: Outcome,
    reason: Option<Reason>,
    /// Left out, it is the name that the client gave. `null` is anonymous.
    #[serde(default, deserialize_with = "present")]
    user: Option<Option<String>>,
    class: Option<Class>,
    limits: Option<ClientLimits>,
    expires_at: Option<u64>,
    #[serde(default, deserialize_with = "present")]
    publish: Option<Vec<String>>,
    #[serde(default, deserialize_with = "present")]
    subscribe: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Allow,
    Deny,
    Abstain,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reason {
    BadCredentials,
    NotAuthorized,
    Banned,
    ClientIdNotValid,
    ServerUnavailable,
    ServerBusy,
    QuotaExceeded,
}

pub fn verdict(body: &[u8], login: &Login) -> Result<Verdict, String> {
    // serde's own message quotes the text, and a service may echo the password.
    let answer: Answer = serde_json::from_slice(body).map_err(|error| {
        let what = if error.is_data() { "a missing, unknown or bad field" } else { "bad JSON" };
        format!("its answer has {what} at line {}, column {}", error.line(), error.column())
    })?;
    match answer.result {
        Outcome::Allow => allow(answer, login),
        Outcome::Deny => Ok(Verdict::Deny(answer.reason.unwrap_or(Reason::BadCredentials).into())),
        Outcome::Abstain => Ok(Verdict::Abstain),
    }
}

fn allow(answer: Answer, login: &Login) -> Result<Verdict, String> {
    let time =
        |seconds: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(EXPIRY_MAX_S));
    let mut grant = Grant {
        proof: None,
        basis: Some(Basis::Http),
        is_bound: false,
        user: answer.user.unwrap_or_else(|| login.username.map(String::from)),
        permissions: None,
        limits: answer.limits.unwrap_or_default(),
        class: answer.class,
        expires_at: answer.expires_at.map(time),
        only_limits_writes: answer.subscribe.is_none(),
    };
    if grant.expires_at.is_some_and(|end| end <= SystemTime::now()) {
        return Ok(Verdict::Deny(Denial::NotAuthorized));
    }
    if answer.publish.is_some() || answer.subscribe.is_some() {
        let lists = FilterLists::new(answer.publish, answer.subscribe);
        grant.permissions = Some(Arc::new(lists.map_err(|why| format!("in its answer, {why}"))?));
    }
    Ok(Verdict::Allow(grant))
}

/// Keeps `null` from passing for a field that was left out. Some languages write an empty list so.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::BadCredentials => Self::BadCredentials,
            Reason::NotAuthorized => Self::NotAuthorized,
            Reason::Banned => Self::Banned,
            Reason::ClientIdNotValid => Self::ClientIdNotValid,
            Reason::ServerUnavailable => Self::ServerUnavailable,
            Reason::ServerBusy => Self::ServerBusy,
            Reason::QuotaExceeded => Self::QuotaExceeded,
        }
    }
}
