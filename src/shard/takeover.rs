//! Claim and install: a CONNECT that has logged in gets its session, and evicts whoever had it.

use super::connection::Stage;
use super::pause::Pause;
use super::will::PendingWill;
use super::{ConnectionKey, PendingConnect, Shard};
use crate::access::{Admission, SessionOwner};
use crate::codec::Connect;
use crate::history::ClientOrigin;
use crate::model::{ClientId, EndReason, Epoch};
use serde::{Deserialize, Serialize};
use std::mem;

const PAUSED_INPUT_BYTES: usize = 1 << 20;

/// Why whoever has a client id does not give way. It may cross from one node to another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TakeoverRefusal {
    OtherUser,
    InUse,
    Flapping,
    IncumbentKept,
    Superseded,
}

impl Shard {
    /// The connection that installing `newcomer` would evict, if more of it is to be read first.
    pub fn incumbent(&self, newcomer: ConnectionKey) -> Option<ConnectionKey> {
        let Stage::Claim(candidate) = &self.connections[self.connections.slot(newcomer)?].stage
        else {
            return None;
        };
        self.connection_of(&candidate.client_id)
    }

    /// The same for a client id.
    pub fn connection_of(&self, client_id: &ClientId) -> Option<ConnectionKey> {
        let session = self.sessions.find(client_id)?;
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
        if self.cut_off && !(candidate.is_embedded() && self.outlet.is_some()) {
            self.connections[slot].stage = Stage::Claim(candidate);
            return self.end_connection(slot, EndReason::LeaseLost);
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
        if self.lacks_claim(&candidate) {
            return self.claim_in_cluster(slot, candidate);
        }
        self.leave_lobby(slot);
        let resumed = self.take_over(&candidate.client_id, candidate.source(&connect), clean_start);
        let admission = mem::take(&mut candidate.admission);
        self.open(slot, &candidate, admission, resumed);

        let mut input = candidate.input;
        self.connections[slot].input = input.split_off(connect_bytes);
        self.resume(slot);
    }

    /// Wills and presence events are never dropped, so it is the CONNECT that waits for room.
    fn credit_wanted(&mut self, candidate: &PendingConnect, connect: &Connect) -> Option<Pause> {
        if !self.has_credit(Pause::Mailbox) {
            return Some(Pause::Mailbox);
        }
        let is_embedded = candidate.is_embedded();
        if !is_embedded && self.shared.hooks.observers.is_behind() {
            return Some(Pause::Hooks);
        }
        let old = self.sessions.find(&candidate.client_id);
        let incumbent = old.and_then(|old| self.sessions[old].connection);
        if incumbent.is_some_and(|slot| self.is_finishing(slot)) {
            return Some(Pause::Hooks);
        }
        if is_embedded || !self.accounting.wal.lacks_credit() {
            return None;
        }
        let needs_log = connect.session_expiry_s > 0
            || self.outlet.is_some()
            || connect.will.is_some()
            || old.is_some_and(|old| self.sessions[old].is_durable())
            || self.presence_is_observed(&candidate.client_id);
        needs_log.then_some(Pause::Store)
    }

    /// The last step that can refuse. It changes nothing if it does, and otherwise counts one more
    /// connection and one more session. Returns whether a session that is there may be resumed.
    fn claim(&mut self, candidate: &PendingConnect, connect: &Connect) -> Result<bool, EndReason> {
        if let Some(why) = self.lack_of_room_to_connect(candidate, connect) {
            return Err(EndReason::NoRoom(why));
        }
        // Again: its login has named the user, and a ban may have come meanwhile.
        self.check_bans(candidate, candidate.admission.user.as_deref().or(connect.username))?;
        let old = self.sessions.find(&candidate.client_id).map(|old| &self.sessions[old]);
        let gone = self.tombstones.get(&candidate.client_id).connect_ticket;
        if candidate.ticket.number < old.map_or(gone, |old| old.connect_ticket.max(gone)) {
            return Err(EndReason::Superseded);
        }
        let Admission { user, other_user, yields, .. } = &candidate.admission;
        let name = connect.username;
        let may_resume =
            self.hear_objections(&candidate.client_id, user, name, *other_user, *yields)?;
        let evicts = old.is_some_and(|old| old.connection.is_some());
        // What replaces another may pass the limit for the moment until the other has gone, and a
        // full broker does not lock out its own bridges.
        let (limits, shared) = (&self.settings.limits, &self.shared);
        let most =
            |limit, replaces| if replaces || candidate.is_embedded() { usize::MAX } else { limit };
        if !shared.connections.try_add(most(limits.connections, evicts)) {
            return Err(EndReason::BrokerFull(limits.connections, "connections"));
        }
        if !shared.sessions.try_add(most(limits.sessions, old.is_some())) {
            shared.connections.remove();
            return Err(EndReason::BrokerFull(limits.sessions, "sessions"));
        }
        Ok(may_resume)
    }

    /// The refusals that depend on who has the client id now. Returns whether a session that is there
    /// may be resumed. `user` has been proved, and `name` may not have been.
    pub(super) fn hear_objections(
        &self,
        client_id: &ClientId,
        user: &Option<Box<str>>,
        name: Option<&str>,
        other_user: SessionOwner,
        yields: bool,
    ) -> Result<bool, TakeoverRefusal> {
        let old = self.sessions.find(client_id).map(|old| &self.sessions[old]);
        let rights = old.and_then(|old| old.rights.as_ref());
        let owner = rights.and_then(|rights| rights.owner.as_deref());
        let users = &self.shared.hooks.users;
        let is_other = old.is_some() && owner != user.as_deref();
        // A broker that is started without its authenticators discards no queue for that.
        let is_foreign = is_other && owner.is_some() && !(owner == name && users.are_unchecked());
        let may_resume = !is_foreign || other_user == SessionOwner::HandOver;
        if other_user == SessionOwner::Refuse {
            let holder = owner.zip(rights).filter(|_| is_foreign);
            if holder.is_some_and(|(owner, rights)| {
                !users.is_gone(client_id.as_str(), owner, &rights.grants)
            }) {
                return Err(TakeoverRefusal::OtherUser);
            }
        } else if is_other && user.as_ref().is_some_and(|u| users.is_bound(client_id.as_str(), u)) {
            // A bound login never comes with `Refuse`, and nothing keeps another user on its id.
            return Ok(may_resume);
        }
        let evicts = old.is_some_and(|old| old.connection.is_some());
        if evicts && yields {
            return Err(TakeoverRefusal::InUse);
        }
        let (now_ms, policy) = (self.now.wall_ms(), self.settings.flapping.policy);
        match self.flapping.refusal(client_id, evicts, now_ms, policy) {
            Some(EndReason::IncumbentKept) => Err(TakeoverRefusal::IncumbentKept),
            Some(_) => Err(TakeoverRefusal::Flapping),
            None => Ok(may_resume),
        }
    }

    /// Ends all that stands in a new connection's way, and returns the session that it resumes.
    fn take_over(
        &mut self,
        client_id: &ClientId,
        newcomer: ClientOrigin,
        clean_start: bool,
    ) -> Option<u32> {
        let session = self.clear_the_way(client_id, newcomer, clean_start)?;
        self.meet_will(session, true);
        self.shared.sessions.remove();
        self.set_session_timer(session, None);
        Some(session)
    }

    /// Evicts a client id's connection. Ends its session too, or else returns it.
    pub(super) fn clear_the_way(
        &mut self,
        client_id: &ClientId,
        newcomer: ClientOrigin,
        clean_start: bool,
    ) -> Option<u32> {
        let session = self.sessions.find(client_id)?;
        // The client id is the newcomer's now, so a session that ends here has no claim to give up.
        let claimed = self.swap_claimed(session, Epoch::default());
        if let Some(old) = self.sessions[session].connection {
            // What has been read from it counts, a DISCONNECT included.
            self.finish_input(old);
            // Then it is closed, and its will and `disconnected` go out. [MQTT-3.1.4-3]
            let reason = if clean_start { EndReason::Discarded } else { EndReason::TakenOver };
            self.end_in_favour_of(old, reason, Some(newcomer));
        }
        let session = self.sessions.find(client_id)?;
        let old = &self.sessions[session];
        // Only its timer ends a session or a will's delay, since this CONNECT may have waited for us.
        if !clean_start && old.outlives_connection() {
            self.swap_claimed(session, claimed);
            return Some(session);
        }
        self.meet_will(session, false);
        self.dissolve_session(session); // [MQTT-3.1.2-4]
        self.remove_session(session);
        None
    }

    /// For a will that a new connection finds: it has a delay, or was held over a restart.
    pub(super) fn meet_will(&mut self, session: u32, resumes: bool) {
        let is_cancelled = |will: &PendingWill| will.is_held() || resumes; // [MQTT-3.1.3-9]
        if self.sessions[session].will.as_deref().is_some_and(is_cancelled) {
            self.cancel_will(session);
        }
        self.publish_will(session);
    }
}

impl From<TakeoverRefusal> for EndReason {
    fn from(objection: TakeoverRefusal) -> Self {
        match objection {
            TakeoverRefusal::OtherUser => {
                Self::NotAuthorized("its client id's session belongs to another user")
            }
            TakeoverRefusal::InUse => {
                Self::ClientIdInvalid("is in use, and this listener refuses takeovers")
            }
            TakeoverRefusal::Flapping => Self::FlappingBanned,
            TakeoverRefusal::IncumbentKept => Self::IncumbentKept,
            TakeoverRefusal::Superseded => Self::Superseded,
        }
    }
}
