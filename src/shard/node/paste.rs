//! A session's move, on the node that it comes to. `copy.rs` has the outline.
//!
//! Its queue comes first, page by page, into a session without subscriptions that recovery would
//! discard. The rest is added between two messages from the inlet.

use super::HALF_COPIED;
use super::copy::{Owed, QueuePage, SessionCopy};
use super::inlet::Mark;
use crate::access::Admission;
use crate::codec::{PacketId, QoS, SubscriptionOptions};
use crate::model::Class;
use crate::model::{ClientId, DropReason, Epoch, MessageBuf, StoredId};
use crate::session::{Awaiting, Inflight};
use crate::shard::Shard;
use crate::shard::audience::Member;
use crate::shard::deliver::{DeliveryOptions, Outgoing};
use crate::shard::open::SESSION_LOG_BYTES;
use crate::shard::registry::{Logged, Session};
use crate::shard::rights::Rights;
use crate::shard::will::PendingWill;
use crate::topic::TopicFilter;
use crate::wal::{GroupDelivery, QueueEntry, Record};
use ahash::HashMap;
use smallvec::SmallVec;
use std::borrow::Cow;

impl Shard {
    /// Adds a page to the session's queue, and makes the session for the first. `None` if it has been
    /// deleted, or a later claim has the client id.
    pub fn paste_page(
        &mut self,
        client_id: &ClientId,
        claim: Epoch,
        page: &QueuePage,
    ) -> Option<u32> {
        let session = match page.is_first {
            true => self.begin_paste(client_id, claim)?,
            false => self.half_copied(client_id)?,
        };
        let (flows, owner) = (self.flows_of(session), self.sessions[session].id);
        for owed in &page.messages {
            let Some((entry, body)) = self.log_owed(session, owed) else { continue };
            self.flows[flows].queue.push_back(
                owner,
                entry,
                || body,
                (false, false),
                &mut self.accounting,
            );
        }
        Some(session)
    }

    /// For a move that stops.
    pub fn cancel_paste(&mut self, client_id: &ClientId) {
        if self.half_copied(client_id).is_some() {
            self.drop_copy(client_id, Epoch(u64::MAX));
        }
    }

    /// To be called in order on the first shard, when all that the copy has and that was also sent
    /// here has come. `then` is told whether the move has to start over.
    pub fn paste_rest(
        &mut self,
        client_id: ClientId,
        claim: Epoch,
        (copy, page): (SessionCopy, QueuePage),
        then: impl FnOnce(&mut Self, bool) + Send + 'static,
    ) {
        let had: HashMap<_, _> =
            copy.marks.iter().map(|&(node, id)| ((node, id.lane()), id)).collect();
        let Some(mut caught) = self.inlet.catchers.take(claim) else { return then(self, true) };
        caught.retain(|(node, id, _)| had.get(&(*node, id.lane())).is_none_or(|up_to| up_to < id));
        // A node that recovers may send here what went only to the old node before.
        copy.marks.iter().for_each(|&(node, id)| _ = self.inlet.advance(node, id));
        for (&(node, _), Mark { up_to, is_logged }) in &mut self.inlet.marks {
            if !std::mem::replace(is_logged, true) {
                self.accounting.wal.record(Record::Heard { node, up_to: *up_to });
            }
        }
        let (first, routed_up_to) = (self.id, self.accounting.wal.new_id());
        self.accounting.wal.submit();
        self.inlet.is_held = true;
        self.pass_on(self.shared.owner(&client_id), move |shard| {
            if let Some(session) = shard.paste_page(&client_id, claim, &page) {
                let caught = caught.into_iter().map(|(.., message)| message);
                shard.finish_paste(session, &copy, routed_up_to, caught);
                // One below its claim's until its client is in: till then other nodes may have copies.
                shard.set_claimed(session, Epoch(claim.0 - 1));
            }
            then(shard, false);
            shard.pass_on(first, |first| first.inlet.is_held = false);
        });
    }

    fn half_copied(&self, client_id: &ClientId) -> Option<u32> {
        self.sessions.find(client_id).filter(|&session| self.claimed(session) == HALF_COPIED)
    }

    fn begin_paste(&mut self, client_id: &ClientId, claim: Epoch) -> Option<u32> {
        self.drop_copy(client_id, claim);
        self.sessions.find(client_id).is_none().then_some(())?;
        let id = self.accounting.wal.new_id();
        self.accounting.wal.note_live(SESSION_LOG_BYTES);
        self.shared.sessions.add();
        let session = self.sessions.insert(Session {
            // What is queued is checked for whoever connects.
            reads_system: true,

            ..Session::new(client_id.clone(), id, Logged::Everything)
        });
        self.set_claimed(session, HALF_COPIED);
        self.set_expiry(session, u32::MAX);
        Some(session)
    }

    fn finish_paste(
        &mut self,
        session: u32,
        copy: &SessionCopy,
        routed_up_to: StoredId,
        caught: impl Iterator<Item = MessageBuf>,
    ) {
        let state = &mut self.sessions[session];
        state.rights = Rights::new(copy.owner.clone(), copy.caps, &mut Admission::default());
        state.last_packet_id = PacketId::new(copy.last_packet_id).unwrap_or(PacketId::MAX);
        state.expires_at_ms = match copy.expiry_s {
            u32::MAX => u64::MAX,
            _ => self.now.ms.saturating_add(copy.left_ms),
        };
        let pending = |(will, left_ms)| PendingWill::new(will, self.now.ms.saturating_add(left_ms));
        state.will = copy.will.clone().map(pending);
        let id = state.id;
        self.set_class(session, if copy.application { Class::Application } else { Class::Device });
        self.set_expiry(session, copy.expiry_s.max(1));
        let away_ms = (u64::from(copy.expiry_s) * 1000).saturating_sub(copy.left_ms);
        let at_ms = self.steady_ms().saturating_sub(away_ms);
        self.accounting.wal.record(Record::Disconnected { session: id, at_ms });
        self.log_will(session);
        // Recovery is not to route to it what came before it did.
        self.accounting.wal.record(Record::Routed { session: id, up_to: routed_up_to });

        let subscriptions = self.paste_subscriptions(session, copy);
        self.paste_flows(session, copy);
        caught.for_each(|message| self.enqueue_caught(session, &subscriptions, &message));
        self.paste_replays(session, &subscriptions, copy);
        self.rest_flows(session);
        self.note_terms_changed(session);
        self.spare(session);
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
                self.join_audience(filter, Member::new(session, options, 0));
                let session = self.sessions[session].id;
                self.accounting.wal.record(Record::Subscribe {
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
                Some((entry, _)) => (
                    if entry.qos == QoS::ExactlyOnce { Awaiting::Rec } else { Awaiting::Ack },
                    Record::Inflight {
                        session: owner,
                        id,
                        routed: false,
                        entry: Cow::Borrowed(entry),
                    },
                ),
            };
            self.accounting.wal.record(record);
            self.flows[flows].flights.restore(Inflight { id, awaiting, sent_at_ms: 0, kept });
        }
        self.flows[flows].flights.rewind();
        for id in copy.unreleased.iter().filter_map(|&id| PacketId::new(id)) {
            self.flows[flows].awaiting_release.insert(id);
            self.accounting.wal.record(Record::Accepted { session: owner, id });
        }
    }

    /// Counts a drop if it has no body.
    fn log_owed(&mut self, session: u32, owed: &Owed) -> Option<(QueueEntry, MessageBuf)> {
        self.accounting.wal.boundary();
        let Some((body, qos)) = owed.body.as_ref().zip(QoS::from_bits(owed.qos)) else {
            self.count_drops(session, DropReason::StoreFailed, 1);
            return None;
        };
        let share = owed.share.as_ref().and_then(|(filter, qos, retain)| {
            let group = self.shared.interest.group_id(TopicFilter::new(filter).ok()?)?;
            Some(GroupDelivery { group, qos: QoS::from_bits(*qos)?, retain: *retain, held: None })
        });
        let terms = DeliveryOptions {
            qos,
            retain: owed.retain,
            subscription_ids: &owed.subscription_ids,
            share,
        };
        let mut out = Outgoing::from_body(body, None);
        let entry =
            QueueEntry { queued_at_s: owed.queued_at_s, ..self.entry(&mut out, terms, true) };
        Some((entry, out.shared()))
    }

    fn enqueue_caught(
        &mut self,
        session: u32,
        subscriptions: &[(TopicFilter, SubscriptionOptions)],
        message: &MessageBuf,
    ) {
        let mut out = Outgoing::from_body(message, None);
        let matching = subscriptions.iter().filter(|(filter, _)| filter.matches(message.topic()));
        let (mut ids, options) = (SmallVec::new(), matching.map(|(_, options)| options));
        if let Some(terms) = DeliveryOptions::merged(&out.message, options, &mut ids) {
            self.enqueue(session, &mut out, terms);
        }
        self.accounting.wal.boundary();
    }

    /// They go last, with the values of now, so that the client does not end on an older one.
    fn paste_replays(
        &mut self,
        session: u32,
        subscriptions: &[(TopicFilter, SubscriptionOptions)],
        copy: &SessionCopy,
    ) {
        for (filter, from) in &copy.replays {
            if let Some(&(filter, _)) =
                subscriptions.iter().find(|(other, _)| other.as_str() == &**filter)
            {
                self.log_replay(session, filter);
                self.log_replayed(session, filter, Some(from));
                self.resume_replay(session, filter, from.clone());
            }
        }
    }
}
