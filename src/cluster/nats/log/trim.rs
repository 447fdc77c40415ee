//! Deletes the entries below a log's floor, one by one. A purge would be one call, but a 2.9
//! replica that restarts replays it as a purge of everything.

use super::LogStream;
use crate::cluster::nats::NatsError;
use futures_util::future::try_join_all;
use std::time::Duration;
use tokio::sync::watch;

/// Few, because a server takes all API requests through one queue, those for CONNECTs too.
const AT_ONCE: usize = 32;
/// How many are deleted before the stream is looked at again.
const ROUND: u64 = 4096;
const PAUSE: Duration = Duration::from_secs(1);

pub async fn trim(log_stream: &LogStream, mut floors: watch::Receiver<u64>) {
    let mut trimmed = 1;
    loop {
        let Ok(floor) = floors.wait_for(|&floor| floor > trimmed).await.map(|floor| *floor) else {
            return;
        };
        match round(log_stream, trimmed, floor).await {
            Ok(reached) => trimmed = reached,
            Err(error) => {
                log::debug!("{log_stream} keeps old entries for now: {error}");
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

/// Deletes some entries, and returns the sequence below which none is left.
async fn round(
    LogStream { nats, stream, .. }: &LogStream,
    trimmed: u64,
    floor: u64,
) -> Result<u64, NatsError> {
    let stream_state = nats.stream_state(stream).await?;
    if stream_state.last_seq < floor {
        return Err(NatsError::EndsBelowFloor);
    }
    let first = stream_state.first_seq.clamp(trimmed, floor);
    let end = floor.min(first.saturating_add(ROUND));
    for from in (first..end).step_by(AT_ONCE) {
        let batch = (from..end).take(AT_ONCE);
        try_join_all(batch.map(|sequence| nats.delete_message(stream, sequence))).await?;
    }
    Ok(end)
}
