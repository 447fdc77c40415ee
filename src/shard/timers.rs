//! Deadlines. A packet only notes the time; a connection's timer finds that out when it fires.

use super::Shard;
use super::connection::Extra;
use super::pause::Pause;
use super::pool::Handle;
use std::collections::BTreeSet;
use std::mem;

/// Past this many in one turn, the rest wait for the next.
const TIMERS_PER_TURN: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Connection(u32),
    Session(u32),
    /// For the messages that expire in a session's queue.
    Queue(u32),
    Chore(Chore),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    /// Removes expired retained messages, and queued ones that are too old.
    Sweep,
    /// Only causes a turn, for the sake of what is done at its end.
    Wake,
    EndDrain,
    /// Sums up what the log has left out, and forgets ids that no longer flap.
    Summary,
    Tidy,
    /// Looks for room for the MQTT 3.x publishers that wait.
    Retry,
    /// Holds large queues against their share of the disk.
    Quota,
    Clock,
    /// Answers the pings that wait for a store which is stuck.
    Ping,
}

#[derive(Default)]
pub struct Timers {
    due: BTreeSet<(u64, Timer)>,
    chores_ms: [u64; 9],
    /// How many are set for sessions and queues.
    stored: usize,
}

impl Timers {
    pub fn first_ms(&self) -> Option<u64> {
        self.due.first().map(|&(at, _)| at)
    }

    /// Whether any timer stands for a deadline that a restart would read from the log.
    #[inline]
    pub fn has_stored_deadlines(&self) -> bool {
        self.stored > 0 || self.chores_ms[Chore::Sweep as usize] != 0
    }

    fn set_stored(&mut self, timer: Timer, set_ms: &mut u64, at_ms: Option<u64>) {
        self.stored = self.stored + usize::from(at_ms.is_some()) - usize::from(*set_ms != 0);
        set(&mut self.due, timer, set_ms, at_ms);
    }

    /// Makes sure that `chore` is done no later than `at_ms`.
    #[inline]
    pub fn schedule(&mut self, chore: Chore, at_ms: u64) {
        let set_ms = &mut self.chores_ms[chore as usize];
        if *set_ms == 0 || at_ms < *set_ms {
            set(&mut self.due, Timer::Chore(chore), set_ms, Some(at_ms));
        }
    }
}

/// Moves a timer whose owner keeps its deadline in `set_ms`, where 0 means none.
fn set(due: &mut BTreeSet<(u64, Timer)>, timer: Timer, set_ms: &mut u64, at_ms: Option<u64>) {
    let old_ms = mem::replace(set_ms, at_ms.map_or(0, |at| at.max(1)));
    if old_ms != 0 {
        due.remove(&(old_ms, timer));
    }
    if *set_ms != 0 {
        due.insert((*set_ms, timer));
    }
}

impl Shard {
    pub(super) fn set_connection_timer(&mut self, slot: u32, at_ms: Option<u64>) {
        let set_ms = &mut self.connections[slot].deadline_ms;
        set(&mut self.timers.due, Timer::Connection(slot), set_ms, at_ms);
    }

    pub(super) fn set_session_timer(&mut self, session: u32, at_ms: Option<u64>) {
        let set_ms = &mut self.sessions[session].deadline_ms;
        self.timers.set_stored(Timer::Session(session), set_ms, at_ms);
    }

    pub(super) fn set_queue_timer(&mut self, flows: Handle, at_ms: Option<u64>) {
        let flows = &mut self.flows[flows];
        self.timers.set_stored(Timer::Queue(flows.session), &mut flows.deadline_ms, at_ms);
    }

    pub(super) fn fire_timers(&mut self) {
        let share = self.work + super::SHARE_OF_TURN;
        for _ in 0..TIMERS_PER_TURN {
            if self.work > share {
                return;
            }
            if let Some(slot) = self.lobby.first_due(self.now.ms) {
                self.review_in_lobby(slot);
                continue;
            }
            let first = self.timers.due.first().filter(|&&(at, _)| at <= self.now.ms);
            match first.map(|&(_, timer)| timer) {
                Some(Timer::Connection(slot)) => self.review_connection(slot),
                Some(Timer::Session(session)) => self.handle_session_timer(session),
                Some(Timer::Queue(session)) => self.handle_queue_timer(session),
                Some(timer @ Timer::Chore(chore)) => {
                    let Timers { due, chores_ms, .. } = &mut self.timers;
                    set(due, timer, &mut chores_ms[chore as usize], None);
                    match chore {
                        Chore::Sweep => self.sweep(),
                        Chore::Wake => {}
                        Chore::Tidy => self.tidy(),
                        Chore::Retry => self.retry_waiting_publishers(),
                        Chore::Quota => self.review_share(),
                        Chore::Clock => self.log_clock_if_due(),
                        Chore::Ping => self.answer_overdue_pings(),
                        Chore::Summary => self.summarize(),
                        Chore::EndDrain => self.force_drain(),
                    }
                }
                None => return,
            }
        }
    }

    fn review_connection(&mut self, slot: u32) {
        let connection = &self.connections[slot];
        let Some(session) = connection.session() else { return self.close(slot) };
        let fired_ms = connection.deadline_ms;
        let resumes =
            |extra: &mut Box<Extra>| extra.resume_at_ms.take_if(|&mut at| at <= self.now.ms);
        if self.connections[slot].extra.as_mut().and_then(resumes).is_some() {
            self.release(self.connections.key(slot), Pause::Rate);
        }
        self.resend_overdue(slot, session);
        self.extend_tcp_timeout(slot);
        self.enforce_deadlines(slot, fired_ms);
    }

    pub(super) fn rearm_connection(&mut self, slot: u32) {
        let resume = self.connections[slot].extra.as_ref().and_then(|extra| extra.resume_at_ms);
        let times = [
            self.first_deadline_ms(slot),
            self.next_resend_at(slot),
            self.tcp_timeout_changes_at(slot),
            resume,
        ];
        self.set_connection_timer(slot, times.into_iter().flatten().min());
    }
}
