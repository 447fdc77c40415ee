//! Messages on their way out of a shard, to the nodes that want them.
//!
//! One that is acknowledged or retained is logged here first, and stays unsettled until each of
//! those nodes has logged it. Recovery sends it again, and a node that has had it knows it by its id.

use super::{Flag, FlagChange, Turn, Up, Uplink, Want};
use crate::codec::QoS;
use crate::model::StoredId;
use crate::model::{Epoch, MessageBuf, MessageRef, SHARDS_MAX};
use crate::shard::Shard;
use crate::shard::publish::{Published, RetainedFull, Source};
use crate::topic::TopicName;
use crate::wal::Unsettled;
use crate::wal::{ClusterMessage, LogWriter, Record, RoutingInfo};
use std::mem;
use std::sync::Arc;

/// A shard logs what it sends out in two lanes of their own, this far above its number.
const PUBLISHED_LANES: u64 = 2 * SHARDS_MAX as u64;
/// Here a body has a group's filter for its topic, and the message for that group as its payload.
const GROUP_LANES: u64 = 3 * SHARDS_MAX as u64;

pub struct Outlet {
    pub uplink: Arc<Uplink>,
    pub turn: Turn,
    /// By session: the epoch of its claim.
    pub(super) claimed: Vec<Epoch>,
}

impl Outlet {
    pub fn new(uplink: Arc<Uplink>) -> Self {
        Self { uplink, turn: Turn::default(), claimed: Vec::new() }
    }

    pub fn want(&mut self, filter: &Arc<str>, holders: i32, connected: i32) {
        self.turn.wants.push(Want { filter: filter.clone(), holders, connected });
    }

    pub fn flag(&mut self, flag: Flag, filter: &Arc<str>, change: i32) {
        if change != 0 {
            self.turn.flags.push(FlagChange { flag, filter: filter.clone(), change });
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.uplink.room_bytes() < self.turn.messages.len() as isize
    }

    /// The journal has been committed.
    pub fn end_turn(&mut self, logged: bool) {
        self.turn.logged |= logged;
        let Turn { messages, wants, flags, then, ended, orphans, farewell, .. } = &self.turn;
        let changes = wants.len() + flags.len() + ended.len() + orphans.len();
        if messages.len() + then.len() + changes > 0 || *farewell {
            self.uplink.count_bytes(messages.len() as isize);
            self.uplink.send(Up::Turn(mem::take(&mut self.turn)));
        }
    }

    /// For a message that this node has no member of the group for.
    pub(super) fn send_to_group(&mut self, wal: &mut LogWriter, filter: &str, message: MessageRef) {
        let id = (message.qos > QoS::AtMostOnce).then(|| {
            let (topic, inner) = (TopicName::trusted(filter.as_bytes()), message.to_message());
            let body = MessageRef::new(topic, inner.bytes(), message.qos);
            log(wal, GROUP_LANES, body, RoutingInfo::default())
        });
        self.carry_to_group(id.flatten(), filter, message);
    }

    fn carry_to_group(&mut self, id: Option<StoredId>, filter: &str, message: MessageRef) {
        let mut groups = Vec::new();
        ClusterMessage::put_group(&mut groups, filter);
        ClusterMessage { id, ordinary: false, groups: &groups, ..ClusterMessage::new(message) }
            .encode(&mut self.turn.messages);
    }

    pub(super) fn has_logged(id: StoredId) -> bool {
        id.lane() >= PUBLISHED_LANES
    }

    pub(super) fn send_again(&mut self, unsettled: &Unsettled, body: &MessageBuf) {
        let (id, RoutingInfo { source, version: stamp }, body) =
            (Some(unsettled.id), unsettled.routing, body.view());
        if unsettled.id.lane() < GROUP_LANES {
            ClusterMessage { id, stamp, source, ..ClusterMessage::new(body) }
                .encode(&mut self.turn.messages);
        } else if let Some(message) = MessageRef::decode(body.payload) {
            self.carry_to_group(id, body.topic.as_str(), message);
        }
    }
}

fn log(
    wal: &mut LogWriter,
    lanes: u64,
    body: MessageRef,
    routing: RoutingInfo,
) -> Option<StoredId> {
    let own = wal.new_id();
    let id = StoredId::new(lanes + own.lane(), own.counter())?;
    wal.record(Record::Message { id, routing: Some(routing), retained: false, body });
    Some(id)
}

impl Shard {
    /// What `publish` is in a cluster.
    #[inline(never)]
    pub(in crate::shard) fn send_out(
        &mut self,
        message: MessageRef,
        source: Option<Source>,
    ) -> Result<Published, RetainedFull> {
        let is_refusable = source.is_some() && message.qos > QoS::AtMostOnce;
        if message.retain && is_refusable && !message.payload.is_empty() {
            let limit = self.settings.limits.retained_bytes.0;
            if !self.shared.retained.read().has_room(&message.to_message(), limit) {
                return Err(RetainedFull);
            }
        }
        let (wal, outlet) =
            (&mut self.accounting.wal, self.outlet.as_mut().expect("the caller has looked"));
        if let Some(Source { session, accepted: Some(id) }) = source {
            wal.record(Record::Accepted { session, id });
        }
        let mut carried = ClusterMessage {
            source: source.map(|source| source.session),
            ..ClusterMessage::new(message)
        };
        if message.retain {
            carried.stamp = outlet.uplink.stamps.next(self.now.wall_us);
        }
        // A will at QoS 0 is logged too, or a crash could take it along with the record that it went out.
        let logged = message.qos > QoS::AtMostOnce || message.retain || source.is_none();
        if logged {
            let routing = RoutingInfo { source: carried.source, version: carried.stamp };
            carried.id = log(wal, PUBLISHED_LANES, message, routing);
        }
        carried.encode(&mut outlet.turn.messages);
        self.work += 96 + message.payload.len();
        let logged = logged || source.is_some_and(|source| source.accepted.is_some());
        Ok(Published { matched: true, logged, congested: outlet.is_full() })
    }

    /// Has the cluster's thread call `then` once all that this shard has done is logged and sent.
    /// A halted shard drops it.
    pub fn when_released(&mut self, then: impl FnOnce() + Send + 'static) {
        if let Some(outlet) = &mut self.outlet {
            outlet.turn.then.push(Box::new(then));
        }
    }
}
