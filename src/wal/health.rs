//! What is wrong with the store, for those who report it. None of it waits for the store's threads.

use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// A write or sync that takes longer than this hangs.
const HUNG: Duration = Duration::from_secs(3);
/// Damage that has been cleared away is reported for this long.
const DAMAGE_REPORTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Health(Mutex<Problems>);

#[derive(Default)]
struct Problems {
    busy_since: Option<Instant>,
    is_hang_logged: bool,
    compaction_error: Option<String>,
    compaction_failures: u64,
    last_damage: Option<(Instant, String)>,
    damage_count: u64,
}

impl Health {
    /// The writer begins to write and sync.
    pub fn begin_work(&self) {
        self.0.lock().busy_since = Some(Instant::now());
    }

    pub fn end_work(&self) {
        let mut state = self.0.lock();
        let since = state.busy_since.take();
        if std::mem::take(&mut state.is_hang_logged) {
            drop(state);
            let seconds = since.map_or(0, |since| since.elapsed().as_secs());
            log::warn!("the disk has answered after {seconds} s");
        }
    }

    /// Logs a hang, once. It is for a thread that does not use the disk.
    pub fn log_hang(&self) {
        let mut state = self.0.lock();
        if let Some(hang) = state.hang()
            && !std::mem::replace(&mut state.is_hang_logged, true)
        {
            drop(state);
            log::error!("{hang}");
        }
    }

    /// How a compaction ended.
    pub fn set_compaction_error(&self, error: Option<String>) {
        let mut state = self.0.lock();
        state.compaction_failures += u64::from(error.is_some());
        state.compaction_error = error;
    }

    /// A compaction has left out a damaged part of the log.
    pub fn note_damage(&self, what: String) {
        let mut state = self.0.lock();
        state.damage_count += 1;
        state.last_damage = Some((Instant::now(), what));
    }

    pub fn compaction_failures(&self) -> u64 {
        self.0.lock().compaction_failures
    }

    pub fn damage_count(&self) -> u64 {
        self.0.lock().damage_count
    }

    pub fn problems(&self) -> Vec<String> {
        let state = self.0.lock();
        let mut problems = Vec::from_iter(state.hang());
        if let Some(error) = &state.compaction_error {
            problems.push(format!("the log cannot be compacted: {error}"));
        }
        if let Some((at, what)) = &state.last_damage
            && at.elapsed() < DAMAGE_REPORTED
        {
            problems
                .push(format!("queued messages may have been lost to damage in the log: {what}"));
        }
        problems
    }
}

impl Problems {
    fn hang(&self) -> Option<String> {
        let seconds = Some(self.busy_since?.elapsed()).filter(|&busy| busy > HUNG)?.as_secs();
        Some(format!(
            "a write or sync of the log has hung for {seconds} s, so nothing durable is acknowledged"
        ))
    }
}
