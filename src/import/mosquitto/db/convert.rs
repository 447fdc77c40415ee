//! Writes the scanned state as the records of a new log.

use super::chunk::{Chunk, ClientMessage, DeliveryState};
use super::error::{Corruption, DatabaseError};
use super::{MosquittoState, ProgressFn, SavedSession, SessionRole};
use crate::codec::QoS;
use crate::model::{BRIDGE_ID_PREFIX, MessageBuf, MessageRef, StoredId};
use crate::session::NEVER_EXPIRES;
use crate::store::Seed;
use crate::topic::{TopicFilter, TopicName, first_disallowed, is_disallowed};
use crate::wal::{EntryExtras, QueueEntry, Record, RoutingInfo};
use ahash::{HashMap, HashSet};
use std::borrow::Cow;
use std::fmt::Write;
use std::io;

#[derive(Clone, Copy, Default)]
pub struct ImportSummary {
    sessions: usize,
    subscriptions: usize,
    queued: usize,
    in_flight: usize,
    retained: usize,
    ended_sessions: usize,
    expired_messages: usize,
    messages_without_properties: usize,
    disallowed_messages: usize,
    disallowed_sessions: usize,
}

/// A session that has not expired, with its new id, its expiry, and when its client disconnected.
struct LiveSession<'a> {
    session: &'a SavedSession,
    id: StoredId,
    expiry_s: u32,
    since_ms: u64,
}

/// Returns the id for an index. Messages take the first ids of lane 0, and all else follows them.
fn stored_id(index: usize) -> StoredId {
    StoredId::new(0, index as u64 + 1).expect("no file holds 2^52 chunks")
}

impl MosquittoState {
    pub fn write(&self, seed: &mut Seed, progress: ProgressFn) -> Result<(), DatabaseError> {
        let failed = DatabaseError::WriteLog;
        let ids = (self.messages.len()..).map(stored_id);
        let mut live: Vec<_> =
            self.sessions.iter().zip(ids).filter_map(|(s, id)| self.live(s, id)).collect();
        let mut summary = ImportSummary { sessions: live.len(), ..ImportSummary::default() };
        summary.ended_sessions = self.sessions.len() - live.len();
        live.retain(|live| !live.session.client_id.contains(is_disallowed));
        summary.disallowed_sessions = summary.sessions - live.len();
        summary.sessions = live.len();

        let mut is_queued_somewhere = vec![false; self.messages.len()];
        let mut unreleased: HashMap<usize, Option<MessageBuf>> = HashMap::default();
        for LiveSession { session, .. } in &live {
            for &(_, index) in &session.outgoing {
                is_queued_somewhere[index] = true;
            }
            unreleased
                .extend(session.incoming.iter().filter_map(|&(_, index)| Some((index?, None))));
        }
        let mut disallowed = HashSet::default();
        let mut message_indexes = self.messages.iter().enumerate();
        self.file.read(|offset, chunk| {
            progress(self.file.bytes + offset, 2 * self.file.bytes);
            let Chunk::Message { mut body, lost_properties, .. } = chunk else { return Ok(()) };
            let next = message_indexes
                .next()
                .filter(|(_, stored)| stored.bytes as usize == body.encoded_bytes());
            let (index, stored) = next.ok_or_else(|| {
                self.file.damaged(offset, Corruption::Malformed("it has changed meanwhile"))
            })?;
            if stored.expiry.has_passed(self.now_ms) {
                summary.expired_messages += 1;
                return Ok(());
            }
            if first_disallowed(body.topic.as_bytes()).is_some() {
                summary.disallowed_messages += 1;
                disallowed.insert(index);
                return Ok(());
            }
            summary.messages_without_properties += usize::from(lost_properties);
            if let Some(slot) = unreleased.get_mut(&index) {
                *slot = Some(body.to_message());
            }
            let retained = stored.is_retained && self.keeps_retained && !body.payload.is_empty();
            summary.retained += usize::from(retained);
            body.retain |= retained;
            if retained || is_queued_somewhere[index] {
                let id = stored_id(index);
                seed.put(Record::Message { id, routing: None, retained, body }).map_err(failed)?;
            }
            Ok(())
        })?;

        let mut ids = (self.messages.len() + self.sessions.len()..).map(stored_id);
        for live in &live {
            self.put_session(live, seed, &mut summary).map_err(failed)?;
            self.put_outgoing(live, &disallowed, seed, &mut summary).map_err(failed)?;
            if live.session.role == SessionRole::Bridge
                && let Some(id) = ids.next()
            {
                put_bridge_state(id, live.session, seed).map_err(failed)?;
            }
            for (&(packet_id, index), id) in live.session.incoming.iter().zip(&mut ids) {
                let body = index.and_then(|index| unreleased.get_mut(&index)?.take());
                if let Some(body) = body {
                    put_unreleased(id, body.view(), live.id, seed).map_err(failed)?;
                }
                // A bridge's packet ids are those of its remote connection, and not of its session here.
                if live.session.role == SessionRole::Client {
                    seed.put(Record::Accepted { session: live.id, id: packet_id })
                        .map_err(failed)?;
                }
                summary.in_flight += 1;
            }
        }
        progress(2 * self.file.bytes, 2 * self.file.bytes);
        self.summary.set(summary);
        Ok(())
    }

    /// Returns the counts of what `write` has written, and what it has left out.
    pub fn summary(&self) -> String {
        let summary = self.summary.get();
        let mut text = format!("from {}:\n", crate::import::line::printable(&self.file.path));
        let rows = [
            (summary.sessions, "sessions", true),
            (summary.subscriptions, "subscriptions", true),
            (summary.queued, "queued messages", true),
            (summary.in_flight, "messages in flight", true),
            (summary.retained, "retained messages", true),
            (
                summary.ended_sessions,
                "left out: sessions that have ended, or are a bridge's",
                false,
            ),
            (self.orphan_subscriptions, "left out: subscriptions without a session", false),
            (summary.expired_messages, "left out: messages that have expired", false),
            (
                summary.disallowed_messages,
                "left out: messages with a control character or a noncharacter in their topic",
                false,
            ),
            (
                summary.disallowed_sessions,
                "left out: sessions with a control character or a noncharacter in their id",
                false,
            ),
            (
                summary.messages_without_properties,
                "messages lost their properties, since MQTT forbids one",
                false,
            ),
        ];
        for (count, what, _) in rows.into_iter().filter(|&(count, _, always)| always || count > 0) {
            let _ = writeln!(text, "{count:>12} {what}");
        }
        text
    }

    fn live<'a>(&self, session: &'a SavedSession, id: StoredId) -> Option<LiveSession<'a>> {
        let expiry_s = match session.role {
            SessionRole::Bridge => NEVER_EXPIRES,
            // No client could connect with such an id.
            SessionRole::Client if !session.client_id.starts_with(BRIDGE_ID_PREFIX) => {
                session.expiry_s.min(self.expiry_max_s.unwrap_or(NEVER_EXPIRES))
            }
            _ => return None,
        };
        let since_ms = match session.expires_at_s {
            0 => self.now_ms,
            _ if expiry_s == NEVER_EXPIRES => self.now_ms,
            at_s => (at_s.saturating_sub(expiry_s.into()) * 1000).min(self.now_ms),
        };
        let is_unexpired = since_ms + u64::from(expiry_s) * 1000 > self.now_ms;
        is_unexpired.then_some(LiveSession { session, id, expiry_s, since_ms })
    }

    fn put_session(
        &self,
        live: &LiveSession,
        seed: &mut Seed,
        summary: &mut ImportSummary,
    ) -> io::Result<()> {
        let LiveSession { session, id, expiry_s, since_ms } = *live;
        let application = session.role == SessionRole::Bridge;
        let owner = session.user.as_deref().filter(|_| self.usernames_are_verified && !application);
        seed.put(Record::Session {
            id,
            client_id: &session.client_id,
            expiry_s,
            owner,
            application,
        })?;
        seed.put(Record::Disconnected { session: id, at_ms: since_ms })?;
        let mut subscriptions: Vec<_> = session.subscriptions.iter().collect();
        // Recovery keeps them sorted, which is quick only if they come so.
        subscriptions.sort_by_key(|&(filter, _)| filter);
        summary.subscriptions += subscriptions.len();
        for &(ref filter, options) in subscriptions {
            let filter = TopicFilter::trusted(filter);
            seed.put(Record::Subscribe { session: id, filter, options, since: 0 })?;
        }
        Ok(())
    }

    fn put_outgoing(
        &self,
        live: &LiveSession,
        disallowed: &HashSet<usize>,
        seed: &mut Seed,
        summary: &mut ImportSummary,
    ) -> io::Result<()> {
        let session = live.id;
        let is_client = live.session.role == SessionRole::Client;
        let mut taken = HashSet::default();
        for &(client_message, index) in &live.session.outgoing {
            let is_inflight = is_client
                && client_message.delivery != DeliveryState::Queued
                && client_message.qos > QoS::AtMostOnce;
            let entry = || Cow::Owned(self.entry(client_message, index));
            let record = match (
                client_message.packet_id.filter(|&id| is_inflight && taken.insert(id)),
                client_message.delivery,
            ) {
                (Some(id), DeliveryState::Received) => Record::Received { session, id },
                (None, DeliveryState::Received) => continue,
                _ if disallowed.contains(&index) => continue,
                _ if self.messages[index].expiry.has_passed(self.now_ms) => continue,
                (Some(id), _) => Record::Inflight { session, id, routed: false, entry: entry() },
                (None, _) => Record::PushBack { owner: session, routed: false, entry: entry() },
            };
            if matches!(record, Record::PushBack { .. }) {
                summary.queued += 1;
            } else {
                summary.in_flight += 1;
            }
            seed.put(record)?;
        }
        Ok(())
    }

    fn entry(&self, client_message: ClientMessage, index: usize) -> QueueEntry {
        QueueEntry {
            stored: Some(stored_id(index)),
            bytes: self.messages[index].bytes,
            queued_at_s: (self.now_ms / 1000) as u32,
            expiry: self.messages[index].expiry,
            qos: client_message.qos,
            retain: client_message.retain,
            extras: EntryExtras::boxed(client_message.subscription_id.as_slice(), None),
        }
    }
}

/// Writes a bridge's saved state. A bridge unsubscribes only from the filters in that state, and its
/// settings may be edited before the first start.
fn put_bridge_state(id: StoredId, bridge: &SavedSession, seed: &mut Seed) -> io::Result<()> {
    let filters: Vec<_> = bridge.subscriptions.iter().map(|(filter, _)| filter.as_str()).collect();
    let bridge_state = serde_json::json!({ "local": filters }).to_string();
    // A name that makes no topic fails the check of the settings.
    let Ok(topic) = TopicName::new(bridge.client_id.as_bytes()) else { return Ok(()) };
    let body = MessageRef {
        retain: true,
        ..MessageRef::new(topic, bridge_state.as_bytes(), QoS::AtLeastOnce)
    };
    seed.put(Record::Message { id, routing: None, retained: true, body })
}

/// Mosquitto passes a QoS 2 message on when its PUBREL comes, and batonmq has done so by then. So
/// the message is logged as unsettled, and the first start routes it.
fn put_unreleased(
    id: StoredId,
    body: MessageRef,
    source: StoredId,
    seed: &mut Seed,
) -> io::Result<()> {
    let routing = Some(RoutingInfo { source: Some(source), version: 0 });
    if body.retain && body.payload.is_empty() {
        seed.put(Record::Unretain { topic: body.topic })?;
    }
    seed.put(Record::Message {
        id,
        routing,
        retained: body.retain && !body.payload.is_empty(),
        body,
    })
}
