//! Extractors that answer a bad request with the API's JSON error. Those of axum answer with text.

use super::routes::BODY_BYTES;
use super::{ApiError, ApiResult};
use crate::api::ErrorCode;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

/// The query string.
pub struct Parameters<T>(pub T);
/// Refuses any query string.
pub struct NoParameters;
/// The client id or the name in the path, or the parameter `id` in its place.
pub struct Name(pub String);
/// JSON, whatever content type it is given.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        Query::try_from_uri(&parts.uri).map(|Query(all)| Self(all)).map_err(ApiError::bad_request)
    }
}

impl<S: Sync> FromRequestParts<S> for NoParameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        match url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).next() {
            Some((name, _)) => {
                Err(ApiError::bad_request(format!("this route has no parameter `{name}`")))
            }
            None => Ok(Self),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    /// Takes `id` out of the query, which [`Parameters`] then reads.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let Path(name) =
            Path::from_request_parts(parts, state).await.map_err(ApiError::bad_request)?;
        let pairs = parts.uri.query().unwrap_or("").split('&');
        let (ids, others): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with("id="));
        if ids.len() > 1 {
            return Err(ApiError::bad_request("`id` is given more than once"));
        }
        let id = ids.first().and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next());
        let name = id.map_or(name, |(_, id)| id.into_owned());
        parts.uri = format!("/?{}", others.join("&")).parse().map_err(ApiError::bad_request)?;
        Ok(Self(name))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let bytes = super::with_timeout("the client", Bytes::from_request(request, state)).await?;
        let bytes = bytes.map_err(|error| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                let message = format!("the body is longer than {BODY_BYTES} bytes");
                ApiError::new(ErrorCode::TooLarge, message)
            }
            _ => ApiError::bad_request(error.body_text()),
        })?;
        serde_json::from_slice(&bytes).map(Self).map_err(|error| {
            if error.is_data() {
                ApiError::invalid(error)
            } else {
                ApiError::bad_request(format!("the body is not JSON: {error}"))
            }
        })
    }
}
