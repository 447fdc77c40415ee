//! Has the shards log their state again when a compaction has met damage.

use crate::reactor::ShardHandle;
use crate::shard::Shard;
use crate::store::{Damage, Relog};
use std::sync::Arc;

pub fn through(shards: Arc<[ShardHandle]>) -> Relog {
    Box::new(move |damage| relog(&shards, damage).is_some())
}

/// `None` if a shard has stopped.
fn relog(shards: &[ShardHandle], damage: Damage) -> Option<()> {
    for address in shards {
        let mut next = Some(0);
        while let Some(from) = next {
            next = ask(address, move |shard| shard.relog_sessions(from))?;
        }
    }
    let readable = Arc::new(damage.readable);
    let mut next = Some(Vec::new());
    while let Some(from) = next {
        let readable = readable.clone();
        let page =
            move |shard: &mut Shard| shard.relog_retained(from, |id| readable.contains(id.get()));
        next = ask(&shards[0], page)?;
    }
    Some(())
}

fn ask<T: Send + 'static>(
    address: &ShardHandle,
    call: impl FnOnce(&mut Shard) -> T + Send + 'static,
) -> Option<T> {
    let (answer, answered) = crossbeam_channel::bounded(1);
    address.call(move |shard| drop(answer.send(call(shard))));
    answered.recv().ok()
}
