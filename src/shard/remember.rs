//! What goes into a client id's history, and what follows when the id flaps.

use super::connection::Stage;
use super::{PendingConnect, Shard};
use crate::codec::Connect;
use crate::history::{ClientOrigin, ConnectionRecord, DeniedAction, HistoryEntry, HistoryEvent};
use crate::model::{ClientId, DropReason, EndReason, Presence};
use crate::topic::TopicName;

/// Topics that a client may not publish to are looked for among its entries one by one, so only
/// this many a turn are remembered. All of them are counted.
const DENIALS_PER_TURN: usize = 1024;

/// Of an id that was refused before any limit on its length had been applied.
const CLIENT_ID_CHARS_MAX: usize = 16_384;

impl PendingConnect {
    pub(super) fn source(&self, connect: &Connect) -> ClientOrigin {
        let name = self.admission.user.as_deref().or(connect.username);
        ClientOrigin::new(self.peer.socket_address(), name)
    }
}

impl Shard {
    pub(super) fn remember(&mut self, client_id: &ClientId, event: HistoryEvent, count: u64) {
        self.add_entry(client_id, HistoryEntry { at_ms: self.now.wall_ms(), count, event });
    }

    pub(super) fn add_entry(&mut self, client_id: &ClientId, entry: HistoryEntry) {
        self.trace_entry(client_id, &entry);
        self.history.add(client_id, entry);
        self.counters.history_bytes.set(self.history.bytes() as u64);
    }

    pub(super) fn remember_of(&mut self, session: u32, event: HistoryEvent, count: u64) {
        if !self.sessions[session].is_hidden() {
            self.remember(&self.sessions[session].client_id.clone(), event, count);
        }
    }

    #[cold]
    pub(super) fn remember_drops(&mut self, session: u32, reason: DropReason, count: u64) {
        self.note_presence_gap(session, reason);
        self.count_connector_drops(session, reason, count);
        // These come with their topics.
        if reason != DropReason::NotAuthorized {
            self.remember_of(session, HistoryEvent::Dropped(reason), count);
        }
    }

    #[cold]
    pub(super) fn remember_denial(
        &mut self,
        session: u32,
        access: DeniedAction,
        topic: &str,
        why: &'static str,
    ) {
        self.denials += 1;
        if self.denials <= DENIALS_PER_TURN {
            self.remember_of(session, HistoryEvent::denied(access, topic, why), 1);
        }
    }

    pub(super) fn remember_dropped_will(&mut self, session: u32, topic: TopicName) {
        let why = "its rules do not allow it, so its will was dropped";
        self.remember_denial(session, DeniedAction::Publish, topic.as_str(), why);
        self.count_drops(session, DropReason::NotAuthorized, 1);
    }

    /// The history is on the client id's shard, which a refused connection may never have reached.
    pub(super) fn remember_refusal(&mut self, slot: u32, reason: EndReason) {
        let connection = &self.connections[slot];
        let (client_id, source) = match &connection.stage {
            Stage::Login(candidate) | Stage::Challenged(candidate, _) | Stage::Claim(candidate) => {
                (candidate.client_id.clone(), candidate.source(&candidate.connect().0))
            }
            _ => match super::ending::peek_client_id(&connection.input, CLIENT_ID_CHARS_MAX) {
                Some(id) => (id, ClientOrigin::new(connection.peer.socket_address(), None)),
                None => return,
            },
        };
        let event = HistoryEvent::Refused(Box::new((source, reason)));
        let entry = HistoryEntry { at_ms: self.now.wall_ms(), count: 1, event };
        match self.shared.owner(&client_id) {
            owner if owner == self.id => self.add_entry(&client_id, entry),
            owner => self.links.post_entry(owner, client_id, entry),
        }
    }

    /// `slot` is that of the connection, unless it ended with an earlier run of the broker.
    pub(super) fn remember_end(
        &mut self,
        presence: &Presence,
        slot: Option<u32>,
        reason: EndReason,
        successor: Option<ClientOrigin>,
    ) {
        let (client_id, connection) =
            (&presence.client_id, slot.map(|slot| &self.connections[slot]));
        let from = (presence.address, connection.map_or(0, |connection| connection.peer.port));
        let visit = ConnectionRecord {
            source: ClientOrigin::new(from.into(), presence.username.as_deref()),
            listener_port: presence.port,
            version: presence.version,
            epoch: presence.epoch,
            connected_at_ms: presence.connected_at_ms,
            opening: connection.map(|connection| connection.opening),
            reason,
            silent_ms: connection.map_or(0, |open| self.now.ms.saturating_sub(open.heard_at_ms)),
            successor,
            is_pardoned: false,
        };
        let ended = (client_id, &visit, self.now.wall_ms());
        if let Some((flap, is_new)) =
            self.flapping.note(ended, &self.history, &self.settings.flapping)
        {
            self.chatter.note_flap(client_id, flap, is_new);
            self.counters.flapping.set(self.flapping.count() as u64);
            self.schedule_summary();
        }
        self.remember(client_id, HistoryEvent::Ended(Box::new(visit)), 1);
    }
}
