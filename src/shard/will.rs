//! A session's will, from CONNECT until it is published or cancelled.

use super::Shard;
use super::registry::Logged;
use crate::access::Event;
use crate::codec::LastWill;
use crate::model::{EndReason, MessageRef, Will};
use crate::wal::Record;
use std::borrow::Cow;

pub struct PendingWill {
    pub will: Will,
    /// `u64::MAX` while its connection is open.
    pub due_at_ms: u64,
    /// The session's rules forbid it for now.
    pub is_suspended: bool,
}

impl PendingWill {
    pub fn new(will: Will, due_at_ms: u64) -> Box<Self> {
        Box::new(Self { will, due_at_ms, is_suspended: false })
    }
    pub fn is_held(&self) -> bool {
        self.will.held_ms.is_some()
    }
}

impl Shard {
    pub(super) fn keep_will(&mut self, session: u32, will: &LastWill) {
        let mut scratch = Vec::new();
        let message = MessageRef {
            retain: will.retain,
            properties: will.properties.forwarded(&mut scratch),
            ..MessageRef::new(will.topic, will.payload, will.qos)
        };
        let (message, expiry_s) = (message.to_message(), will.properties.expiry_s);
        let will = Will { message, delay_s: will.delay_s, expiry_s, held_ms: None };
        self.sessions[session].will = Some(PendingWill::new(will, u64::MAX));
        self.log_will(session);
    }

    pub(super) fn log_will(&mut self, session: u32) {
        let session = &self.sessions[session];
        let Some(pending) = &session.will else { return };
        self.accounting.wal.record(Record::Will {
            session: session.id,
            client_id: session.client_id.as_str(),
            will: Cow::Borrowed(&pending.will),
        });
    }

    /// Decides on the will of a connection that has just ended.
    pub(super) fn settle_will(&mut self, session: u32, reason: EndReason) {
        let state = &mut self.sessions[session];
        let survives_shutdown = reason != EndReason::Shutdown || state.is_durable();
        let session_lasts = state.outlives_connection() && survives_shutdown;
        let Some(pending) = &mut state.will else { return };
        let hold = self.settings.shutdown.hold_wills.filter(|_| state.logged != Logged::Nothing);
        let delay_ms = if session_lasts { u64::from(pending.will.delay_s) * 1000 } else { 0 };
        match (reason, hold) {
            (EndReason::Normal, _) => self.cancel_will(session), // [MQTT-3.14.4-3]
            _ if pending.is_suspended => self.publish_will(session),
            (EndReason::Shutdown, Some(hold)) => {
                pending.will.held_ms = Some(hold.ms());
                self.log_will(session);
            }
            // A crash during a planned shutdown.
            _ if pending.is_held() => {}
            _ if delay_ms == 0 => self.publish_will(session),
            _ => pending.due_at_ms = self.now.ms + delay_ms,
        }
    }

    pub(super) fn cancel_will(&mut self, session: u32) {
        self.take_will(session);
    }

    pub(super) fn publish_will(&mut self, session: u32) {
        let is_suspended = self.sessions[session].will.as_ref().is_some_and(|it| it.is_suspended);
        let Some(mut will) = self.take_will(session) else { return };
        if is_suspended {
            return self.remember_dropped_will(session, will.message.topic());
        }
        if self.disallowed_text(&will.message.view()).is_some() {
            let Some(rest) = self.salvage(&will.message.view()) else { return };
            will.message = rest;
        }
        let expires_at_ms = will.expiry_s.map(|s| self.message_time_ms() + u64::from(s) * 1000);
        self.publish_own(MessageRef { expires_at_ms, ..will.message.view() });
        self.observe_message(session, will.message, Event::Published);
    }

    fn take_will(&mut self, session: u32) -> Option<Will> {
        let session = &mut self.sessions[session];
        let pending = session.will.take()?;
        self.accounting.wal.record(Record::WillGone { session: session.id });
        Some(pending.will)
    }
}
