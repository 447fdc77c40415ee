//! A client for the admin port.

use super::{TIMEOUT, wait_for};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::net::SocketAddr;
use std::path::Path;
use ureq::http::{Request, Response};
use ureq::{Agent, Body, BodyReader};

pub struct Api {
    pub url: String,
    pub token: String,
    agent: Agent,
}

/// A stream of server-sent events, each as its name and its data.
pub struct Events(Lines<BufReader<BodyReader<'static>>>);

impl Api {
    /// Reads the URL and the token that a running broker has written to its data folder.
    pub fn of(data_dir: &Path) -> Self {
        let read = |name| fs::read_to_string(data_dir.join(name)).unwrap().trim().into();
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.max_idle_connections(0).timeout_global(Some(TIMEOUT)).build().into();
        Self { url: read("admin-url"), token: read("admin-token"), agent }
    }

    pub fn address(&self) -> SocketAddr {
        self.url.rsplit('/').next().unwrap().parse().unwrap()
    }

    /// Gets a route that needs no token, and returns the status and the body.
    #[track_caller]
    pub fn get_public(&self, path: &str) -> (u16, String) {
        let mut response = self.agent.get(format!("{}{path}", self.url)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// Sends a request under `/api/v1`. `line` is such as `GET /status`.
    #[track_caller]
    fn request(&self, line: &str, body: &str) -> Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}/api/v1{path}", self.url));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        match body {
            "" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        }
        .unwrap()
    }

    #[track_caller]
    pub fn call(&self, line: &str, body: impl ToString) -> (u16, Value) {
        let mut response = self.request(line, &body.to_string());
        let text = response.body_mut().read_to_string().unwrap();
        let json = if text.is_empty() { Value::Null } else { text.parse().expect(&text) };
        (response.status().as_u16(), json)
    }

    #[track_caller]
    pub fn expect(&self, status: u16, line: &str, body: impl ToString) -> Value {
        let (answered, json) = self.call(line, body);
        assert_eq!(answered, status, "{line}: {json}");
        json
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), "")
    }

    /// Returns the items of all pages.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        let mut page = self.get(path);
        loop {
            items.append(page["items"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { return items };
            let separator = if path.contains('?') { '&' } else { '?' };
            page = self.get(&format!("{path}{separator}after={next}"));
        }
    }

    /// Waits until a client id's timeline has `count` entries of one kind, and returns them.
    #[track_caller]
    pub fn await_entries(&self, client_id: &str, kind: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} of {kind} for {client_id:?}"), || {
            let (_, client) = self.call(&format!("GET /clients/{}", encoded(client_id)), "");
            let entries = client["timeline"].as_array()?.iter().filter(|one| one["kind"] == kind);
            Some(entries.cloned().collect::<Vec<_>>()).filter(|found| found.len() >= count)
        })
    }

    /// Opens an event stream, and waits for its `ready` event.
    #[track_caller]
    pub fn stream(&self, path: &str) -> Events {
        let response = self.request(&format!("GET {path}"), "");
        assert_eq!(response.status(), 200);
        let mut events = Events(BufReader::new(response.into_body().into_reader()).lines());
        assert_eq!(events.next().unwrap().0, "ready");
        events
    }

    #[track_caller]
    pub fn reload(&self) -> Value {
        self.expect(200, "POST /reload", "")
    }

    /// Returns a metric's value. `name` is as in `/metrics`, with labels and without `batonmq_`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (_, text) = self.get_public("/metrics");
        let prefix = format!("batonmq_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, value: u64) {
        wait_for(&format!("{name} to be {value}"), || (self.metric(name) == value).then_some(()));
    }

    /// Waits until `/healthz` fails with a body that contains `text`.
    #[track_caller]
    pub fn await_unhealthy(&self, text: &str) {
        wait_for(text, || {
            let (status, body) = self.get_public("/healthz");
            (status == 503 && body.contains(text)).then_some(())
        });
    }

    #[track_caller]
    pub fn await_healthy(&self) {
        wait_for("health", || (self.get_public("/healthz").0 == 200).then_some(()));
    }

    /// Waits until the first item of the list at `path` has the fields of `wanted`, and returns it.
    #[track_caller]
    pub fn await_first_item(&self, path: &str, wanted: &Value) -> Value {
        wait_for(&wanted.to_string(), || {
            let item = self.get(path)["items"][0].clone();
            let matches =
                wanted.as_object().unwrap().iter().all(|(key, value)| item[key] == *value);
            matches.then_some(item)
        })
    }
}

impl Iterator for Events {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut field = |name| self.0.find_map(|l| l.unwrap().strip_prefix(name).map(String::from));
        Some((field("event: ")?, field("data: ")?.parse().unwrap()))
    }
}

/// Percent-encodes a path segment or a query value.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
