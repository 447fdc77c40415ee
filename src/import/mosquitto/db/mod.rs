//! `mosquitto.db`, read twice: once to check it and learn what refers to each message, and once to
//! copy the messages. Their bodies are never in memory together.

mod chunk;
mod convert;
mod error;
mod fields;
mod file;

pub use error::DatabaseError;

use crate::codec::{PacketId, QoS, SubscriptionOptions};
use crate::model::wall_ms;
use crate::wal::Expiry;
use ahash::{HashMap, HashMapExt};
use chunk::{Chunk, ClientChunk, ClientMessage};
use compact_str::CompactString;
use error::Corruption::{self, Malformed};
use file::DbFile;
use std::cell::Cell;
use std::collections::BTreeMap;

/// A callback that gets how many bytes are done, and how many there are in all.
pub type ProgressFn<'a> = &'a dyn Fn(u64, u64);

/// What a retained message costs in memory besides its bytes, or a little more.
const RETAINED_OVERHEAD_BYTES: usize = 128;

/// Everything in the file except the bodies of its messages.
pub struct MosquittoState {
    file: DbFile,
    now_ms: u64,
    /// In the order of the file.
    messages: Vec<MessageInfo>,
    /// Indexes into `messages`, by Mosquitto's ids.
    message_indexes: HashMap<u64, usize>,
    sessions: Vec<SavedSession>,
    /// Indexes into `sessions`.
    by_id: HashMap<CompactString, usize>,
    topic_levels: usize,
    /// How many subscriptions are of clients that the file lacks, because their sessions were not
    /// persistent.
    orphan_subscriptions: usize,
    /// `persistent_client_expiration`.
    pub expiry_max_s: Option<u32>,
    /// Whether every listener checks the user names that it is given.
    pub usernames_are_verified: bool,
    pub keeps_retained: bool,
    summary: Cell<convert::ImportSummary>,
}

struct MessageInfo {
    /// Its size in our encoding.
    bytes: u32,
    expiry: Expiry,
    is_retained: bool,
}

struct SavedSession {
    client_id: CompactString,
    user: Option<CompactString>,
    expiry_s: u32,
    /// Seconds since 1970, or 0 while it is connected.
    expires_at_s: u64,
    role: SessionRole,
    subscriptions: Vec<(CompactString, SubscriptionOptions)>,
    /// The queued and in-flight messages, each with its index in `messages`.
    outgoing: Vec<(ClientMessage, usize)>,
    /// QoS 2 messages from the client whose PUBREL has not come.
    incoming: Vec<(PacketId, Option<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SessionRole {
    Client,
    Bridge,
    LeftOut,
}

/// The state's highest value for each of batonmq's limits.
#[derive(Default)]
pub struct StateMaxima {
    pub retained_bytes: usize,
    pub subscriptions: usize,
    pub topic_levels: usize,
    pub client_id_bytes: usize,
}

impl MosquittoState {
    /// Reads and checks all of the file.
    pub fn scan(path: &str, progress: ProgressFn) -> Result<Self, DatabaseError> {
        let file = DbFile::open(path)?;
        let mut state = Self {
            file: file.try_clone()?,
            now_ms: wall_ms(),
            messages: Vec::new(),
            message_indexes: HashMap::new(),
            sessions: Vec::new(),
            by_id: HashMap::new(),
            topic_levels: 0,
            orphan_subscriptions: 0,
            expiry_max_s: None,
            usernames_are_verified: false,
            keeps_retained: true,
            summary: Cell::default(),
        };
        file.read(|offset, chunk| {
            progress(offset, 2 * file.bytes);
            state.add_chunk(chunk).map_err(|cause| file.damaged(offset, cause))
        })?;
        Ok(state)
    }

    fn add_chunk(&mut self, chunk: Chunk) -> Result<(), Corruption> {
        const NO_MESSAGE: Corruption = Malformed("it refers to a message that the file lacks");
        match chunk {
            Chunk::Settings => {}
            Chunk::Message { id, body, .. } => {
                if self.message_indexes.insert(id, self.messages.len()).is_some() {
                    return Err(Malformed("an earlier message has the same id"));
                }
                self.topic_levels = self.topic_levels.max(body.topic.levels().count());
                let bytes = body.encoded_bytes() as u32;
                let expiry = Expiry::new(body.expires_at_ms);
                self.messages.push(MessageInfo { bytes, expiry, is_retained: false });
            }
            Chunk::Retain { message } => {
                let index = *self.message_indexes.get(&message).ok_or(NO_MESSAGE)?;
                self.messages[index].is_retained = true;
            }
            Chunk::Client(client) => {
                if self.by_id.insert(client.id.into(), self.sessions.len()).is_some() {
                    return Err(Malformed("an earlier client has the same id"));
                }
                self.sessions.push(SavedSession::new(client));
            }
            Chunk::ClientMessage { client_id, client_message } => {
                let at = self
                    .by_id
                    .get(client_id)
                    .ok_or(Malformed("it is for a client that the file lacks"))?;
                let session = &mut self.sessions[*at];
                let index = self.message_indexes.get(&client_message.message);
                if client_message.is_outgoing {
                    session.outgoing.push((client_message, *index.ok_or(NO_MESSAGE)?));
                } else if let Some(id) =
                    client_message.packet_id.filter(|_| client_message.is_exactly_once())
                {
                    // Mosquitto keeps no body of one that its rules forbade.
                    session.incoming.push((id, index.copied()));
                }
            }
            Chunk::Subscription { client_id, filter, options } => {
                self.topic_levels = self.topic_levels.max(filter.levels().count());
                match self.by_id.get(client_id) {
                    Some(&at) => {
                        self.sessions[at].subscriptions.push((filter.as_str().into(), options))
                    }
                    None => self.orphan_subscriptions += 1,
                }
            }
        }
        Ok(())
    }

    pub fn client_ids(&self) -> impl Iterator<Item = &str> {
        self.sessions.iter().map(|session| session.client_id.as_str())
    }

    /// Renames the session of one of Mosquitto's bridges, or without a new id leaves it out. It gets
    /// its `outbound` filters now, since the first start routes messages before a bridge can subscribe.
    pub fn assign_to_bridge(
        &mut self,
        old_id: &str,
        new_id: Option<String>,
        outbound: &BTreeMap<String, QoS>,
    ) {
        let Some(&at) = self.by_id.get(old_id) else { return };
        let session = &mut self.sessions[at];
        session.role = if new_id.is_some() { SessionRole::Bridge } else { SessionRole::LeftOut };
        session.client_id = new_id.unwrap_or_default().into();
        let options =
            |qos| SubscriptionOptions { qos, no_local: true, retain_as_published: true, id: None };
        session.subscriptions =
            outbound.iter().map(|(filter, &qos)| (filter.into(), options(qos))).collect();
    }

    pub fn maxima(&self) -> StateMaxima {
        let retained = self.messages.iter().filter(|message| message.is_retained);
        let max = |measure: &dyn Fn(&SavedSession) -> usize| {
            self.sessions.iter().map(measure).max().unwrap_or(0)
        };
        StateMaxima {
            retained_bytes: retained
                .map(|message| message.bytes as usize + RETAINED_OVERHEAD_BYTES)
                .sum(),
            subscriptions: max(&|session| session.subscriptions.len()),
            topic_levels: self.topic_levels,
            client_id_bytes: max(&|session| session.client_id.len()),
        }
    }
}

impl SavedSession {
    fn new(client: ClientChunk) -> Self {
        Self {
            client_id: client.id.into(),
            user: Some(client.user).filter(|user| !user.is_empty()).map(Into::into),
            expiry_s: client.expiry_s,
            expires_at_s: client.expires_at_s,
            role: SessionRole::Client,
            subscriptions: Vec::new(),
            outgoing: Vec::new(),
            incoming: Vec::new(),
        }
    }
}
