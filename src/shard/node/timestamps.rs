//! Retained messages in a cluster. Every node has them all, and the last writer wins, by a hybrid
//! logical clock.

use super::Ingress;
use crate::codec::QoS;
use crate::model::MessageRef;
use crate::routing::RetainedMessage;
use crate::shard::cluster::RetainedPage;
use crate::shard::context::Context;
use crate::shard::router::{change_retained, put_retained, remove_retained, sweep_retained};
use crate::topic::TopicName;
use crate::wal::{ClusterMessage, Record, Recovered};
use ahash::HashMap;
use std::mem;

const PAGE_BYTES: usize = 256 << 10;

/// A timestamp has 52 bits. Below it, a write's rank has its node's number, which breaks a tie.
const NODE_BITS: u32 = 12;

/// In a page, in place of the rank of a write that no older one can follow any more.
const NO_RANK: u64 = 0;

/// By topic, the ranks of the retained writes that an older one could still follow.
#[derive(Default)]
pub(super) struct Timestamps(HashMap<Box<[u8]>, u64>);

pub(super) fn rank(timestamp: u64, node: u32) -> u64 {
    timestamp << NODE_BITS | u64::from(node) & ((1 << NODE_BITS) - 1)
}

/// Returns the highest epoch or timestamp that a log may hold.
pub fn highest_timestamp(log: &Recovered) -> u64 {
    let epochs = log.sessions.iter().map(|(_, session)| session.epoch.0);
    let timestamps = log.stamps.values().map(|rank| rank >> NODE_BITS);
    epochs.chain(timestamps).fold(log.last_retained_version.max(log.epoch_ceiling.0), u64::max)
}

impl Timestamps {
    pub fn recover(log: &mut Recovered) -> Self {
        Self(mem::take(&mut log.stamps))
    }

    /// Notes and logs the rank of a write if it is the topic's highest, and returns whether it is.
    pub fn advance(&mut self, cx: &mut Context, topic: TopicName, rank: u64) -> bool {
        let is_latest = self.0.get(topic.as_bytes()).is_none_or(|&last| last < rank);
        if is_latest {
            self.0.insert(topic.as_bytes().into(), rank);
            cx.accounting.wal.record(Record::Stamp { topic, stamp: rank });
        }
        is_latest
    }
}

impl Ingress {
    pub fn has_timestamps(&self) -> bool {
        !self.timestamps.0.is_empty()
    }

    /// Forgets the timestamps up to this one, all of whose writes have come.
    pub fn forget_timestamps(&mut self, cx: &mut Context, timestamp: u64) {
        let horizon = rank(timestamp, u32::MAX);
        let ranks = &mut self.timestamps.0;
        ranks.retain(|_, rank| *rank > horizon);
        ranks.shrink_to(2 * ranks.len());
        cx.accounting.wal.record(Record::Horizon { stamp: horizon });
    }

    /// Returns retained messages from a topic on, each with its rank if that still matters.
    pub fn export_retained(&self, cx: &Context, mut from: Vec<u8>) -> RetainedPage {
        let index = cx.shared.retained.read();
        let ranks = &self.timestamps.0;
        let mut messages = Vec::new();
        let put = |message: MessageRef, page: &mut Vec<u8>| {
            let stamp = ranks.get(message.topic.as_bytes()).copied().unwrap_or(NO_RANK);
            ClusterMessage { stamp, ..ClusterMessage::new(message) }.encode(page);
        };
        if from.is_empty() {
            let topics = ranks.keys().map(|topic| TopicName::trusted(topic));
            for removed in topics.filter(|&topic| !index.has(topic)) {
                put(MessageRef::new(removed, &[], QoS::AtMostOnce), &mut messages);
            }
        }
        while let Some(RetainedMessage { message, .. }) = index.first_from(&from) {
            put(message.view(), &mut messages);
            from = [message.topic().as_bytes(), &[0]].concat();
            if messages.len() >= PAGE_BYTES {
                return RetainedPage { messages, next: Some(from) };
            }
        }
        RetainedPage { messages, next: None }
    }

    /// Takes in another node's page. No subscriber is sent these, since they are not new. Without
    /// `replaces`, a message is kept only where this node knows of no write at all.
    pub fn import_retained(&mut self, cx: &mut Context, mut page: &[u8], replaces: bool) {
        while let Some(ClusterMessage { message, stamp: rank, .. }) =
            ClusterMessage::decode(&mut page).filter(|it| it.message.is_sound())
        {
            let topic = message.topic;
            change_retained(cx, |cx, index| {
                let is_taken = if replaces && rank != NO_RANK {
                    self.timestamps.advance(cx, topic, rank)
                } else {
                    !self.timestamps.0.contains_key(topic.as_bytes())
                        && (replaces || !index.has(topic))
                };
                if is_taken && message.payload.is_empty() {
                    remove_retained(cx, index, topic);
                } else if is_taken {
                    put_retained(cx, index, message.to_message(), 0);
                }
            });
        }
        sweep_retained(cx);
    }
}
