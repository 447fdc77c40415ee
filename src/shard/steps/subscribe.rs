//! SUBSCRIBE and UNSUBSCRIBE.

use super::Shard;
use crate::access::ObserverEvent;
use crate::codec::{Frame, Packet, ReasonCode, Subscribe, Unsubscribe, Version};
use crate::history::DeniedAction;
use crate::model::EndReason;
use crate::shard::connections::{Handled, Pause};
use crate::shard::context::FILTER_WORK;
use crate::shard::keys::Client;
use smallvec::SmallVec;

/// A packet may list this many filters, or as many as a client may hold if that is more.
const FILTERS_IN_PACKET: usize = 65_536;

impl Shard {
    pub(super) fn handle_subscribe(&mut self, client: Client, subscribe: Subscribe) -> Handled {
        self.check_filter_count(client, subscribe.requests().count())?;
        let Self { cx, connections, sessions, router, .. } = self;
        let mut codes = SmallVec::<[_; 8]>::new();
        let mut first_refusal = None;
        let mut awaits_barrier = false;
        for (filter, mut options, retain_handling) in subscribe.requests() {
            if connections[client.slot].is_bridge {
                options.no_local = filter.group().is_none();
                options.retain_as_published = true;
            }
            let result = router.subscribe(
                cx,
                connections,
                sessions,
                client,
                (filter, options, retain_handling),
            );
            let session = &sessions[client.session];
            match result {
                Ok(waits) => {
                    awaits_barrier |= waits;
                    cx.monitor.observe(session, |id| {
                        ObserverEvent::Subscribed(id, filter.as_str().into(), options.qos)
                    });
                    codes.push(ReasonCode::granted(options.qos));
                }
                Err((code, why)) => {
                    cx.monitor.record_denial(
                        session,
                        DeniedAction::Subscribe,
                        filter.as_str(),
                        why,
                    );
                    first_refusal.get_or_insert((filter, why));
                    codes.push(code);
                }
            }
        }
        if let Some(announcement) = connections.take_announcement(client.slot) {
            cx.cluster.end_announcement(announcement);
        }
        let session = &sessions[client.session];
        if let Some((filter, why)) = first_refusal
            && cx.monitor.may_log(log::Level::Warn, "refused subscriptions")
        {
            log::warn!(
                "client {:?} may not subscribe to {:?}: {why}",
                session.client_id(),
                filter.as_str()
            );
        }
        let sync_point = cx.accounting.wal.sync_point_if(session.is_durable());
        let why = first_refusal.map(|(_, why)| why);
        connections.send_suback(client.slot, subscribe.id, &codes, why, sync_point);
        router.send_queued(cx, connections, sessions, client.session);
        Ok(awaits_barrier.then_some(Pause::Barrier).or(self.pause_after_change(client)))
    }

    pub(super) fn handle_unsubscribe(
        &mut self,
        client: Client,
        unsubscribe: Unsubscribe,
    ) -> Handled {
        self.check_filter_count(client, unsubscribe.filters().count())?;
        let Self { cx, connections, sessions, router, .. } = self;
        let mut codes = SmallVec::<[_; 8]>::new();
        for filter in unsubscribe.filters() {
            let existed = router.unsubscribe(cx, connections, sessions, client.session, filter);
            codes.push(if existed {
                ReasonCode::SUCCESS
            } else {
                ReasonCode::NO_SUBSCRIPTION_EXISTED
            });
        }
        let sync_point = cx.accounting.wal.sync_point_if(sessions[client.session].is_durable());
        connections.send_unsuback(client.slot, unsubscribe.id, &codes, sync_point);
        Ok(self.pause_after_change(client))
    }

    /// Tells the other nodes of a cluster of the filters in a SUBSCRIBE. Returns whether the packet has
    /// to wait in its connection's input for that.
    #[cold]
    pub(super) fn announce_subscribe(
        &mut self,
        client: Client,
        frame: Frame,
        version: Version,
    ) -> Result<bool, EndReason> {
        if !self.cx.cluster.needs_announcements() || self.connections.is_announced(client.slot) {
            return Ok(false);
        }
        let Packet::Subscribe(subscribe) = Packet::decode(frame, version)? else {
            return Ok(false);
        };
        self.flush_fanout();
        self.check_filter_count(client, subscribe.requests().count())?;
        let Self { cx, connections, sessions, router, .. } = self;
        let mut filters = Vec::new();
        for request @ (filter, ..) in subscribe.requests() {
            if filter.group().is_some() {
                // It joins now, or messages would go to a node that has no member. A refusal is answered
                // when the packet is handled.
                let _ = router.subscribe(cx, connections, sessions, client, request);
                continue;
            }
            let is_new = sessions.find_subscription(cx, client.session, filter).is_none();
            if sessions.check_subscription(cx, client.session, filter, is_new).is_ok() {
                filters.push(filter.as_str().into());
            }
        }
        cx.cluster.announce(cx.id, connections.key(client.slot), filters);
        Ok(true)
    }

    /// Charges a packet's filters to the turn. Fails if there are too many, or if they cannot be logged.
    fn check_filter_count(&mut self, client: Client, filters: usize) -> Result<(), EndReason> {
        let most = self.cx.settings.limits.subscriptions.max(FILTERS_IN_PACKET);
        if filters > most {
            return Err(EndReason::BrokerFull(most, "filters in one packet"));
        }
        // [MQTT-3.1.2-24]
        if !self.connections[client.slot].encoder.accepts_codes(filters) {
            return Err(EndReason::AnswerTooLarge("SUBACK or UNSUBACK"));
        }
        self.cx.work.add(filters * FILTER_WORK);
        if self.sessions[client.session].is_durable() && self.cx.is_store_buffer_full() {
            return Err(EndReason::StoreFull);
        }
        Ok(())
    }

    fn pause_after_change(&self, client: Client) -> Option<Pause> {
        let session = &self.sessions[client.session];
        let hooks_are_behind = !session.is_embedded() && !Pause::Hooks.is_over(&self.cx);
        Pause::after_logging(&self.cx, session.is_durable())
            .or(hooks_are_behind.then_some(Pause::Hooks))
    }
}
