//! A session's will, from CONNECT until it is published or cancelled.

use super::Session;
use crate::codec::LastWill;
use crate::model::{Deadline, EndReason, MessageBuf, MessageRef, Will};
use crate::wal::{LogWriter, Record};
use std::borrow::Cow;

pub struct PendingWill {
    will: Will,
    pub(super) due_at: Deadline,
    is_suspended: bool,
}

impl PendingWill {
    pub fn new(will: Will, due_at: Deadline) -> Box<Self> {
        Box::new(Self { will, due_at, is_suspended: false })
    }

    pub fn will(&self) -> &Will {
        &self.will
    }

    /// Returns when it goes out, which is never while its connection is open.
    pub fn due_at(&self) -> Deadline {
        self.due_at
    }

    /// Returns whether `shutdown.hold_wills` has kept it back over a restart.
    pub fn is_held(&self) -> bool {
        self.will.held_ms.is_some()
    }

    /// Returns whether the session's rules forbid it for now.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }
}

impl Session {
    pub fn will(&self) -> Option<&PendingWill> {
        self.will.as_deref()
    }

    /// Stores the will of a CONNECT.
    pub fn set_will(&mut self, will: &LastWill, wal: &mut LogWriter) {
        let mut scratch = Vec::new();
        let message = MessageRef {
            retain: will.retain,
            properties: will.properties.forwarded(&mut scratch),
            ..MessageRef::new(will.topic, will.payload, will.qos)
        };
        let will = Will {
            message: message.to_message(),
            delay_s: will.delay_s,
            expiry_s: will.properties.expiry_s,
            held_ms: None,
        };
        self.will = Some(PendingWill::new(will, Deadline::NEVER));
        self.log_will(wal);
    }

    /// Removes its will, for the caller to publish or to drop.
    pub fn take_will(&mut self, wal: &mut LogWriter) -> Option<Box<PendingWill>> {
        let pending = self.will.take()?;
        wal.record(Record::WillGone { session: self.id });
        Some(pending)
    }

    pub fn log_will(&self, wal: &mut LogWriter) {
        let Some(pending) = &self.will else { return };
        wal.record(Record::Will {
            session: self.id,
            client_id: self.client_id.as_str(),
            will: Cow::Borrowed(&pending.will),
        });
    }

    /// Cancels, holds or delays the will of a connection that has just ended. Returns whether it
    /// has done none of these, so that the will is due now.
    pub fn schedule_will(
        &mut self,
        reason: EndReason,
        hold_ms: Option<u64>,
        now_ms: u64,
        wal: &mut LogWriter,
    ) -> bool {
        let survives_shutdown = reason != EndReason::Shutdown || self.is_durable();
        let session_lasts = self.outlives_connection() && survives_shutdown;
        let hold_ms = hold_ms.filter(|_| reason == EndReason::Shutdown && self.is_logged());
        let Some(pending) = &mut self.will else { return false };
        let delay_ms = if session_lasts { u64::from(pending.will.delay_s) * 1000 } else { 0 };
        if reason == EndReason::Normal {
            self.take_will(wal); // [MQTT-3.14.4-3]
        } else if pending.is_suspended {
            return true;
        } else if hold_ms.is_some() {
            pending.will.held_ms = hold_ms;
            self.log_will(wal);
        } else if pending.is_held() {
            // The broker crashed during a planned shutdown, and the hold still counts.
        } else if delay_ms > 0 {
            pending.due_at = Deadline::at(now_ms + delay_ms);
        } else {
            return true;
        }
        false
    }

    /// Works out when a will from the log is due. Its client has been away for `away_ms`.
    pub fn resume_will_delay(&mut self, now_ms: u64, away_ms: u64) {
        let session_lasts = self.outlives_connection();
        let Some(pending) = &mut self.will else { return };
        let delay_ms = if session_lasts { u64::from(pending.will.delay_s) * 1000 } else { 0 };
        let left_ms = delay_ms.saturating_sub(away_ms).max(pending.will.held_ms.unwrap_or(0));
        pending.due_at = Deadline::at(now_ms + left_ms);
    }

    /// Suspends its will if the rules forbid it, and restores it if they allow it again. Returns the
    /// will's message if it has just been suspended.
    ///
    /// The log does not have a suspended will, so that a crash does not publish it.
    pub fn apply_rules_to_will(&mut self, wal: &mut LogWriter) -> Option<MessageBuf> {
        let message = self.will.as_ref()?.will.message.clone();
        let is_forbidden = !self.may_publish(message.topic());
        let pending = self.will.as_mut()?;
        if pending.is_suspended == is_forbidden {
            return None;
        }
        pending.is_suspended = is_forbidden;
        if is_forbidden {
            wal.record(Record::WillGone { session: self.id });
        } else {
            self.log_will(wal);
        }
        is_forbidden.then_some(message)
    }
}
