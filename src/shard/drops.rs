//! Every drop is counted. Those that an operator should know of are also summed up, at most once a
//! second, in the log and as events.

use super::Shard;
use super::timers::Chore;
use crate::access::Event;
use crate::model::{ClientId, DropReason, Origin};
use crate::routing::Group;
use compact_str::CompactString;
use serde_json::json;
use std::collections::BTreeMap;
use std::mem;

const INTERVAL_MS: u64 = 1000;
/// Past this many in one interval, the rest are summed up under no name.
const SUBJECTS_MAX: usize = 256;
const LOG_LINES_MAX: usize = 5;
/// A longer name is cut, so that its event's topic has room.
const NAME_CHARS_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Client,
    Group,
    Topic,
    Others,
}

#[derive(Default)]
pub struct Drops {
    pending: BTreeMap<(Subject, CompactString, DropReason), u64>,
    quiet_until_ms: u64,
}

impl Shard {
    /// For the drops that MQTT or a rule calls for, which are not announced.
    #[inline]
    pub(super) fn count_drops(&mut self, session: u32, reason: DropReason, count: u64) {
        if count > 0 {
            self.counters.count_drops(reason, count);
            self.remember_drops(session, reason, count);
            if self.hooked.messages {
                self.observe(session, |id| Event::Dropped(id, reason, count));
            }
        }
    }

    /// `cause` is the origin of the message whose arrival led to this.
    #[inline]
    pub(super) fn note_drops(
        &mut self,
        session: u32,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        if count > 0 {
            self.remember_drops(session, reason, count);
            let name = self.sessions[session].client_id.as_str().into();
            self.note(Subject::Client, name, reason, count, cause);
        }
    }

    pub(super) fn note_group_drops(
        &mut self,
        group: &Group,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        if count > 0 {
            self.note(Subject::Group, (*group.filter).into(), reason, count, cause);
        }
    }

    pub(super) fn note_topic_drop(&mut self, topic: &str, reason: DropReason) {
        self.note(Subject::Topic, topic.into(), reason, 1, Origin::Client);
    }

    /// For drops on the cluster's thread.
    pub fn note_cluster_drops(&mut self, reason: DropReason, count: u64) {
        self.note(Subject::Others, CompactString::default(), reason, count, Origin::Client);
    }

    #[cold]
    fn note(
        &mut self,
        subject: Subject,
        name: CompactString,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        self.counters.count_drops(reason, count);
        if self.hooked.messages && matches!(subject, Subject::Client | Subject::Group) {
            self.events.push(Event::Dropped(ClientId::new(&name), reason, count));
        }
        // Announcing what an announcement pushed out would never end.
        if cause == Origin::Notice {
            return;
        }
        let (pending, mut key) = (&mut self.drops.pending, (subject, name, reason));
        if pending.len() >= SUBJECTS_MAX && !pending.contains_key(&key) {
            key = (Subject::Others, CompactString::default(), reason);
        }
        *pending.entry(key).or_default() += count;
    }

    pub(super) fn announce_drops(&mut self) {
        if self.drops.pending.is_empty() {
            return;
        }
        if self.now.ms < self.drops.quiet_until_ms && self.drain.is_none() {
            return self.timers.schedule(Chore::Wake, self.drops.quiet_until_ms);
        }
        self.drops.quiet_until_ms = self.now.ms + INTERVAL_MS;
        let pending = mem::take(&mut self.drops.pending);
        let unlogged: u64 = pending.values().skip(LOG_LINES_MAX).sum();
        for (line, ((subject, name, reason), count)) in pending.into_iter().enumerate() {
            let name: String = name.chars().take(NAME_CHARS_MAX).collect();
            let (noun, field) = match subject {
                Subject::Client => ("client", "clientid"),
                Subject::Group => ("group", "group"),
                Subject::Topic => ("topic", "topic"),
                Subject::Others => ("others", "others"),
            };
            if line < LOG_LINES_MAX {
                log::warn!("dropped {count} messages for {noun} {name:?}: {}", reason.name());
            }
            let ts = self.now.wall_ms();
            let event = json!({ field: name, "reason": reason.name(), "count": count, "ts": ts });
            let topic = self.event_topic("drops", &name, reason.name());
            self.publish_event(&topic, Origin::Notice, &event);
        }
        if unlogged > 0 {
            log::warn!("dropped {unlogged} more messages for other clients");
        }
    }
}
