//! A shard's sessions, with their subscriptions, their queues and their messages in flight.
//!
//! This part delivers a message to one session. Which sessions get it is the router's matter. Other
//! parts can look at a session, and change one only through the methods of [`Sessions`].

mod acks;
mod deliver;
mod drops;
mod entry;
mod expiry;
mod export;
mod filter_weight;
mod inspect;
#[cfg(feature = "internals")]
mod invariants;
mod lifecycle;
mod memory;
mod permissions;
mod quota;
mod rebuild;
mod registry;
mod remote_replay;
mod replay;
mod resend;
mod send_queued;
mod subscriptions;
mod withdraw;

pub use deliver::{publish_packet, queue_entry};
pub use drops::PRESENCE_FILTER;
pub use permissions::Refusal;
pub use remote_replay::{give_page, update_first_page};
pub use send_queued::Progress;
pub use subscriptions::{Cleanup, Member};
pub use withdraw::Returning;

use super::context::{Charge, Context, Holder};
use super::keys::{Client, ConnectionSlot, Cursor};
use super::pool::{Handle, Pool};
use crate::model::{Class, ClientId, Deadline};
use crate::routing::LargeQueueEntry;
use crate::session::{InflightWindow, Queue, Session, SessionKey, Unreleased};
use quota::Quota;
use registry::Registry;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;
use subscriptions::SubscriberTable;

#[derive(Default)]
pub struct Sessions {
    entries: Registry,
    flows: Pool<Flows>,
    /// Those that have to be charged again.
    changed_flows: Vec<Handle>,
    /// Memory is short, so a session is sent few messages at once.
    limits_windows: bool,
    subscribers: SubscriberTable,
    /// Those that may be able to send more.
    sendable: VecDeque<SessionKey>,
    /// Those whose queues can have an age limit.
    applications: BTreeSet<SessionKey>,
    quota: Quota,
    remote_replays: remote_replay::RemoteReplays,
}

/// The part of a session that exists only while messages are under way.
#[derive(Default)]
struct Flows {
    session: SessionKey,
    queue: Queue,
    inflight: InflightWindow,
    awaiting_release: Unreleased,
    /// Set once a retained write has been queued behind a replay in a cluster.
    overwritten: Option<Box<remote_replay::Overwritten>>,
    /// Set while the queue is large.
    large_entry: Option<Box<LargeQueueEntry>>,
    /// For the messages that expire in the queue.
    timer: Deadline,
    charge: Charge,
    /// It is listed to be charged again.
    is_changed: bool,
}

impl Sessions {
    pub fn find(&self, client_id: &ClientId) -> Option<SessionKey> {
        self.entries.find(client_id)
    }

    /// Returns a session that may have been removed since its key was taken.
    pub fn get(&self, key: SessionKey) -> Option<&Session> {
        self.entries.get(key).map(|entry| &entry.session)
    }

    #[inline(always)]
    pub fn connection(&self, key: SessionKey) -> Option<ConnectionSlot> {
        self.entries[key].connection
    }

    /// Returns a session with its connection, if it has one.
    #[inline(always)]
    pub fn client(&self, session: SessionKey) -> Option<Client> {
        Some(Client { slot: self.entries[session].connection?, session })
    }

    /// Returns the connection that has a client id.
    pub fn find_client(&self, client_id: &ClientId) -> Option<Client> {
        self.client(self.find(client_id)?)
    }

    /// Returns the sessions among the next few places, and where to go on.
    pub fn page(&self, from: Cursor) -> (Vec<SessionKey>, Option<Cursor>) {
        self.entries.page(from)
    }

    /// Frees the buffers that idle sessions have left.
    pub fn shrink_buffers(&mut self, cx: &mut Context) {
        self.free_idle_flows(cx);
        self.flows.shrink();
        self.changed_flows.shrink_to(1024);
        self.sendable.shrink_to(1024);
    }

    /// Frees a page of each table, and returns whether there is more to free.
    pub fn shrink_tables(&mut self) -> bool {
        self.entries.shrink() | self.subscribers.shrink()
    }

    #[inline(always)]
    fn flows(&self, key: SessionKey) -> Option<&Flows> {
        self.entries[key].flows.map(|handle| &self.flows[handle])
    }

    /// Returns a session's flows, which it is lent if it has none.
    #[inline(always)]
    fn lend_flows(&mut self, key: SessionKey) -> Handle {
        let entry = &mut self.entries[key];
        let handle = *entry.flows.get_or_insert_with(|| {
            let handle = self.flows.lend();
            self.flows[handle].session = key;
            handle
        });
        self.note_flows_changed(handle);
        handle
    }

    /// Accounts for messages that have left a session's flows, and takes the flows back if nothing is
    /// under way.
    #[inline]
    pub fn settle_flows(&mut self, cx: &mut Context, key: SessionKey) {
        let Some(handle) = self.entries[key].flows else { return };
        if self.flows[handle].large_entry.is_some() {
            self.check_queue(cx, key, &self.queue_limits(cx, key));
        }
        self.note_flows_changed(handle);
        let large_bytes = self.flows.large_bytes();
        let Flows { queue, inflight, awaiting_release, timer, .. } = &mut self.flows[handle];
        if self.entries[key].session.is_durable() {
            inflight.note_live(&mut cx.accounting.wal);
        }
        if queue.is_empty() && inflight.is_empty() && awaiting_release.is_empty() {
            queue.recycle(large_bytes);
            inflight.recycle(large_bytes);
            awaiting_release.clear();
            if *timer != Deadline::NEVER {
                self.set_queue_timer(cx, handle, Deadline::NEVER);
            }
            self.flows.take_back(handle, |it| cx.discharge(Holder::Flows(handle), &mut it.charge));
            self.entries[key].flows = None;
        }
    }

    /// Changes a session, and keeps the index of applications in step with its class.
    fn change<T>(&mut self, key: SessionKey, change: impl FnOnce(&mut Session) -> T) -> T {
        let session = &mut self.entries[key].session;
        let result = change(session);
        match session.class() {
            Class::Application => self.applications.insert(key),
            Class::Device => self.applications.remove(&key),
        };
        result
    }
}

impl Index<SessionKey> for Sessions {
    type Output = Session;

    #[inline(always)]
    fn index(&self, key: SessionKey) -> &Session {
        &self.entries[key].session
    }
}
