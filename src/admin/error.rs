//! Errors as JSON, and the extractors whose errors would otherwise be text.

use super::routes::BODY_BYTES;
use crate::Error;
use crate::codec::ReasonCode;
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::fmt::Display;

const TOO_DEEP: [ReasonCode; 2] =
    [ReasonCode::TOPIC_NAME_INVALID, ReasonCode::TOPIC_FILTER_INVALID];

pub type Reply<T> = Result<T, Failure>;

pub struct Failure(pub StatusCode, pub String);

/// The query string.
pub struct Parameters<T>(pub T);
/// Refuses any query string.
pub struct NoParameters;
/// The client id or the name in the path, or the parameter `id` in its place.
pub struct Name(pub String);
/// JSON, whatever content type it is given.
pub struct Body<T>(pub T);

impl Failure {
    pub fn bad_request(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn not_found(why: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, why.to_string())
    }

    pub fn conflict(why: impl Display) -> Self {
        Self(StatusCode::CONFLICT, why.to_string())
    }

    pub fn invalid(why: impl Display) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, why.to_string())
    }

    pub fn internal(why: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
    }

    pub fn unavailable(why: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

/// 204 if `done`, and else 404.
pub fn done_or(done: bool, missing: impl Display) -> Reply<StatusCode> {
    if done { Ok(StatusCode::NO_CONTENT) } else { Err(Failure::not_found(missing)) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            // Their form has been checked before.
            Error::Refused(code) if TOO_DEEP.iter().any(|known| known.value() == code) => {
                Self::invalid(
                    "the topic or filter has more levels than limits.topic_levels, or holds a \
                     control character or a noncharacter",
                )
            }
            Error::Config(_) | Error::Listen { .. } | Error::Topic(_) | Error::Refused(_) => {
                Self::invalid(error)
            }
            Error::Text(_) => Self::invalid(error),
            Error::Stopped => Self::unavailable(error),
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = match self.0.as_u16() {
            400 => "bad_request",
            401 => "unauthorized",
            404 => "not_found",
            405 => "method_not_allowed",
            409 => "conflict",
            413 => "too_large",
            422 => "invalid",
            503 => "unavailable",
            _ => "internal",
        };
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": {"code": code, "message": self.1}})))
            .into_response()
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        Query::try_from_uri(&parts.uri).map(|Query(all)| Self(all)).map_err(Failure::bad_request)
    }
}

impl<S: Sync> FromRequestParts<S> for NoParameters {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        match url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).next() {
            Some((name, _)) => {
                Err(Failure::bad_request(format!("this route has no parameter `{name}`")))
            }
            None => Ok(Self),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Failure;

    /// It takes `id` out of the query, which [`Parameters`] then reads.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let Path(name) =
            Path::from_request_parts(parts, state).await.map_err(Failure::bad_request)?;
        let pairs = parts.uri.query().unwrap_or("").split('&');
        let (ids, others): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with("id="));
        if ids.len() > 1 {
            return Err(Failure::bad_request("`id` is given more than once"));
        }
        let id = ids.first().and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next());
        let name = id.map_or(name, |(_, id)| id.into_owned());
        parts.uri = format!("/?{}", others.join("&")).parse().map_err(Failure::bad_request)?;
        Ok(Self(name))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let bytes = super::patiently("the client", Bytes::from_request(request, state)).await?;
        let bytes = bytes.map_err(|error| match error.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Failure(status, format!("the body is longer than {BODY_BYTES} bytes"))
            }
            status => Failure(status, error.body_text()),
        })?;
        serde_json::from_slice(&bytes).map(Self).map_err(|error| match error.is_data() {
            true => Failure::invalid(error),
            false => Failure::bad_request(format!("the body is not JSON: {error}")),
        })
    }
}
