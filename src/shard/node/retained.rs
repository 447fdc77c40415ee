//! Retained messages in a cluster. Each is held by the node that it was published to, and the last writer
//! wins, by a hybrid logical clock. `routing/retained/recent.rs` explains the copies on other nodes.

use crate::model::{Epoch, MessageBuf};
use crate::routing::{Provenance, RetainedMessage};
use crate::shard::context::Context;
use crate::shard::router::{change_retained, put_retained, remove_retained, sweep_retained};
use crate::topic::TopicName;
use crate::wal::{Rank, Record, Recovered};

/// How many recent writes one step forgets.
const FORGET_WRITES: usize = 2048;

/// Returns the highest epoch or timestamp that a log may hold.
pub fn highest_timestamp(log: &Recovered) -> u64 {
    let epochs = log.sessions.iter().map(|(_, session)| session.epoch.0);
    let timestamps = log.stamps.values().map(|&rank| Rank(rank).timestamp());
    epochs.chain(timestamps).fold(log.last_retained_version.max(log.epoch_ceiling.0), u64::max)
}

/// Forgets some of the writes up to a timestamp, which all `nodes` have had, and drops their copies.
/// Returns whether there may be more.
pub fn forget_writes(cx: &mut Context, timestamp: u64, nodes: &[u32]) -> bool {
    let horizon = Rank::last_at(timestamp);
    change_retained(cx, |cx, index| {
        let wal = &mut cx.accounting.wal;
        wal.record(Record::Ceiling { epoch: Epoch(timestamp), counter: 0, version: 0 });
        // First: a recent write without its copy would pass for a removal.
        wal.record(Record::Horizon { stamp: horizon.0 });
        for _ in 0..FORGET_WRITES {
            let Some((rank, topic)) = index.forget_write(horizon) else { return false };
            let topic = TopicName::trusted(&topic);
            let Some(copy) = index.get(topic).filter(|it| it.provenance.is_copy()) else {
                continue;
            };
            if nodes.iter().any(|&node| rank.is_from(node)) {
                remove_retained(cx, index, topic);
            } else {
                // Its node has left, so this may be the only copy.
                let provenance = Provenance::own(rank.timestamp());
                index.put(RetainedMessage { provenance, ..copy.clone() });
            }
        }
        true
    })
}

/// Takes over messages from a node that is leaving, unless this one knows of a write of their topics.
/// No subscriber is sent them, since they are not new.
pub fn adopt_retained(cx: &mut Context, messages: Vec<RetainedMessage>) {
    change_retained(cx, |cx, index| {
        for held in messages {
            let topic = held.message.topic();
            if !(index.is_recent(topic) || index.has(topic)) {
                put_retained(cx, index, RetainedMessage { version: 0, ..held });
            }
        }
    });
    sweep_retained(cx);
}

/// Removes what this node has brought into the cluster under the topics of these messages.
pub fn yield_retained(cx: &mut Context, theirs: &[MessageBuf]) {
    change_retained(cx, |cx, index| {
        for topic in theirs.iter().map(MessageBuf::topic) {
            if index.has(topic) && !index.is_recent(topic) {
                remove_retained(cx, index, topic);
            }
        }
    });
}
