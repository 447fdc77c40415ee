//! Webhooks, which post a node's presence events to a URL.
//!
//! The shards queue each event in the session of every webhook, in the log frame that records the
//! change. A webhook acknowledges an event when its endpoint has answered with a 2xx status.

mod backlog;
mod endpoint;
mod poster;
mod settings;

pub use settings::WebhookSettings;

use super::{Connectors, LocalNode};
use crate::model::ClientId;
use endpoint::Endpoint;
use poster::Poster;
use serde::Serialize;

pub type Webhooks = Connectors<WebhookStatus>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct WebhookStatus {
    /// The client id of its session.
    pub session: ClientId,
    /// Only the scheme, the host and the port.
    pub url: String,
    pub sent: u64,
    /// Posts that were not accepted.
    pub failures: u64,
    pub dropped: u64,
    /// Why the last post failed, if it did.
    pub error: Option<String>,
}

impl Webhooks {
    /// Checks settings and reads their files, and connects to nothing.
    pub fn check(all: &[WebhookSettings]) -> Result<(), String> {
        all.iter().try_for_each(|settings| Endpoint::new(settings).map(drop))
    }

    /// Returns once each has connected to its session, if the node has recovered that.
    pub fn start(all: &[WebhookSettings], node: &LocalNode) -> Result<Self, String> {
        let mut webhooks = Self::new();
        for (place, settings) in all.iter().enumerate() {
            let mut poster = Poster::new(settings, place, node.clone())?;
            let local = poster.connect();
            let spawned = webhooks.spawn("webhook", poster.handles(), || poster.run(local));
            spawned.map_err(|error| format!("webhook: {error}"))?;
        }
        Ok(webhooks)
    }
}
