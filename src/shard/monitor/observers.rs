//! Events for the embedding program's observers.

use super::Monitor;
use crate::access::{ObserverEvent, PreparedEvents};
use crate::model::ClientId;
use crate::session::Session;

/// The events of one turn.
pub struct EventBatch {
    prepared: PreparedEvents,
    /// It has the start or the end of a connection.
    pub has_presence: bool,
}

impl EventBatch {
    pub fn send(self) {
        self.prepared.send();
    }
}

impl Monitor {
    pub fn has_observers(&self) -> bool {
        self.has_observers
    }

    #[inline(always)]
    pub fn observes_messages(&self) -> bool {
        self.observes_messages
    }

    /// Counts a call that cannot be made, since the message has left memory.
    #[inline]
    pub fn skip_message_call(&self) {
        if self.observes_messages {
            self.shared.hooks.observers.note_missed();
        }
    }

    /// Queues an event about a session's client, unless that is the embedding program itself.
    pub fn observe(&mut self, session: &Session, event: impl FnOnce(ClientId) -> ObserverEvent) {
        if self.has_observers && !session.is_embedded() {
            self.events.push(event(session.client_id().clone()));
        }
    }

    #[inline]
    pub fn take_events(&mut self) -> Option<EventBatch> {
        if self.events.is_empty() {
            return None;
        }
        let is_presence = |event: &ObserverEvent| {
            matches!(event, ObserverEvent::Connected(_) | ObserverEvent::Ended(..))
        };
        let has_presence = self.events.iter().any(is_presence);
        let prepared = self.shared.hooks.observers.prepare(&self.events);
        self.events.clear();
        self.events.shrink_to(1024);
        Some(EventBatch { prepared, has_presence })
    }
}
