//! The HTTP side of a webhook.

use super::WebhookSettings;
use crate::access::http::agent::{agent, origin};
use crate::model::Span;
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};

/// How much of an answer is read, so that its connection can be used again.
const ANSWER_BYTES_MAX: u64 = 64 << 10;

pub struct Endpoint {
    agent: ureq::Agent,
    uri: Uri,
    /// All of the URL that may be logged.
    pub origin: String,
    headers: HeaderMap,
}

#[derive(Debug, thiserror::Error)]
pub enum PostError {
    #[error("status {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Unanswered(String),
}

impl Endpoint {
    pub fn new(settings: &WebhookSettings) -> Result<Self, String> {
        let origin = origin(&settings.url).map_err(|error| format!("webhook.url {error}"))?;
        let uri = settings.url.parse().map_err(|_| "webhook.url is no URL")?;
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &settings.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            headers
                .extend([header.ok_or(format!("webhook.headers: {name:?} is no valid header"))?]);
        }
        let timeout = settings.timeout.unwrap_or(Span::seconds(5)).0;
        let agent = agent(timeout, settings.ca_file.as_deref());
        let agent = agent.map_err(|error| format!("webhook.{error}"))?;
        Ok(Self { agent, uri, origin, headers })
    }

    pub fn post(&self, body: &str) -> Result<(), PostError> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        let mut response = self.agent.run(request).map_err(|error| match error {
            // Its text quotes the URL.
            ureq::Error::BadUri(_) => PostError::Unanswered("its URL cannot be used".into()),
            error => PostError::Unanswered(error.to_string()),
        })?;
        let _ = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(PostError::Status(status)),
        }
    }
}
