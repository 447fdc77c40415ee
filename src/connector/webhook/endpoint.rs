//! The HTTP side of a webhook.

use super::WebhookSettings;
use crate::access::http::agent::{AgentError, ServiceUrlError, agent, origin};
use crate::model::Span;
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};

/// How much of an answer is read, so that its connection can be used again.
const ANSWER_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone)]
pub struct Endpoint {
    agent: ureq::Agent,
    uri: Uri,
    /// The part of the URL that may be logged.
    pub origin: String,
    headers: HeaderMap,
}

#[derive(Debug, thiserror::Error)]
pub enum PostError {
    #[error("status {0}")]
    Status(StatusCode),
    /// It does not quote the URL, as the HTTP client's own error would.
    #[error("its URL cannot be used")]
    BadUrl,
    #[error(transparent)]
    Http(ureq::Error),
}

/// Why a webhook cannot start.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("webhook.url {0}")]
    Origin(ServiceUrlError),
    #[error("webhook.url is no URL")]
    Url,
    #[error("webhook.headers: {0:?} is no valid header")]
    Header(String),
    #[error("webhook.{0}")]
    Agent(AgentError),
    #[error("webhook: {0}")]
    System(#[from] std::io::Error),
}

impl Endpoint {
    pub fn new(settings: &WebhookSettings) -> Result<Self, WebhookError> {
        let origin = origin(&settings.url).map_err(WebhookError::Origin)?;
        let uri = settings.url.parse().map_err(|_| WebhookError::Url)?;
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &settings.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            let (name, value) = header.ok_or_else(|| WebhookError::Header(name.clone()))?;
            headers.insert(name, value);
        }
        let timeout = settings.timeout.unwrap_or(Span::seconds(5)).0;
        let agent = agent(timeout, settings.ca_file.as_deref());
        let agent = agent.map_err(WebhookError::Agent)?;
        Ok(Self { agent, uri, origin, headers })
    }

    pub fn post(&self, body: &str) -> Result<(), PostError> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        let mut response = self.agent.run(request).map_err(|error| match error {
            ureq::Error::BadUri(_) => PostError::BadUrl,
            error => PostError::Http(error),
        })?;
        let _ = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(PostError::Status(status)),
        }
    }
}
