//! SUBSCRIBE and UNSUBSCRIBE.

use super::audience::Member;
use super::input::{Client, Handled};
use super::pause::Pause;

use super::{FILTER_WORK, Shard};
use crate::access::Event;
use crate::codec::{ReasonCode, RetainHandling, Subscribe, SubscriptionOptions, Unsubscribe};
use crate::history::DeniedAction;
use crate::model::{ClientId, EndReason, NoRoom};
use crate::session::Replay;
use crate::topic::TopicFilter;
use crate::wal::Record;
use smallvec::SmallVec;

/// How many replays may wait for a client, beyond one for each subscription.
const SPARE_REPLAYS: usize = 1024;

type Refusal = (ReasonCode, &'static str);

impl Shard {
    pub(super) fn handle_subscribe(&mut self, client: Client, subscribe: Subscribe) -> Handled {
        let durable = self.begin_change(client, subscribe.requests().count())?;
        let (mut codes, mut refusal, mut waits) = (SmallVec::<[_; 8]>::new(), None, false);
        for (filter, mut options, retain_handling) in subscribe.requests() {
            if self.connections[client.slot].is_bridge {
                (options.no_local, options.retain_as_published) = (filter.group().is_none(), true);
            }
            match self.subscribe(client, filter, options, retain_handling) {
                Ok(behind_barrier) => {
                    waits |= behind_barrier;
                    self.observe(client.session, |id| {
                        Event::Subscribed(id, filter.as_str().into(), options.qos)
                    });
                    codes.push(ReasonCode::granted(options.qos));
                }
                Err((code, why)) => {
                    self.remember_denial(
                        client.session,
                        DeniedAction::Subscribe,
                        filter.as_str(),
                        why,
                    );
                    refusal.get_or_insert((filter, why));
                    codes.push(code);
                }
            }
        }
        self.end_announcement(client.slot);
        if let Some((filter, why)) = refusal
            && self.may_log(log::Level::Warn, "refused subscriptions")
        {
            let id = &self.sessions[client.session].client_id;
            log::warn!("client {id:?} may not subscribe to {:?}: {why}", filter.as_str());
        }
        let sync_point = self.accounting.wal.sync_point_if(durable);
        let encoder = self.connections[client.slot].encoder;
        let outbox = self.outbox_of(client.slot);
        encoder.suback(
            outbox.ack(sync_point, false),
            subscribe.id,
            &codes,
            refusal.map(|(_, why)| why),
        );
        outbox.behind_acks();
        self.pump(client.session);
        Ok(waits.then_some(Pause::Barrier).or(self.pause_after_change(client, durable)))
    }

    fn pause_after_change(&self, client: Client, durable: bool) -> Option<Pause> {
        let observed =
            !self.sessions[client.session].embedded && self.shared.hooks.observers.is_behind();
        self.store_pause(durable).or(observed.then_some(Pause::Hooks))
    }

    /// Returns whether the session is durable.
    pub(super) fn begin_change(
        &mut self,
        client: Client,
        filters: usize,
    ) -> Result<bool, EndReason> {
        let most = self.settings.limits.subscriptions.max(FILTERS_IN_PACKET);
        if filters > most {
            return Err(EndReason::BrokerFull(most, "filters in one packet"));
        }
        if !self.connections[client.slot].encoder.accepts_codes(filters) {
            return Err(EndReason::AnswerTooLarge("SUBACK or UNSUBACK"));
        }
        self.work += filters * FILTER_WORK;
        let durable = self.sessions[client.session].is_durable();
        if durable && self.overdrawn { Err(EndReason::StoreFull) } else { Ok(durable) }
    }

    /// Returns whether its retained messages wait for a barrier.
    pub(super) fn subscribe(
        &mut self,
        client: Client,
        filter: TopicFilter,
        options: SubscriptionOptions,
        retain_handling: RetainHandling,
    ) -> Result<bool, Refusal> {
        let existing = self.find_member(client.session, filter);
        self.check_subscription(client.session, filter, existing.is_none())?;
        let new = Member::new(client.session, options, 0);
        let (key, place) = existing.unwrap_or_else(|| self.join_audience(filter, new));
        // Interest first and the version second: see `Retained`.
        let (version, any_retained) = {
            let retained = self.shared.retained.read();
            (retained.version(), !retained.is_empty())
        };
        let member = &mut self.audiences[key].members[place];
        let since = if existing.is_some() { member.since } else { version };
        *member = Member { since, ..new }; // [MQTT-3.8.4-3]
        if existing.is_some() && key.is_shared() {
            self.update_member(key, client.session);
        }
        self.note_terms_changed(client.session);
        let session = &self.sessions[client.session];
        if session.is_durable() {
            let session = session.id;
            self.accounting.wal.record(Record::Subscribe { session, filter, options, since });
        }
        let wants_retained = match retain_handling {
            RetainHandling::Always => true,              // [MQTT-3.3.1-9]
            RetainHandling::IfNew => existing.is_none(), // [MQTT-3.3.1-10]
            RetainHandling::Never => false,              // [MQTT-3.3.1-11]
        };
        if wants_retained && filter.as_str().starts_with("$SYS") {
            self.owe_statistics(client.session, filter, options);
        }
        if !(wants_retained && any_retained) || key.is_shared() {
            return Ok(false);
        }
        let filter = self.audiences[key].filter.clone();
        let replay = Replay { filter, options, up_to_version: version, from: Vec::new() };
        Ok(self.owe_retained(client, replay, existing.is_none().then_some(key)))
    }

    pub(super) fn check_subscription(
        &self,
        session: u32,
        filter: TopicFilter,
        is_new: bool,
    ) -> Result<(), Refusal> {
        let (session, limits) = (&self.sessions[session], &self.settings.limits);
        let replays = session.flows.map_or(0, |flows| self.flows[flows].queue.replays());
        if filter.levels().count() > limits.topic_levels {
            Err((ReasonCode::TOPIC_FILTER_INVALID, "it has more levels than limits.topic_levels"))
        } else if self.refuses_filter(filter) {
            Err((
                ReasonCode::TOPIC_FILTER_INVALID,
                "it holds a control character or a noncharacter",
            ))
        } else if !session.embedded && limits.refused_filters.iter().any(|f| f == filter.pattern())
        {
            Err((ReasonCode::UNSPECIFIED_ERROR, "it is among limits.refused_filters"))
        } else if !session.embedded && ClientId::is_reserved(filter.pattern().as_bytes()) {
            Err((ReasonCode::NOT_AUTHORIZED, "only our own bridges and webhooks read there"))
        } else if let Some(why) = session.forbids(filter) {
            Err((ReasonCode::NOT_AUTHORIZED, why))
        } else if is_new && session.subscriptions.count() >= limits.subscriptions {
            Err((ReasonCode::QUOTA_EXCEEDED, "the client is at limits.subscriptions"))
        } else if replays >= session.subscriptions.count() + SPARE_REPLAYS {
            Err((ReasonCode::QUOTA_EXCEEDED, "it has not read the retained messages it asked for"))
        } else if is_new
            && session.is_durable()
            && !session.embedded
            && self.accounting.wal.is_reserve_spent()
        {
            Err((ReasonCode::QUOTA_EXCEEDED, NoRoom::Disk.cause()))
        } else {
            Ok(())
        }
    }

    pub(super) fn handle_unsubscribe(
        &mut self,
        client: Client,
        unsubscribe: Unsubscribe,
    ) -> Handled {
        let durable = self.begin_change(client, unsubscribe.filters().count())?;
        let mut leave = |filter| match self.unsubscribe(client.session, filter) {
            true => ReasonCode::SUCCESS,
            false => ReasonCode::NO_SUBSCRIPTION_EXISTED,
        };
        let codes: SmallVec<[_; 8]> = unsubscribe.filters().map(&mut leave).collect();
        let sync_point = self.accounting.wal.sync_point_if(durable);
        let encoder = self.connections[client.slot].encoder;
        encoder.unsuback(
            self.outbox_of(client.slot).ack(sync_point, false),
            unsubscribe.id,
            &codes,
        );
        Ok(self.pause_after_change(client, durable))
    }

    /// Returns whether the session had that subscription.
    pub(super) fn unsubscribe(&mut self, session: u32, filter: TopicFilter) -> bool {
        let Some((key, _)) = self.find_member(session, filter) else { return false };
        if self.sessions[session].is_durable() {
            let session = self.sessions[session].id;
            self.accounting.wal.record(Record::Unsubscribe { session, filter });
        }
        self.leave_audience(session, key); // [MQTT-3.10.4-1]
        self.observe(session, |id| Event::Unsubscribed(id, filter.as_str().into()));
        true
    }
}

/// A packet may list this many filters, or as many as a client may hold if that is more.
const FILTERS_IN_PACKET: usize = 65_536;
