//! Requests to the admin API, which docs/reference/api.md describes.

use super::Outcome;
use super::target::Located;
use crate::access::http::agent::agent;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;
use ureq::http::{Method, Request, Response, StatusCode};

const TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// MQTT's largest payload fits, also where JSON takes six bytes for each of its.
const ANSWER_BYTES_MAX: u64 = 2 << 30;
const EVENT_BYTES_MAX: u64 = 4 << 20;

pub struct Api {
    agent: ureq::Agent,
    broker: Located,
}

/// A path under `/api/v1`, with its query.
#[derive(Clone)]
pub struct Route(String);

impl Route {
    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    /// `path` has `-` in the id's place. The query can carry any id, which a path cannot.
    pub fn of_client(path: &str, id: &str) -> Self {
        Self::new(path).with("id", id)
    }

    pub fn with(self, key: &str, value: impl ToString) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        let value = value.to_string();
        Self(format!(
            "{}{separator}{key}={}",
            self.0,
            utf8_percent_encode(&value, NON_ALPHANUMERIC)
        ))
    }

    pub fn with_some(self, key: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(key, value))
    }
}

impl Api {
    pub fn new(broker: Located) -> Result<Self, String> {
        Ok(Self {
            agent: agent(TIMEOUT, broker.ca_file.as_deref()).map_err(|error| error.to_string())?,
            broker,
        })
    }

    pub fn get(&self, route: &Route) -> Result<Value, String> {
        self.json(self.send(Method::GET, route, String::new(), Some(TIMEOUT))?)
    }

    pub fn delete(&self, route: &Route) -> Result<Value, String> {
        self.json(self.send(Method::DELETE, route, String::new(), Some(TIMEOUT))?)
    }

    /// For what may take minutes.
    pub fn delete_slowly(&self, route: &Route) -> Result<Value, String> {
        self.json(self.send(Method::DELETE, route, String::new(), Some(SLOW_TIMEOUT))?)
    }

    pub fn post(&self, route: &Route, body: Option<Value>) -> Result<Value, String> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        self.json(self.send(Method::POST, route, body, Some(TIMEOUT))?)
    }

    /// Hands each server-sent event to `take`, up to `end`. Any other ending is an error.
    pub fn follow(&self, route: &Route, mut take: impl FnMut(&str, Value) -> Outcome) -> Outcome {
        let response = self.send(Method::GET, route, String::new(), None)?;
        let mut stream = BufReader::new(response.into_body().into_reader());
        let broke = |why: &dyn std::fmt::Display| format!("the stream from {self} ended: {why}");
        let (mut line, mut name) = (String::new(), String::new());
        loop {
            line.clear();
            stream.by_ref().take(EVENT_BYTES_MAX).read_line(&mut line).map_err(|e| broke(&e))?;
            if !line.ends_with('\n') {
                return Err(broke(&"the broker has closed it").into());
            }
            match line.split_once(':') {
                Some(("event", value)) => name = value.trim().into(),
                Some(("data", value)) => {
                    take(&name, serde_json::from_str(value).map_err(|error| broke(&error))?)?;
                    match name.as_str() {
                        "end" => return Ok(()),
                        "overflow" => return Err(broke(&"it was read too slowly").into()),
                        "missing" => return Err(broke(&"a node did not answer").into()),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// Gives an answer with a status of 2xx. `timeout` is for all of it, the body included.
    fn send(
        &self,
        method: Method,
        route: &Route,
        body: String,
        timeout: Option<Duration>,
    ) -> Result<Response<ureq::Body>, String> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{self}/api/v1{}", route.0))
            .header("Authorization", format!("Bearer {}", self.broker.token))
            .header("Content-Type", "application/json")
            .body(body)
            .map_err(|error| format!("the request cannot be made: {error}"))?;
        let request = (self.agent.configure_request(request))
            .timeout_global(timeout)
            .timeout_connect(Some(TIMEOUT))
            .timeout_recv_response(timeout.or(Some(TIMEOUT)));
        let response = self.agent.run(request.build()).map_err(|error| self.unreachable(error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED => Err(format!(
                "{self} refuses the token in {}; it wants the admin-token of its own data folder",
                self.broker.token_source
            )),
            status => {
                Err(match self.json(response).unwrap_or_default()["error"]["message"].as_str() {
                    Some(message) => message.into(),
                    None => format!("{self} answers {status}; is that batonmq's admin port?"),
                })
            }
        }
    }

    fn json(&self, mut response: Response<ureq::Body>) -> Result<Value, String> {
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(Value::Null);
        }
        let body = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| self.unreachable(error))?)
            .map_err(|_| format!("{self} does not answer in JSON; is that batonmq's admin port?"))
    }

    fn unreachable(&self, error: ureq::Error) -> String {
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
        format!("no answer from {self} ({error}); {advice}")
    }
}

impl std::fmt::Display for Api {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.broker.url.as_str().trim_end_matches('/'))
    }
}
