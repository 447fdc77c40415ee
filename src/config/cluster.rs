use crate::model::Size;
use serde::Deserialize;

/// The `[cluster]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSettings {
    /// NATS URLs. Without any, the broker stands alone.
    pub servers: Vec<String>,
    /// Begins its subjects and the names of its streams, so that clusters can share servers.
    pub name: String,
    /// How much may be on its way to other nodes before publishers are paused.
    pub buffer_bytes: Size,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self { servers: Vec::new(), name: "batonmq".into(), buffer_bytes: Size::mib(32) }
    }
}

impl ClusterSettings {
    pub fn is_on(&self) -> bool {
        !self.servers.is_empty()
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        if self.is_on() && cfg!(not(feature = "cluster")) {
            return Err("this build has no cluster; build it with the feature `cluster`".into());
        }
        Ok(())
    }
}
