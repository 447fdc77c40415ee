//! Deletes the entries below a log's floor, one by one. A purge would be one call, but a 2.9
//! replica that restarts replays it as a purge of everything.

use super::Place;
use crate::cluster::nats::NatsError;
use futures_util::future::try_join_all;
use std::time::Duration;
use tokio::sync::watch;

/// Few, because a server takes all API requests through one queue, those for CONNECTs too.
const AT_ONCE: usize = 32;
/// How many are deleted before the stream is looked at again.
const ROUND: u64 = 4096;
const PAUSE: Duration = Duration::from_secs(1);

pub async fn sweep(place: &Place, mut floors: watch::Receiver<u64>) {
    let mut swept = 1;
    loop {
        let Ok(floor) = floors.wait_for(|&floor| floor > swept).await.map(|floor| *floor) else {
            return;
        };
        match round(place, swept, floor).await {
            Ok(reached) => swept = reached,
            Err(error) => {
                log::debug!("{place} keeps old entries for now: {error}");
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

/// Returns the sequence below which nothing is left.
async fn round(
    Place { nats, stream, .. }: &Place,
    swept: u64,
    floor: u64,
) -> Result<u64, NatsError> {
    let extent = nats.extent(stream).await?;
    if extent.last_seq < floor {
        return Err(NatsError::new("the stream ends below its floor"));
    }
    let first = extent.first_seq.clamp(swept, floor);
    let end = floor.min(first.saturating_add(ROUND));
    for from in (first..end).step_by(AT_ONCE) {
        let batch = (from..end).take(AT_ONCE);
        try_join_all(batch.map(|sequence| nats.delete_message(stream, sequence))).await?;
    }
    Ok(end)
}
