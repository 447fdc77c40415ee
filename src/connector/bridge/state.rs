use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What a bridge has to remember across restarts, since MQTT cannot list a remote's subscriptions.
/// It is the retained message of `$bridge/NAME`. Without it a bridge subscribes to everything again,
/// and cannot unsubscribe from what it no longer wants.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct BridgeState {
    /// Filters that the remote session may have.
    pub remote: BTreeSet<String>,
    /// The remote session that `settled` is about.
    pub peer: String,
    /// The keys of the rules that are subscribed to, and whose retained messages have been asked
    /// for.
    pub settled: BTreeSet<String>,
}
