//! Webhooks, which post a node's presence events to a URL.
//!
//! The shards queue each event in the session of every webhook, in the log frame that records the
//! change. A webhook acknowledges an event when its endpoint has answered with a 2xx status.

mod backlog;
mod endpoint;
mod runner;
mod settings;

pub use endpoint::WebhookError;
pub use settings::WebhookSettings;

use super::{Connectors, LocalNode};
use crate::model::ClientId;
use endpoint::Endpoint;
use runner::WebhookRunner;
use serde::Serialize;

pub type Webhooks = Connectors<WebhookStatus>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct WebhookStatus {
    /// The client id of its session.
    pub session: ClientId,
    /// The scheme, host and port of its URL.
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
    pub fn check(all: &[WebhookSettings]) -> Result<(), WebhookError> {
        all.iter().try_for_each(|settings| Endpoint::new(settings).map(drop))
    }

    /// Starts the webhooks. It returns once each has connected to its session, if the node has
    /// recovered that.
    pub fn start(all: &[WebhookSettings], node: &LocalNode) -> Result<Self, WebhookError> {
        let mut webhooks = Self::new();
        for (index, settings) in all.iter().enumerate() {
            let mut runner = WebhookRunner::new(settings, index, node.clone())?;
            let local = runner.connect();
            webhooks.spawn("webhook", runner.handles(), || runner.run(local))?;
        }
        Ok(webhooks)
    }
}
