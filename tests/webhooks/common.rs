pub use crate::admin::common::*;
pub use crate::support::endpoint::{Endpoint, column};

pub const SESSION: &str = "/sessions/%24webhook%2F1";

/// Returns a webhook's settings, with a timeout that a test's slow answer does not reach.
pub fn webhook(endpoint: &Endpoint) -> String {
    endpoint.config("timeout = '60s'\n")
}

/// Returns the settings for an endpoint that the test never answers for.
pub fn unanswered(endpoint: &Endpoint) -> String {
    endpoint.config("timeout = '50ms'\n")
}

/// Connects, disconnects, and returns once the broker has handled both.
pub fn visit(daemon: &Daemon, client_id: &str) {
    daemon.client(client_id).disconnect();
}

/// Returns `CLIENT EVENT` for each event, with the reason if it has one.
pub fn summaries(events: &[Value]) -> Vec<String> {
    let line = |event: &Value| {
        let words = ["clientid", "event", "reason"].map(|field| event[field].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    events.iter().map(line).collect()
}

/// Returns the summaries that a `visit` by each client causes.
pub fn visits(client_ids: &[&str]) -> Vec<String> {
    let lines = |id| [format!("{id} connected"), format!("{id} disconnected normal")];
    client_ids.iter().flat_map(lines).collect()
}

/// Returns the summaries sorted by client id. Each id's events stay in their order.
pub fn by_client(mut events: Vec<Value>) -> Vec<String> {
    events.sort_by_key(|event| event["clientid"].as_str().unwrap().to_owned());
    summaries(&events)
}

/// Returns the first webhook's status once it has these fields.
#[track_caller]
pub fn await_status(api: &Api, wanted: Value) -> Value {
    api.await_first_item("/webhooks", &wanted)
}
