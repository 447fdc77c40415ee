//! Every drop is counted. Those that an operator should know of are also reported, at most once a
//! second, in the log and as events.

use super::Monitor;
use crate::access::ObserverEvent;
use crate::history::HistoryEvent;
use crate::model::{ClientId, DropReason, Origin};
use crate::routing::Group;
use crate::session::Session;
use compact_str::CompactString;
use serde::Serialize;
use std::collections::BTreeMap;
use std::mem;

const INTERVAL_MS: u64 = 1000;
/// Past this many in one interval, the rest are summed up under no name.
const SUBJECTS_MAX: usize = 256;
const LOG_LINES_MAX: usize = 5;
/// A longer name is cut, so that its event's topic has room.
const NAME_CHARS_MAX: usize = 4096;

/// The payload of an event under `$SYS/brokers/NODE/drops/`.
#[derive(Serialize)]
pub struct DropReport {
    #[serde(flatten)]
    subject: Subject,
    count: u64,
    pub reason: &'static str,
    ts: u64,
}

/// Whose messages were dropped.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Subject {
    #[serde(rename = "clientid")]
    Client(CompactString),
    Group(CompactString),
    Topic(CompactString),
    /// Its name is empty.
    Others(CompactString),
}

#[derive(Default)]
pub(super) struct PendingDrops {
    counts: BTreeMap<(Subject, DropReason), u64>,
    quiet_until_ms: u64,
}

impl DropReport {
    pub fn name(&self) -> &str {
        self.subject.noun_and_name().1
    }
}

impl Subject {
    const OTHERS: Self = Self::Others(CompactString::const_new(""));

    fn noun_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::Client(name) => ("client", name),
            Self::Group(name) => ("group", name),
            Self::Topic(name) => ("topic", name),
            Self::Others(name) => ("others", name),
        }
    }

    fn shortened(mut self) -> Self {
        let (Self::Client(name) | Self::Group(name) | Self::Topic(name) | Self::Others(name)) =
            &mut self;
        *name = name.chars().take(NAME_CHARS_MAX).collect();
        self
    }
}

impl Monitor {
    /// Counts drops that MQTT or a rule calls for, which are not reported.
    #[cold]
    pub fn count_drops(&mut self, session: &Session, reason: DropReason, count: u64) {
        self.counters.count_drops(reason, count);
        self.record_drops(session, reason, count);
        if self.observes_messages {
            self.observe(session, |id| ObserverEvent::Dropped(id, reason, count));
        }
    }

    /// Counts and reports drops. `cause` is the origin of the message whose arrival led to them.
    #[cold]
    pub fn report_drops(
        &mut self,
        session: &Session,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        self.record_drops(session, reason, count);
        self.report(Subject::Client(session.client_id().as_str().into()), reason, count, cause);
    }

    pub fn report_group_drops(
        &mut self,
        group: &Group,
        reason: DropReason,
        count: u64,
        cause: Origin,
    ) {
        if count > 0 {
            self.report(Subject::Group((*group.filter).into()), reason, count, cause);
        }
    }

    pub fn report_topic_drop(&mut self, topic: &str, reason: DropReason) {
        self.report(Subject::Topic(topic.into()), reason, 1, Origin::Client);
    }

    /// Counts and reports drops that belong to no client, group or topic.
    pub fn report_other_drops(&mut self, reason: DropReason, count: u64) {
        self.report(Subject::OTHERS, reason, count, Origin::Client);
    }

    /// Adds drops to a session's history, and to its connector's count.
    pub fn record_drops(&mut self, session: &Session, reason: DropReason, count: u64) {
        use DropReason::{Expired, MemoryFull, Offline, QueueFull, SessionEnded, StoreFailed};
        use DropReason::{TooLarge, TooOld};
        // The other reasons are about what a bridge publishes, which it counts itself or tries again.
        let is_from_queue = matches!(reason, QueueFull | MemoryFull | TooOld | Expired)
            || matches!(reason, Offline | TooLarge | SessionEnded | StoreFailed);
        if session.is_connector() && is_from_queue {
            let mut dropped = self.shared.connectors.dropped.lock();
            *dropped.entry(session.client_id().clone()).or_default() += count;
        }
        // These are recorded as denials, with their topics.
        if reason != DropReason::NotAuthorized {
            self.record_for(session, HistoryEvent::Dropped(reason), count);
        }
    }

    #[cold]
    fn report(&mut self, subject: Subject, reason: DropReason, count: u64, cause: Origin) {
        self.counters.count_drops(reason, count);
        if self.observes_messages
            && let Subject::Client(name) | Subject::Group(name) = &subject
        {
            self.events.push(ObserverEvent::Dropped(ClientId::new(name), reason, count));
        }
        // Reporting what a report pushed out would never end.
        if cause == Origin::Notice {
            return;
        }
        let counts = &mut self.drops.counts;
        let mut key = (subject, reason);
        if counts.len() >= SUBJECTS_MAX && !counts.contains_key(&key) {
            key = (Subject::OTHERS, reason);
        }
        *counts.entry(key).or_default() += count;
    }

    /// Returns when the drops so far may be reported, if there are any.
    #[inline]
    pub fn next_drop_report_ms(&self) -> Option<u64> {
        (!self.drops.counts.is_empty()).then_some(self.drops.quiet_until_ms)
    }

    /// Logs the drops so far, and returns their events.
    pub fn take_drop_reports(&mut self) -> Vec<DropReport> {
        self.drops.quiet_until_ms = self.now.ms + INTERVAL_MS;
        let ts = self.now.wall_ms();
        let mut reports = Vec::new();
        for ((subject, reason), count) in mem::take(&mut self.drops.counts) {
            reports.push(DropReport {
                subject: subject.shortened(),
                count,
                reason: reason.name(),
                ts,
            });
        }
        for DropReport { subject, count, reason, .. } in reports.iter().take(LOG_LINES_MAX) {
            let (noun, name) = subject.noun_and_name();
            log::warn!("dropped {count} messages for {noun} {name:?}: {reason}");
        }
        let unlogged: u64 = reports.iter().skip(LOG_LINES_MAX).map(|report| report.count).sum();
        if unlogged > 0 {
            log::warn!("dropped {unlogged} more messages for other clients");
        }
        reports
    }
}
