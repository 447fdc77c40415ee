//! A message from its PUBLISH to the log, the retained index, and every shard that wants it.

use super::Shard;
use super::deliver::Outgoing;
use super::input::{Client, Handled};
use super::pause::Pause;
use super::rights::NOT_ALLOWED;
use super::timers::Chore;
use crate::access::Event;
use crate::codec::{AckKind, PacketId, Publish, QoS, ReasonCode};
use crate::history::DeniedAction;
use crate::model::{
    BRIDGE_ID_PREFIX, DropReason, EndReason, MessageRef, Origin, StoredId, SyncPoint, is_reserved,
};
use crate::routing::{RetainedMessage, Route};
use crate::topic::{TopicName, first_disallowed};
use crate::wal::Record;

/// On a full store, a retained message at QoS 0 may replace one that is up to this much smaller.
const STATUS_GROWTH_BYTES: usize = 256;

/// A client as the publisher of one message.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub session: StoredId,
    /// A QoS 2 packet id, which has to be logged in one frame with the message.
    pub accepted: Option<PacketId>,
}

#[derive(Clone, Copy)]
pub(super) struct Published {
    pub matched: bool,
    /// The acknowledgement rests on the log.
    pub logged: bool,
    pub congested: bool,
}

pub(super) struct RetainedFull;

impl Shard {
    #[inline(always)]
    pub(super) fn handle_publish(&mut self, client: Client, publish: &Publish) -> Handled {
        self.counters.received.add(1);
        self.counters.payload_bytes_received.add(publish.payload.len() as u64);
        let (aliased, mut scratch);
        let mut has_disallowed_text = publish.has_disallowed_text;
        let topic = match (publish.alias, publish.topic) {
            (None, Some(topic)) => topic,
            (alias, topic) => {
                let aliases = self.connections[client.slot].aliases.get_or_insert_default();
                let maximum = self.settings.mqtt.topic_aliases;
                aliased = aliases.resolve(alias.unwrap_or(0), topic, maximum)?;
                // The alias may have been bound before a reload turned the check on.
                has_disallowed_text |= first_disallowed(&aliased).is_some();
                TopicName::trusted(&aliased)
            }
        };
        if topic.is_deeper_than(self.settings.limits.topic_levels) {
            return Err(EndReason::TopicTooDeep(
                topic.levels().count(),
                self.settings.limits.topic_levels,
            ));
        }
        scratch = Vec::new();
        let lifetime_ms = publish.properties.expiry_s.map(|seconds| u64::from(seconds) * 1000);
        let mut out = Outgoing::new(MessageRef {
            topic,
            qos: publish.qos,
            retain: publish.retain,
            origin: Origin::Client,
            expires_at_ms: lifetime_ms.map(|ms| self.message_time_ms() + ms),
            properties: publish.properties.forwarded(&mut scratch),
            payload: publish.payload,
        });
        if has_disallowed_text
            && let Some(handled) = self.refuse_text(client, &out.message, publish.id)
        {
            return handled;
        }
        self.accept_message(client, &mut out, publish.id)
    }

    #[inline(always)]
    fn accept_message(
        &mut self,
        client: Client,
        out: &mut Outgoing,
        id: Option<PacketId>,
    ) -> Handled {
        let message = &out.message;
        if let Some(id) = id
            && !self.admit_flow(client, message.qos, id)?
        {
            return Ok(None);
        }
        let session = &mut self.sessions[client.session];
        let forbidden =
            session.rights.as_mut().is_some_and(|rights| !rights.may_publish(message.topic));
        let is_ours = || session.embedded && message.topic.as_str().starts_with(BRIDGE_ID_PREFIX);
        if forbidden || (is_reserved(message.topic) && !is_ours()) {
            return self.refuse_topic(client, message, id);
        }
        if self.hooked.intercepts && !session.embedded {
            return self.intercept(client, message, id);
        }
        self.take_message(client, out, out.message.qos, id)
    }

    /// Publishes the message if it can be kept, and answers the PUBLISH that had `qos` and `id`.
    #[inline(always)]
    pub(super) fn take_message(
        &mut self,
        client: Client,
        out: &mut Outgoing,
        qos: QoS,
        id: Option<PacketId>,
    ) -> Handled {
        if self.may_have_to_refuse(&out.message, qos)
            && let Some(handled) = self.refuse_unless_kept(client, out, qos, id)
        {
            return handled;
        }
        self.take_kept_message(client, out, qos, id)
    }

    #[inline(always)]
    pub(super) fn take_kept_message(
        &mut self,
        client: Client,
        out: &mut Outgoing,
        qos: QoS,
        id: Option<PacketId>,
    ) -> Handled {
        let session = &self.sessions[client.session];
        let accepted = id.filter(|_| qos == QoS::ExactlyOnce && session.is_durable());
        let source = Source { session: session.id, accepted };
        if (self.overdrawn || self.drain.is_some())
            && let Some(handled) = self.refuse_for_now(client, &out.message, source)
        {
            return handled;
        }
        let Ok(published) = self.publish(out, Some(source)) else {
            return self.refuse_retained(client, qos, id);
        };
        if self.hooked.messages {
            self.observe_message(client.session, out.shared(), Event::Published);
        }
        if let Some(id) = id {
            let code = match published.matched {
                true => ReasonCode::SUCCESS,
                false => ReasonCode::NO_MATCHING_SUBSCRIBERS,
            };
            self.acknowledge(client, qos, id, code, published.logged);
        }
        Ok(self.store_pause(published.logged).or(published.congested.then_some(Pause::Mailbox)))
    }

    #[cold]
    fn refuse_topic(
        &mut self,
        client: Client,
        message: &MessageRef,
        id: Option<PacketId>,
    ) -> Handled {
        let client_id = &self.sessions[client.session].client_id;
        log::debug!("client {client_id:?} may not publish to {:?}", message.topic);
        let why = if is_reserved(message.topic) {
            "only the broker publishes there"
        } else {
            NOT_ALLOWED
        };
        self.remember_denial(client.session, DeniedAction::Publish, message.topic.as_str(), why);
        self.note_drops(client.session, DropReason::NotAuthorized, 1, Origin::Client);
        self.nack(
            client,
            message.qos,
            id,
            ReasonCode::NOT_AUTHORIZED,
            "it may not publish to this topic",
        );
        Ok(None)
    }

    /// During a shutdown, or while the store has no room. `None` if the message needs none.
    #[cold]
    fn refuse_for_now(
        &mut self,
        client: Client,
        message: &MessageRef,
        source: Source,
    ) -> Option<Handled> {
        if self.drain.is_some() {
            self.count_drops(client.session, DropReason::Shutdown, 1);
            return Some(Ok(None));
        }
        let kept = message.qos > QoS::AtMostOnce
            && (self.outlet.is_some() || self.with_route(message.topic, |_, route| route.durable));
        (kept || message.retain || source.accepted.is_some()).then(|| {
            self.count_drops(client.session, DropReason::StoreFailed, 1);
            Err(EndReason::StoreFull)
        })
    }

    /// MQTT 3.x cannot refuse a message, and a PUBACK would be a lie, so it loses its connection.
    #[cold]
    fn refuse_retained(&mut self, client: Client, qos: QoS, id: Option<PacketId>) -> Handled {
        self.note_drops(client.session, DropReason::RetainedFull, 1, Origin::Client);
        let reason = EndReason::RetainedFull(self.settings.limits.retained_bytes.0);
        if !self.connections[client.slot].is_v5() {
            return Err(reason);
        }
        self.nack(client, qos, id, ReasonCode::QUOTA_EXCEEDED, &reason.to_string());
        Ok(None)
    }

    pub(super) fn nack(
        &mut self,
        client: Client,
        qos: QoS,
        id: Option<PacketId>,
        code: ReasonCode,
        why: &str,
    ) {
        let Some(id) = id else { return };
        let kind = if qos == QoS::ExactlyOnce { AckKind::PubRec } else { AckKind::PubAck };
        let encoder = self.connections[client.slot].encoder;
        self.counters.replies.add(1);
        encoder.nack(
            self.outbox_of(client.slot).ack(SyncPoint::default(), true),
            kind,
            id,
            code,
            why,
        );
    }

    /// Publishes a will or an event, which nothing refuses.
    pub(super) fn publish_own(&mut self, message: MessageRef) {
        let _ = self.publish(&mut Outgoing::new(message), None);
        self.flush_burst();
    }

    #[inline(always)]
    fn publish(
        &mut self,
        out: &mut Outgoing,
        source: Option<Source>,
    ) -> Result<Published, RetainedFull> {
        if self.outlet.is_some() {
            return self.send_out(out.message, source);
        }
        out.routing.source = source.map(|source| source.session);
        if out.message.retain {
            self.retain(out, source, &[])?;
        }
        let topic = out.message.topic;
        Ok(self.with_route(
            topic,
            #[inline(always)]
            |shard, route| shard.dispatch(out, source, route),
        ))
    }

    #[inline(always)]
    pub(super) fn with_route<T>(
        &mut self,
        topic: TopicName,
        act: impl FnOnce(&mut Self, &Route) -> T,
    ) -> T {
        let mut routes = self.routes.take().expect("delivering a message publishes no other");
        let route = routes.route(&self.shared.interest, topic);
        let result = act(self, route);
        self.routes = Some(routes);
        result
    }

    #[inline(always)]
    pub(super) fn dispatch(
        &mut self,
        out: &mut Outgoing,
        source: Option<Source>,
        route: &Route,
    ) -> Published {
        let kept = route.durable && out.message.qos > QoS::AtMostOnce;
        let accepts = source.is_some_and(|source| source.accepted.is_some());
        if out.stored.is_none() && (kept || accepts) {
            self.log_message(out, source, kept, false, &[]);
        }
        if !route.durable {
            // Nobody will be waited for before it is settled, so nobody may refer to it.
            out.stored = None;
        }
        out.routed = out.stored.is_some();

        let mut congested = false;
        for &shard in &route.remote {
            congested |= self.links.post(shard, out, None);
        }
        for group in &route.groups {
            match group.pick(&mut self.turns, &out.message) {
                shard if shard == self.id => self.deliver_to_group(group.group.id, out),
                shard => congested |= self.links.post(shard, out, Some(group.group.id)),
            }
        }
        self.work += (route.remote.len() + route.groups.len()) * out.work();
        self.deliver_locally(&route.local, out);
        let logged = self.accounting.wal.is_on() && (kept || accepts || out.message.retain);
        Published { matched: !route.is_empty(), logged, congested }
    }

    /// Recovery is not to give it to the groups in `passed_over`.
    #[inline]
    pub(super) fn log_message(
        &mut self,
        out: &mut Outgoing,
        source: Option<Source>,
        kept: bool,
        retained: bool,
        passed_over: &[StoredId],
    ) {
        let wal = &mut self.accounting.wal;
        if let Some(Source { session, accepted: Some(id) }) = source {
            wal.record(Record::Accepted { session, id });
        }
        if kept {
            out.stored = wal.record_message(out.message, Some(out.routing), retained);
            self.links.note_unsettled(out.stored);
            for (&group, message) in passed_over.iter().zip(out.stored.into_iter().cycle()) {
                wal.record(Record::Served { message, group });
            }
        }
    }

    /// Writes the retained index, and the log in the same order. [MQTT-3.3.1-5] [MQTT-3.3.1-6]
    #[inline(never)]
    pub(super) fn retain(
        &mut self,
        out: &mut Outgoing,
        source: Option<Source>,
        passed_over: &[StoredId],
    ) -> Result<(), RetainedFull> {
        let (shared, view) = (self.shared.clone(), out.message);
        let message = (!view.payload.is_empty()).then(|| out.shared());
        let mut retained = shared.retained.write();
        // At QoS 1 and 2, a client's message has been refused already if the store is full.
        let wal = &self.accounting.wal;
        let is_unpromised = source.is_some() && view.qos == QoS::AtMostOnce;
        let store_is_full = is_unpromised && !wal.has_room_for(view.encoded_bytes());
        let mut limit = self.settings.limits.retained_bytes.0;
        if store_is_full {
            let may_grow = usize::from(retained.has(view.topic)) * STATUS_GROWTH_BYTES;
            limit = limit.min(retained.bytes() + may_grow);
        }
        let full = message.as_ref().is_some_and(|message| {
            !retained.has_room(message, limit) || (store_is_full && wal.is_reserve_spent())
        });
        if full && source.is_some() && view.qos > QoS::AtMostOnce {
            return Err(RetainedFull);
        }
        let bytes_before = retained.bytes();
        out.routing.version = retained.next_version();
        match message.filter(|_| !full) {
            Some(message) => {
                self.log_message(out, source, true, true, passed_over);
                retained.put(RetainedMessage {
                    message,
                    version: out.routing.version,
                    stored: out.stored,
                });
            }
            // What cannot be kept still goes to subscribers, and still ends the value before it.
            None if store_is_full && !retained.has(view.topic) => {}
            None => {
                self.accounting.wal.record(Record::Unretain { topic: view.topic });
                self.log_message(out, source, !store_is_full, false, passed_over);
                retained.remove(view.topic);
            }
        }
        self.accounting.wal.note_live(retained.bytes() as isize - bytes_before as isize);
        self.accounting.wal.submit();
        drop(retained);
        if full {
            self.note_topic_drop(view.topic.as_str(), DropReason::RetainedFull);
        }
        if let Some(deadline) = view.expires_at_ms {
            self.timers.schedule(Chore::Sweep, self.monotonic_after(deadline));
        }
        Ok(())
    }
}
