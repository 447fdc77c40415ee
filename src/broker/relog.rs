//! Makes the shards log their state again when a compaction has found damage.

use crate::reactor::ShardHandle;
use crate::shard::{Command, Cursor};
use crate::store::{Damage, Relog};
use oneshot::RecvError;
use std::sync::Arc;

pub fn through(shards: Arc<[ShardHandle]>) -> Relog {
    Box::new(move |damage| relog(&shards, damage).is_ok())
}

/// Fails if a shard has stopped.
fn relog(shards: &[ShardHandle], damage: Damage) -> Result<(), RecvError> {
    for shard in shards {
        let mut next = Some(Cursor::default());
        while let Some(from) = next {
            next = shard.ask(|reply| Command::RelogSessions(from, reply)).recv()?;
        }
    }
    let readable = Arc::new(damage.readable);
    let mut next = Some(Vec::new());
    while let Some(from) = next {
        let readable = readable.clone();
        next = shards[0].ask(|reply| Command::RelogRetained { from, readable, reply }).recv()?;
    }
    Ok(())
}
