//! Claim and install: a CONNECT that has logged in gets its session, and evicts whoever had it.

use super::connection::Stage;
use super::pause::Pause;
use super::will::PendingWill;
use super::{Candidate, ConnectionKey, Shard};
use crate::access::SessionOwner;
use crate::codec::Connect;
use crate::model::EndReason;
use std::mem;

const PAUSED_INPUT_BYTES: usize = 1 << 20;

impl Shard {
    /// The connection that installing `newcomer` would evict, if more of it is to be read first.
    pub fn incumbent(&self, newcomer: ConnectionKey) -> Option<ConnectionKey> {
        let Stage::Claim(candidate) = &self.connections[self.connections.slot(newcomer)?].stage
        else {
            return None;
        };
        let session = self.sessions.find(&candidate.client_id)?;
        let slot = self.sessions[session].connection.filter(|&slot| !self.is_finishing(slot))?;
        // Else rivals that are refused again and again would empty its socket into memory.
        let connection = &self.connections[slot];
        let has_room = connection.pause.is_none() || connection.input.len() < PAUSED_INPUT_BYTES;
        has_room.then(|| self.connections.key(slot))
    }

    pub fn install(&mut self, key: ConnectionKey) {
        let Some(slot) = self.connections.slot(key) else { return };
        let mut candidate = match mem::replace(&mut self.connections[slot].stage, Stage::Lobby) {
            Stage::Claim(candidate) => candidate,
            other => return self.connections[slot].stage = other,
        };
        if candidate.rules_changes < self.rules_changes && !candidate.is_embedded() {
            return self.log_in_again(slot, candidate);
        }
        let (connect, connect_bytes) = candidate.connect();
        if let Some(pause) = self.credit_wanted(&candidate, &connect) {
            self.connections[slot].stage = Stage::Claim(candidate);
            return self.pause(slot, pause);
        }
        let clean_start = match self.claim(&candidate, &connect) {
            Ok(may_resume) => connect.clean_start || !may_resume,
            Err(reason) => {
                self.connections[slot].stage = Stage::Claim(candidate);
                return self.end_connection(slot, reason);
            }
        };
        self.leave_lobby(slot);
        let resumed = self.take_over(&candidate, &connect, clean_start);
        let admission = mem::take(&mut candidate.admission);
        self.open(slot, &candidate, admission, resumed);

        let mut input = candidate.input;
        self.connections[slot].input = input.split_off(connect_bytes);
        self.resume(slot);
    }

    /// Wills and presence events are never dropped, so it is the CONNECT that waits for room.
    fn credit_wanted(&mut self, candidate: &Candidate, connect: &Connect) -> Option<Pause> {
        if self.links.is_congested() {
            return Some(Pause::Mailbox);
        }
        let is_embedded = candidate.is_embedded();
        if !is_embedded && self.commons.hooks.observers.is_behind() {
            return Some(Pause::Hooks);
        }
        let old = self.sessions.find(&candidate.client_id);
        let incumbent = old.and_then(|old| self.sessions[old].connection);
        if incumbent.is_some_and(|slot| self.is_finishing(slot)) {
            return Some(Pause::Hooks);
        }
        if is_embedded || !self.ledger.journal.lacks_credit() {
            return None;
        }
        let needs_log = connect.session_expiry_s > 0
            || connect.will.is_some()
            || old.is_some_and(|old| self.sessions[old].is_durable())
            || self.presence_is_durable(&candidate.client_id);
        needs_log.then_some(Pause::Store)
    }

    /// The last step that can refuse. It changes nothing if it does, and otherwise counts one more
    /// connection and one more session. Returns whether a session that is there may be resumed.
    fn claim(&self, candidate: &Candidate, connect: &Connect) -> Result<bool, EndReason> {
        // Again: its login has named the user, and a ban may have come meanwhile.
        self.check_bans(candidate, candidate.admission.user.as_deref().or(connect.username))?;
        let old = self.sessions.find(&candidate.client_id).map(|old| &self.sessions[old]);
        let gone = self.tombstones.get(&candidate.client_id).connect_ticket;
        if candidate.ticket.number < old.map_or(gone, |old| old.connect_ticket.max(gone)) {
            return Err(EndReason::Superseded);
        }
        let admission = &candidate.admission;
        let owner = old.and_then(|old| old.rights.as_ref()?.owner.as_ref());
        let is_foreign = owner.is_some() && owner != admission.user.as_ref();
        if is_foreign && admission.other_user == SessionOwner::Refuse {
            return Err(EndReason::NotAuthorized(
                "its client id's session belongs to another user",
            ));
        }
        let evicts = old.is_some_and(|old| old.connection.is_some());
        if evicts && admission.yields {
            return Err(EndReason::ClientIdInvalid(
                "is in use, and this listener refuses takeovers",
            ));
        }
        let (now_ms, policy) = (self.now.wall_ms(), self.settings.flapping.policy);
        if let Some(reason) = self.flapping.refusal(&candidate.client_id, evicts, now_ms, policy) {
            return Err(reason);
        }
        // What replaces another may pass the limit for the moment until the other has gone, and a
        // full broker does not lock out its own bridges.
        let (limits, commons) = (&self.settings.limits, &self.commons);
        let most =
            |limit, replaces| if replaces || candidate.is_embedded() { usize::MAX } else { limit };
        if !commons.connections.try_add(most(limits.connections, evicts)) {
            return Err(EndReason::BrokerFull(limits.connections, "connections"));
        }
        if !commons.sessions.try_add(most(limits.sessions, old.is_some())) {
            commons.connections.remove();
            return Err(EndReason::BrokerFull(limits.sessions, "sessions"));
        }
        Ok(!is_foreign || admission.other_user == SessionOwner::HandOver)
    }

    /// Ends all that stands in a new connection's way, and returns the session that it resumes.
    fn take_over(
        &mut self,
        newcomer: &Candidate,
        connect: &Connect,
        clean_start: bool,
    ) -> Option<u32> {
        let client_id = &newcomer.client_id;
        let session = self.sessions.find(client_id)?;
        if let Some(old) = self.sessions[session].connection {
            // What has been read from it counts, a DISCONNECT included.
            self.finish_input(old);
            // Then it is closed, and its will and `disconnected` go out. [MQTT-3.1.4-3]
            let reason = if clean_start { EndReason::Discarded } else { EndReason::TakenOver };
            self.end_in_favour_of(old, reason, Some(newcomer.source(connect)));
        }
        // A will that is still here has a delay, or was held over a restart.
        let session = self.sessions.find(client_id)?;
        let old = &self.sessions[session];
        let resumes = !clean_start && old.outlives_connection() && self.now.ms < old.expires_at_ms;
        let is_cancelled = |will: &PendingWill| {
            will.is_held() || (resumes && self.now.ms < will.due_at_ms) // [MQTT-3.1.3-9]
        };
        if old.will.as_deref().is_some_and(is_cancelled) {
            self.cancel_will(session);
        }
        self.publish_will(session);
        if !resumes {
            self.dissolve_session(session); // [MQTT-3.1.2-4]
            self.remove_session(session);
            return None;
        }
        self.commons.sessions.remove();
        self.set_session_timer(session, None);
        Some(session)
    }
}
