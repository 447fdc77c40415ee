//! Makes concurrent writers of a key write one after the other, on a 2.9 cluster.
//!
//! There, a write that is refused after it was ordered makes a replica that restarts apply later
//! writes twice, and from then on its revisions differ from the others'. So they are refused by a
//! stream whose contents do not matter. Compare-and-set is correct without it.

use super::api::{self, PubAck};
use super::{Nats, NatsError};
use async_nats::{HeaderMap, header};
use bytes::Bytes;
use serde_json::json;
use std::time::Duration;

/// Time for one write. It is also how long a key waits that is deleted and made again at once.
const TURN: Duration = Duration::from_millis(200);
/// A silent leader is not waited for: once re-elected, it may drop as many writes as it has refused.
const TURN_TIMEOUT: Duration = Duration::from_millis(500);

/// Creates the stream if this server needs it, and returns whether it does.
pub async fn prepare(nats: &Nats) -> Result<bool, NatsError> {
    let server = nats.client.server_info();
    if server.cluster.is_none() || !server.version.starts_with("2.9.") {
        return Ok(false);
    }
    let config = json!({
        "subjects": [nats.subject("turns")],
        "max_msgs": 1024,
        "duplicate_window": TURN.as_nanos() as u64,
    });
    nats.ensure_stream(&format!("{}_turns", nats.name), config).await.map(|()| true)
}

/// Takes the turn of this name, and returns false while another writer has it. A failure of this
/// stream delays no write.
pub async fn take(nats: &Nats, name: &str) -> bool {
    let mut headers = HeaderMap::new();
    headers.insert(header::NATS_MESSAGE_ID, name);
    let answer =
        nats.request(nats.subject("turns").to_string(), headers, Bytes::new(), TURN_TIMEOUT);
    let Ok(Some(answer)) = answer.await else { return true };
    !matches!(api::parse(&answer), Ok(Ok(PubAck { duplicate: true, .. })))
}
