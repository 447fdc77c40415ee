//! Routes messages from all nodes as a single broker's shard would publish them. With each that it
//! logs, it logs that it has had it.

use super::Ingress;
use super::buffers::ImportBuffers;
use super::ingress::SharedIngress;
use crate::codec::QoS;
use crate::model::{MessageBuf, MessageRef};
use crate::routing::Route;
use crate::shard::cluster::PacketPart;
use crate::shard::connections::Connections;
use crate::shard::context::{Context, Share};
use crate::shard::outgoing::{MESSAGE_WORK, Outgoing};
use crate::shard::router::{Router, log_message, retain_ranked};
use crate::shard::sessions::Sessions;
use crate::shard::text::{disallowed_in_message, salvage};
use crate::topic::first_disallowed;
use crate::wal::{ClusterMessage, Rank};
use smallvec::SmallVec;

/// What it takes to route one node's messages.
struct Receiver<'a> {
    cx: &'a mut Context,
    connections: &'a mut Connections,
    sessions: &'a mut Sessions,
    router: &'a mut Router,
    shared: &'a SharedIngress,
    buffers: &'a ImportBuffers,
    from: u32,
}

impl Ingress {
    /// Routes as many of the messages as this turn has room for, and puts the rest back.
    pub fn receive(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        router: &mut Router,
        mut part: PacketPart,
        share: Share,
    ) {
        let room_bytes = self.bytes_left();
        let from = part.from;
        let shared = &*self.shared;
        let buffers = &*shared.buffers.read();
        let mut receiver = Receiver { cx, connections, sessions, router, shared, buffers, from };
        let mut count = 0;
        let mut bytes = 0;
        self.awaited_topic = None;
        while let Some(section) = part.sections.front_mut()
            && bytes < room_bytes
            && !(receiver.cx.work.has_spent(share) || receiver.cx.links.is_congested())
        {
            let mut rest = &part.packet[section.clone()];
            let Some(received) =
                ClusterMessage::decode(&mut rest).filter(|it| it.message.is_sound())
            else {
                log::error!(
                    "node number {from} has sent {} bytes that are no messages",
                    section.len()
                );
                part.sections.pop_front();
                continue;
            };
            let cx = &*receiver.cx;
            if received.message.retain && cx.shared.shards() > 1 {
                let topic = cx.shared.hash_topic(received.message.topic);
                if !shared.topic_turns.acquire(topic, cx.id, &mut self.this_turn.topics) {
                    self.awaited_topic = Some(topic);
                    break;
                }
            }
            receiver.receive(&received);
            count += 1;
            bytes += section.len() - rest.len();
            section.start = section.end - rest.len();
            if rest.is_empty() {
                part.sections.pop_front();
            }
        }
        router.flush(cx, connections, sessions);
        cx.cluster.count_received(from, count);
        self.bytes_this_turn += bytes;
        if part.sections.is_empty() {
            self.this_turn.parts += 1;
        } else {
            self.queue.push_front(part);
        }
    }
}

impl Receiver<'_> {
    #[inline(always)]
    fn receive(&mut self, received: &ClusterMessage) {
        self.cx.work.add(MESSAGE_WORK);
        let is_new = |id| self.shared.marks.of(self.from, id).advance(self.from, id);
        if received.id.is_none_or(is_new) {
            if disallowed_in_message(self.cx, &received.message).is_none() {
                self.route(received);
            } else {
                self.route_disallowed(received);
            }
        }
        self.cx.accounting.wal.boundary();
    }

    #[inline(always)]
    fn route(&mut self, received: &ClusterMessage) {
        if let Some(id) = received.id.filter(|_| received.ordinary) {
            self.buffers.add(self.from, id, &received.message);
        }
        if received.ordinary && received.groups.is_empty() && !received.message.retain {
            let Self { cx, connections, sessions, router, shared, from, .. } = self;
            let (route, dispatcher) = router.route_for_dispatch(cx, received.message.topic);
            if route.groups.is_empty() {
                if route.durable && received.message.qos > QoS::AtMostOnce {
                    shared.marks.log(*from, received.id, &mut cx.accounting.wal);
                }
                let out = &mut outgoing(received);
                dispatcher.dispatch(cx, connections, sessions, out, None, route);
                return;
            }
        }
        self.route_addressed(received);
    }

    /// A message whose topic is disallowed reaches no subscriber, and still changes the retained
    /// messages, on which all nodes have to agree.
    #[cold]
    fn route_disallowed(&mut self, received: &ClusterMessage) {
        let ClusterMessage { message, id, stamp, ordinary, .. } = *received;
        let is_removal = message.retain && message.payload.is_empty();
        let is_withheld = is_removal && first_disallowed(message.topic.as_bytes()).is_some();
        if !is_withheld && let Some(rest) = salvage(self.cx, &message) {
            self.route(&ClusterMessage { message: rest.view(), ..*received });
        } else if ordinary && message.retain {
            self.shared.marks.log(self.from, id, &mut self.cx.accounting.wal);
            retain_ranked(self.cx, &mut outgoing(received), Rank::new(stamp, self.from), &[]);
        }
    }

    /// Routes a message that is retained, or that some groups here are to get and others not.
    #[inline(never)]
    fn route_addressed(&mut self, received: &ClusterMessage) {
        let Self { cx, connections, sessions, router, shared, from, .. } = self;
        router.flush(cx, connections, sessions);
        shared.marks.log(*from, received.id, &mut cx.accounting.wal);
        let out = &mut outgoing(received);
        let topic = received.message.topic;
        let is_named = |filter: &str| received.group_filters().any(|named| named == filter);
        let groups = router.route(cx, topic).groups.iter().cloned();
        let (mut named, others): (Vec<_>, Vec<_>) =
            groups.partition(|it| is_named(&it.group.filter));
        for filter in received.group_filters() {
            if named.iter().all(|route| *route.group.filter != *filter) {
                cx.cluster.send_to_group(filter, received.message, &mut cx.accounting.wal);
            }
        }
        if !received.ordinary {
            for route in &named {
                router.groups().push_backlog(cx, sessions, &route.group, out);
            }
            return;
        }
        let passed_over: SmallVec<[_; 4]> = others.iter().map(|route| route.group.id).collect();
        let is_overtaken = received.message.retain
            && !retain_ranked(cx, out, Rank::new(received.stamp, *from), &passed_over);
        let held_groups = shared.held_groups.read();
        let held: Vec<_> = named.extract_if(.., |it| held_groups.holds(&it.group.filter)).collect();
        let (route, dispatcher) = router.route_for_dispatch(cx, topic);
        let route = Route { groups: named, ..route.clone() };
        if out.stored.is_none() && route.durable && out.message.qos > QoS::AtMostOnce {
            log_message(cx, out, false, &passed_over);
        }
        dispatcher.dispatch(cx, connections, sessions, out, None, &route);
        for route in &held {
            held_groups.add(cx, sessions, router.groups(), &route.group, out);
        }
        drop(held_groups);
        // Subscribers are to end on the topic's retained value.
        if is_overtaken && let Some(repeat) = repeat_of_latest(cx, &received.message) {
            if let Some(id) = received.id {
                self.buffers.add(self.from, id, &repeat.view());
            }
            self.deliver_outside_groups(repeat.view());
        }
    }

    #[cold]
    fn deliver_outside_groups(&mut self, message: MessageRef) {
        let Self { cx, connections, sessions, router, .. } = self;
        router.flush(cx, connections, sessions);
        let out = &mut Outgoing::new(message);
        let (route, dispatcher) = router.route_for_dispatch(cx, message.topic);
        let passed_over: SmallVec<[_; 4]> = route.groups.iter().map(|it| it.group.id).collect();
        let route = Route { groups: Vec::new(), ..route.clone() };
        if route.durable && message.qos > QoS::AtMostOnce {
            log_message(cx, out, false, &passed_over);
        }
        dispatcher.dispatch(cx, connections, sessions, out, None, &route);
    }
}

/// Returns the retained write that has overtaken this one, as a repeat, unless the two say the same.
#[cold]
fn repeat_of_latest(cx: &Context, overtaken: &MessageRef) -> Option<MessageBuf> {
    let topic = overtaken.topic;
    let held = cx.shared.retained.read().get(topic).map(|it| it.message.clone());
    let removal = MessageRef { retain: true, ..MessageRef::new(topic, &[], overtaken.qos) };
    let latest = held.as_ref().map_or(removal, MessageBuf::view);
    let qos = latest.qos.max(overtaken.qos).min(QoS::AtLeastOnce);
    (latest.payload != overtaken.payload).then(|| MessageRef { qos, ..latest }.to_message())
}

#[inline(always)]
fn outgoing<'a>(received: &ClusterMessage<'a>) -> Outgoing<'a> {
    let mut out = Outgoing::new(received.message);
    out.routing.source = received.source;
    out
}
