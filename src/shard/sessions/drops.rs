//! Tells the monitor of the messages that a session loses.

use super::Sessions;
use crate::history::DeniedAction;
use crate::model::{DropReason, Origin};
use crate::session::SessionKey;
use crate::shard::context::Context;
use crate::topic::TopicName;
use std::sync::atomic::Ordering::SeqCst;

/// How the admin port of a cluster's node follows all nodes' events.
pub const PRESENCE_FILTER: &str = "$SYS/brokers/+/clients/+/+";

impl Sessions {
    /// Counts drops that MQTT or a rule calls for.
    #[inline]
    pub fn count_drops(&self, cx: &mut Context, key: SessionKey, reason: DropReason, count: u64) {
        if count > 0 {
            self.note_presence_gap(cx, key, reason);
            cx.monitor.count_drops(&self[key], reason, count);
        }
    }

    /// Counts drops, and reports them to the operator. `cause` is the origin of the message whose
    /// arrival led to them.
    #[inline]
    pub fn report_drops(
        &self,
        cx: &mut Context,
        key: SessionKey,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        if count > 0 {
            self.note_presence_gap(cx, key, reason);
            cx.monitor.report_drops(&self[key], reason, count, cause);
        }
    }

    /// Counts a will that the session's rules forbid.
    pub fn count_forbidden_will(&self, cx: &mut Context, key: SessionKey, topic: TopicName) {
        let why = "its rules do not allow it, so its will was dropped";
        cx.monitor.record_denial(&self[key], DeniedAction::Publish, topic.as_str(), why);
        self.count_drops(cx, key, DropReason::NotAuthorized, 1);
    }

    /// A subscriber cannot tell that its queue has dropped something, and the admin port has to.
    #[cold]
    pub(super) fn note_presence_gap(&self, cx: &Context, key: SessionKey, reason: DropReason) {
        let is_lost = self[key].is_hidden() && reason != DropReason::SessionEnded;
        if is_lost && self.subscriptions(key).any(|it| &**it.filter == PRESENCE_FILTER) {
            cx.shared.presence_gaps.fetch_add(1, SeqCst);
        }
    }
}
