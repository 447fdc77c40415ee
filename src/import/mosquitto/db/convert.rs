//! Writes the surveyed state as the records of a new log.

use super::chunk::{Chunk, Claim, Step};
use super::{Progress, Role, Session, State};
use crate::codec::QoS;
use crate::model::{BRIDGE_ID_PREFIX, MessageBuf, MessageRef, StoredId};
use crate::store::Seed;
use crate::topic::{TopicFilter, TopicName, first_disallowed, is_disallowed};
use crate::wal::{EntryExtras, QueueEntry, Record, RoutingInfo};
use ahash::{HashMap, HashSet};
use std::borrow::Cow;
use std::fmt::Write;
use std::io;

#[derive(Clone, Copy, Default)]
pub struct Summary {
    sessions: usize,
    subscriptions: usize,
    queued: usize,
    in_flight: usize,
    retained: usize,
    ended_sessions: usize,
    expired_messages: usize,
    bare_messages: usize,
    disallowed_messages: usize,
    disallowed_sessions: usize,
}

/// A session that goes on, with its id here, its expiry, and when its client left.
struct Living<'a> {
    session: &'a Session,
    id: StoredId,
    expiry_s: u32,
    since_ms: u64,
}

/// Messages are numbered by their places, and all else follows them in the same lane.
fn id_at(place: usize) -> StoredId {
    StoredId::new(0, place as u64 + 1).expect("no file holds 2^52 chunks")
}

impl State {
    pub fn write(&self, seed: &mut Seed, progress: Progress) -> Result<(), String> {
        let failed =
            |error: io::Error| format!("nothing was imported: cannot write the log: {error}");
        let ids = (self.messages.len()..).map(id_at);
        let mut living: Vec<_> =
            self.sessions.iter().zip(ids).filter_map(|(s, id)| self.living(s, id)).collect();
        let mut summary = Summary { sessions: living.len(), ..Summary::default() };
        summary.ended_sessions = self.sessions.len() - living.len();
        living.retain(|living| !living.session.client_id.contains(is_disallowed));
        summary.disallowed_sessions = summary.sessions - living.len();
        summary.sessions = living.len();

        let mut is_claimed = vec![false; self.messages.len()];
        let mut unreleased: HashMap<usize, Option<MessageBuf>> = HashMap::default();
        for Living { session, .. } in &living {
            session.outgoing.iter().for_each(|&(_, place)| is_claimed[place] = true);
            unreleased
                .extend(session.incoming.iter().filter_map(|&(_, place)| Some((place?, None))));
        }
        let mut disallowed = HashSet::default();
        let mut places = self.messages.iter().enumerate();
        self.file.read(|offset, chunk| {
            progress(self.file.bytes + offset, 2 * self.file.bytes);
            let Chunk::Message { mut body, is_bare, .. } = chunk else { return Ok(()) };
            let next =
                places.next().filter(|(_, stored)| stored.bytes as usize == body.encoded_bytes());
            let (place, stored) =
                next.ok_or_else(|| self.file.damage(offset, "it has changed meanwhile"))?;
            if stored.expiry.has_passed(self.now_ms) {
                summary.expired_messages += 1;
                return Ok(());
            }
            if first_disallowed(body.topic.as_bytes()).is_some() {
                summary.disallowed_messages += 1;
                disallowed.insert(place);
                return Ok(());
            }
            summary.bare_messages += usize::from(is_bare);
            if let Some(slot) = unreleased.get_mut(&place) {
                *slot = Some(body.to_message());
            }
            let retained = stored.is_retained && self.keeps_retained && !body.payload.is_empty();
            summary.retained += usize::from(retained);
            body.retain |= retained;
            if retained || is_claimed[place] {
                let id = id_at(place);
                seed.put(Record::Message { id, routing: None, retained, body }).map_err(failed)?;
            }
            Ok(())
        })?;

        let mut ids = (self.messages.len() + self.sessions.len()..).map(id_at);
        for living in &living {
            self.put_terms(living, seed, &mut summary).map_err(failed)?;
            self.put_outgoing(living, &disallowed, seed, &mut summary).map_err(failed)?;
            if living.session.role == Role::Bridge
                && let Some(id) = ids.next()
            {
                put_memo(id, living.session, seed).map_err(failed)?;
            }
            for (&(packet_id, place), id) in living.session.incoming.iter().zip(&mut ids) {
                let body = place.and_then(|place| unreleased.get_mut(&place)?.take());
                body.iter()
                    .try_for_each(|body| put_unreleased(id, body.view(), living.id, seed))
                    .map_err(failed)?;
                // A bridge's packet ids are those of its link, and not of its session here.
                if living.session.role == Role::Client {
                    seed.put(Record::Accepted { session: living.id, id: packet_id })
                        .map_err(failed)?;
                }
                summary.in_flight += 1;
            }
        }
        progress(2 * self.file.bytes, 2 * self.file.bytes);
        self.summary.set(summary);
        Ok(())
    }

    /// What `write` has written, and what it has left out.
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
            (self.stray_subscriptions, "left out: subscriptions without a session", false),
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
                summary.bare_messages,
                "messages lost their properties, since MQTT forbids one",
                false,
            ),
        ];
        for (count, what, _) in rows.into_iter().filter(|&(count, _, always)| always || count > 0) {
            let _ = writeln!(text, "{count:>12} {what}");
        }
        text
    }

    fn living<'a>(&self, session: &'a Session, id: StoredId) -> Option<Living<'a>> {
        let expiry_s = match session.role {
            Role::Bridge => u32::MAX,
            // No client could connect with such an id.
            Role::Client if !session.client_id.starts_with(BRIDGE_ID_PREFIX) => {
                session.expiry_s.min(self.expiry_max_s.unwrap_or(u32::MAX))
            }
            _ => return None,
        };
        let since_ms = match session.expires_at_s {
            0 => self.now_ms,
            _ if expiry_s == u32::MAX => self.now_ms,
            at_s => (at_s.saturating_sub(expiry_s.into()) * 1000).min(self.now_ms),
        };
        let goes_on = since_ms + u64::from(expiry_s) * 1000 > self.now_ms;
        goes_on.then_some(Living { session, id, expiry_s, since_ms })
    }

    fn put_terms(&self, living: &Living, seed: &mut Seed, summary: &mut Summary) -> io::Result<()> {
        let Living { session, id, expiry_s, since_ms } = *living;
        let application = session.role == Role::Bridge;
        let owner = session.user.as_deref().filter(|_| self.names_are_proved && !application);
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
        subscriptions.into_iter().try_for_each(|&(ref filter, options)| {
            let filter = TopicFilter::trusted(filter);
            seed.put(Record::Subscribe { session: id, filter, options, since: 0 })
        })
    }

    fn put_outgoing(
        &self,
        living: &Living,
        disallowed: &HashSet<usize>,
        seed: &mut Seed,
        summary: &mut Summary,
    ) -> io::Result<()> {
        let (session, is_client) = (living.id, living.session.role == Role::Client);
        let mut taken = HashSet::default();
        for &(claim, place) in &living.session.outgoing {
            let is_flight = is_client && claim.step != Step::Queued && claim.qos > QoS::AtMostOnce;
            let entry = || Cow::Owned(self.entry(claim, place));
            let record =
                match (claim.packet_id.filter(|&id| is_flight && taken.insert(id)), claim.step) {
                    (Some(id), Step::Received) => Record::Received { session, id },
                    (None, Step::Received) => continue,
                    _ if disallowed.contains(&place) => continue,
                    _ if self.messages[place].expiry.has_passed(self.now_ms) => continue,
                    (Some(id), _) => {
                        Record::Inflight { session, id, routed: false, entry: entry() }
                    }
                    (None, _) => Record::PushBack { owner: session, routed: false, entry: entry() },
                };
            let is_queued = matches!(record, Record::PushBack { .. });
            *if is_queued { &mut summary.queued } else { &mut summary.in_flight } += 1;
            seed.put(record)?;
        }
        Ok(())
    }

    fn entry(&self, claim: Claim, place: usize) -> QueueEntry {
        QueueEntry {
            stored: Some(id_at(place)),
            bytes: self.messages[place].bytes,
            queued_at_s: (self.now_ms / 1000) as u32,
            expiry: self.messages[place].expiry,
            qos: claim.qos,
            retain: claim.retain,
            extras: EntryExtras::boxed(claim.subscription_id.as_slice(), None),
        }
    }
}

/// A bridge unsubscribes only from what its memo names, and its settings may be edited before the
/// first start.
fn put_memo(id: StoredId, bridge: &Session, seed: &mut Seed) -> io::Result<()> {
    let filters: Vec<_> = bridge.subscriptions.iter().map(|(filter, _)| filter.as_str()).collect();
    let memo = serde_json::json!({ "local": filters }).to_string();
    // A name that makes no topic fails the check of the settings.
    let Ok(topic) = TopicName::new(bridge.client_id.as_bytes()) else { return Ok(()) };
    let body =
        MessageRef { retain: true, ..MessageRef::new(topic, memo.as_bytes(), QoS::AtLeastOnce) };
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
