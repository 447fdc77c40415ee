//! What an operator can have a shard do: end a connection or a session, and take on new rules.

use super::inspect::Found;
use super::registry::LoginSource;
use super::rights::Rights;
use super::timers::Chore;
use super::{ConnectionKey, Settings, Shard};
use crate::access::{Admission, ClientIdentity};
use crate::history::HistoryEvent;
use crate::model::Class;
use crate::model::{ClientId, EndReason};

impl Shard {
    /// Ends a client's connection, and says whether it had one.
    pub fn kick(&mut self, client_id: &ClientId) -> bool {
        let slot = self.sessions.find(client_id).and_then(|at| self.sessions[at].connection);
        slot.map(|slot| self.end_connection(slot, EndReason::Kicked)).is_some()
    }

    /// Says whether there was one. A will that was waiting goes out. A bridge or a webhook only loses
    /// its queue.
    pub fn delete_session(&mut self, client_id: &ClientId) -> bool {
        let found = self.sessions.find(client_id).is_some();
        self.kick(client_id);
        match self.sessions.find(client_id) {
            Some(session) if self.sessions[session].is_connector() => self.purge_connector(session),
            Some(session) => {
                self.dissolve_session(session);
                self.publish_will(session);
                self.remove_session(session);
            }
            None => {}
        }
        if found {
            self.remember(client_id, HistoryEvent::SessionDeleted, 1);
        }
        found
    }

    pub fn forget_flapping(&mut self, client_id: &ClientId) -> bool {
        let found = self.flapping.forget(client_id, &mut self.history);
        self.counters.flapping.set(self.flapping.count() as u64);
        found
    }

    /// Ends the banned among the next few connections, and counts them.
    pub fn enforce_bans(&mut self, from: u32) -> (usize, Option<u32>) {
        let (slots, next) = self.sessions.page(from);
        let banned = slots.filter_map(|session| {
            let session = Some(&self.sessions[session]).filter(|session| !session.embedded)?;
            let (slot, bans) = (session.connection?, &self.shared.hooks.bans);
            let (user, peer) =
                (self.connections[slot].username.as_deref(), self.connections[slot].peer);
            let verdict =
                bans.check(session.client_id.as_str(), user, peer.address, self.now.wall_ms());
            Some((slot, verdict.err()?))
        });
        let banned: Vec<_> = banned.collect();
        banned.iter().for_each(|&(slot, reason)| self.end_connection(slot, reason));
        (banned.len(), next)
    }

    /// From here on, a login that began before is made again.
    pub fn change_rules(&mut self, settings: Settings) {
        self.history.set_limits(&settings.history, self.shared.shards());
        (self.settings, self.shed_requested) = (settings, true);
        self.rules_changes += 1;
        self.review_large_queues();
        self.timers.schedule(Chore::Sweep, self.now.ms);
    }

    /// The next few connections, with their listeners, for a review.
    pub fn list_identities(&self, from: u32) -> Found<(ConnectionKey, u16, ClientIdentity)> {
        let (slots, next) = self.sessions.page(from);
        let mut found = Vec::new();
        for session in slots {
            let session = &self.sessions[session];
            let Some(slot) = session.connection.filter(|_| !session.embedded) else {
                continue;
            };
            let (connection, peer) = (&self.connections[slot], self.connections[slot].peer);
            let identity = ClientIdentity {
                client_id: session.client_id.clone(),
                username: connection.username.clone(),
                address: peer.socket_address(),
                is_local: peer.is_local,
                is_foreign_page: false,
                grants: session.rights.as_ref().and_then(|rights| rights.grants.clone()),
            };
            found.push((self.connections.key(slot), peer.listener, identity));
        }
        (found, next)
    }

    /// Returns whether the connection was ended.
    pub fn apply_review(
        &mut self,
        key: ConnectionKey,
        verdict: Result<Admission, EndReason>,
    ) -> bool {
        let open = self.connections.slot(key).and_then(|slot| self.connections[slot].session());
        let Some(session) = open else { return false };
        let mut admission = match verdict {
            Ok(admission) => admission,
            Err(reason) => {
                self.end_connection(key.slot, reason);
                return true;
            }
        };
        self.set_limits(key.slot, admission.limits);
        self.set_login_expiry(key.slot, &admission);
        self.rearm_connection(key.slot);
        let terms = |shard: &Self| -> (Class, _, _) {
            let session = &shard.sessions[session];
            (
                session.class,
                session.reads_system,
                session.rights.as_ref().map(|rights| rights.queue),
            )
        };
        let before = terms(self);
        self.grant(key.slot, session, &mut admission);
        if terms(self) != before {
            self.set_expiry(session, self.sessions[session].expiry_s);
        }
        self.review_will(session);
        self.apply_rights(session);
        self.mark_hungry(session);
        false
    }

    /// Gives a session the class and the rights of an admission.
    pub(super) fn grant(&mut self, slot: u32, session: u32, admission: &mut Admission) {
        let by_id = || self.settings.queue.class_of(self.sessions[session].client_id.as_str());
        self.set_class(session, admission.class.unwrap_or_else(by_id));
        let (state, connection) = (&mut self.sessions[session], &self.connections[slot]);
        (state.reads_system, state.rights) = (admission.reads_system, Rights::granted(admission));
        state.login_source = LoginSource::Listener(connection.peer.listener);
        if state.is_persistent && admission.user.is_none() {
            state.set_claimed_name(connection.username.clone());
        }
    }
}
