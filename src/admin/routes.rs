use super::{Admin, Failure, Reply, State};
use super::{bans, clients, console, credentials, drain, events, messages, metrics, nodes};
use super::{series, status, streams, trace};
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use std::sync::Arc;
use subtle::ConstantTimeEq;

/// Room for a payload of the usual `limits.packet_bytes` in base64.
pub const BODY_BYTES: usize = 32 << 20;

pub fn router(admin: Arc<Admin>) -> Router {
    let api = Router::new()
        .route("/openapi.json", get(openapi))
        .route("/status", get(status::status))
        .route("/series", get(series::series))
        .route("/bridges", get(status::bridges))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{name}", delete(nodes::remove))
        .route("/drain", get(drain::progress).post(drain::begin).delete(drain::cancel))
        .route("/reload", post(status::reload))
        .route("/clients", get(clients::clients))
        .route("/clients/{id}", get(clients::one).delete(clients::kick))
        .route("/clients/{id}/trace", get(trace::trace))
        .route("/sessions", get(clients::sessions))
        .route("/sessions/{id}", get(clients::one).delete(clients::delete_session))
        .route("/flapping", get(clients::flapping))
        .route("/flapping/{id}", delete(clients::forget_flapping))
        .route("/presence", get(clients::presence))
        .route("/events", get(events::events))
        .route("/retained", get(messages::retained))
        .route("/retained/message", get(messages::one).delete(messages::remove))
        .route("/topics", get(messages::topics))
        .route("/publish", post(messages::publish))
        .route("/subscribe", get(streams::subscribe))
        .route("/credentials", get(credentials::list).post(credentials::add))
        .route(
            "/credentials/{name}",
            get(credentials::one).patch(credentials::change).delete(credentials::remove),
        )
        .route("/bans", get(bans::list).post(bans::add).delete(bans::lift))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::from_fn_with_state(admin.clone(), authorize));
    Router::new()
        .nest("/api/v1", api)
        .route("/openapi.json", get(openapi))
        .route("/healthz", get(status::health))
        .route("/metrics", get(metrics::metrics))
        .merge(console::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .with_state(admin)
}

async fn authorize(admin: State, request: Request, next: Next) -> Reply<Response> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let given = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let is_right = |(_, given): (_, &str)| {
        given.trim().as_bytes().ct_eq(admin.control.current.read().admin_token.as_bytes()).into()
    };
    if !given.is_some_and(is_right) {
        let advice = "send `Authorization: Bearer TOKEN`, with the token in the data folder's file admin-token";
        return Err(Failure(StatusCode::UNAUTHORIZED, advice.into()));
    }
    let headers = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, next.run(request).await).into_response())
}

async fn openapi() -> ([(HeaderName, &'static str); 1], &'static str) {
    ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}

async fn no_route() -> Failure {
    Failure::not_found("there is no such route; /openapi.json lists them")
}

async fn wrong_method() -> Failure {
    Failure(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method".into())
}
