//! The error of a request, and its JSON reply.

use crate::Error;
use crate::api::{ErrorCode, ErrorDetail, ErrorReply};
use crate::codec::ReasonCode;
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use std::fmt::Display;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    code: ErrorCode,
    message: String,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(ErrorCode::BadRequest, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(ErrorCode::Conflict, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::Internal, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }
}

pub fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::BadRequest => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ErrorCode::Conflict => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Returns 204 if `done`, and otherwise 404 with the message `missing`.
pub fn done_or(done: bool, missing: impl Display) -> ApiResult<StatusCode> {
    if done { Ok(StatusCode::NO_CONTENT) } else { Err(ApiError::not_found(missing)) }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        const INVALID_TOPIC: [ReasonCode; 2] =
            [ReasonCode::TOPIC_NAME_INVALID, ReasonCode::TOPIC_FILTER_INVALID];
        match error {
            // The syntax has been checked before, which leaves these causes.
            Error::Refused(code) if INVALID_TOPIC.contains(&ReasonCode(code)) => Self::invalid(
                "the topic or filter has more levels than limits.topic_levels, or holds a \
                 control character or a noncharacter",
            ),
            Error::Config(_)
            | Error::Listen { .. }
            | Error::Topic(_)
            | Error::Text(_)
            | Error::Refused(_) => Self::invalid(error),
            Error::Stopped => Self::unavailable(error),
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { code, message } = self;
        let challenge = (code == ErrorCode::Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let reply = ErrorReply { error: ErrorDetail { code, message } };
        (status_of(code), challenge, Json(reply)).into_response()
    }
}
