//! A subscription or a will that the rules forbid is suspended, and takes effect again when they
//! allow it. MQTT cannot tell a client of either, so it would never ask again.

use super::Shard;
use crate::history::DeniedAction;
use crate::session::SubscribersKey;
use crate::topic::TopicFilter;
use crate::wal::Record;
use smallvec::SmallVec;

impl Shard {
    /// For a session that has been given new rights, or a new connection.
    pub(super) fn apply_rights(&mut self, session: u32) {
        let keys: SmallVec<[_; 4]> = self.sessions[session].subscriptions.iter().collect();
        for key in keys {
            self.review_subscription(session, key);
        }
        if self.is_restricted(session) {
            // Another member may be able to read what this one no longer may.
            self.hand_back(session, false);
        }
        self.update_memberships(session);
        self.note_terms_changed(session);
    }

    fn review_subscription(&mut self, session: u32, key: SubscribersKey) {
        let state = &self.sessions[session];
        let Some(place) = state.subscriptions.place(key) else { return };
        let audience = &mut self.audiences[key];
        let is_forbidden = state.forbids(TopicFilter::trusted(&audience.filter)).is_some();
        let member = &mut audience.members[place];
        let was_suspended = std::mem::replace(&mut member.is_suspended, is_forbidden);
        if is_forbidden && !was_suspended {
            let filter = audience.filter.clone();
            let why = "its rules no longer allow it, so the subscription is suspended";
            self.remember_denial(session, DeniedAction::Subscribe, &filter, why);
        }
    }

    pub(super) fn is_suspended(&self, session: u32, key: SubscribersKey) -> bool {
        let place = self.sessions[session].subscriptions.place(key);
        place.is_none_or(|place| self.audiences[key].members[place].is_suspended)
    }

    /// The log does not have a suspended will, so that a crash does not publish it.
    pub(super) fn review_will(&mut self, session: u32) {
        let state = &mut self.sessions[session];
        let Some(pending) = &mut state.will else { return };
        let message = pending.will.message.clone();
        let is_forbidden = state.rights.as_mut().is_some_and(|it| !it.may_publish(message.topic()));
        match (std::mem::replace(&mut pending.is_suspended, is_forbidden), is_forbidden) {
            (false, true) => {
                self.accounting.wal.record(Record::WillGone { session: state.id });
                let why = "its rules no longer allow it, so its will is suspended";
                self.remember_denial(session, DeniedAction::Publish, message.topic().as_str(), why);
            }
            (true, false) => self.log_will(session),
            _ => {}
        }
    }
}
