//! Messages from all nodes, which the first shard takes in as a single broker's shard would publish
//! them. With each that it logs, it logs that it has had it.

use super::catch::Catchers;
use super::pen::Pen;
use super::retained::rank;
use crate::codec::QoS;
use crate::model::{ShardId, StoredId};
use crate::routing::Route;
use crate::shard::deliver::Outgoing;
use crate::shard::{Call, SHARE_OF_TURN, Shard};
use crate::topic::first_disallowed;
use crate::wal::{ClusterMessage, Record};

use ahash::HashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a turn takes in. One subscriber can be sent that much without a queue.
const TURN_BYTES: usize = 48 << 10;

/// Its queue is bounded by what the senders may have unconfirmed.
#[derive(Default)]
pub struct Inlet {
    queue: VecDeque<Inbound>,
    /// Another shard is taking in a session, which is to get all later messages.
    pub(super) is_held: bool,
    work_this_turn: usize,
    bytes_this_turn: usize,
    messages: u64,
    /// By node and lane.
    pub(super) marks: HashMap<(u32, u64), Mark>,
    /// By topic, the ranks of the retained writes that an older one could still follow.
    pub(super) stamps: HashMap<Box<[u8]>, u64>,
    pub(super) catchers: Catchers,
    /// By the filter of their group.
    pub(super) pens: HashMap<Arc<str>, Pen>,
}

/// The last message that has come by one lane of one node.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub up_to: StoredId,
    pub is_logged: bool,
}

enum Inbound {
    Messages { from: u32, bytes: Vec<u8>, offset: usize },
    Call(Call),
}

impl Inlet {
    pub fn begin_turn(&mut self) {
        (self.work_this_turn, self.bytes_this_turn) = (0, 0);
    }

    fn has_room(&self) -> bool {
        self.work_this_turn < SHARE_OF_TURN && self.bytes_this_turn < TURN_BYTES
    }

    /// False if it has come before.
    #[inline]
    pub(super) fn advance(&mut self, from: u32, id: StoredId) -> bool {
        let (key, mark) = ((from, id.lane()), Mark { up_to: id, is_logged: false });
        let is_new = self.marks.get(&key).is_none_or(|old| old.up_to < id);
        if is_new {
            self.marks.insert(key, mark);
        }
        is_new
    }
}

impl Shard {
    /// `bytes` holds `ClusterMessage` messages from `offset` on.
    pub fn take_in(&mut self, from: u32, bytes: Vec<u8>, offset: usize) {
        self.inlet.queue.push_back(Inbound::Messages { from, bytes, offset });
        self.work_inlet();
    }

    /// How many messages it has taken in since the last call.
    pub fn count_taken_in(&mut self) -> u64 {
        std::mem::take(&mut self.inlet.messages)
    }

    /// Has shard `to` run `call` behind the messages that have come so far, and ahead of later ones.
    pub fn in_order(&mut self, to: ShardId, call: impl FnOnce(&mut Self) + Send + 'static) {
        self.inlet.queue.push_back(Inbound::Call(Box::new(move |shard| shard.pass_on(to, call))));
        self.work_inlet();
    }

    pub(in crate::shard) fn pass_on(
        &mut self,
        to: ShardId,
        call: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        if to == self.id { call(self) } else { self.links.post_call(to, Box::new(call)) }
    }

    #[inline]
    pub(in crate::shard) fn inlet_is_due(&self) -> bool {
        !self.inlet.queue.is_empty()
            && !self.inlet.is_held
            && !self.links.is_congested()
            && !self.accounting.wal.lacks_credit()
    }

    #[inline]
    pub(in crate::shard) fn inlet_awaits_store(&self) -> bool {
        !self.inlet.queue.is_empty() && self.accounting.wal.lacks_credit()
    }

    pub(in crate::shard) fn work_inlet(&mut self) {
        while self.inlet_is_due() && self.inlet.has_room() {
            let start = self.work;
            match self.inlet.queue.pop_front() {
                Some(Inbound::Messages { from, bytes, offset }) => {
                    let left = self.take_messages(from, &bytes[offset..]);
                    self.inlet.bytes_this_turn += bytes.len() - offset - left;
                    if left > 0 {
                        let offset = bytes.len() - left;
                        self.inlet.queue.push_front(Inbound::Messages { from, bytes, offset });
                    }
                }
                Some(Inbound::Call(call)) => call(self),
                None => {}
            }
            self.inlet.work_this_turn += self.work - start;
        }
    }

    /// Returns how many bytes it has left for later.
    fn take_messages(&mut self, from: u32, mut rest: &[u8]) -> usize {
        let share = self.work + SHARE_OF_TURN;
        let for_later = rest.len().saturating_sub(TURN_BYTES - self.inlet.bytes_this_turn);
        while rest.len() > for_later && self.work < share && !self.links.is_congested() {
            let Some(carried) =
                ClusterMessage::decode(&mut rest).filter(|carried| carried.message.is_sound())
            else {
                log::error!(
                    "node number {from} has sent {} bytes that are no messages",
                    rest.len()
                );
                rest = &[];
                break;
            };
            (self.work, self.inlet.messages) = (self.work + 96, self.inlet.messages + 1);
            match self.disallowed_text(&carried.message) {
                None => self.take_carried(from, &carried),
                Some(_) => self.take_disallowed(from, &carried),
            }
            self.accounting.wal.boundary();
        }
        self.flush_burst();

        rest.len()
    }

    #[inline(always)]
    fn take_carried(&mut self, from: u32, carried: &ClusterMessage) {
        let mut out = Outgoing::new(carried.message);
        out.routing.source = carried.source;
        if carried.id.is_some_and(|id| !self.inlet.advance(from, id)) {
            return;
        }
        if carried.id.is_some() && carried.ordinary {
            self.inlet.catchers.catch(from, carried);
        }
        let is_plain = carried.ordinary && carried.groups.is_empty() && !carried.message.retain;
        let is_done = is_plain
            && self.with_route(
                carried.message.topic,
                #[inline(always)]
                |shard, route| {
                    if route.groups.is_empty() {
                        if route.durable && carried.message.qos > QoS::AtMostOnce {
                            shard.log_mark(from, carried.id);
                        }
                        shard.dispatch(&mut out, None, route);
                    }
                    route.groups.is_empty()
                },
            );
        if !is_done {
            self.take_addressed(from, carried, &mut out);
        }
    }

    /// One whose topic is disallowed reaches no subscriber, and still changes the retained messages,
    /// which have to stay the same on all nodes.
    #[cold]
    fn take_disallowed(&mut self, from: u32, carried: &ClusterMessage) {
        let ClusterMessage { message, id, stamp, ordinary, .. } = *carried;
        let is_removal = message.retain && message.payload.is_empty();
        let is_withheld = is_removal && first_disallowed(message.topic.as_bytes()).is_some();
        if !is_withheld && let Some(rest) = self.salvage(&message) {
            return self.take_carried(from, &ClusterMessage { message: rest.view(), ..*carried });
        }
        if id.is_some_and(|id| !self.inlet.advance(from, id)) || !(ordinary && message.retain) {
            return;
        }
        self.log_mark(from, id);
        if self.is_latest(message.topic, rank(stamp, from)) {
            let _ = self.retain(&mut Outgoing::new(message), None, &[]);
        }
    }

    /// For a message that is retained, or that some groups here are to get and others not.
    #[inline(never)]
    fn take_addressed(&mut self, from: u32, carried: &ClusterMessage, out: &mut Outgoing) {
        self.flush_burst();
        self.log_mark(from, carried.id);
        let topic = carried.message.topic;
        let is_named = |filter: &str| carried.group_filters().any(|named| named == filter);
        let groups = self.with_route(topic, |_, route| route.groups.clone());
        let (mut named, others): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|route| is_named(&route.group.filter));
        for filter in carried.group_filters() {
            if let Some(outlet) = self
                .outlet
                .as_mut()
                .filter(|_| named.iter().all(|route| *route.group.filter != *filter))
            {
                outlet.send_to_group(&mut self.accounting.wal, filter, carried.message);
            }
        }
        if !carried.ordinary {
            return named.iter().for_each(|route| self.push_backlog(&route.group, out));
        }
        let passed_over: SmallVec<[_; 4]> = others.iter().map(|route| route.group.id).collect();
        if carried.message.retain && self.is_latest(topic, rank(carried.stamp, from)) {
            let _ = self.retain(out, None, &passed_over);
        }
        let penned: Vec<_> = named
            .extract_if(.., |route| self.inlet.pens.contains_key(&route.group.filter))
            .collect();
        self.with_route(topic, |shard, route| {
            let route = Route {
                groups: named,
                local: route.local.clone(),
                remote: route.remote.clone(),
                durable: route.durable,
            };
            if out.stored.is_none() && route.durable && out.message.qos > QoS::AtMostOnce {
                shard.log_message(out, None, true, false, &passed_over);
            }
            shard.dispatch(out, None, &route);
        });
        penned.iter().for_each(|route| self.put_in_pen(&route.group, out));
    }

    #[inline]
    fn log_mark(&mut self, node: u32, id: Option<StoredId>) {
        let Some(up_to) = id else { return };
        self.accounting.wal.record(Record::Heard { node, up_to });
        self.inlet.marks.insert((node, up_to.lane()), Mark { up_to, is_logged: true });
    }
}
