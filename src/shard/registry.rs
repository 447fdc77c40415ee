//! A shard's sessions, by slot and by client id.

use super::Shard;
use super::pool::Handle;
use super::rights::{NOT_ALLOWED, Rights};
use super::will::PendingWill;
use crate::codec::PacketId;
use crate::model::Class;
use crate::model::{ClientId, StoredId};
use crate::routing::LargeQueueEntry;
use crate::session::{InflightWindow, Queue, Subscriptions, Unreleased};
use crate::topic::{TopicFilter, is_sparse, shrink_slab};
use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;
use std::ops::{Index, IndexMut};

const PAGE_SLOTS: u32 = 1024;

pub struct Session {
    pub client_id: ClientId,
    pub id: StoredId,
    pub connection: Option<u32>,
    pub flows: Option<Handle>,
    pub subscriptions: Subscriptions,
    pub will: Option<Box<PendingWill>>,
    pub rights: Option<Box<Rights>>,
    /// That of the CONNECT last admitted.
    pub connect_ticket: u64,
    /// How long it outlives a connection; `u32::MAX` is for ever.
    pub expiry_s: u32,
    /// Without a connection: when it ends.
    pub expires_at_ms: u64,
    /// When its timer is set for, or 0.
    pub deadline_ms: u64,
    pub last_packet_id: PacketId,
    pub class: Class,
    pub logged: Logged,
    /// It began with an expiry interval, so its queue is kept for it: in the log, if there is one.
    pub is_persistent: bool,
    pub reads_system: bool,
    pub login_source: LoginSource,
    /// It is the embedding program's own, which hooks and presence events pass over.
    pub embedded: bool,
    /// It is listed to send more.
    pub hungry: bool,
    /// One of its groups may have a backlog, or count it as behind.
    pub may_pull: bool,
}

/// Where what is known of a session's last login comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginSource {
    Listener(u16),
    Log,
    Unknown,
}

/// How much of a session the log has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Nothing,
    /// Its connection and will, so that a crash can be announced.
    Presence,
    Everything,
}

/// The part of a session that exists only while messages are under way.
#[derive(Default)]
pub struct Flows {
    pub session: u32,
    pub queue: Queue,
    pub flights: InflightWindow,
    pub awaiting_release: Unreleased,
    /// Set while the queue is large.
    pub listing: Option<Box<LargeQueueEntry>>,
    /// When the timer for the queue's expiring messages is set for, or 0.
    pub deadline_ms: u64,
}

#[derive(Default)]
pub struct Registry {
    slab: Slab<Session>,
    by_client_id: HashTable<u32>,
    hasher: RandomState,
}

impl Session {
    pub fn new(client_id: ClientId, id: StoredId, logged: Logged) -> Self {
        Self {
            client_id,
            id,
            connection: None,
            flows: None,
            subscriptions: Subscriptions::default(),
            will: None,
            connect_ticket: 0,
            expiry_s: 0,
            expires_at_ms: u64::MAX,
            deadline_ms: 0,
            last_packet_id: PacketId::MAX,
            class: Class::Device,
            logged,
            is_persistent: logged == Logged::Everything,
            rights: None,
            reads_system: false,
            login_source: LoginSource::Unknown,
            embedded: false,
            hungry: false,
            may_pull: false,
        }
    }

    #[inline(always)]
    pub fn is_durable(&self) -> bool {
        self.logged == Logged::Everything
    }

    pub fn set_claimed_name(&mut self, name: Option<Box<str>>) {
        if name.is_some() {
            self.rights.get_or_insert_default().claimed_name = name;
        }
    }

    /// Says why, if its rights do not allow this subscription.
    pub fn forbids(&self, filter: TopicFilter) -> Option<&'static str> {
        if self.rights.as_ref().is_some_and(|rights| !rights.may_subscribe(filter)) {
            return Some(NOT_ALLOWED);
        }
        // It would be dealt a share of the events, and they would be dropped.
        let shares_system = filter.group().is_some() && filter.pattern().starts_with("$SYS");
        (shares_system && !self.reads_system).then_some("only loopback clients may read $SYS")
    }

    /// Whether it only serves a call of the embedding program, or of the admin API.
    pub fn is_hidden(&self) -> bool {
        self.embedded && !self.outlives_connection()
    }

    /// Whether it is that of a bridge or a webhook in the settings.
    pub fn is_connector(&self) -> bool {
        self.embedded && self.outlives_connection()
    }

    #[inline(always)]
    pub fn outlives_connection(&self) -> bool {
        self.expiry_s > 0
    }
}

impl Registry {
    pub fn find(&self, client_id: &ClientId) -> Option<u32> {
        let is_it = |&slot: &u32| self[slot].client_id == *client_id;
        self.by_client_id.find(self.hasher.hash_one(client_id), is_it).copied()
    }

    /// No session may have its client id.
    pub fn insert(&mut self, session: Session) -> u32 {
        let slot = self.slab.insert(session) as u32;
        let hash = |&slot: &u32| self.hasher.hash_one(&self.slab[slot as usize].client_id);
        self.by_client_id.insert_unique(hash(&slot), slot, hash);
        slot
    }

    pub fn remove(&mut self, slot: u32) -> Session {
        let session = self.slab.remove(slot as usize);
        let hash = self.hasher.hash_one(&session.client_id);
        if let Ok(entry) = self.by_client_id.find_entry(hash, |&other| other == slot) {
            entry.remove();
        }
        session
    }

    pub fn get(&self, slot: u32) -> Option<&Session> {
        self.slab.get(slot as usize)
    }

    /// Returns whether it is still sparse.
    pub fn tidy(&mut self) -> bool {
        if is_sparse(self.slab.len(), self.slab.capacity()) {
            shrink_slab(&mut self.slab);
            let Self { slab, by_client_id, hasher } = self;
            by_client_id.shrink_to_fit(|&slot| hasher.hash_one(&slab[slot as usize].client_id));
        }
        is_sparse(self.slab.len(), self.slab.capacity())
    }

    /// The sessions among the next few slots, and the slot to go on from.
    pub fn page(&self, from: u32) -> (impl Iterator<Item = u32>, Option<u32>) {
        let end = from.saturating_add(PAGE_SLOTS);
        let next = Some(end).filter(|&end| (end as usize) < self.slab.capacity());
        ((from..end).filter(|&slot| self.slab.contains(slot as usize)), next)
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.slab.iter().map(|(slot, _)| slot as u32)
    }
}

impl Index<u32> for Registry {
    type Output = Session;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Session {
        &self.slab[slot as usize]
    }
}

impl IndexMut<u32> for Registry {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Session {
        &mut self.slab[slot as usize]
    }
}

impl Shard {
    /// The session's flows, which it is lent if it has none.
    #[inline(always)]
    pub(super) fn flows_of(&mut self, session: u32) -> Handle {
        *self.sessions[session].flows.get_or_insert_with(|| {
            let handle = self.flows.lend();
            self.flows[handle].session = session;
            handle
        })
    }

    /// To be called after a change to a session's flows. Takes them back if nothing is under way.
    #[inline]
    pub(super) fn rest_flows(&mut self, session: u32) {
        let Some(handle) = self.sessions[session].flows else { return };
        if self.flows[handle].listing.is_some() {
            self.review_queue(session, &self.queue_limits(session));
        }
        let large_bytes = self.flows.large_bytes();
        let Flows { queue, flights, awaiting_release, .. } = &mut self.flows[handle];
        if self.sessions[session].is_durable() {
            flights.note_live(&mut self.accounting.wal);
        }
        if queue.is_empty() && flights.is_empty() && awaiting_release.is_empty() {
            queue.recycle(large_bytes);
            flights.recycle(large_bytes);
            awaiting_release.clear();
            if self.flows[handle].deadline_ms != 0 {
                self.set_queue_timer(handle, None);
            }
            self.flows.take_back(handle);
            self.sessions[session].flows = None;
        }
    }

    pub(super) fn set_class(&mut self, session: u32, class: Class) {
        self.sessions[session].class = class;
        match class {
            Class::Application => self.applications.insert(session),
            Class::Device => self.applications.remove(&session),
        };
    }
}
