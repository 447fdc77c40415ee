//! A shard's timers. A packet only notes the time, and its connection's timer finds that out when
//! it fires.

use crate::model::Deadline;
use crate::session::SessionKey;
use crate::shard::keys::ConnectionSlot;
use std::collections::BTreeSet;
use std::mem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Connection(ConnectionSlot),
    /// For the expiry and the will of a session without a connection.
    Session(SessionKey),
    /// For the messages that expire in a session's queue.
    Queue(SessionKey),
    Task(PeriodicTask),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeriodicTask {
    /// Removes expired retained messages, and queued ones that are too old.
    Sweep,
    /// Only causes a turn, for the sake of what is done at its end.
    Wake,
    /// Ends a shutdown whose time is up.
    ForceShutdown,
    /// Sums up the log lines that were left out, and forgets ids that no longer flap.
    Summary,
    /// Gives back the memory that a burst has left in the tables.
    Shrink,
    /// Looks for room for the MQTT 3.x publishers that wait.
    RetryPublishers,
    /// Compares large queues with their share of the disk.
    CheckLargeQueues,
    /// Looks for a step of the wall clock.
    CheckClock,
    /// Has holders make room for a large packet, or a read from the disk, that waits for memory.
    DemandMemory,
    /// Answers the pings that wait for a store which is stuck.
    AnswerPings,
}

const TASKS: usize = PeriodicTask::AnswerPings as usize + 1;

#[derive(Default)]
pub struct Timers {
    due: BTreeSet<(Deadline, Timer)>,
    tasks: [Deadline; TASKS],
    /// How many are set for sessions and queues.
    stored: usize,
}

impl Timers {
    pub fn first(&self) -> Deadline {
        self.due.first().map_or(Deadline::NEVER, |&(deadline, _)| deadline)
    }

    /// Returns the first timer that is due. A task's timer is cleared, and any other stays until its
    /// owner moves it.
    pub fn next_due(&mut self, now_ms: u64) -> Option<Timer> {
        let &(_, timer) = self.due.first().filter(|(deadline, _)| deadline.has_passed(now_ms))?;
        if let Timer::Task(task) = timer {
            self.due.pop_first();
            self.tasks[task as usize] = Deadline::NEVER;
        }
        Some(timer)
    }

    /// Moves a timer whose owner keeps its deadline in `current`.
    pub fn set(&mut self, timer: Timer, current: &mut Deadline, new: Deadline) {
        let is_stored = usize::from(matches!(timer, Timer::Session(_) | Timer::Queue(_)));
        let old = mem::replace(current, new);
        if old != Deadline::NEVER {
            let was_set = self.due.remove(&(old, timer));
            debug_assert!(was_set, "{timer:?} was not set for {old:?}");
            self.stored -= is_stored;
        }
        if new != Deadline::NEVER {
            self.due.insert((new, timer));
            self.stored += is_stored;
        }
    }

    /// Makes sure that `task` is done no later than `at_ms`.
    #[inline]
    pub fn schedule(&mut self, task: PeriodicTask, at_ms: u64) {
        let mut deadline = self.tasks[task as usize];
        if Deadline::at(at_ms) < deadline {
            self.set(Timer::Task(task), &mut deadline, Deadline::at(at_ms));
            self.tasks[task as usize] = deadline;
        }
    }

    /// Returns whether any timer stands for a deadline that a restart would read from the log.
    #[inline]
    pub(super) fn has_stored_deadlines(&self) -> bool {
        self.stored > 0 || self.tasks[PeriodicTask::Sweep as usize] != Deadline::NEVER
    }

    #[cfg(feature = "internals")]
    pub fn iter(&self) -> impl Iterator<Item = (Deadline, Timer)> {
        self.due.iter().copied()
    }
}
