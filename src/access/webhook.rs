//! An observer that posts presence events to a URL, in order, until each has been taken.
//!
//! It has a queue of its own, so an endpoint that is down for long loses the oldest events and does
//! not keep clients from connecting.

use super::hooks::{Connection, Ending, Observer};
use super::http::agent::{agent, origin};
use crate::model::{Size, Span};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use ureq::http::{HeaderMap, Request, Uri, header::CONTENT_TYPE};

const EVENTS_PER_POST: usize = 500;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// A `[[webhook]]` table.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    timeout: Option<Span>,
    ca_file: Option<PathBuf>,
    queue_bytes: Option<Size>,
}

pub struct Webhook {
    node: String,
    queue_bytes: usize,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    poster: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    closed: bool,
}

struct Poster {
    agent: ureq::Agent,
    uri: Uri,
    /// All of the URL that may be logged.
    origin: String,
    headers: HeaderMap,
    timeout: Duration,
    shared: Arc<(Mutex<Queue>, Condvar)>,
}

/// A URL and its headers often hold a token.
impl fmt::Debug for WebhookSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookSettings").finish_non_exhaustive()
    }
}

impl Webhook {
    pub fn check(settings: &WebhookSettings) -> Result<(), String> {
        Poster::new(settings).map(drop)
    }

    pub fn start(settings: &WebhookSettings, node: &str) -> Result<Self, String> {
        let poster = Poster::new(settings)?;
        let shared = poster.shared.clone();
        let poster = thread::Builder::new().name("webhook".into()).spawn(move || poster.run());
        let (node, queue_bytes) = (node.into(), settings.queue_bytes.unwrap_or(Size::mib(64)).0);
        Ok(Self {
            node,
            queue_bytes,
            shared,
            poster: Some(poster.map_err(|error| error.to_string())?),
        })
    }

    fn push(&self, client: &Connection, mut event: Value) {
        event["node"] = self.node.as_str().into();
        event["clientid"] = client.client_id().into();
        event["username"] = client.username().into();
        event["ipaddress"] = client.address().to_string().into();
        event["epoch"] = client.epoch().into();
        let (event, mut queue) = (event.to_string(), self.shared.0.lock());
        queue.bytes += event.len();
        queue.events.push_back(event);
        while queue.bytes > self.queue_bytes && queue.events.len() > 1 {
            queue.bytes -= queue.events.pop_front().map_or(0, |oldest| oldest.len());
            queue.dropped += 1;
        }
        self.shared.1.notify_one();
    }
}

impl Observer for Webhook {
    fn connected(&mut self, client: &Connection) {
        self.push(client, json!({ "event": "connected", "ts": client.0.connected_at_ms }));
    }

    fn disconnected(&mut self, client: &Connection, ending: &Ending) {
        let (reason, graceful) = (ending.reason(), ending.reason.is_graceful());
        self.push(client, json!({ "event": "disconnected", "ts": ending.at_ms, "reason": reason, "graceful": graceful }));
    }

    fn connection_lost(&mut self, client: &Connection, ending: &Ending) {
        self.disconnected(client, ending);
    }

    fn wants_messages(&self) -> bool {
        false
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.shared.0.lock().closed = true;
        self.shared.1.notify_one();
        self.poster.take().into_iter().for_each(|poster| drop(poster.join()));
    }
}

impl Poster {
    fn new(settings: &WebhookSettings) -> Result<Self, String> {
        let origin = origin(&settings.url).map_err(|error| format!("webhook.url {error}"))?;
        let uri = settings.url.parse().map_err(|_| "webhook.url is no URL")?;
        let mut headers = HeaderMap::from_iter([(
            CONTENT_TYPE,
            "application/json".parse().expect("it is ASCII"),
        )]);
        for (name, value) in &settings.headers {
            let header = name.parse::<ureq::http::HeaderName>().ok().zip(value.parse().ok());
            headers
                .extend([header.ok_or(format!("webhook.headers: {name:?} is no valid header"))?]);
        }
        let timeout = settings.timeout.unwrap_or(Span::seconds(5)).0;
        let agent = agent(timeout, settings.ca_file.as_deref());
        let (agent, shared) = (agent.map_err(|error| format!("webhook.{error}"))?, Arc::default());
        Ok(Self { agent, uri, origin, headers, timeout, shared })
    }

    /// After the broker has stopped, it goes on for one more timeout or until a post fails.
    fn run(self) {
        let (mut retry, mut give_up_at, mut batch) = (FIRST_RETRY, None, Vec::new());
        while self.refill(&mut batch) {
            let result = self.post(&batch);
            let mut queue = self.shared.0.lock();
            if result.is_ok() {
                (retry, batch) = (FIRST_RETRY, Vec::new());
            }
            if queue.closed {
                let too_late =
                    *give_up_at.get_or_insert(Instant::now() + self.timeout) < Instant::now();
                let left = batch.len() + queue.events.len();
                if left > 0 && (too_late || result.is_err()) {
                    return log::warn!(
                        "the webhook at {} was not sent its last {left} events",
                        self.origin
                    );
                }
            } else if let Err(error) = result {
                log::warn!(
                    "the webhook at {} failed, and is tried again in {retry:?}: {error}",
                    self.origin
                );
                self.shared.1.wait_while_for(&mut queue, |queue| !queue.closed, retry);
                retry = (retry * 2).min(LONGEST_RETRY);
            }
        }
    }

    /// Waits for events, unless `batch` has some that failed. False when there will be no more.
    fn refill(&self, batch: &mut Vec<String>) -> bool {
        let mut queue = self.shared.0.lock();
        if batch.is_empty() {
            self.shared.1.wait_while(&mut queue, |queue| queue.events.is_empty() && !queue.closed);
            let count = queue.events.len().min(EVENTS_PER_POST);
            batch.extend(queue.events.drain(..count));
            queue.bytes -= batch.iter().map(String::len).sum::<usize>();
        }
        if let dropped @ 1.. = std::mem::take(&mut queue.dropped) {
            log::warn!(
                "dropped the {dropped} oldest events for the webhook at {}: its queue is full",
                self.origin
            );
        }
        !batch.is_empty()
    }

    fn post(&self, batch: &[String]) -> Result<(), String> {
        let mut request = Request::new(format!("[{}]", batch.join(",")));
        *request.method_mut() = ureq::http::Method::POST;
        (*request.uri_mut(), *request.headers_mut()) = (self.uri.clone(), self.headers.clone());
        let mut response = self.agent.run(request).map_err(|error| match error {
            // Its text quotes the URL.
            ureq::Error::BadUri(_) => "its URL cannot be used".into(),
            error => error.to_string(),
        })?;
        // Reading the body lets the connection be used again.
        let _ = response.body_mut().with_config().limit(64 << 10).read_to_vec();
        if response.status().is_success() {
            Ok(())
        } else {
            Err(format!("status {}", response.status()))
        }
    }
}
