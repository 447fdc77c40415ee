//! A session's move, on the node that it comes to. `cluster/export.rs` has the outline.
//!
//! Its queue comes first, page by page, into a session without subscriptions that recovery would
//! discard. The rest is added while no message from any node is being routed.

use crate::codec::{PacketId, QoS, SubscriptionOptions};
use crate::model::{Class, Deadline, DropReason, MessageBuf};
use crate::session::{Inflight, NEVER_EXPIRES, PendingWill, SavedState, SessionKey};
use crate::shard::cluster::{ExportedMessage, QueuePage, SessionExport};
use crate::shard::connections::Connections;
use crate::shard::context::Context;
use crate::shard::outgoing::{DeliveryOptions, Outgoing};
use crate::shard::router::{NewSubscription, Router};
use crate::shard::sessions::{Sessions, queue_entry};
use crate::topic::TopicFilter;
use crate::wal::{GroupDelivery, QueueEntry};
use smallvec::SmallVec;

/// Adds a page to the queue of a session that is being imported.
pub fn import_queue(cx: &mut Context, sessions: &mut Sessions, key: SessionKey, page: &QueuePage) {
    for message in &page.messages {
        if let Some((entry, body)) = log_body(cx, sessions, key, message) {
            sessions.import_queued(cx, key, entry, body);
        }
    }
}

/// Fills a session that has its whole queue with the rest of its export, and with what has been
/// buffered for it. No message is unsettled, so recovery routes none of the earlier ones to it.
pub fn finish_import(
    cx: &mut Context,
    connections: &Connections,
    sessions: &mut Sessions,
    router: &mut Router,
    key: SessionKey,
    export: &SessionExport,
    buffered: &[MessageBuf],
) {
    import_state(cx, sessions, key, export);
    for (filter, bits, id) in &export.subscriptions {
        if let Ok(filter) = TopicFilter::new(filter)
            && let Some(options) = SubscriptionOptions::from_bits(*bits, *id)
            && sessions.find_subscription(cx, key, filter).is_none()
        {
            let subscription = NewSubscription::new(filter, options);
            router.add_subscription(cx, connections, sessions, key, subscription);
        }
    }
    sessions.log_subscriptions(cx, key);
    import_flows(cx, sessions, key, export);
    for message in buffered {
        enqueue_buffered(cx, sessions, key, message);
    }
    for (filter, from) in &export.replays {
        let Ok(filter) = TopicFilter::new(filter) else { continue };
        sessions.log_replay(cx, key, filter);
        sessions.log_replayed(cx, key, filter, Some(from));
        sessions.resume_replay(cx, key, filter, from.clone());
    }
    sessions.finish_restore(cx, key);
}

fn import_state(
    cx: &mut Context,
    sessions: &mut Sessions,
    key: SessionKey,
    export: &SessionExport,
) {
    let after = |left_ms| Deadline::at(cx.now.ms.saturating_add(left_ms));
    let saved = SavedState {
        expiry_s: export.expiry_s.max(1),
        expires_at: if export.expiry_s == NEVER_EXPIRES {
            Deadline::NEVER
        } else {
            after(export.left_ms)
        },
        owner: export.owner.clone(),
        caps: export.caps,
        class: if export.application { Class::Application } else { Class::Device },
        will: export.will.clone().map(|(will, left_ms)| PendingWill::new(will, after(left_ms))),
        last_packet_id: PacketId::new(export.last_packet_id).unwrap_or(PacketId::MAX),
    };
    sessions.restore_state(key, saved, None);
    sessions.log_state(cx, key, None);
}

fn import_flows(
    cx: &mut Context,
    sessions: &mut Sessions,
    key: SessionKey,
    export: &SessionExport,
) {
    for (id, message) in &export.inflight {
        let Some(id) = PacketId::new(*id) else { continue };
        let message = match message.as_ref().map(|message| log_body(cx, sessions, key, message)) {
            Some(Some((entry, _))) if entry.stored.is_some() => Some(entry),
            Some(_) => continue,
            None => None,
        };
        let inflight = Inflight::restored(id, message);
        inflight.log(sessions[key].id(), &mut cx.accounting.wal);
        sessions.restore_inflight(cx, key, inflight);
    }
    for id in export.unreleased.iter().filter_map(|&id| PacketId::new(id)) {
        sessions.restore_unreleased(key, id);
    }
    sessions.log_unreleased(cx, key);
}

/// Logs a message's body, and returns its entry with it. Counts a drop if it has none.
fn log_body(
    cx: &mut Context,
    sessions: &Sessions,
    key: SessionKey,
    message: &ExportedMessage,
) -> Option<(QueueEntry, MessageBuf)> {
    cx.accounting.wal.boundary();
    let Some((body, qos)) = message.body.as_ref().zip(QoS::from_bits(message.qos)) else {
        sessions.count_drops(cx, key, DropReason::StoreFailed, 1);
        return None;
    };
    let share = message.share.as_ref().and_then(|(filter, qos, retain)| {
        let group = cx.shared.interest.group_id(TopicFilter::new(filter).ok()?)?;
        Some(GroupDelivery { group, qos: QoS::from_bits(*qos)?, retain: *retain, held: None })
    });
    let options = DeliveryOptions {
        qos,
        retain: message.retain,
        subscription_ids: &message.subscription_ids,
        share,
    };
    let entry = queue_entry(cx, &mut Outgoing::from_body(body, None), options, true);
    Some((QueueEntry { queued_at_s: message.queued_at_s, ..entry }, body.clone()))
}

fn enqueue_buffered(
    cx: &mut Context,
    sessions: &mut Sessions,
    key: SessionKey,
    message: &MessageBuf,
) {
    let mut out = Outgoing::from_body(message, None);
    let ordinary = sessions.subscriptions(key).filter(|it| !it.key.is_shared());
    let matching = ordinary.filter(|it| TopicFilter::trusted(it.filter).matches(message.topic()));
    let mut ids = SmallVec::new();
    let options =
        DeliveryOptions::merged(&out.message, matching.map(|it| &it.member.options), &mut ids);
    if let Some(options) = options {
        sessions.enqueue(cx, key, &mut out, options);
    }
    cx.accounting.wal.boundary();
}
