//! Routes messages from all nodes as a single broker's shard would publish them. With each that it
//! logs, it logs that it has had it.

use super::Ingress;
use super::ingress::{Inbound, Messages};
use crate::codec::QoS;
use crate::model::{MessageBuf, MessageRef};
use crate::routing::Route;
use crate::shard::connections::Connections;
use crate::shard::context::{Context, Share};
use crate::shard::outgoing::{MESSAGE_WORK, Outgoing};
use crate::shard::router::{Router, log_message, retain_ranked};
use crate::shard::sessions::Sessions;
use crate::shard::text::{disallowed_in_message, salvage};
use crate::topic::first_disallowed;
use crate::wal::{ClusterMessage, Rank};
use smallvec::SmallVec;

impl Ingress {
    /// Routes as many of the messages as this turn has room for, and puts the rest back.
    pub fn receive(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        router: &mut Router,
        mut messages: Messages,
        share: Share,
    ) {
        let from = messages.from;
        let mut rest = &messages.bytes[messages.offset..];
        let for_later = rest.len().saturating_sub(self.bytes_left());
        while rest.len() > for_later && !cx.work.has_spent(share) && !cx.links.is_congested() {
            let Some(received) =
                ClusterMessage::decode(&mut rest).filter(|it| it.message.is_sound())
            else {
                log::error!(
                    "node number {from} has sent {} bytes that are no messages",
                    rest.len()
                );
                rest = &[];
                break;
            };
            cx.work.add(MESSAGE_WORK);
            messages.count += 1;
            if disallowed_in_message(cx, &received.message).is_none() {
                self.receive_one(cx, connections, sessions, router, from, &received);
            } else {
                self.receive_disallowed(cx, connections, sessions, router, from, &received);
            }
            cx.accounting.wal.boundary();
        }
        router.flush(cx, connections, sessions);
        let offset = messages.bytes.len() - rest.len();
        self.bytes_this_turn += offset - messages.offset;
        if offset == messages.bytes.len() {
            cx.cluster.reply(messages.reply, messages.count);
        } else {
            self.queue.push_front(Inbound::Messages(Messages { offset, ..messages }));
        }
    }

    #[inline(always)]
    fn receive_one(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        router: &mut Router,
        from: u32,
        received: &ClusterMessage,
    ) {
        if let Some(id) = received.id {
            if !self.marks.advance(from, id) {
                return;
            }
            if received.ordinary {
                self.buffers.add(from, id, &received.message);
            }
        }
        if received.ordinary && received.groups.is_empty() && !received.message.retain {
            let (route, dispatcher) = router.route_for_dispatch(cx, received.message.topic);
            if route.groups.is_empty() {
                if route.durable && received.message.qos > QoS::AtMostOnce {
                    self.marks.log(from, received.id, &mut cx.accounting.wal);
                }
                dispatcher.dispatch(
                    cx,
                    connections,
                    sessions,
                    &mut outgoing(received),
                    None,
                    route,
                );
                return;
            }
        }
        self.receive_addressed(cx, connections, sessions, router, from, received);
    }

    /// A message whose topic is disallowed reaches no subscriber, and still changes the retained
    /// messages, on which all nodes have to agree.
    #[cold]
    fn receive_disallowed(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        router: &mut Router,
        from: u32,
        received: &ClusterMessage,
    ) {
        let ClusterMessage { message, id, stamp, ordinary, .. } = *received;
        let is_removal = message.retain && message.payload.is_empty();
        let is_withheld = is_removal && first_disallowed(message.topic.as_bytes()).is_some();
        if !is_withheld && let Some(rest) = salvage(cx, &message) {
            let salvaged = ClusterMessage { message: rest.view(), ..*received };
            return self.receive_one(cx, connections, sessions, router, from, &salvaged);
        }
        if id.is_some_and(|id| !self.marks.advance(from, id)) || !(ordinary && message.retain) {
            return;
        }
        self.marks.log(from, id, &mut cx.accounting.wal);
        retain_ranked(cx, &mut outgoing(received), Rank::new(stamp, from), &[]);
    }

    /// Routes a message that is retained, or that some groups here are to get and others not.
    #[inline(never)]
    fn receive_addressed(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
        router: &mut Router,
        from: u32,
        received: &ClusterMessage,
    ) {
        router.flush(cx, connections, sessions);
        self.marks.log(from, received.id, &mut cx.accounting.wal);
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
        let is_latest = received.message.retain
            && retain_ranked(cx, out, Rank::new(received.stamp, from), &passed_over);
        let held: Vec<_> =
            named.extract_if(.., |it| self.held_groups.holds(&it.group.filter)).collect();
        let (route, dispatcher) = router.route_for_dispatch(cx, topic);
        let route = Route { groups: named, ..route.clone() };
        if out.stored.is_none() && route.durable && out.message.qos > QoS::AtMostOnce {
            log_message(cx, out, false, &passed_over);
        }
        dispatcher.dispatch(cx, connections, sessions, out, None, &route);
        for route in &held {
            self.held_groups.add(cx, sessions, router.groups(), &route.group, out);
        }
        // Subscribers are to end on the topic's retained value.
        if received.message.retain
            && !is_latest
            && let Some(repeat) = repeat_of_latest(cx, &received.message)
        {
            if let Some(id) = received.id {
                self.buffers.add(from, id, &repeat.view());
            }
            router.flush(cx, connections, sessions);
            deliver_outside_groups(cx, connections, sessions, router, repeat.view());
        }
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

#[cold]
fn deliver_outside_groups(
    cx: &mut Context,
    connections: &mut Connections,
    sessions: &mut Sessions,
    router: &mut Router,
    message: MessageRef,
) {
    let out = &mut Outgoing::new(message);
    let (route, dispatcher) = router.route_for_dispatch(cx, message.topic);
    let passed_over: SmallVec<[_; 4]> = route.groups.iter().map(|it| it.group.id).collect();
    let route = Route { groups: Vec::new(), ..route.clone() };
    if route.durable && message.qos > QoS::AtMostOnce {
        log_message(cx, out, false, &passed_over);
    }
    dispatcher.dispatch(cx, connections, sessions, out, None, &route);
}

#[inline(always)]
fn outgoing<'a>(received: &ClusterMessage<'a>) -> Outgoing<'a> {
    let mut out = Outgoing::new(received.message);
    out.routing.source = received.source;
    out
}
