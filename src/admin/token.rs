//! Checks the token of each request, and ends requests and streams whose token has been replaced.

use super::{Admin, ApiError, ApiResult, State};
use crate::api::ErrorCode;
use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tokio::time::{MissedTickBehavior, interval};

/// How soon a stream that has nothing to send is ended.
const QUIET_CHECK: Duration = Duration::from_millis(250);

/// The token that a request came with.
#[derive(Clone)]
struct RequestToken {
    admin: Arc<Admin>,
    token: Arc<str>,
}

pub async fn authorize(admin: State, request: Request, next: Next) -> ApiResult<Response> {
    let given =
        bearer(request.headers()).map(|token| RequestToken { admin: admin.0, token: token.into() });
    let Some(given) = given.filter(RequestToken::is_valid) else {
        let advice = "send `Authorization: Bearer TOKEN`, with the token in the data folder's file admin-token";
        return Err(ApiError::new(ErrorCode::Unauthorized, advice));
    };
    let mut response = next.run(request.map(|body| given.clone().guard_request(body))).await;
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
        response = response.map(|body| given.guard_stream(body));
    }
    let headers = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, response).into_response())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl RequestToken {
    fn is_valid(&self) -> bool {
        self.token.as_bytes().ct_eq(self.admin.broker.current.read().admin_token.as_bytes()).into()
    }

    /// Fails a request whose body arrives after the token has been replaced.
    fn guard_request(self, body: Body) -> Body {
        let mut chunks = body.into_data_stream();
        Body::from_stream(futures_util::stream::poll_fn(move |context| {
            if self.is_valid() {
                chunks.poll_next_unpin(context)
            } else {
                Poll::Ready(Some(Err(axum::Error::new("the token has been replaced"))))
            }
        }))
    }

    /// Checks the token before each event, so that none is sent after a reload has replaced it.
    fn guard_stream(self, body: Body) -> Body {
        let mut ticks = interval(QUIET_CHECK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let replaced = poll_fn(move |context| {
            while ticks.poll_tick(context).is_ready() {}
            if self.is_valid() { Poll::Pending } else { Poll::Ready(()) }
        });
        Body::from_stream(body.into_data_stream().take_until(replaced))
    }
}
