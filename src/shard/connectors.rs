//! The sessions of bridges and webhooks. They exist for as long as the settings name them.

use super::audience::Member;
use super::open::SESSION_LOG_BYTES;
use super::registry::{Logged, Session};
use super::{Shard, SharedState};
use crate::codec::{QoS, SubscriptionOptions};
use crate::model::BRIDGE_ID_PREFIX;
use crate::model::Class;
use crate::model::{ClientId, DropReason, MessageBuf, MessageRef, Origin, PresenceEvent};
use crate::topic::{TopicFilter, TopicName};
use crate::wal::Record;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The topic of this node's presence events, in the form that webhooks post.
pub(super) const WEBHOOK_EVENTS: &str = "$webhook/events";
/// A webhook's session records its endpoint as a subscription below this, which nothing matches.
const WEBHOOK_ENDPOINTS: &str = "$webhook/endpoint/";

/// The bridges and webhooks in a process's settings.
pub struct ConnectorSettings {
    pub node: String,
    /// The client ids of their sessions.
    pub bridges: Vec<ClientId>,
    /// A fingerprint of each one's URL.
    pub webhooks: Vec<String>,
}

/// What a node's shards tell its connectors.
#[derive(Default)]
pub struct ConnectorSessions {
    /// By the webhook's place in the settings.
    webhooks: Mutex<Vec<Option<ClientId>>>,
    dropped: Mutex<BTreeMap<ClientId, u64>>,
}

/// What a connector's session holds.
#[derive(Clone, Copy, Default)]
pub struct ConnectorQueue {
    /// Queued or in flight.
    pub messages: usize,
    pub unsent: usize,
    pub unsent_bytes: usize,
}

/// A connector's session as the log had it.
struct Found {
    client_id: ClientId,
    filters: Vec<Arc<str>>,
}

impl ConnectorSessions {
    /// `None` until the node has recovered its log, and on a stand-in for a node without it.
    pub fn of_webhook(&self, place: usize) -> Option<ClientId> {
        self.webhooks.lock().get(place)?.clone()
    }

    /// How many messages the session's queue has dropped since the process started.
    pub fn dropped(&self, client_id: &ClientId) -> u64 {
        self.dropped.lock().get(client_id).copied().unwrap_or(0)
    }
}

/// Matches the recovered sessions with the settings. It runs before recovery publishes any event.
pub(super) fn settle_sessions(shards: &mut [Shard]) {
    let shared = shards[0].shared.clone();
    let Some(wanted) = &shared.hooks.connectors else { return };
    let recovered: Vec<_> = shards.iter().flat_map(Shard::list_connectors).collect();
    let describe = |client_id: ClientId| {
        let report = owner(shards, &shared, &client_id).report(&client_id);
        let filters = report.subscriptions.into_iter().map(|(filter, _)| filter).collect();
        Found { client_id, filters }
    };
    let (bridges, mut webhooks): (Vec<_>, Vec<_>) = (recovered.into_iter().map(describe))
        .partition(|found| found.client_id.as_str().starts_with(BRIDGE_ID_PREFIX));
    webhooks.sort_by_key(|found| (found.client_id.as_str().len(), found.client_id.clone()));

    // A stand-in has its own node's settings, so it changes nothing.
    let is_stand_in = shards[0].settings.node != wanted.node;
    let may_inherit = !is_stand_in || webhooks.len() == wanted.webhooks.len();
    let mut assigned = assign(&wanted.webhooks, &mut webhooks, may_inherit);
    if !is_stand_in {
        for Found { client_id, .. } in bridges {
            if !wanted.bridges.contains(&client_id) {
                owner(shards, &shared, &client_id).retire_bridge(&client_id);
            }
        }
        for Found { client_id, .. } in webhooks {
            owner(shards, &shared, &client_id).retire_webhook(&client_id);
        }
        for (place, fingerprint) in wanted.webhooks.iter().enumerate() {
            let client_id = assigned[place].clone().unwrap_or_else(|| unused_id(&assigned));
            owner(shards, &shared, &client_id).prepare_webhook(&client_id, fingerprint);
            assigned[place] = Some(client_id);
        }
    }
    *shared.connectors.webhooks.lock() = assigned;
}

fn owner<'a>(shards: &'a mut [Shard], shared: &SharedState, client_id: &ClientId) -> &'a mut Shard {
    &mut shards[usize::from(shared.owner(client_id))]
}

/// Each webhook takes the session of its URL. One whose URL has changed takes one that is left.
fn assign(wanted: &[String], free: &mut Vec<Found>, may_inherit: bool) -> Vec<Option<ClientId>> {
    let take_own = |fingerprint: &String| {
        let is_mark =
            |filter: &Arc<str>| filter.strip_prefix(WEBHOOK_ENDPOINTS) == Some(fingerprint);
        let at = free.iter().position(|found| found.filters.iter().any(is_mark))?;
        Some(free.remove(at).client_id)
    };
    let mut assigned: Vec<_> = wanted.iter().map(take_own).collect();
    for missing in assigned.iter_mut().filter(|id| id.is_none()) {
        if may_inherit && !free.is_empty() {
            *missing = Some(free.remove(0).client_id);
        }
    }
    assigned
}

fn unused_id(assigned: &[Option<ClientId>]) -> ClientId {
    (1..=assigned.len())
        .map(|number| ClientId::new(&format!("{}{number}", ClientId::WEBHOOK_PREFIX)))
        .find(|id| !assigned.iter().flatten().any(|taken| taken == id))
        .expect("one of them has no id yet")
}

impl Shard {
    /// The client ids of the connectors' sessions here.
    pub fn list_connectors(&self) -> Vec<ClientId> {
        let ids = self.applications.iter().map(|&session| &self.sessions[session].client_id);
        ids.filter(|id| ClientId::is_reserved(id.as_str().as_bytes())).cloned().collect()
    }

    pub fn connector_queue(&self, client_id: &ClientId) -> ConnectorQueue {
        let flows = self.sessions.find(client_id).and_then(|session| self.sessions[session].flows);
        let Some(flows) = flows.map(|flows| &self.flows[flows]) else {
            return ConnectorQueue::default();
        };
        let unsent = flows.queue.messages();
        let messages = unsent + flows.flights.count();
        ConnectorQueue { messages, unsent, unsent_bytes: flows.queue.bytes() }
    }

    /// Calls `then` once the message is synced, unless the shard has stopped serving.
    pub fn publish_for_connector(
        &mut self,
        message: &MessageBuf,
        then: impl FnOnce() + Send + 'static,
    ) {
        if !self.cut_off {
            self.publish_own(message.view());
            self.when_synced(then);
        }
    }

    pub(super) fn has_webhooks(&mut self) -> bool {
        let topic = TopicName::trusted(WEBHOOK_EVENTS.as_bytes());
        self.with_route(topic, |_, route| !route.is_empty())
    }

    /// The event is logged behind the record of the change, and sent once both are synced.
    pub(super) fn queue_for_webhooks(&mut self, event: &PresenceEvent) {
        if !self.has_webhooks() {
            return;
        }
        let payload = serde_json::to_vec(&event.for_webhook(&self.settings.node));
        let payload = payload.expect("an event is plain data");
        let topic = TopicName::trusted(WEBHOOK_EVENTS.as_bytes());
        let plain = MessageRef::new(topic, &payload, QoS::AtLeastOnce);
        self.publish_own(MessageRef { origin: Origin::Presence, ..plain });
    }

    /// The other reasons are about what a bridge publishes, which it counts itself or tries again.
    pub(super) fn count_connector_drops(&self, session: u32, reason: DropReason, count: u64) {
        use DropReason::{Expired, MemoryFull, Offline, QueueFull, SessionEnded, StoreFailed};
        use DropReason::{TooLarge, TooOld};
        let session = &self.sessions[session];
        let is_from_queue = matches!(reason, QueueFull | MemoryFull | TooOld | Expired)
            || matches!(reason, Offline | TooLarge | SessionEnded | StoreFailed);
        if session.is_connector() && is_from_queue {
            let mut dropped = self.shared.connectors.dropped.lock();
            *dropped.entry(session.client_id.clone()).or_default() += count;
        }
    }

    /// Empties the queue of a session that has no connection. Its subscriptions never lapse, so every
    /// later message is queued. In the log it ends, and a new session takes its place.
    pub(super) fn purge_connector(&mut self, session: u32) {
        let flows = self.sessions[session].flows;
        let unreleased: Vec<_> =
            flows.iter().flat_map(|&flows| self.flows[flows].awaiting_release.iter()).collect();
        self.discard_messages(session);
        if self.sessions[session].is_durable() {
            let wal = &mut self.accounting.wal;
            wal.record(Record::End { owner: self.sessions[session].id });
            self.sessions[session].id = wal.new_id();
            self.set_expiry(session, u32::MAX);
            self.log_subscriptions(session);
        }
        // These QoS 2 messages have come in over a bridge, and must not be taken twice.
        for id in unreleased {
            let flows = self.flows_of(session);
            self.flows[flows].awaiting_release.insert(id);
            self.accounting.wal.record(Record::Accepted { session: self.sessions[session].id, id });
        }
    }

    fn log_subscriptions(&mut self, session: u32) {
        let state = &self.sessions[session];
        for key in state.subscriptions.iter() {
            let (audience, Some(place)) = (&self.audiences[key], state.subscriptions.place(key))
            else {
                continue;
            };
            let Member { options, since, .. } = audience.members[place];
            let filter = TopicFilter::trusted(&audience.filter);
            let record = Record::Subscribe { session: state.id, filter, options, since };
            self.accounting.wal.record(record);
        }
    }

    fn prepare_webhook(&mut self, client_id: &ClientId, fingerprint: &str) {
        // A log of format 1 can have a client's session under this id.
        let events = TopicFilter::trusted(WEBHOOK_EVENTS);
        if self.sessions.find(client_id).is_some_and(|it| self.find_member(it, events).is_none()) {
            self.retire_webhook(client_id);
        }
        let session = self.sessions.find(client_id).unwrap_or_else(|| self.add_webhook(client_id));
        let wanted = [WEBHOOK_EVENTS, &format!("{WEBHOOK_ENDPOINTS}{fingerprint}")];
        self.unsubscribe_all_but(session, &wanted);
        for filter in wanted.map(TopicFilter::trusted) {
            if self.find_member(session, filter).is_none() {
                let options = SubscriptionOptions { qos: QoS::AtLeastOnce, ..Default::default() };
                self.join_audience(filter, Member::new(session, options, 0));
            }
        }
        self.log_subscriptions(session);
        self.accounting.wal.submit();
    }

    fn add_webhook(&mut self, client_id: &ClientId) -> u32 {
        let wal = &mut self.accounting.wal;
        let logged = if wal.is_on() { Logged::Everything } else { Logged::Nothing };
        wal.note_live(isize::from(wal.is_on()) * SESSION_LOG_BYTES);
        let new = Session::new(client_id.clone(), wal.new_id(), logged);
        let session = self.sessions.insert(Session {
            reads_system: true,
            embedded: true,
            is_persistent: true,
            ..new
        });
        self.shared.sessions.add();
        self.set_class(session, Class::Application);
        self.set_expiry(session, u32::MAX);
        session
    }

    fn retire_webhook(&mut self, client_id: &ClientId) {
        let Some(session) = self.sessions.find(client_id) else { return };
        log::warn!(
            "the session {client_id:?} belongs to no webhook in the settings, so it is deleted, \
             with {} events that were not posted",
            self.connector_queue(client_id).messages
        );
        self.sessions[session].embedded = false;
        self.delete_session(client_id);
    }

    /// Acknowledged messages stay, in case the bridge comes back.
    fn retire_bridge(&mut self, client_id: &ClientId) {
        let Some(session) = self.sessions.find(client_id) else { return };
        self.unsubscribe_all_but(session, &[]);
        self.sessions[session].embedded = false;
        match self.connector_queue(client_id).messages {
            0 => _ = self.delete_session(client_id),
            count => log::warn!(
                "the bridge of session {client_id:?} is not in the settings, so nothing more is \
                 queued for it; its {count} messages stay until it is back or the session is deleted"
            ),
        }
    }

    fn unsubscribe_all_but(&mut self, session: u32, kept: &[&str]) {
        let keys = self.sessions[session].subscriptions.iter();
        let filters: Vec<_> = keys.map(|key| self.audiences[key].filter.clone()).collect();
        for filter in filters.iter().filter(|filter| !kept.contains(&&***filter)) {
            self.unsubscribe(session, TopicFilter::trusted(filter));
        }
    }
}
