//! Replicas that differ. A leader of an older server that is lost with writes outstanding keeps them,
//! in place of the first that its successor commits. Nothing shows until it leads again.

use super::api::{API_TIMEOUT, CLUSTER_REQUIRED, JetStreamError};
use super::{Nats, NatsError};
use serde::de::IgnoredAny;
use serde_json::Value;
use std::time::Duration;
use tokio::time::sleep;

/// How often another leader is asked for, before a fault is assumed to be on all replicas.
pub const STEP_DOWNS_MAX: u32 = 4;
/// The first release in which a follower checks the term of the entry that it keeps.
const FIRST_FIXED_VERSION: [u32; 3] = [2, 10, 23];
/// The next leader is elected within milliseconds, and a request that comes earlier is not answered.
const ELECTION_DELAY: Duration = Duration::from_millis(100);

impl Nats {
    /// Returns whether replicas may diverge, going by the version of the connected server.
    pub(super) fn may_diverge(&self) -> bool {
        let server = self.client.server_info();
        let version = server.version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
        server.cluster.is_some() && self.replicas != Some(1) && version.lt(FIRST_FIXED_VERSION)
    }

    /// Asks for another leader if replicas may diverge. It ignores errors, since the caller retries
    /// anyway.
    pub(super) async fn change_leader(&self, stream: &str) {
        if self.may_diverge() {
            let _ = self.step_down(stream).await;
        }
    }

    /// Makes another replica the stream's leader. Returns false on a server that is not clustered.
    pub(super) async fn step_down(&self, stream: &str) -> Result<bool, NatsError> {
        match self.call("STREAM.LEADER.STEPDOWN", stream, Value::Null, 2 * API_TIMEOUT).await? {
            Ok(IgnoredAny) => sleep(ELECTION_DELAY).await,
            Err(JetStreamError { err_code: CLUSTER_REQUIRED, .. }) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}
