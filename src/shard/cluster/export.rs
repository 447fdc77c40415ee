//! A session as it moves from one node to another, while messages for it keep coming.
//!
//! The new node first subscribes to the session's filters and buffers matching messages. The old node
//! then exports the session, and says up to which message of each lane the export goes. The new node
//! adds what it has buffered beyond those marks. So each message is in the session once, in its
//! publisher's order.

use crate::model::{MessageBuf, QueueCaps, StoredId, Will};
use crate::session::QueuedMessage;
use crate::wal::QueueEntry;
use serde::{Deserialize, Serialize};
use std::iter::Peekable;
use std::num::NonZeroU32;
use std::sync::Arc;

const PAGE_BYTES: usize = 1 << 20;
const PAGE_MESSAGES: usize = 8192;

/// All of a session but its queue.
#[derive(Serialize, Deserialize)]
pub struct SessionExport {
    /// For each lane of each node, the last message that had come.
    pub(in crate::shard) marks: Vec<(u32, StoredId)>,
    pub(in crate::shard) expiry_s: u32,
    /// Until it expires.
    pub(in crate::shard) left_ms: u64,
    /// One that has a delay, with the time until it is due.
    pub(in crate::shard) will: Option<(Will, u64)>,
    pub(in crate::shard) owner: Option<Box<str>>,
    pub(in crate::shard) application: bool,
    pub(in crate::shard) caps: QueueCaps,
    /// Each with its options' bits and its identifier.
    pub(in crate::shard) subscriptions: Vec<(Arc<str>, u8, Option<NonZeroU32>)>,
    /// Filters whose retained messages are still to be sent, each from a topic on.
    pub(in crate::shard) replays: Vec<(Arc<str>, Vec<u8>)>,
    pub(in crate::shard) last_packet_id: u16,
    /// By packet id, and without a message once PUBREC has come.
    pub(in crate::shard) inflight: Vec<(u16, Option<ExportedMessage>)>,
    pub(in crate::shard) unreleased: Vec<u16>,
}

/// Its queue as it was at the same moment.
pub struct QueueExport(Peekable<Box<dyn Iterator<Item = QueuedMessage> + Send>>);

#[derive(Serialize, Deserialize)]
pub struct QueuePage {
    pub(in crate::shard) messages: Vec<ExportedMessage>,
    pub(in crate::shard) is_first: bool,
    pub is_last: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ExportedMessage {
    /// `None` until it has been read from the log, where it is `stored`.
    pub body: Option<MessageBuf>,
    #[serde(skip)]
    stored: Option<StoredId>,
    pub qos: u8,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
    pub queued_at_s: u32,
    /// For a message in flight that came through a group: its filter, and the QoS and retain flag as
    /// published.
    pub share: Option<(Arc<str>, u8, bool)>,
}

impl SessionExport {
    pub fn has_groups(&self) -> bool {
        self.subscriptions.iter().any(|(filter, ..)| filter.starts_with("$share/"))
    }

    /// Returns the bodies that are to be read from the log, each with the place to put it.
    pub fn unread(&mut self) -> impl Iterator<Item = (StoredId, &mut Option<MessageBuf>)> {
        self.inflight.iter_mut().filter_map(|(_, message)| message.as_mut()?.unread())
    }
}

impl QueueExport {
    pub(in crate::shard) fn new(messages: Box<dyn Iterator<Item = QueuedMessage> + Send>) -> Self {
        Self(messages.peekable())
    }

    pub fn next_page(&mut self, is_first: bool) -> QueuePage {
        let mut messages = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && messages.len() < PAGE_MESSAGES
            && let Some(QueuedMessage { entry, body }) = self.0.next()
        {
            bytes += entry.bytes as usize;
            messages.push(ExportedMessage::new(&entry, body));
        }
        QueuePage { messages, is_first, is_last: self.0.peek().is_none() }
    }
}

impl QueuePage {
    /// Returns the bodies that are to be read from the log, each with the place to put it.
    pub fn unread(&mut self) -> impl Iterator<Item = (StoredId, &mut Option<MessageBuf>)> {
        self.messages.iter_mut().filter_map(ExportedMessage::unread)
    }
}

impl ExportedMessage {
    fn unread(&mut self) -> Option<(StoredId, &mut Option<MessageBuf>)> {
        Some((self.stored.filter(|_| self.body.is_none())?, &mut self.body))
    }
    pub fn new(entry: &QueueEntry, body: Option<MessageBuf>) -> Self {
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
