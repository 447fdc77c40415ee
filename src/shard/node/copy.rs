//! A session's move from one node to another, while messages for it keep coming.
//!
//! The new node first wants the session's filters, and catches what comes for them. The old node then
//! makes a copy, and says up to which message of each lane the copy goes. The new node adds what it
//! has caught beyond those marks. So each message is in the session once, in its publisher's order.
//!
//! This is the old node's side, and `paste.rs` the new one's.

use crate::codec::PacketId;
use crate::model::Class;
use crate::model::{ClientId, MessageBuf, QueueCaps, StoredId, Will};
use crate::session::{Inflight, QueuedMessage};
use crate::shard::Shard;
use crate::wal::{GroupDelivery, QueueEntry};
use serde::{Deserialize, Serialize};
use std::iter::{self, Peekable};
use std::num::NonZeroU32;
use std::sync::Arc;

const PAGE_BYTES: usize = 1 << 20;
const PAGE_MESSAGES: usize = 8192;

/// All of a session but its queue.
#[derive(Serialize, Deserialize)]
pub struct SessionCopy {
    /// For each lane of each node, the last message that had come.
    pub(super) marks: Vec<(u32, StoredId)>,
    pub(super) expiry_s: u32,
    /// Until it expires.
    pub(super) left_ms: u64,
    /// One that has a delay, with the time until it is due.
    pub(super) will: Option<(Will, u64)>,
    pub(super) owner: Option<Box<str>>,
    pub(super) application: bool,
    pub(super) caps: QueueCaps,
    /// Each with its options' bits and its identifier.
    pub(super) subscriptions: Vec<(Arc<str>, u8, Option<NonZeroU32>)>,
    /// Filters whose retained messages are still owed, each from a topic on.
    pub(super) replays: Vec<(Arc<str>, Vec<u8>)>,
    pub(super) last_packet_id: u16,
    /// Without a message once PUBREC has come.
    pub(super) flights: Vec<(u16, Option<Owed>)>,
    pub(super) unreleased: Vec<u16>,
}

/// Its queue as it was at the same moment.
pub struct QueueCopy(Peekable<Box<dyn Iterator<Item = QueuedMessage> + Send>>);

#[derive(Serialize, Deserialize)]
pub struct QueuePage {
    pub(super) messages: Vec<Owed>,
    pub(super) is_first: bool,
    pub is_last: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Owed {
    /// `None` until it has been read from the log, where it is `stored`.
    pub body: Option<MessageBuf>,
    #[serde(skip)]
    stored: Option<StoredId>,
    pub qos: u8,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
    pub queued_at_s: u32,
    /// For a flight that came through a group: its filter, and the QoS and retain flag as published.
    pub share: Option<(Arc<str>, u8, bool)>,
}

impl SessionCopy {
    pub fn has_groups(&self) -> bool {
        self.subscriptions.iter().any(|(filter, ..)| filter.starts_with("$share/"))
    }
}

impl QueueCopy {
    pub fn next_page(&mut self, is_first: bool) -> QueuePage {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while let Some(QueuedMessage { entry, body }) =
            self.0.next_if(|_| bytes < PAGE_BYTES && messages.len() < PAGE_MESSAGES)
        {
            bytes += entry.bytes as usize;
            messages.push(Owed::new(&entry, body));
        }
        QueuePage { messages, is_first, is_last: self.0.peek().is_none() }
    }
}

impl QueuePage {
    /// The bodies that are to be read from the log, each with the place to put it.
    pub fn unread(&mut self) -> impl Iterator<Item = (StoredId, &mut Option<MessageBuf>)> {
        self.messages
            .iter_mut()
            .filter(|owed| owed.body.is_none())
            .filter_map(|owed| Some((owed.stored?, &mut owed.body)))
    }
}

impl Owed {
    fn new(entry: &QueueEntry, body: Option<MessageBuf>) -> Self {
        Self {
            body,
            stored: entry.stored,
            qos: entry.qos as u8,
            retain: entry.retain,
            subscription_ids: entry.subscription_ids().to_vec(),
            queued_at_s: entry.queued_at_s,
            share: None,
        }
    }
}

impl Shard {
    /// To be called in order on the first shard. `then` gets the copy on the session's shard.
    pub fn copy_out(
        &mut self,
        client_id: ClientId,
        then: impl FnOnce(&mut Self, Option<(SessionCopy, QueueCopy)>) + Send + 'static,
    ) {
        let marks = self.inlet.marks.iter().map(|(&(node, _), mark)| (node, mark.up_to)).collect();
        self.pass_on(self.shared.owner(&client_id), move |shard| {
            let copy = shard.copy_session(&client_id, marks);
            then(shard, copy);
        });
    }

    /// For each further page: keeps the session from ending, and says whether it is still there.
    pub fn keep_for_copy(&mut self, client_id: &ClientId) -> bool {
        self.sessions.find(client_id).map(|session| self.spare(session)).is_some()
    }

    fn copy_session(
        &mut self,
        client_id: &ClientId,
        marks: Vec<(u32, StoredId)>,
    ) -> Option<(SessionCopy, QueueCopy)> {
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
            left_ms: state.expires_at_ms.saturating_sub(self.now.ms),
            will: state.will.as_ref().map(|pending| {
                (pending.will.clone(), pending.due_at_ms.saturating_sub(self.now.ms))
            }),
            owner: state.rights.as_ref().and_then(|rights| rights.owner.clone()),
            application: state.class == Class::Application,
            caps: state.rights.as_ref().map(|rights| rights.queue).unwrap_or_default(),
            subscriptions: subscriptions.collect(),
            replays: Vec::new(),
            last_packet_id: state.last_packet_id.get(),
            flights: Vec::new(),
            unreleased: Vec::new(),
        };
        let mut queue: Box<dyn Iterator<Item = QueuedMessage> + Send> = Box::new(iter::empty());
        if let Some(flows) = state.flows.map(|flows| &mut self.flows[flows]) {
            let share = |entry: &QueueEntry| {
                let GroupDelivery { group, qos, retain, .. } = entry.share()?;
                Some((self.shared.interest.group(group)?.filter.clone(), qos as u8, retain))
            };
            let owed =
                |(entry, body)| Owed { share: share(&entry), ..Owed::new(&entry, Some(body)) };
            let flight = |flight: &Inflight| (flight.id.get(), flight.kept.clone().map(owed));
            copy.flights = flows.flights.iter().map(flight).collect();
            copy.unreleased = flows.awaiting_release.iter().map(PacketId::get).collect();
            copy.replays = flows
                .queue
                .owed_replays()
                .map(|replay| (replay.filter.clone(), replay.from.clone()))
                .collect();
            queue = Box::new(flows.queue.snapshot());
        }
        Some((copy, QueueCopy(queue.peekable())))
    }
}
