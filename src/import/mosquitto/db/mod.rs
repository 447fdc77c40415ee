//! `mosquitto.db`, read twice: once to check it and learn what refers to each message, and once to
//! copy the messages. Their bodies are never in memory together.

mod chunk;
mod convert;
mod fields;
mod file;

use crate::codec::{PacketId, QoS, SubscriptionOptions};
use crate::model::wall_us;
use crate::wal::Expiry;
use ahash::{HashMap, HashMapExt};
use chunk::{Chunk, Claim, Client};
use compact_str::CompactString;
use file::DbFile;
use std::cell::Cell;
use std::collections::BTreeMap;

/// Is told how much of the work is done, and how much there is.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

/// What a retained message costs in memory besides its bytes, or a little more.
const RETAINED_OVERHEAD_BYTES: usize = 128;

/// All that the file holds but the bodies of its messages.
pub struct State {
    file: DbFile,
    now_ms: u64,
    /// In the order of the file.
    messages: Vec<Stored>,
    /// Places in `messages`, by Mosquitto's ids.
    places: HashMap<u64, usize>,
    sessions: Vec<Session>,
    /// Places in `sessions`.
    by_id: HashMap<CompactString, usize>,
    topic_levels: usize,
    /// Those of clients that the file lacks, because their sessions were not to last.
    stray_subscriptions: usize,
    /// `persistent_client_expiration`.
    pub expiry_max_s: Option<u32>,
    /// Whether every listener checks the user names that it is given.
    pub names_are_proved: bool,
    pub keeps_retained: bool,
    summary: Cell<convert::Summary>,
}

struct Stored {
    /// In our encoding.
    bytes: u32,
    expiry: Expiry,
    is_retained: bool,
}

struct Session {
    client_id: CompactString,
    user: Option<CompactString>,
    expiry_s: u32,
    /// Since 1970, or 0 while it is connected.
    expires_at_s: u64,
    role: Role,
    subscriptions: Vec<(CompactString, SubscriptionOptions)>,
    /// Each with the place of its message.
    outgoing: Vec<(Claim, usize)>,
    /// QoS 2 messages from the client whose PUBREL has not come.
    incoming: Vec<(PacketId, Option<usize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Client,
    Bridge,
    LeftOut,
}

/// For each limit of batonmq's, the most that the state has.
#[derive(Default)]
pub struct Largest {
    pub retained_bytes: usize,
    pub subscriptions: usize,
    pub topic_levels: usize,
    pub client_id_bytes: usize,
}

impl State {
    /// Reads and checks all of the file.
    pub fn survey(path: &str, progress: Progress) -> Result<Self, String> {
        let file = DbFile::open(path)?;
        let mut state = Self {
            file: file.share()?,
            now_ms: wall_us() / 1000,
            messages: Vec::new(),
            places: HashMap::new(),
            sessions: Vec::new(),
            by_id: HashMap::new(),
            topic_levels: 0,
            stray_subscriptions: 0,
            expiry_max_s: None,
            names_are_proved: false,
            keeps_retained: true,
            summary: Cell::default(),
        };
        file.read(|offset, chunk| {
            progress(offset, 2 * file.bytes);
            state.note(chunk).map_err(|cause| file.damage(offset, cause))
        })?;
        Ok(state)
    }

    fn note(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        const NO_MESSAGE: &str = "it refers to a message that the file lacks";
        match chunk {
            Chunk::Settings => {}
            Chunk::Message { id, body, .. } => {
                if self.places.insert(id, self.messages.len()).is_some() {
                    return Err("an earlier message has the same id");
                }
                self.topic_levels = self.topic_levels.max(body.topic.levels().count());
                let bytes = body.encoded_bytes() as u32;
                let expiry = Expiry::new(body.expires_at_ms);
                self.messages.push(Stored { bytes, expiry, is_retained: false });
            }
            Chunk::Retain { message } => {
                let place = *self.places.get(&message).ok_or(NO_MESSAGE)?;
                self.messages[place].is_retained = true;
            }
            Chunk::Client(client) => {
                if self.by_id.insert(client.id.into(), self.sessions.len()).is_some() {
                    return Err("an earlier client has the same id");
                }
                self.sessions.push(Session::new(client));
            }
            Chunk::Claim { client_id, claim } => {
                let at =
                    self.by_id.get(client_id).ok_or("it is for a client that the file lacks")?;
                let (session, place) = (&mut self.sessions[*at], self.places.get(&claim.message));
                if claim.is_outgoing {
                    session.outgoing.push((claim, *place.ok_or(NO_MESSAGE)?));
                } else if let Some(id) = claim.packet_id.filter(|_| claim.is_exactly_once()) {
                    // Mosquitto keeps no body of one that its rules forbade.
                    session.incoming.push((id, place.copied()));
                }
            }
            Chunk::Subscription { client_id, filter, options } => {
                self.topic_levels = self.topic_levels.max(filter.levels().count());
                match self.by_id.get(client_id) {
                    Some(&at) => {
                        self.sessions[at].subscriptions.push((filter.as_str().into(), options))
                    }
                    None => self.stray_subscriptions += 1,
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
    pub fn give_to_bridge(
        &mut self,
        old_id: &str,
        new_id: Option<String>,
        outbound: &BTreeMap<String, QoS>,
    ) {
        let Some(&at) = self.by_id.get(old_id) else { return };
        let session = &mut self.sessions[at];
        session.role = if new_id.is_some() { Role::Bridge } else { Role::LeftOut };
        session.client_id = new_id.unwrap_or_default().into();
        let options =
            |qos| SubscriptionOptions { qos, no_local: true, retain_as_published: true, id: None };
        session.subscriptions =
            outbound.iter().map(|(filter, &qos)| (filter.into(), options(qos))).collect();
    }

    pub fn largest(&self) -> Largest {
        let retained = self.messages.iter().filter(|message| message.is_retained);
        let most = |measure: &dyn Fn(&Session) -> usize| {
            self.sessions.iter().map(measure).max().unwrap_or(0)
        };
        Largest {
            retained_bytes: retained
                .map(|kept| kept.bytes as usize + RETAINED_OVERHEAD_BYTES)
                .sum(),
            subscriptions: most(&|session| session.subscriptions.len()),
            topic_levels: self.topic_levels,
            client_id_bytes: most(&|session| session.client_id.len()),
        }
    }
}

impl Session {
    fn new(client: Client) -> Self {
        Self {
            client_id: client.id.into(),
            user: Some(client.user).filter(|user| !user.is_empty()).map(Into::into),
            expiry_s: client.expiry_s,
            expires_at_s: client.expires_at_s,
            role: Role::Client,
            subscriptions: Vec::new(),
            outgoing: Vec::new(),
            incoming: Vec::new(),
        }
    }
}
