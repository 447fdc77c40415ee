//! Writes the retained index, and the log in the same order.

use super::dispatch::{log_accepted, log_message};
use crate::codec::QoS;
use crate::model::{DropReason, MemoryUse, MessageBuf, StoredId};
use crate::routing::{Retained, RetainedMessage};
use crate::shard::context::{Context, SWEEP_MESSAGES};
use crate::shard::outgoing::{Outgoing, Publisher};
use crate::topic::TopicName;
use crate::wal::Record;

/// On a full store at QoS 0, or with memory short, a retained message may replace one that is up to
/// this much smaller.
const STATUS_GROWTH_BYTES: usize = 256;
/// A retained message outlasts its connection, so its publisher counts as this much heavier. That
/// leaves room for sessions.
const RETAINED_HANDICAP_BYTES: usize = 16 << 10;
const RELOG_MESSAGES: usize = 1024;
const RELOG_BYTES: usize = 1 << 20;

/// The limit that a retained message would be over.
#[derive(Clone, Copy)]
pub enum RetainedFull {
    RetainedBytes,
    MemoryBytes,
}

/// Locks the index for `change`, and submits what that logs before another shard can follow. Every
/// write goes through here.
pub fn change_retained<T>(
    cx: &mut Context,
    change: impl FnOnce(&mut Context, &mut Retained) -> T,
) -> T {
    let shared = cx.shared.clone();
    let mut index = shared.retained.write();
    let bytes_before = index.bytes();
    let memory_before = index.memory_bytes();
    let result = change(cx, &mut index);
    cx.accounting
        .memory
        .add(MemoryUse::Retained, index.memory_bytes() as isize - memory_before as isize);
    cx.accounting.wal.note_live(index.bytes() as isize - bytes_before as isize);
    cx.accounting.wal.submit();
    result
}

/// Stores and logs a retained message that is not being routed.
pub fn put_retained(cx: &mut Context, index: &mut Retained, message: MessageBuf, version: u64) {
    let stored = cx.accounting.wal.record_message(message.view(), None, true);
    index.put(RetainedMessage { message, version, stored });
}

/// Removes a topic's retained message, and logs that.
pub fn remove_retained(cx: &mut Context, index: &mut Retained, topic: TopicName) {
    cx.accounting.wal.record(Record::Unretain { topic });
    index.remove(topic);
}

/// Stores or removes the retained message of a PUBLISH, and logs it for routing. Recovery is not to
/// give it to the groups in `passed_over`. [MQTT-3.3.1-5] [MQTT-3.3.1-6]
#[inline(never)]
pub fn retain(
    cx: &mut Context,
    out: &mut Outgoing,
    publisher: Option<Publisher>,
    passed_over: &[StoredId],
) -> Result<(), RetainedFull> {
    let view = out.message;
    let message = (!view.payload.is_empty()).then(|| out.shared());
    let is_dropped = change_retained(cx, |cx, index| {
        // At QoS 1 and 2, a client's message has been refused already if the store is full.
        let is_unacknowledged = publisher.is_some() && view.qos == QoS::AtMostOnce;
        let store_is_full =
            is_unacknowledged && !cx.accounting.wal.has_room_for(view.encoded_bytes());
        let room = message
            .as_ref()
            .map_or(Ok(()), |it| check_room(cx, index, it, publisher, store_is_full));
        if publisher.is_some() && !is_unacknowledged {
            room?;
        }
        let is_dropped = room.is_err();
        let version = index.next_version();
        out.routing.version = version;
        if let Some(message) = message.filter(|_| !is_dropped) {
            log_accepted(cx, publisher);
            log_message(cx, out, true, passed_over);
            index.put(RetainedMessage { message, version, stored: out.stored });
        } else if !store_is_full {
            // What cannot be kept still goes to subscribers, and still ends the value before it.
            remove_retained(cx, index, view.topic);
            log_accepted(cx, publisher);
            log_message(cx, out, false, passed_over);
        } else if index.has(view.topic) {
            remove_retained(cx, index, view.topic);
        }
        Ok(is_dropped)
    })?;
    if is_dropped {
        cx.monitor.report_topic_drop(view.topic.as_str(), DropReason::RetainedFull);
    }
    if let Some(deadline_ms) = view.expires_at_ms {
        cx.sweep_after(deadline_ms);
    }
    Ok(())
}

pub(super) fn check_room(
    cx: &Context,
    index: &Retained,
    message: &MessageBuf,
    publisher: Option<Publisher>,
    store_is_full: bool,
) -> Result<(), RetainedFull> {
    let may_grow = || usize::from(index.has(message.topic())) * STATUS_GROWTH_BYTES;
    let is_status = || index.has_room(message, index.bytes() + may_grow());
    let store_has_room = !store_is_full || (is_status() && !cx.is_reserve_spent());
    if !(store_has_room && index.has_room(message, cx.settings.limits.retained_bytes.0)) {
        return Err(RetainedFull::RetainedBytes);
    }
    let held_bytes = publisher.map_or(0, |publisher| publisher.retained_bytes.into());
    let has_memory = cx
        .has_room_to_keep(held_bytes + RETAINED_HANDICAP_BYTES, message.bytes().len())
        || index.has_room(message, index.bytes())
        || (is_status() && cx.has_room_to_keep(0, 0));
    if has_memory { Ok(()) } else { Err(RetainedFull::MemoryBytes) }
}

/// Removes some expired messages. That is logged, since the store knows no clock.
pub fn sweep_retained(cx: &mut Context) {
    change_retained(cx, |cx, index| {
        let mut removed = 0;
        while removed < SWEEP_MESSAGES
            && let Some(expired) = index.first_expired(cx.message_time_ms())
        {
            remove_retained(cx, index, expired.topic());
            cx.accounting.wal.boundary();
            removed += 1;
        }
        cx.sweep_again(index.first_expiry_ms(), removed);
    });
}

/// Logs again some of the messages that a damaged log has lost, from the topic `from` on. Returns the
/// topic to go on from.
pub fn relog_retained(
    cx: &mut Context,
    mut from: Vec<u8>,
    is_readable: impl Fn(StoredId) -> bool,
) -> Option<Vec<u8>> {
    change_retained(cx, |cx, index| {
        let mut bytes = 0;
        for _ in 0..RELOG_MESSAGES {
            let RetainedMessage { message, version, stored } = index.first_from(&from)?.clone();
            from = [message.topic().as_bytes(), &[0]].concat();
            if stored.is_some_and(|id| !is_readable(id)) {
                bytes += message.bytes().len();
                put_retained(cx, index, message, version);
                cx.accounting.wal.boundary();
            }
            if bytes > RELOG_BYTES {
                break;
            }
        }
        Some(from)
    })
}
