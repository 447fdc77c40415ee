use super::{ByUse, EndReason, Histogram};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Why a message did not reach a subscriber, or was not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DropReason {
    /// A queue was at its limit, and the message was at QoS 0 or the overflow policy drops.
    QueueFull,
    /// All queues together, or the broker's memory, were at their limit, and this one was the largest.
    MemoryFull,
    /// It waited in an application's queue for longer than the limit.
    TooOld,
    /// Its Message Expiry Interval passed.
    Expired,
    /// It was at QoS 0, and the subscriber had no connection.
    Offline,
    /// It exceeded the subscriber's Maximum Packet Size.
    TooLarge,
    /// The publisher may not write the topic, or the subscriber may not read it.
    NotAuthorized,
    /// Retained messages were at their limit, so it was not retained.
    RetainedFull,
    /// The session or the shared group that it waited for ended.
    SessionEnded,
    /// The store could not take it, or could not read it back.
    StoreFailed,
    /// It came after a shutdown had begun, and was not acknowledged.
    Shutdown,
    /// An interceptor dropped it, or had not answered when its connection ended.
    Intercepted,
    /// It was at QoS 0, and for a node of the cluster that did not answer or that this one was cut off from.
    NodeUnreachable,
    /// It held a control character or a noncharacter, and had been stored or came over a bridge.
    DisallowedText,
}

impl DropReason {
    const ALL: [(Self, &str); 14] = [
        (Self::QueueFull, "queue_full"),
        (Self::MemoryFull, "memory_full"),
        (Self::TooOld, "too_old"),
        (Self::Expired, "expired"),
        (Self::Offline, "offline"),
        (Self::TooLarge, "too_large"),
        (Self::NotAuthorized, "not_authorized"),
        (Self::RetainedFull, "retained_full"),
        (Self::SessionEnded, "session_ended"),
        (Self::StoreFailed, "store_failed"),
        (Self::Shutdown, "shutdown"),
        (Self::Intercepted, "intercepted"),
        (Self::NodeUnreachable, "node_unreachable"),
        (Self::DisallowedText, "disallowed_text"),
    ];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().map(|(reason, _)| reason)
    }

    /// Follows "because".
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::QueueFull => "its queue was full",
            Self::MemoryFull => {
                "its queue was the largest at queue.total_bytes or limits.memory_bytes"
            }
            Self::TooOld => "they had waited for longer than queue.application.age",
            Self::Expired => "they expired while they waited",
            Self::Offline => "they were at QoS 0 and it had no connection",
            Self::TooLarge => "they exceeded its Maximum Packet Size",
            Self::NotAuthorized => "its rules do not allow their topics",
            Self::RetainedFull => {
                "retained messages were at limits.retained_bytes or limits.memory_bytes"
            }
            Self::SessionEnded => "its session ended",
            Self::StoreFailed => "the store could not keep them",
            Self::Shutdown => "the broker was shutting down",
            Self::Intercepted => "an interceptor dropped them",
            Self::NodeUnreachable => "they were at QoS 0 and their node did not answer",
            Self::DisallowedText => "they held a control character or a noncharacter",
        }
    }

    /// Returns a short fixed name, as in the event that announces drops.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// Written by one thread, so adding needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.set(self.get().wrapping_add(count));
    }

    #[inline]
    pub fn subtract(&self, count: u64) {
        self.set(self.get().wrapping_sub(count));
    }

    #[inline]
    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One shard's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub received: Counter,
    pub sent: Counter,
    pub refused: Counter,
    pub payload_bytes_received: Counter,
    pub payload_bytes_sent: Counter,
    pub packets_received: Counter,
    /// Packets sent, other than PUBLISH.
    pub replies: Counter,
    /// Of MQTT, without what carries it.
    pub bytes_received: Counter,
    pub bytes_sent: Counter,
    pub sockets: Counter,
    pub connects: Counter,
    pub admitted: Counter,
    pub sessions_expired: Counter,
    /// Without the embedding program's own.
    pub connections: Counter,
    pub embedded_connections: Counter,
    pub subscriptions: Counter,
    pub shared_subscriptions: Counter,
    /// Only the wrapping sum over all shards means something: they share the groups' backlogs.
    pub queued: Counter,
    /// Only the wrapping sums over all shards mean something here too.
    pub memory: ByUse<Counter>,
    pub flapping: Counter,
    pub history_bytes: Counter,
    /// One more than the monotonic time at which the present turn began, or 0 between turns.
    pub busy_since_ms: Counter,
    /// One more than the monotonic time since which the oldest ready input has waited for a turn, or 0
    /// if the last turn left none.
    pub waiting_since_ms: Counter,
    pub turns: Histogram,
    pub mailbox_waits: Histogram,
    pub logins: Histogram,
    pub interceptions: Histogram,
    drops: [Counter; DropReason::ALL.len()],
    ends: Mutex<BTreeMap<&'static str, u64>>,
}

/// What a broker has counted since it started, and what it holds now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// PUBLISH packets from clients.
    pub received: u64,
    /// PUBLISH packets to clients, resent ones included.
    pub sent: u64,
    /// Messages that were not acknowledged, because a queue or the store was full.
    pub refused: u64,
    /// Connections accepted with CONNACK.
    pub admitted: u64,
    /// Clients connected now.
    pub connections: u64,
    /// Sessions now, with or without a connection.
    pub sessions: u64,
    /// Memory that all queues hold now.
    pub queued_bytes: u64,
    /// Memory that retained messages hold now.
    pub retained_bytes: u64,
    /// Calls about messages that observers missed, because they were behind or memory was short.
    pub observer_calls_missed: u64,
    /// Messages dropped. A reason that never occurred is absent.
    pub drops: BTreeMap<DropReason, u64>,
    /// Connections ended or refused, by the `reason` that a `disconnected` event would give.
    pub ends: BTreeMap<&'static str, u64>,
}

impl Counters {
    pub fn count_drops(&self, reason: DropReason, count: u64) {
        self.drops[reason as usize].add(count);
    }

    pub fn dropped(&self) -> u64 {
        self.drops.iter().map(Counter::get).sum()
    }

    pub fn count_end(&self, reason: EndReason) {
        *self.ends.lock().entry(reason.name()).or_default() += 1;
    }

    pub fn add_to(&self, stats: &mut Stats) {
        stats.received += self.received.get();
        stats.sent += self.sent.get();
        stats.refused += self.refused.get();
        stats.admitted += self.admitted.get();
        for ((reason, _), count) in DropReason::ALL.into_iter().zip(&self.drops) {
            if count.get() > 0 {
                *stats.drops.entry(reason).or_default() += count.get();
            }
        }
        for (&name, count) in self.ends.lock().iter() {
            *stats.ends.entry(name).or_default() += count;
        }
    }
}
