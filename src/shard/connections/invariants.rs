use super::{Connections, Pause, Stage};
use crate::model::Deadline;
use crate::shard::context::Timer;

impl Connections {
    /// Panics unless each connection is on the lists that its state calls for. Returns its timers.
    pub fn check_invariants(&self) -> Vec<(Deadline, Timer)> {
        let mut timers = Vec::new();
        let mut outboxes = 0;
        for slot in self.slots() {
            let connection = &self[slot];
            let key = self.key(slot);
            let is_listed = self.unwritten.contains(&key) || self.deferred.contains(&key);
            assert_eq!(connection.is_unwritten, is_listed, "{key:?} to write");
            assert_eq!(connection.is_holding, self.holding.contains(&key), "{key:?} holding");
            if let Some(pause) = connection.pause.filter(|pause| Pause::POLLED.contains(pause)) {
                assert!(self.waiting.of(pause).any(|it| it == key), "nothing resumes {key:?}");
            }
            if !matches!(connection.stage, Stage::Open(_)) {
                assert!(connection.buffers.is_none(), "{key:?} has input and is not open");
            }
            outboxes += usize::from(connection.outbox.is_some());
            timers.push((connection.timer, Timer::Connection(slot)));
        }
        assert_eq!(outboxes, self.outboxes.lent(), "outboxes in use");
        timers
    }
}
