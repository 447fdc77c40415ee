//! The broker's memory by use, and who holds the most, for the status and the metrics.

use crate::api::{Memory, MemoryHolder};
use crate::broker::BrokerState;
use crate::shard::{self, Command, HolderName};
use std::cmp::Reverse;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const HOLDERS_LISTED: usize = 10;

/// The holders of a shard that is stuck are left out.
const SHARDS_TIMEOUT: Duration = Duration::from_millis(250);

pub async fn describe(broker: &BrokerState) -> Memory {
    let ask = |reply| Command::ListHolders(HOLDERS_LISTED, reply);
    let answers: Vec<_> = broker.shards.iter().map(|shard| shard.ask(ask)).collect();
    let deadline = Instant::now() + SHARDS_TIMEOUT;
    let mut holders = Vec::new();
    for answer in answers {
        holders.extend(timeout_at(deadline, answer).await.into_iter().flatten().flatten());
    }
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    let mut largest = Vec::<shard::MemoryHolder>::new();
    for holder in holders {
        // Each shard with members of a group names it.
        if largest.len() < HOLDERS_LISTED && largest.iter().all(|it| it.name != holder.name) {
            largest.push(holder);
        }
    }
    let uses = broker.memory_by_use();
    Memory {
        budget_bytes: broker.shared.memory_budget_bytes(),
        used_bytes: uses.iter().map(|(_, bytes)| bytes).sum(),
        uses: uses.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect(),
        largest: largest.into_iter().map(describe_holder).collect(),
    }
}

fn describe_holder(holder: shard::MemoryHolder) -> MemoryHolder {
    let (clientid, group) = match holder.name {
        HolderName::Client(id) => (Some(id.as_str().into()), None),
        HolderName::Group(filter) => (None, Some(filter.to_string())),
    };
    MemoryHolder { clientid, group, bytes: holder.bytes as u64 }
}
