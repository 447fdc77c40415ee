//! The JSON request to the service, and its JSON response.

use super::filters::{FilterListError, FilterLists};
use crate::access::ClientLimits;
use crate::access::api::{Denial, Grant, Login, Verdict};
use crate::access::review::GrantOrigin;
use crate::model::Class;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The end of the year 9999.
const EXPIRY_MAX_S: u64 = 253_402_300_799;

/// Returns the request's body. The client's port is omitted: the body is the cache key, and the port
/// differs for each connection.
pub fn request(login: &Login) -> Vec<u8> {
    let text = login.password.and_then(|bytes| str::from_utf8(bytes).ok());
    let binary = login.password.filter(|_| text.is_none());
    let request = ServiceRequest {
        address: login.address.ip().to_canonical(),
        certificate_name: login.certificate.and_then(|c| c.common_name.as_deref()),
        client_id: login.client_id,
        listener: login.listener,
        password: text,
        password_base64: binary.map(|bytes| STANDARD.encode(bytes)),
        username: login.username,
    };
    serde_json::to_vec(&request).expect("a request is plain data")
}

#[derive(Serialize)]
struct ServiceRequest<'a> {
    address: IpAddr,
    certificate_name: Option<&'a str>,
    client_id: &'a str,
    listener: &'a str,
    password: Option<&'a str>,
    /// Holds a password that is not UTF-8.
    password_base64: Option<String>,
    username: Option<&'a str>,
}

/// Unknown fields are errors, because a misspelt `publish` would otherwise allow every topic.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceResponse {
    result: ServiceResult,
    reason: Option<DenyReason>,
    /// If it is omitted, the user is the name that the client gave. `null` means anonymous.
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
enum ServiceResult {
    Allow,
    Deny,
    Abstain,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum DenyReason {
    BadCredentials,
    NotAuthorized,
    Banned,
    ClientIdNotValid,
    ServerUnavailable,
    ServerBusy,
    QuotaExceeded,
}

/// Why the service's response is not valid. No variant holds serde's message, which quotes the
/// response: a service may echo the password.
#[derive(Debug, thiserror::Error)]
pub enum ResponseError {
    #[error("its answer has bad JSON at line {line}, column {column}")]
    Syntax { line: usize, column: usize },
    #[error("its answer has a missing, unknown or bad field at line {line}, column {column}")]
    Field { line: usize, column: usize },
    #[error("in its answer, {0}")]
    Filter(#[from] FilterListError),
}

/// Parses the service's response.
pub fn verdict(body: &[u8], login: &Login) -> Result<Verdict, ResponseError> {
    let answer: ServiceResponse = serde_json::from_slice(body).map_err(|error| {
        let line = error.line();
        let column = error.column();
        if error.is_data() {
            ResponseError::Field { line, column }
        } else {
            ResponseError::Syntax { line, column }
        }
    })?;
    match answer.result {
        ServiceResult::Allow => allow(answer, login),
        ServiceResult::Deny => {
            Ok(Verdict::Deny(answer.reason.unwrap_or(DenyReason::BadCredentials).into()))
        }
        ServiceResult::Abstain => Ok(Verdict::Abstain),
    }
}

fn allow(answer: ServiceResponse, login: &Login) -> Result<Verdict, ResponseError> {
    let time =
        |seconds: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(EXPIRY_MAX_S));
    let mut grant = Grant {
        proof: None,
        origin: Some(GrantOrigin::Http),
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
        grant.permissions = Some(Arc::new(FilterLists::new(answer.publish, answer.subscribe)?));
    }
    Ok(Verdict::Allow(grant))
}

/// Keeps `null` from counting as an omitted field. Some languages serialize an empty list as `null`.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl From<DenyReason> for Denial {
    fn from(reason: DenyReason) -> Self {
        match reason {
            DenyReason::BadCredentials => Self::BadCredentials,
            DenyReason::NotAuthorized => Self::NotAuthorized,
            DenyReason::Banned => Self::Banned,
            DenyReason::ClientIdNotValid => Self::ClientIdNotValid,
            DenyReason::ServerUnavailable => Self::ServerUnavailable,
            DenyReason::ServerBusy => Self::ServerBusy,
            DenyReason::QuotaExceeded => Self::QuotaExceeded,
        }
    }
}
