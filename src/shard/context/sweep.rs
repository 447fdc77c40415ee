//! When to sweep: to remove the messages that have expired or grown too old while nobody read them.

use super::{Context, PeriodicTask};
use crate::model::{Class, StoredId};
use crate::session::Queue;

/// How many messages one sweep removes from one place before it lets others have a turn.
pub const SWEEP_MESSAGES: u64 = 4096;
const SWEEP_INTERVAL_MS: u64 = 1000;

impl Context {
    /// Schedules a sweep for when a message with this deadline has expired.
    pub fn sweep_after(&mut self, deadline_ms: u64) {
        self.timers.schedule(PeriodicTask::Sweep, self.monotonic_after(deadline_ms));
    }

    /// Schedules a sweep for when a message that is queued now is too old for a queue of this class.
    #[inline]
    pub fn sweep_when_old(&mut self, class: Class) {
        if let (Class::Application, Some(age)) = (class, self.settings.queue.application.age) {
            self.timers.schedule(PeriodicTask::Sweep, self.now.ms + age.ms());
        }
    }

    /// Schedules the sweep that follows one which has `removed` messages, and found this next deadline.
    pub fn sweep_again(&mut self, deadline_ms: Option<u64>, removed: u64) {
        let Some(deadline_ms) = deadline_ms else { return };
        let rest_ms = if removed == SWEEP_MESSAGES { 1 } else { SWEEP_INTERVAL_MS };
        let at_ms = self.monotonic_after(deadline_ms).max(self.now.ms + rest_ms);
        self.timers.schedule(PeriodicTask::Sweep, at_ms);
    }

    /// Drops some of what is too old from an application's queue, and returns how many messages.
    pub fn drop_too_old(&mut self, owner: StoredId, queue: &mut Queue) -> u64 {
        let Some(age) = self.settings.queue.application.age else { return 0 };
        let age_s = age.0.as_secs() as u32;
        let cut_s = self.message_time_s().saturating_sub(age_s);
        let dropped = queue.drop_older(owner, cut_s, SWEEP_MESSAGES, &mut self.accounting);
        self.accounting.wal.boundary();
        let too_old_at_ms = |queued_at_s| (u64::from(queued_at_s) + u64::from(age_s) + 1) * 1000;
        self.sweep_again(queue.oldest().map(|entry| too_old_at_ms(entry.queued_at_s)), dropped);
        dropped
    }
}
