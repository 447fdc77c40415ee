//! An HTTP client for the admin API.

use super::error::{RemoteError, Result, StreamEnd};
use super::target::Located;
use crate::access::http::agent::agent;
use crate::api::{ErrorReply, EventName, IdQuery};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;
use ureq::http::{Method, Request, Response, StatusCode};

const TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// MQTT's largest payload fits, also where JSON takes six bytes for each of its.
const ANSWER_BYTES_MAX: u64 = 2 << 30;
const EVENT_BYTES_MAX: u64 = 4 << 20;

pub struct ApiClient {
    agent: ureq::Agent,
    broker: Located,
}

/// A reply, and the JSON that it was parsed from. `--json` prints that, so it also shows the fields
/// of a later release.
pub struct Parsed<T> {
    pub reply: T,
    pub json: Value,
}

/// A path under `/api/v1`, with its query.
pub struct Route(String);

impl Route {
    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    /// `path` has `-` in place of the id. The query can carry any id, which a path cannot.
    pub fn with_id(path: &str, id: &str) -> Self {
        Self::new(path).query(&IdQuery { id: Some(id) })
    }

    pub fn query(self, query: &impl Serialize) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        let query = serde_urlencoded::to_string(query).expect("a query is a flat struct");
        Self(format!("{}{separator}{query}", self.0))
    }
}

impl ApiClient {
    pub fn new(broker: Located) -> Result<Self> {
        Ok(Self { agent: agent(TIMEOUT, broker.ca_file.as_deref())?, broker })
    }

    pub fn get<T: DeserializeOwned>(&self, route: &Route) -> Result<Parsed<T>> {
        self.read(self.send(Method::GET, route, String::new(), Some(TIMEOUT))?)
    }

    pub fn delete<T: DeserializeOwned>(&self, route: &Route) -> Result<Parsed<T>> {
        self.read(self.send(Method::DELETE, route, String::new(), Some(TIMEOUT))?)
    }

    /// Like `delete`, for a request that may take minutes.
    pub fn delete_slowly<T: DeserializeOwned>(&self, route: &Route) -> Result<Parsed<T>> {
        self.read(self.send(Method::DELETE, route, String::new(), Some(SLOW_TIMEOUT))?)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        route: &Route,
        body: &impl Serialize,
    ) -> Result<Parsed<T>> {
        let body = serde_json::to_string(body).expect("a request is plain data");
        self.read(self.send(Method::POST, route, body, Some(TIMEOUT))?)
    }

    pub fn post_empty<T: DeserializeOwned>(&self, route: &Route) -> Result<Parsed<T>> {
        self.read(self.send(Method::POST, route, String::new(), Some(TIMEOUT))?)
    }

    /// Passes the name and the data of each server-sent event to `take`, up to `end`. Any other
    /// ending is an error.
    pub fn follow(&self, route: &Route, mut take: impl FnMut(&str, Value) -> Result) -> Result {
        let response = self.send(Method::GET, route, String::new(), None)?;
        let mut stream = BufReader::new(response.into_body().into_reader());
        let ended = |cause| RemoteError::StreamEnded { url: self.url(), cause };
        let mut line = String::new();
        let mut name = String::new();
        loop {
            line.clear();
            let read = stream.by_ref().take(EVENT_BYTES_MAX).read_line(&mut line);
            read.map_err(StreamEnd::Io).map_err(ended)?;
            if !line.ends_with('\n') {
                return Err(ended(StreamEnd::Closed));
            }
            match line.split_once(':') {
                Some(("event", value)) => name = value.trim().into(),
                Some(("data", value)) => {
                    let data =
                        serde_json::from_str(value).map_err(StreamEnd::Json).map_err(ended)?;
                    take(&name, data)?;
                    match EventName::parse(&name) {
                        Some(EventName::End) => return Ok(()),
                        Some(EventName::Overflow) => return Err(ended(StreamEnd::Overflow)),
                        Some(EventName::Missing) => return Err(ended(StreamEnd::MissingNode)),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// Parses a reply, an item of a page, or the data of an event.
    pub fn parse<T: DeserializeOwned>(&self, json: &Value) -> Result<T> {
        T::deserialize(json)
            .map_err(|source| RemoteError::UnexpectedReply { url: self.url(), source })
    }

    /// Returns a response with a status of 2xx. `timeout` covers all of it, the body included.
    fn send(
        &self,
        method: Method,
        route: &Route,
        body: String,
        timeout: Option<Duration>,
    ) -> Result<Response<ureq::Body>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{}", self.url(), route.0))
            .header("Authorization", format!("Bearer {}", self.broker.token))
            .header("Content-Type", "application/json")
            .body(body)?;
        let request = (self.agent.configure_request(request))
            .timeout_global(timeout)
            .timeout_connect(Some(TIMEOUT))
            .timeout_recv_response(timeout.or(Some(TIMEOUT)));
        let response = self.agent.run(request.build()).map_err(|error| self.unreachable(error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED => Err(RemoteError::Unauthorized {
                url: self.url(),
                token_source: self.broker.token_source.clone(),
            }),
            status => Err(match self.read::<ErrorReply>(response) {
                Ok(answer) => RemoteError::Refused(answer.reply.error.message),
                Err(_) => RemoteError::Status { url: self.url(), status },
            }),
        }
    }

    /// Reads the body. That of a 204 parses as `()`.
    fn read<T: DeserializeOwned>(&self, mut response: Response<ureq::Body>) -> Result<Parsed<T>> {
        let json = if response.status() == StatusCode::NO_CONTENT {
            Value::Null
        } else {
            let body = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
            let body = body.map_err(|error| self.unreachable(error))?;
            serde_json::from_slice(&body).map_err(|_| RemoteError::NotJson { url: self.url() })?
        };
        Ok(Parsed { reply: self.parse(&json)?, json })
    }

    fn unreachable(&self, error: ureq::Error) -> RemoteError {
        let advice = match &error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                "is the broker running, with its admin port on? --admin names another address"
            }
            ureq::Error::Timeout(_) => "a change that was asked for may still be made",
            _ if self.broker.url.scheme() == "https" => {
                "--admin must name a host that the certificate has, and --admin-ca its authority"
            }
            _ => "--admin must name the admin port, with https:// if that has TLS",
        };
        RemoteError::Unreachable { url: self.url(), source: error.into(), advice }
    }

    fn url(&self) -> String {
        self.broker.url.as_str().trim_end_matches('/').into()
    }
}
