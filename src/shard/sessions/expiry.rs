//! Queued messages that expire, or grow too old.

use super::Sessions;
use crate::model::{Deadline, DropReason, Origin};
use crate::session::SessionKey;
use crate::shard::context::{Context, Timer};
use crate::shard::pool::Handle;

/// What it counts for in a turn to drop an expired message.
const EXPIRY_WORK: usize = 96;

impl Sessions {
    /// Drops what has expired in a queue whose timer has fired.
    pub fn handle_queue_timer(&mut self, cx: &mut Context, key: SessionKey) {
        let handle = self.entries[key].flows.expect("a queue's timer ends with the queue");
        self.set_queue_timer(cx, handle, Deadline::NEVER);
        self.drop_expired(cx, key, handle);
        self.watch_expiry(cx, key);
        self.settle_flows(cx, key);
        self.mark_sendable(key);
        cx.accounting.wal.boundary();
    }

    /// Drops what is older than `queue.application.age`.
    pub fn drop_too_old(&mut self, cx: &mut Context) {
        if cx.settings.queue.application.age.is_none() {
            return;
        }
        for key in self.applications.clone() {
            let Some(handle) = self.entries[key].flows else { continue };
            let lost = cx.drop_too_old(self[key].id(), &mut self.flows[handle].queue);
            self.report_drops(cx, key, DropReason::TooOld, lost, Origin::Client);
            self.settle_flows(cx, key);
            self.mark_sendable(key);
        }
    }

    /// Makes sure that a queue's timer fires when its next message expires.
    #[inline]
    pub(super) fn watch_expiry(&mut self, cx: &mut Context, key: SessionKey) {
        let Some(handle) = self.entries[key].flows else { return };
        let Some(expiry_ms) = self.flows[handle].queue.next_expiry().at_ms() else { return };
        let deadline = Deadline::at(cx.monotonic_after(expiry_ms));
        if deadline < self.flows[handle].timer {
            self.set_queue_timer(cx, handle, deadline);
        }
    }

    pub(super) fn drop_expired(&mut self, cx: &mut Context, key: SessionKey, handle: Handle) {
        let owner = self[key].id();
        let now_ms = cx.message_time_ms();
        let expired = self.flows[handle].queue.drop_expired(owner, now_ms, &mut cx.accounting);
        self.count_drops(cx, key, DropReason::Expired, expired); // [MQTT-3.3.2-5]
        cx.work.add(expired as usize * EXPIRY_WORK);
    }

    pub(super) fn set_queue_timer(&mut self, cx: &mut Context, handle: Handle, deadline: Deadline) {
        let flows = &mut self.flows[handle];
        cx.timers.set(Timer::Queue(flows.session), &mut flows.timer, deadline);
    }
}
