//! Replicas that differ. A leader of an older server that is lost with writes outstanding keeps them,
//! in place of the first that its successor commits. Nothing shows until it leads again.

use super::api::{CLUSTER_REQUIRED, PATIENCE, Refusal};
use super::{Nats, NatsError};
use serde::de::IgnoredAny;
use serde_json::Value;
use std::time::Duration;
use tokio::time::sleep;

/// How often another leader is asked for, before what is amiss is taken to be so on all replicas.
pub const STEP_DOWNS_MAX: u32 = 4;
/// The first release in which a follower checks the term of the entry that it keeps.
const FIRST_MENDED: [u32; 3] = [2, 10, 23];
/// The next leader is elected within milliseconds, and a request that comes earlier is not answered.
const HANDOVER: Duration = Duration::from_millis(100);

impl Nats {
    /// Judged by the server that it is connected to.
    pub(super) fn may_diverge(&self) -> bool {
        let server = self.client.server_info();
        let version = server.version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
        server.cluster.is_some() && self.replicas != Some(1) && version.lt(FIRST_MENDED)
    }

    /// For a caller that will try again, whatever comes of this.
    pub(super) async fn distrust(&self, stream: &str) {
        if self.may_diverge() {
            let _ = self.step_down(stream).await;
        }
    }

    /// Has another replica lead the stream. False on a server that is not clustered.
    pub(super) async fn step_down(&self, stream: &str) -> Result<bool, NatsError> {
        match self.call("STREAM.LEADER.STEPDOWN", stream, Value::Null, 2 * PATIENCE).await? {
            Ok(IgnoredAny) => sleep(HANDOVER).await,
            Err(Refusal { err_code: CLUSTER_REQUIRED, .. }) => return Ok(false),
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(true)
    }
}
