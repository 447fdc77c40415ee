//! Copies a session for another node.

use super::Sessions;
use crate::codec::PacketId;
use crate::model::{Class, StoredId};
use crate::session::{QueuedMessage, SessionKey};
use crate::shard::cluster::{ExportedMessage, QueueExport, SessionExport};
use crate::shard::context::Context;
use crate::wal::GroupDelivery;
use std::iter;

impl Sessions {
    /// Returns a copy of a session, if it is durable and has no connection. It goes up to `marks`.
    pub fn export(
        &mut self,
        cx: &Context,
        key: SessionKey,
        marks: Vec<(u32, StoredId)>,
    ) -> Option<(SessionExport, QueueExport)> {
        let session = &self[key];
        if !session.is_durable() || self.connection(key).is_some() {
            return None;
        }
        let subscriptions = self
            .subscriptions(key)
            .map(|it| (it.filter.clone(), it.member.options.bits(), it.member.options.id));
        let queued = self.flows(key).into_iter().flat_map(|flows| flows.queue.owed_replays());
        let replays = queued.chain(self.deferred_replays(key));
        let mut export = SessionExport {
            marks,
            expiry_s: session.expiry_s(),
            left_ms: session.expires_at().left_ms(cx.now.ms),
            will: session.will().map(|it| (it.will().clone(), it.due_at().left_ms(cx.now.ms))),
            owner: session.owner().map(Box::from),
            application: session.class() == Class::Application,
            caps: session.queue_caps(),
            subscriptions: subscriptions.collect(),
            replays: replays.map(|it| (it.filter.clone(), it.owed_from().to_vec())).collect(),
            last_packet_id: session.last_packet_id().get(),
            inflight: Vec::new(),
            unreleased: Vec::new(),
        };
        let Some(handle) = self.entries[key].flows else {
            return Some((export, QueueExport::new(Box::new(iter::empty()))));
        };
        let flows = &mut self.flows[handle];
        for inflight in flows.inflight.iter() {
            let message = inflight.message.as_ref().map(|message| export_sent(cx, message));
            export.inflight.push((inflight.id.get(), message));
        }
        export.unreleased = flows.awaiting_release.iter().map(PacketId::get).collect();
        Some((export, QueueExport::new(Box::new(flows.queue.snapshot()))))
    }
}

/// A group has another id on each node, so it is named by its filter.
fn export_sent(cx: &Context, QueuedMessage { entry, body }: &QueuedMessage) -> ExportedMessage {
    let mut message = ExportedMessage::new(entry, body.clone());
    if let Some(GroupDelivery { group, qos, retain, .. }) = entry.share()
        && let Some(group) = cx.shared.interest.group(group)
    {
        message.share = Some((group.filter.clone(), qos as u8, retain));
    }
    message
}
