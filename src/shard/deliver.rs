//! A message from this shard's subscribers' side: into a connection's outbox, or into a queue.

use super::Shard;
use super::audience::Member;
use super::input::Client;
use super::registry::Session;
use super::rights::NOT_ALLOWED;

use crate::codec::{OutPublish, PacketId, QoS, SubscriptionOptions};
use crate::history::DeniedAction;
use crate::model::{DropReason, MessageBuf, MessageRef, Origin};
use crate::model::{StoredId, SyncPoint};
use crate::session::{Awaiting, Inflight, Overflow, SubscribersKey};
use crate::wal::{EntryExtras, Expiry, Record, RoutingInfo};
use crate::wal::{GroupDelivery, QueueEntry};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::num::NonZeroU32;

/// From this size on, a payload is shared and not copied for each recipient.
pub(super) const SHARED_PAYLOAD_BYTES: usize = 2048;

/// Even for one recipient, a larger payload is shared: a partial write would move all the rest.
const COPIED_BYTES_MAX: usize = 64 << 10;

/// A message on its way to any number of recipients. It is copied to the heap, and written to the
/// log, only when the first of them needs that.
pub(super) struct Outgoing<'a> {
    pub message: MessageRef<'a>,
    pub shared: Option<MessageBuf>,
    pub stored: Option<StoredId>,
    /// `stored` is an unsettled message, which recovery would route again.
    pub routed: bool,
    pub routing: RoutingInfo,
    /// One recipient here gets it, so a copy is cheaper than sharing.
    pub is_for_one: bool,
    /// It has one recipient, whose permissions have been asked.
    pub is_permitted: bool,
}

/// How one recipient gets a message.
#[derive(Clone, Copy)]
pub(super) struct DeliveryOptions<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: &'a [NonZeroU32],
    pub share: Option<GroupDelivery>,
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    pub fn new(message: MessageRef<'a>) -> Self {
        Self {
            message,
            shared: None,
            stored: None,
            routed: false,
            routing: RoutingInfo::default(),
            is_for_one: false,
            is_permitted: false,
        }
    }

    #[inline]
    pub fn from_body(body: &'a MessageBuf, stored: Option<StoredId>) -> Self {
        Self { shared: Some(body.clone()), stored, ..Self::new(body.view()) }
    }

    #[inline]
    pub fn shared(&mut self) -> MessageBuf {
        self.shared.get_or_insert_with(|| self.message.to_message()).clone()
    }

    /// What one delivery counts for in a turn.
    #[inline(always)]
    pub fn work(&self) -> usize {
        96 + self.message.payload.len().min(4 * SHARED_PAYLOAD_BYTES)
    }
}

impl<'a> DeliveryOptions<'a> {
    #[inline(always)]
    pub fn new(message: &MessageRef, options: &'a SubscriptionOptions) -> Self {
        Self {
            qos: message.qos.min(options.qos), // [MQTT-3.8.4-8]
            retain: message.retain && options.retain_as_published, // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
            subscription_ids: options.id.as_slice(),
            share: None,
        }
    }

    /// A session with several matching subscriptions gets one copy, at the highest QoS and with all
    /// their identifiers. [MQTT-3.3.4-2] [MQTT-3.3.4-4]
    pub fn merged<'b>(
        message: &MessageRef,
        matching: impl Iterator<Item = &'b SubscriptionOptions>,
        ids: &'a mut SmallVec<[NonZeroU32; 4]>,
    ) -> Option<Self> {
        let each = matching.map(|options| DeliveryOptions::new(message, options));
        let (qos, retain) = each
            .inspect(|terms| ids.extend_from_slice(terms.subscription_ids))
            .map(|terms| (terms.qos, terms.retain))
            .reduce(|a, b| (a.0.max(b.0), a.1 || b.1))?;
        Some(Self { qos, retain, subscription_ids: ids, share: None })
    }

    #[inline]
    pub fn of(entry: &'a QueueEntry) -> Self {
        let (subscription_ids, share) = (entry.subscription_ids(), entry.share());
        Self { qos: entry.qos, retain: entry.retain, subscription_ids, share }
    }
}

impl Shard {
    /// Delivers to the ordinary subscribers whose sessions pass `wanted`.
    #[inline(always)]
    pub(super) fn deliver_to_audiences(
        &mut self,
        audiences: &[SubscribersKey],
        out: &mut Outgoing,
        wanted: impl Fn(&Session) -> bool,
    ) {
        let &[audience] = audiences else { return self.deliver_merged(audiences, out, &wanted) };
        let count = self.audiences[audience].members.len();
        self.work += count * out.work();
        out.is_for_one = count == 1;
        for place in 0..count {
            let member = self.audiences[audience].members[place];
            if self.is_for(&member, out) && wanted(&self.sessions[member.session]) {
                self.deliver(
                    member.session,
                    out,
                    DeliveryOptions::new(&out.message, &member.options),
                );
            }
        }
    }

    #[inline(never)]
    fn deliver_merged(
        &mut self,
        audiences: &[SubscribersKey],
        out: &mut Outgoing,
        wanted: &dyn Fn(&Session) -> bool,
    ) {
        let members = audiences.iter().flat_map(|&key| self.audiences[key].members.iter().copied());
        let mut members: SmallVec<[Member; 16]> = members.filter(|m| self.is_for(m, out)).collect();
        self.work += members.len() * out.work();
        members.sort_by_key(|member| member.session);
        for matches in members.chunk_by(|a, b| a.session == b.session) {
            let (mut ids, options) =
                (SmallVec::new(), matches.iter().map(|member| &member.options));
            if let Some(terms) = DeliveryOptions::merged(&out.message, options, &mut ids)
                && wanted(&self.sessions[matches[0].session])
            {
                self.deliver(matches[0].session, out, terms);
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_for(&self, member: &Member, out: &Outgoing) -> bool {
        // A retained write from before the subscription may still have been on its way here.
        let predates = (1..=member.since).contains(&out.routing.version);
        let is_own = || out.routing.source == Some(self.sessions[member.session].id);
        !(predates || member.is_suspended || (member.options.no_local && is_own())) // [MQTT-3.8.3-3]
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, session: u32, out: &mut Outgoing, terms: DeliveryOptions) {
        match self.ready_client(session, terms.qos) {
            Some(client) => self.send(client, out, terms),
            None => self.enqueue(session, out, terms),
        }
    }

    /// The session's connection, if a message at `qos` could go out now without overtaking another.
    #[inline(always)]
    pub(super) fn ready_client(&self, session: u32, qos: QoS) -> Option<Client> {
        let state = &self.sessions[session];
        let client = Client { slot: state.connection?, session };
        let first_in_line = state.flows.is_none_or(|flows| {
            self.flows[flows].queue.is_empty() && self.flows[flows].flights.is_caught_up()
        });
        (first_in_line && self.has_room(client, qos)).then_some(client)
    }

    #[inline(always)]
    pub(super) fn has_room(&self, client: Client, qos: QoS) -> bool {
        let connection = &self.connections[client.slot];
        let in_window = |flows| self.flows[flows].flights.has_room(connection.window);
        connection.outbox.is_none_or(|outbox| self.outboxes[outbox].has_room())
            && (qos == QoS::AtMostOnce || self.sessions[client.session].flows.is_none_or(in_window))
    }

    /// Sends a message for the first time. There must be room.
    #[inline(always)]
    pub(super) fn send(&mut self, client: Client, out: &mut Outgoing, terms: DeliveryOptions) {
        let mut packet = self.packet(&out.message, terms);
        if !self.may_send(client, out, &packet) {
            return;
        }
        // A crash must not take back a presence event, nor a status that a lasting subscriber has had.
        let is_logged = || {
            let was_stored = |share: GroupDelivery| out.stored.or(share.held).is_some();
            self.sessions[client.session].is_durable() || terms.share.is_some_and(was_stored)
        };
        let rests_on_log = (terms.qos == QoS::ExactlyOnce || out.message.retain) && is_logged();
        if terms.qos > QoS::AtMostOnce {
            packet.id = Some(self.launch(client, out, terms));
        }
        let sync_point = match out.message.origin {
            Origin::Presence => self.gathered_sync_point(),
            _ => self.accounting.wal.sync_point_if(rests_on_log),
        };
        self.write_publish(client.slot, packet, out, sync_point);
    }

    #[inline(always)]
    fn launch(&mut self, client: Client, out: &mut Outgoing, terms: DeliveryOptions) -> PacketId {
        let flows = self.flows_of(client.session);
        let session = &mut self.sessions[client.session];
        let id = self.flows[flows].flights.next_id(&mut session.last_packet_id);
        let (stored, durable) = (session.id, session.is_durable());
        let may_resend =
            durable || session.outlives_connection() || self.resend_after_ms(client.slot).is_some();
        let kept = (may_resend || terms.share.is_some() || self.hooked.messages).then(|| {
            let mut entry = self.entry(out, terms, durable);
            // No other member may be sent a QoS 2 message that one has had. [MQTT-4.8.2-5]
            if terms.qos == QoS::ExactlyOnce {
                entry.forget_hold();
            }
            if durable {
                let (routed, entry) = (out.routed && terms.share.is_none(), Cow::Borrowed(&entry));
                self.accounting.wal.record(Record::Inflight { session: stored, id, routed, entry });
            }

            self.accounting.hold(&entry);
            (entry, out.shared())
        });
        let awaiting = if terms.qos == QoS::AtLeastOnce { Awaiting::Ack } else { Awaiting::Rec };
        self.flows[flows].flights.push(Inflight { id, awaiting, sent_at_ms: self.now.ms, kept });
        if durable {
            self.flows[flows].flights.note_live(&mut self.accounting.wal);
        }
        id
    }

    #[inline(always)]
    pub(super) fn packet<'a>(
        &self,
        message: &MessageRef<'a>,
        terms: DeliveryOptions<'a>,
    ) -> OutPublish<'a> {
        // What is left of its lifetime, to the nearest second. [MQTT-3.3.2-6]
        let left_s = |deadline: u64| (deadline.saturating_sub(self.message_time_ms()) + 500) / 1000;
        OutPublish {
            topic: message.topic.as_bytes(),
            qos: terms.qos,
            id: None,
            retain: terms.retain,
            dup: false,
            alias: None,
            expiry_s: message.expires_at_ms.map(|at| left_s(at).try_into().unwrap_or(u32::MAX)),
            subscription_ids: terms.subscription_ids,
            properties: message.properties,
            payload_bytes: message.payload.len(),
        }
    }

    /// Returns whether the client may be sent this packet, and counts a drop if it may not.
    #[inline(always)]
    pub(super) fn may_send(&mut self, client: Client, out: &Outgoing, packet: &OutPublish) -> bool {
        let message = &out.message;
        if !(out.is_permitted || self.may_read(client.session, message)) {
            return false;
        }
        let fits = self.connections[client.slot].encoder.accepts(packet);
        if !fits {
            self.note_drops(client.session, DropReason::TooLarge, 1, message.origin); // [MQTT-3.1.2-25]
        }
        fits
    }

    /// Returns whether the session may receive this message, and counts a drop if it may not.
    #[inline(always)]
    pub(super) fn may_read(&mut self, session: u32, message: &MessageRef) -> bool {
        let allowed = self.is_readable(session, message);
        if !allowed {
            self.refuse_reading(session, message.topic.as_str());
        }
        allowed
    }

    #[cold]
    fn refuse_reading(&mut self, session: u32, topic: &str) {
        self.remember_denial(session, DeniedAction::Receive, topic, NOT_ALLOWED);
        self.count_drops(session, DropReason::NotAuthorized, 1);
    }

    pub(super) fn is_restricted(&self, session: u32) -> bool {
        self.sessions[session].rights.as_ref().is_some_and(|rights| !rights.is_unrestricted())
    }

    #[inline(always)]
    pub(super) fn is_readable(&mut self, session: u32, message: &MessageRef) -> bool {
        let session = &mut self.sessions[session];
        (message.origin == Origin::Client || session.reads_system)
            && session.rights.as_mut().is_none_or(|rights| rights.may_receive(message.topic))
    }

    #[inline(always)]
    pub(super) fn write_publish(
        &mut self,
        slot: u32,
        mut packet: OutPublish,
        out: &mut Outgoing,
        sync_point: SyncPoint,
    ) {
        let connection = &self.connections[slot];
        let encoder = connection.encoder;
        if connection.alias_maximum > 0 {
            self.apply_alias(slot, &mut packet, &out.message);
        }
        self.counters.sent.add(1);
        self.counters.payload_bytes_sent.add(packet.payload_bytes as u64);
        let output = self.outbox_of(slot).publish(sync_point);
        encoder.publish(&mut output.bytes, &packet);
        let is_only_use =
            || out.is_for_one && out.shared.is_none() && packet.payload_bytes < COPIED_BYTES_MAX;
        if packet.payload_bytes < SHARED_PAYLOAD_BYTES || is_only_use() {
            output.bytes.extend_from_slice(out.message.payload);
        } else {
            output.share(out.shared().into(), packet.payload_bytes);
        }
    }

    fn apply_alias(&mut self, slot: u32, packet: &mut OutPublish, message: &MessageRef) {
        let connection = &mut self.connections[slot];
        // With a very short topic, an alias can make the packet longer than the client takes.
        if !connection.encoder.accepts(&OutPublish { alias: Some(1), ..*packet }) {
            return;
        }
        let aliases = connection.aliases.get_or_insert_default();
        packet.alias = aliases.known(message.topic);
        match packet.alias {
            Some(_) => packet.topic = &[],
            None => packet.alias = aliases.assign(message.topic, connection.alias_maximum),
        }
    }

    #[inline(never)]
    pub(super) fn enqueue(&mut self, session: u32, out: &mut Outgoing, terms: DeliveryOptions) {
        let state = &self.sessions[session];
        let (owner, durable, away) = (state.id, state.is_durable(), state.connection.is_none());
        // QoS 0 does not wait for a connection, unless it may outdate a status that does, or one that
        // a bridge has carried to its remote.
        let outdates = || out.message.retain && (state.flows.is_some() || state.is_connector());
        if away && terms.qos == QoS::AtMostOnce && !outdates() {
            return self.count_drops(session, DropReason::Offline, 1);
        }
        if !self.may_read(session, &out.message) {
            return;
        }
        let limits = self.queue_limits(session);
        self.watch_age(self.sessions[session].class);
        let flows = self.flows_of(session);
        let queue = &self.flows[flows].queue;
        // Nobody has been promised a notice, so it does not use the room for wills and presence.
        if out.message.origin == Origin::Notice
            && self.sessions[session].is_persistent
            && limits.overflow == Overflow::Reject
            && limits.is_reached_by(queue.promised())
        {
            self.rest_flows(session);
            return self.note_drops(session, DropReason::QueueFull, 1, Origin::Notice);
        }
        let entry = self.entry(out, terms, durable);
        let (mut fits, mut pushed_out) = (true, 0);
        if self.flows[flows].queue.lacks_room(&entry, &limits) {
            self.expire_queue(session);
            (fits, pushed_out) =
                self.flows[flows].queue.make_room(owner, &entry, &limits, &mut self.accounting);
        }
        if fits {
            let queue = &mut self.flows[flows].queue;
            let routed = out.routed && terms.share.is_none();
            if !queue.push_copy(&entry, &out.message, &mut self.accounting) {
                queue.push_back(
                    owner,
                    entry,
                    || out.shared(),
                    (routed, away),
                    &mut self.accounting,
                );
                self.watch_expiry(session);
            }
            if terms.qos > QoS::AtMostOnce {
                self.review_queue(session, &limits);
            }
        } else {
            self.rest_flows(session);
        }
        self.note_drops(
            session,
            DropReason::QueueFull,
            pushed_out + u64::from(!fits),
            out.message.origin,
        );
    }

    /// For a `durable` recipient at QoS 1 or 2, this logs the message if nobody has.
    #[inline]
    pub(super) fn entry(
        &mut self,
        out: &mut Outgoing,
        terms: DeliveryOptions,
        durable: bool,
    ) -> QueueEntry {
        if durable && out.stored.is_none() && terms.qos > QoS::AtMostOnce {
            out.stored = self.accounting.wal.record_message(out.message, None, false);
        }
        QueueEntry {
            stored: out.stored.filter(|_| durable),
            bytes: out.message.encoded_bytes() as u32,
            queued_at_s: self.message_time_s(),
            expiry: Expiry::new(out.message.expires_at_ms),
            qos: terms.qos,
            retain: terms.retain,
            extras: EntryExtras::boxed(terms.subscription_ids, terms.share),
        }
    }
}
