//! Retained messages in a cluster. Every node has them all, and keeps the write with the highest stamp.

use crate::codec::QoS;
use crate::model::{BRIDGE_ID_PREFIX, MessageRef};
use crate::routing::RetainedMessage;
use crate::shard::Shard;
use crate::topic::TopicName;
use crate::wal::{ClusterMessage, Record};

const PAGE_BYTES: usize = 256 << 10;

/// A stamp has 52 bits. Below it, a write's rank has its node's number, which breaks a tie.
pub(super) const NODE_BITS: u32 = 12;

pub(super) fn rank(stamp: u64, node: u32) -> u64 {
    stamp << NODE_BITS | u64::from(node) & ((1 << NODE_BITS) - 1)
}

impl Shard {
    /// For the rank of a write, which it notes if so.
    pub(super) fn is_latest(&mut self, topic: TopicName, stamp: u64) -> bool {
        let is_latest = self.inlet.stamps.get(topic.as_bytes()).is_none_or(|&last| last < stamp);
        if is_latest {
            self.inlet.stamps.insert(topic.as_bytes().into(), stamp);
            self.accounting.wal.record(Record::Stamp { topic, stamp });
        }
        is_latest
    }

    pub fn has_stamps(&self) -> bool {
        !self.inlet.stamps.is_empty()
    }

    /// All writes with a stamp up to this one have come.
    pub fn forget_stamps(&mut self, stamp: u64) {
        let stamp = rank(stamp, u32::MAX);
        self.inlet.stamps.retain(|_, other| *other > stamp);
        self.inlet.stamps.shrink_to(2 * self.inlet.stamps.len());
        self.accounting.wal.record(Record::Horizon { stamp });
    }

    /// Retained messages from a topic on, each a `ClusterMessage` with its rank if that still matters, and
    /// the topic to go on from. The first page also has recent removals.
    pub fn page_retained(&self, mut from: Vec<u8>) -> (Vec<u8>, Option<Vec<u8>>) {
        let (retained, mut page) = (self.shared.retained.read(), Vec::new());
        let put = |message: MessageRef, page: &mut Vec<u8>| {
            let stamp = self.inlet.stamps.get(message.topic.as_bytes()).copied().unwrap_or(0);
            if !message.topic.as_bytes().starts_with(BRIDGE_ID_PREFIX.as_bytes()) {
                ClusterMessage { stamp, ..ClusterMessage::new(message) }.encode(page);
            }
        };
        let stamped = self.inlet.stamps.keys().take_while(|_| from.is_empty());
        for topic in
            stamped.map(|topic| TopicName::trusted(topic)).filter(|&topic| !retained.has(topic))
        {
            put(MessageRef::new(topic, &[], QoS::AtMostOnce), &mut page);
        }
        while let Some(RetainedMessage { message, .. }) = retained.first_from(&from) {
            put(message.view(), &mut page);
            from = [message.topic().as_bytes(), &[0]].concat();
            if page.len() >= PAGE_BYTES {
                return (page, Some(from));
            }
        }
        (page, None)
    }

    /// Takes in another node's page. Nobody is sent these: they are not news. Without `replaces`, a
    /// message is kept only where this node knows of no write at all.
    pub fn take_retained(&mut self, mut page: &[u8], replaces: bool) {
        let shared = self.shared.clone();

        while let Some(ClusterMessage { message, stamp, .. }) =
            ClusterMessage::decode(&mut page).filter(|carried| carried.message.is_sound())
        {
            let (topic, mut retained) = (message.topic, shared.retained.write());
            let is_taken = match stamp {
                1.. if replaces => self.is_latest(topic, stamp),
                _ => {
                    !self.inlet.stamps.contains_key(topic.as_bytes())
                        && (replaces || !retained.has(topic))
                }
            };
            if !is_taken {
                continue;
            }
            let (wal, bytes_before) = (&mut self.accounting.wal, retained.bytes());
            if message.payload.is_empty() {
                wal.record(Record::Unretain { topic });
                retained.remove(topic);
            } else {
                let stored = wal.record_message(message, None, true);
                retained.put(RetainedMessage { message: message.to_message(), version: 0, stored });
            }
            wal.note_live(retained.bytes() as isize - bytes_before as isize);
            wal.submit();
        }
        self.sweep_retained();
    }
}
