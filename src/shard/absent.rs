//! Keeps the rights of sessions without a connection in step with the rules.

use super::Shard;
use super::inspect::Found;
use super::registry::LoginSource;
use crate::access::{AbsentClient, Presumed};
use crate::model::{ClientId, LastLogin};

impl Shard {
    /// The next few sessions without a connection, for a review.
    pub fn list_absent(&self, from: u32) -> Found<AbsentClient> {
        let (page, next) = self.sessions.page(from);
        let is_absent = |&session: &u32| {
            self.sessions[session].connection.is_none() && !self.sessions[session].embedded
        };
        (page.filter(is_absent).map(|session| self.absent_client(session)).collect(), next)
    }

    pub(super) fn absent_client(&self, session: u32) -> AbsentClient {
        let state = &self.sessions[session];
        let rights = state.rights.as_deref();
        AbsentClient {
            client_id: state.client_id.clone(),
            owner: rights.and_then(|rights| rights.owner.clone()),
            last_login: (state.login_source != LoginSource::Unknown).then(|| LastLogin {
                claimed_name: rights.and_then(|rights| rights.claimed_name.clone()),
                reads_system: state.reads_system,
            }),
            listener: match state.login_source {
                LoginSource::Listener(listener) => Some(listener),
                LoginSource::Log | LoginSource::Unknown => None,
            },
            grants: rights.and_then(|rights| rights.grants.clone()),
        }
    }

    /// A client that has come back meanwhile has logged in under the new rules.
    pub fn apply_presumed(&mut self, client_id: &ClientId, presumed: Presumed) {
        let session = self.sessions.find(client_id);
        if let Some(session) = session.filter(|&it| self.sessions[it].connection.is_none()) {
            self.set_presumed(session, presumed);
            self.review_will(session);
            self.apply_rights(session);
        }
    }

    pub(super) fn set_presumed(&mut self, session: u32, presumed: Presumed) {
        let state = &mut self.sessions[session];
        state.reads_system = presumed.reads_system;
        if presumed.permissions.is_some() || state.rights.is_some() {
            state.rights.get_or_insert_default().set_permissions(presumed.permissions);
        }
    }
}
