//! A session's move from one node to another, while messages for it keep coming.
//!
//! The new node first wants the session's filters, and catches what comes for them. The old node then
//! makes a copy, and says up to which message of each lane the copy goes. The new node adds what it
//! has caught beyond those marks. So each message is in the session once, in its publisher's order.

use super::HALF_COPIED;
use super::inlet::Mark;
use crate::access::Admission;
use crate::codec::{PacketId, QoS, SubscriptionOptions};
use crate::model::{Carried, ClientId, DropReason, Epoch, Message, MessageRef, QueueCaps, Record};
use crate::model::{Slip, StoredId};
use crate::session::{Awaiting, Class, Flight, Replay};
use crate::shard::Shard;
use crate::shard::audience::Member;
use crate::shard::deliver::{Outgoing, Terms};
use crate::shard::open::SESSION_LOG_BYTES;
use crate::shard::registry::{Logged, Session};
use crate::shard::rights::Rights;
use crate::topic::{FilterMap, TopicFilter, TopicName};
use ahash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

/// For each lane of each node, the last message that has come.
type Marks = Vec<(u32, StoredId)>;

#[derive(Serialize, Deserialize)]
pub struct SessionCopy {
    marks: Marks,
    expiry_s: u32,
    owner: Option<Box<str>>,
    application: bool,
    caps: QueueCaps,
    /// Each with its options' bits and its identifier.
    subscriptions: Vec<(Arc<str>, u8, Option<NonZeroU32>)>,
    /// Filters whose retained messages are still owed, each from a topic on.
    replays: Vec<(Arc<str>, Vec<u8>)>,
    last_packet_id: u16,
    /// Without a message once PUBREC has come.
    flights: Vec<(u16, Option<Owed>)>,
    queue: Vec<Owed>,
    unreleased: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
struct Owed {
    /// Empty until it has been read from the log, where it is `stored`.
    body: Vec<u8>,
    #[serde(skip)]
    stored: Option<StoredId>,
    qos: u8,
    retain: bool,
    subscription_ids: Vec<NonZeroU32>,
    queued_at_s: u32,
}

impl SessionCopy {
    /// The bodies that are to be read from the log, each with the place to put it.
    pub fn unread(&mut self) -> impl Iterator<Item = (StoredId, &mut Vec<u8>)> {
        self.queue
            .iter_mut()
            .filter(|owed| owed.body.is_empty())
            .filter_map(|owed| Some((owed.stored?, &mut owed.body)))
    }
}

impl Owed {
    fn new(slip: &Slip, body: Option<&Message>) -> Self {
        Self {
            body: body.map(|body| body.bytes().to_vec()).unwrap_or_default(),
            stored: slip.stored,
            qos: slip.qos as u8,
            retain: slip.retain,
            subscription_ids: slip.subscription_ids().to_vec(),
            queued_at_s: slip.queued_at_s,
        }
    }
}

/// What has come for sessions that are on their way here, by the epochs of their claims.
#[derive(Default)]
pub struct Catchers {
    by_filter: FilterMap<SmallVec<[Epoch; 1]>>,
    catches: HashMap<Epoch, Catch>,
}

#[derive(Default)]
struct Catch {
    filters: Vec<Arc<str>>,
    messages: Vec<(u32, StoredId, Message)>,
}

impl Catchers {
    #[inline]
    pub(super) fn catch(&mut self, from: u32, carried: &Carried) {
        let Some(id) = carried.id.filter(|_| !self.catches.is_empty()) else { return };
        let mut body = None;
        self.by_filter.matches(carried.message.topic, |epochs| {
            for epoch in epochs {
                let Some(Catch { messages, .. }) = self.catches.get_mut(epoch) else { continue };
                if messages.last().is_none_or(|last| (last.0, last.1) != (from, id)) {
                    messages.push((
                        from,
                        id,
                        body.get_or_insert_with(|| carried.message.to_message()).clone(),
                    ));
                }
            }
        });
    }

    fn take(&mut self, epoch: Epoch) -> Catch {
        let catch = self.catches.remove(&epoch).unwrap_or_default();
        for filter in catch.filters.iter().map(|filter| TopicFilter::trusted(filter)) {
            let Some(epochs) = self.by_filter.get_mut(filter) else { continue };
            epochs.retain(|other| *other != epoch);
            if epochs.is_empty() {
                self.by_filter.remove(filter);
            }
        }
        catch
    }
}

/// These are for the first shard.
impl Shard {
    pub fn begin_catching(&mut self, epoch: Epoch, filters: Vec<Arc<str>>) {
        let catchers = &mut self.inlet.catchers;
        filters.iter().for_each(|filter| catchers.by_filter.entry(filter).push(epoch));
        catchers.catches.insert(epoch, Catch { filters, messages: Vec::new() });
    }

    pub fn end_catching(&mut self, epoch: Epoch) {
        self.inlet.catchers.take(epoch);
    }

    /// To be called in order. `then` gets the copy on the session's shard.
    pub fn copy_out(
        &mut self,
        client_id: ClientId,
        then: impl FnOnce(&mut Self, Option<SessionCopy>) + Send + 'static,
    ) {
        let marks = self.inlet.marks.iter().map(|(&(node, _), mark)| (node, mark.up_to)).collect();
        self.pass_on(self.commons.owner(&client_id), move |shard| {
            let copy = shard.copy_session(&client_id, marks);
            then(shard, copy);
        });
    }

    /// To be called in order, when all that the copy has and that was also sent here has come.
    /// `claim` is the epoch that it was caught for. `then` runs on the session's shard.
    pub fn copy_in(
        &mut self,
        client_id: ClientId,
        claim: Epoch,
        copy: SessionCopy,
        then: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let had: HashMap<_, _> =
            copy.marks.iter().map(|&(node, id)| ((node, id.lane()), id)).collect();
        let mut caught = self.inlet.catchers.take(claim).messages;
        caught.retain(|(node, id, _)| had.get(&(*node, id.lane())).is_none_or(|up_to| up_to < id));
        // A node that recovers may send here what went only to the old node before.
        copy.marks.iter().for_each(|&(node, id)| _ = self.inlet.advance(node, id));
        for (&(node, _), Mark { up_to, is_logged }) in &mut self.inlet.marks {
            if !std::mem::replace(is_logged, true) {
                self.ledger.journal.record(Record::Heard { node, up_to: *up_to });
            }
        }
        let (first, routed_up_to) = (self.id, self.ledger.journal.new_id());
        self.ledger.journal.submit();
        self.inlet.is_held = true;
        self.pass_on(self.commons.owner(&client_id), move |shard| {
            let caught = caught.into_iter().map(|(.., message)| message);
            shard.paste_session(client_id, claim, &copy, routed_up_to, caught);
            then(shard);
            shard.pass_on(first, |first| first.inlet.is_held = false);
        });
    }
}

impl Shard {
    fn copy_session(&mut self, client_id: &ClientId, marks: Marks) -> Option<SessionCopy> {
        let state = &self.sessions[self.sessions.find(client_id)?];
        (state.is_durable() && state.connection.is_none()).then_some(())?;
        let subscriptions = state.subscriptions.iter().filter_map(|key| {
            let audience = &self.audiences[key];
            let options = audience.members[state.subscriptions.place(key)?].options;
            Some((audience.filter.clone(), options.bits(), options.id))
        });
        let mut copy = SessionCopy {
            marks,
            expiry_s: state.expiry_s,
            owner: state.rights.as_ref().and_then(|rights| rights.owner.clone()),
            application: state.class == Class::Application,
            caps: state.rights.as_ref().map(|rights| rights.queue).unwrap_or_default(),
            subscriptions: subscriptions.collect(),
            replays: Vec::new(),
            last_packet_id: state.last_packet_id.get(),
            flights: Vec::new(),
            queue: Vec::new(),
            unreleased: Vec::new(),
        };
        if let Some(flows) = state.flows.map(|flows| &mut self.flows[flows]) {
            let flight = |f: &Flight| {
                (f.id.get(), f.kept.as_ref().map(|(slip, body)| Owed::new(slip, Some(body))))
            };
            copy.flights = flows.flights.iter().map(flight).collect();
            copy.unreleased = flows.awaiting_release.iter().map(PacketId::get).collect();
            flows.queue.visit(
                |slip, body| copy.queue.push(Owed::new(slip, body)),
                |replay| copy.replays.push((replay.filter.clone(), replay.from.clone())),
            );
        }
        Some(copy)
    }

    /// Its epoch is one below its claim's until its client is in: till then other nodes may have copies.
    fn paste_session(
        &mut self,
        client_id: ClientId,
        claim: Epoch,
        copy: &SessionCopy,
        routed_up_to: StoredId,
        caught: impl Iterator<Item = Message>,
    ) {
        self.drop_copy(&client_id, claim, true);
        if self.sessions.find(&client_id).is_some() {
            return;
        }
        let id = self.ledger.journal.new_id();
        self.ledger.journal.note_live(SESSION_LOG_BYTES);
        self.commons.sessions.add();
        let session = self.sessions.insert(Session {
            // What is queued is checked for whoever connects.
            reads_system: true,
            rights: Rights::new(copy.owner.clone(), copy.caps, &mut Admission::default()),
            last_packet_id: PacketId::new(copy.last_packet_id).unwrap_or(PacketId::MAX),
            ..Session::new(client_id, id, Logged::Everything)
        });
        self.set_class(session, if copy.application { Class::Application } else { Class::Device });
        self.set_claimed(session, HALF_COPIED);
        self.set_expiry(session, copy.expiry_s.max(1));
        self.ledger.journal.record(Record::Routed { session: id, up_to: routed_up_to });

        let subscriptions = self.paste_subscriptions(session, copy);
        // While it is empty, or a backlog's bodies would go to disk only to be read back at once.
        self.park_session(session, self.now.wall_ms());
        self.paste_flows(session, copy);
        for message in caught {
            self.enqueue_caught(session, &subscriptions, &message);
        }
        self.paste_replays(session, &subscriptions, copy);
        self.rest_flows(session);

        self.ledger.journal.record(Record::Disconnected { session: id, at_ms: self.now.wall_ms() });
        self.set_claimed(session, Epoch(claim.0 - 1));
        self.review_session(session);
    }

    fn paste_subscriptions<'a>(
        &mut self,
        session: u32,
        copy: &'a SessionCopy,
    ) -> Vec<(TopicFilter<'a>, SubscriptionOptions)> {
        let mut subscriptions = Vec::new();
        for (filter, bits, id) in &copy.subscriptions {
            let (Ok(filter), Some(options)) =
                (TopicFilter::new(filter), SubscriptionOptions::from_bits(*bits, *id))
            else {
                continue;
            };
            if self.find_member(session, filter).is_none() {
                self.join_audience(filter, Member { session, options, since: 0 });
                let session = self.sessions[session].id;
                self.ledger.journal.record(Record::Subscribe {
                    session,
                    filter,
                    options,
                    since: 0,
                });
                subscriptions.extend(filter.group().is_none().then_some((filter, options)));
            }
        }
        subscriptions
    }

    fn paste_flows(&mut self, session: u32, copy: &SessionCopy) {
        let (flows, owner) = (self.flows_of(session), self.sessions[session].id);
        for (id, owed) in
            copy.flights.iter().filter_map(|(id, owed)| Some((PacketId::new(*id)?, owed)))
        {
            let kept = match owed.as_ref().map(|owed| self.log_owed(session, owed)) {
                Some(Some(kept)) if kept.0.stored.is_some() => Some(kept),
                Some(_) => continue,
                None => None,
            };
            let (awaiting, record) = match &kept {
                None => (Awaiting::Comp, Record::Received { session: owner, id }),
                Some((slip, _)) => (
                    if slip.qos == QoS::ExactlyOnce { Awaiting::Rec } else { Awaiting::Ack },
                    Record::Flight { session: owner, id, routed: false, slip: Cow::Borrowed(slip) },
                ),
            };
            self.ledger.journal.record(record);
            self.flows[flows].flights.restore(Flight { id, awaiting, sent_at_ms: 0, kept });
        }
        self.flows[flows].flights.rewind();
        for id in copy.unreleased.iter().filter_map(|&id| PacketId::new(id)) {
            self.flows[flows].awaiting_release.insert(id);
            self.ledger.journal.record(Record::Accepted { session: owner, id });
        }
        for owed in &copy.queue {
            let Some((slip, body)) = self.log_owed(session, owed) else { continue };
            self.flows[flows].queue.push_back(
                owner,
                slip,
                || body,
                (false, false),
                &mut self.ledger,
            );
        }
    }

    /// Counts a drop if it has no body.
    fn log_owed(&mut self, session: u32, owed: &Owed) -> Option<(Slip, Message)> {
        self.ledger.journal.boundary();
        let message = MessageRef::decode(&owed.body)
            .filter(|message| TopicName::new(message.topic.as_bytes()).is_ok());
        let Some((message, qos)) = message.zip(QoS::from_bits(owed.qos)) else {
            self.count_drops(session, DropReason::StoreFailed, 1);
            return None;
        };
        let terms = Terms {
            qos,
            retain: owed.retain,
            subscription_ids: &owed.subscription_ids,
            share: None,
        };
        let mut out = Outgoing::new(message);
        let slip = Slip { queued_at_s: owed.queued_at_s, ..self.slip(&mut out, terms, true) };
        Some((slip, out.shared()))
    }

    fn enqueue_caught(
        &mut self,
        session: u32,
        subscriptions: &[(TopicFilter, SubscriptionOptions)],
        message: &Message,
    ) {
        let mut out = Outgoing::from_body(message, None);
        let matching = subscriptions.iter().filter(|(filter, _)| filter.matches(message.topic()));
        let (mut ids, options) = (SmallVec::new(), matching.map(|(_, options)| options));
        if let Some(terms) = Terms::merged(&out.message, options, &mut ids) {
            self.enqueue(session, &mut out, terms);
        }
        self.ledger.journal.boundary();
    }

    /// They go last, with the values of now, so that the client does not end on an older one.
    fn paste_replays(
        &mut self,
        session: u32,
        subscriptions: &[(TopicFilter, SubscriptionOptions)],
        copy: &SessionCopy,
    ) {
        let (flows, up_to_version) =
            (self.flows_of(session), self.commons.retained.read().version());
        for (filter, from) in &copy.replays {
            if let Some(&(_, options)) =
                subscriptions.iter().find(|(other, _)| other.as_str() == &**filter)
            {
                self.flows[flows].queue.push_replay(Replay {
                    filter: filter.clone(),
                    options,
                    up_to_version,
                    from: from.clone(),
                });
            }
        }
    }
}
