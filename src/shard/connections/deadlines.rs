//! Deadlines that end an open connection. None does so for time in which the broker was not listening.
//!
//! Before a client is called silent, the driver looks into its socket: see [`Effect::Probe`]. That
//! covers bytes which a poll has yet to report, and those of a connection that is not being read.

use super::{Connections, Pause};
use crate::model::{Deadline, EndReason, SyncPoint};
use crate::shard::context::{Context, Timer};
use crate::shard::effect::Effect;
use crate::shard::keys::ConnectionSlot;
use std::collections::BTreeMap;

/// A deadline that is noticed this late has passed during a stall.
pub const LATE_MS: u64 = 500;
/// Time to read waiting bytes, and for whatever stalled with this thread to catch up: the hook
/// pool, or the kernel of a paused machine.
pub const GRACE_MS: u64 = 1000;
/// Well below the half second that the shortest keep-alive has to spare.
const LONG_TURN_MS: u64 = 100;
const LONGEST_SILENCE_MS: u64 = u16::MAX as u64 * 1500;
/// What a probe's system call counts for in a turn.
const PROBE_WORK: usize = 4096;

/// When each long turn ended, by when it began. All that a turn reads is noted under the time of its
/// start, though it may have come after a stall within the turn.
#[derive(Default)]
pub(super) struct LongTurns(BTreeMap<u64, u64>);

/// What an open connection can run out of time for.
#[derive(Clone, Copy)]
enum Timeout {
    Credentials,
    Interceptor,
    Reauthentication,
    KeepAlive,
}

impl Connections {
    /// Notes how long a turn took, so that no client is called silent for that time.
    #[inline]
    pub fn note_turn_length(&mut self, began_ms: u64, length_ms: u64) {
        if length_ms < LONG_TURN_MS {
            return;
        }
        let turns = &mut self.long_turns.0;
        turns.insert(began_ms, began_ms + length_ms);
        while turns.first_key_value().is_some_and(|(_, end)| end + LONGEST_SILENCE_MS < began_ms) {
            turns.pop_first();
        }
    }

    /// Sets an open connection's timer for the first thing that is due, `resend_at_ms` included.
    pub fn rearm(&mut self, cx: &mut Context, slot: ConnectionSlot, resend_at_ms: Option<u64>) {
        let times = [
            self.timeouts(slot).map(|(at_ms, _)| at_ms).min(),
            resend_at_ms,
            self.tcp_timeout_changes_at_ms(cx, slot),
            self[slot].extra.as_ref().and_then(|extra| extra.resume_at_ms),
        ];
        self.set_timer(cx, slot, times.into_iter().flatten().min().into());
    }

    /// Does what is due for an open connection whose timer has fired, and sets the timer again. Fails
    /// if the connection has run out of time.
    pub fn handle_timer(
        &mut self,
        cx: &mut Context,
        slot: ConnectionSlot,
        resend_at_ms: Option<u64>,
    ) -> Result<(), EndReason> {
        self.end_rate_pause(slot, cx.now.ms);
        self.extend_tcp_timeout(cx, slot);
        let connection = self.get_mut(slot);
        let fired = connection.timer;
        let waits_for_us = connection.pause.is_some_and(|pause| pause != Pause::Output)
            || connection.connack != SyncPoint::NONE;
        if waits_for_us {
            connection.heard_at_ms = cx.now.ms;
        }
        let Some((due_ms, timeout)) = self.overdue(slot, cx.now.ms) else {
            self.rearm(cx, slot, resend_at_ms);
            return Ok(());
        };
        // A timer that was set for later than the deadline has given the grace already.
        let is_late = fired <= Deadline::at(due_ms) && cx.now.ms - due_ms > LATE_MS;
        match (timeout, is_late) {
            (Timeout::Credentials, _) | (Timeout::Interceptor, false) => {
                return Err(self.reason_for(slot, timeout));
            }
            (Timeout::KeepAlive | Timeout::Reauthentication, false) => self.probe(cx, slot),
            (_, true) => {}
        }
        self.set_timer(cx, slot, Deadline::at(cx.now.ms + GRACE_MS));
        Ok(())
    }

    /// Asks the driver whether the connection's socket holds unread bytes.
    pub fn probe(&self, cx: &mut Context, slot: ConnectionSlot) {
        cx.work.add(PROBE_WORK);
        cx.emit(Effect::Probe(self.key(slot)));
    }

    /// Returns why an open connection whose socket is empty has to end, if it has to.
    pub fn timed_out(&self, slot: ConnectionSlot, now_ms: u64) -> Option<EndReason> {
        self.overdue(slot, now_ms).map(|(_, timeout)| self.reason_for(slot, timeout))
    }

    pub(super) fn set_timer(&mut self, cx: &mut Context, slot: ConnectionSlot, deadline: Deadline) {
        cx.timers.set(Timer::Connection(slot), &mut self.get_mut(slot).timer, deadline);
    }

    fn overdue(&self, slot: ConnectionSlot, now_ms: u64) -> Option<(u64, Timeout)> {
        self.timeouts(slot).find(|&(at_ms, _)| at_ms <= now_ms)
    }

    /// Those that waiting bytes cannot put off come first.
    fn timeouts(&self, slot: ConnectionSlot) -> impl Iterator<Item = (u64, Timeout)> {
        let rare = self[slot].extra.iter().flat_map(|extra| {
            [
                (extra.expires_at_ms, Timeout::Credentials),
                (extra.certificate_expires_at_ms, Timeout::Credentials),
                (extra.intercepted.map(|message| message.due_ms), Timeout::Interceptor),
                (extra.reauthentication_due_ms, Timeout::Reauthentication),
            ]
        });
        let all = rare.chain([(self.keep_alive_ends_at_ms(slot), Timeout::KeepAlive)]);
        all.filter_map(|(at_ms, timeout)| Some((at_ms?, timeout)))
    }

    fn reason_for(&self, slot: ConnectionSlot, timeout: Timeout) -> EndReason {
        match timeout {
            Timeout::Credentials => EndReason::CredentialsExpired,
            Timeout::Interceptor => EndReason::HookFailed("an interceptor timed out"),
            Timeout::Reauthentication => {
                EndReason::NotAuthorized("its re-authentication timed out")
            }
            Timeout::KeepAlive => EndReason::KeepAliveTimeout(self[slot].options.keep_alive_s),
        }
    }

    /// [MQTT-3.1.2-22]
    fn allowed_silence_ms(&self, slot: ConnectionSlot) -> u64 {
        u64::from(self[slot].options.keep_alive_s) * 1500
    }

    fn keep_alive_ends_at_ms(&self, slot: ConnectionSlot) -> Option<u64> {
        let noted_ms = self[slot].heard_at_ms;
        let heard_by_ms = self.long_turns.0.get(&noted_ms).copied().unwrap_or(noted_ms);
        let allowed_ms = self.allowed_silence_ms(slot);
        (allowed_ms > 0).then_some(heard_by_ms + allowed_ms + 1)
    }

    /// A device may sleep through its keep-alive without answering TCP, so the socket must not give
    /// up sooner. Returns when to lengthen its timeout: ahead of TCP's first probe, and late enough
    /// that a short connection costs no system call.
    fn tcp_timeout_changes_at_ms(&self, cx: &Context, slot: ConnectionSlot) -> Option<u64> {
        let usual_ms = cx.settings.mqtt.tcp_timeout.ms();
        let is_too_short = (1..self.allowed_silence_ms(slot)).contains(&usual_ms);
        (is_too_short && !self[slot].has_own_tcp_timeout)
            .then_some(self[slot].heard_at_ms + usual_ms / 2)
    }

    fn extend_tcp_timeout(&mut self, cx: &mut Context, slot: ConnectionSlot) {
        if self.tcp_timeout_changes_at_ms(cx, slot).is_some() {
            self.get_mut(slot).has_own_tcp_timeout = true;
            // The keep-alive is to end it first, since that gives the better reason.
            let timeout_ms = self.allowed_silence_ms(slot) + cx.settings.mqtt.tcp_timeout.ms();
            cx.emit(Effect::TcpTimeout(self.key(slot), timeout_ms));
        }
    }
}
