//! What goes into a client id's history, and what follows when the id flaps.

use super::Monitor;
use crate::history::{ConnectionRecord, DeniedAction, Flap, FlappingState};
use crate::history::{HistoryEntry, HistoryEvent};
use crate::model::{ClientId, EndReason};
use crate::session::Session;

/// A denial is compared with a client's entries one by one, so only this many a turn are recorded.
/// All of them are counted.
const DENIALS_PER_TURN: usize = 1024;

impl Monitor {
    pub fn entry_of_now(&self, event: HistoryEvent, count: u64) -> HistoryEntry {
        HistoryEntry { at_ms: self.now.wall_ms(), count, event }
    }

    pub fn add_entry(&mut self, client_id: &ClientId, entry: HistoryEntry) {
        self.traces.copy_entry(client_id, &entry);
        self.history.add(client_id, entry);
        self.counters.history_bytes.set(self.history.bytes() as u64);
    }

    /// Adds an event to a client id's history.
    pub fn record(&mut self, client_id: &ClientId, event: HistoryEvent) {
        self.add_entry(client_id, self.entry_of_now(event, 1));
    }

    /// Adds an event to the history of a session's client id, unless the session is hidden.
    pub fn record_for(&mut self, session: &Session, event: HistoryEvent, count: u64) {
        if !session.is_hidden() {
            self.add_entry(session.client_id(), self.entry_of_now(event, count));
        }
    }

    #[cold]
    pub fn record_denial(
        &mut self,
        session: &Session,
        action: DeniedAction,
        topic: &str,
        why: &'static str,
    ) {
        self.denials += 1;
        if self.denials <= DENIALS_PER_TURN {
            self.record_for(session, HistoryEvent::denied(action, topic, why), 1);
        }
    }

    /// Records the end of a connection, and notes whether its client id flaps.
    pub fn record_end(&mut self, client_id: &ClientId, connection: ConnectionRecord) {
        let now_ms = self.now.wall_ms();
        if let Some((flap, is_new)) = self.flapping.note(
            client_id,
            &connection,
            now_ms,
            &self.history,
            &self.flapping_settings,
        ) {
            self.log_throttle.note_flap(client_id, flap, is_new);
            self.counters.flapping.set(self.flapping.count() as u64);
            self.wants_summary = true;
        }
        self.record(client_id, HistoryEvent::Ended(Box::new(connection)));
    }

    pub fn entries(&self, client_id: &ClientId) -> Vec<HistoryEntry> {
        self.history.entries(client_id).cloned().collect()
    }

    pub fn flap(&self, client_id: &ClientId) -> Option<Flap> {
        self.flapping.get(client_id).cloned()
    }

    pub fn list_flapping(&self) -> Vec<(ClientId, Flap)> {
        self.flapping.iter().map(|(client_id, flap)| (client_id.clone(), flap.clone())).collect()
    }

    /// Returns why the flapping policy refuses a CONNECT, which would evict another if `evicts`.
    pub fn flapping_refusal(&self, client_id: &ClientId, evicts: bool) -> Option<EndReason> {
        self.flapping.refusal(client_id, evicts, self.now.wall_ms(), self.flapping_settings.policy)
    }

    /// Returns whether the client id was flapping.
    pub fn forget_flapping(&mut self, client_id: &ClientId) -> bool {
        let found = self.flapping.forget(client_id, &mut self.history);
        self.update_gauges();
        found
    }

    /// Returns whether a CONNECT on another node should ask for this id, even if it has no session here.
    pub fn has_flapping_state(&self, client_id: &ClientId) -> bool {
        let Self { flapping, now, history, flapping_settings, .. } = self;
        flapping.is_worth_asking(client_id, now.wall_ms(), history, flapping_settings)
    }

    /// Gives up what is known of a client id's flapping, for the node that is taking the id.
    pub fn export_flapping(&mut self, client_id: &ClientId) -> FlappingState {
        let Self { flapping, shared, now, history, flapping_settings, .. } = self;
        let state =
            flapping.export(client_id, shared.node(), now.wall_ms(), history, flapping_settings);
        self.update_gauges();
        state
    }

    pub fn import_flapping(&mut self, client_id: &ClientId, state: FlappingState) {
        let Self { flapping, now, history, flapping_settings, .. } = self;
        flapping.import(client_id, state, now.wall_ms(), history, flapping_settings);
        self.wants_summary |= self.flapping.count() > 0;
        self.update_gauges();
    }

    fn update_gauges(&self) {
        self.counters.flapping.set(self.flapping.count() as u64);
        self.counters.history_bytes.set(self.history.bytes() as u64);
    }
}
