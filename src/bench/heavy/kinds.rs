//! The kinds of heavy clients, and the script of each. Their topics are below `PREFIX/h/KIND`.
//!
//! What one client asks for is within the default limits of batonmq, FlashMQ and Mosquitto.

use super::script::{Action, Script};
use crate::bench::BenchRun;
use crate::bench::payload::mix;
use crate::bench::target::ConnectParams;
use crate::codec::{QoS, Version};
use std::iter;

/// With its topic, this fits a packet of 16 MiB.
const LARGE_PAYLOAD_BYTES: usize = 16_000_000;
const SMALL_PAYLOAD_BYTES: usize = 64;
const ABSENT_MESSAGES: usize = 16;
const ABSENT_PAYLOAD_BYTES: usize = 1_000_000;
const LONG_FILTERS: usize = 2400;
/// FlashMQ takes no string above 4,096 bytes.
const LONG_FILTER_BYTES: usize = 4000;
const DEEP_FILTERS: usize = 1000;
/// The levels that are `a` or `+`. With the others and a short prefix, there are at most 128.
const DEEP_LEVELS: usize = 120;
/// Each takes a broker through all clients' filters, which is a million nodes at the default scale.
const DEEP_MESSAGES: usize = 2;
const GROUPS: usize = 1000;
const GROUP_MESSAGES: usize = 200;
const RETAINED_TOPICS_PER_CLIENT: usize = 500;
const WILL_BYTES: usize = 65_535;
const WILL_DELAY_S: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeavyKind {
    /// Sends all of a large packet but its last byte.
    Partial,
    /// Does not read a large message.
    Unread,
    /// Leaves a session with unacknowledged messages.
    Absent,
    /// Holds many long filters.
    Filters,
    /// Holds deep wildcard filters, and publishes messages that match those of all such clients.
    Deep,
    /// Publishes to many groups, whose only member is absent.
    Groups,
    /// Subscribes to many retained topics with `#`.
    Retained,
    /// Leaves a session with a large delayed will.
    Wills,
}

impl HeavyKind {
    /// In the order in which they connect. The most numerous are last, so they delay no others.
    pub const ALL: [Self; 8] = [
        Self::Partial,
        Self::Unread,
        Self::Absent,
        Self::Filters,
        Self::Deep,
        Self::Groups,
        Self::Retained,
        Self::Wills,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Partial => "partial",
            Self::Unread => "unread",
            Self::Absent => "absent",
            Self::Filters => "filters",
            Self::Deep => "deep",
            Self::Groups => "groups",
            Self::Retained => "retained",
            Self::Wills => "wills",
        }
    }

    /// Returns the number of clients, which is at least one.
    pub(super) fn clients(self, scale: f64) -> usize {
        let unscaled = match self {
            Self::Partial => 30.0,
            Self::Unread | Self::Absent => 20.0,
            Self::Filters => 15.0,
            Self::Deep | Self::Groups => 10.0,
            Self::Retained => 100.0,
            Self::Wills => 2000.0,
        };
        ((unscaled * scale).round() as usize).max(1)
    }

    /// Returns the scripts that must end before `count` clients of this kind start.
    pub(super) fn setup(self, run: &BenchRun, count: usize) -> impl Iterator<Item = Script> {
        let members = if self == Self::Groups { count } else { 0 };
        let retained =
            (self == Self::Retained).then(|| retain_all(run, count, SMALL_PAYLOAD_BYTES));
        (0..members).map(|number| join_groups(run, number)).chain(retained)
    }

    /// Returns the script of client `number` of `count`.
    pub(super) fn script(self, run: &BenchRun, number: usize, count: usize) -> Script {
        let connect = ConnectParams {
            persistent: self.is_persistent(),
            ..ConnectParams::new(run.client_id(self.name(), number))
        };
        let root = self.root(run);
        let topic = format!("{root}/{number}");
        match self {
            Self::Partial => {
                let payload_bytes = LARGE_PAYLOAD_BYTES;
                Script::new(connect, [Action::PublishPartly { topic, payload_bytes }])
            }
            Self::Unread => {
                let start = [subscribe(topic.clone(), QoS::AtLeastOnce), Action::StopReading];
                let message = publish(topic, LARGE_PAYLOAD_BYTES);
                Script::new(connect, start.into_iter().chain([message]))
            }
            Self::Absent => {
                let filter = subscribe(topic.clone(), QoS::AtLeastOnce);
                let messages =
                    (0..ABSENT_MESSAGES).map(move |_| publish(topic.clone(), ABSENT_PAYLOAD_BYTES));
                Script::new(connect, iter::once(filter).chain(messages).chain([Action::HangUp]))
            }
            Self::Filters => {
                let filter = move |at| long_filter(&topic, at);
                Script::new(connect, subscribe_all(LONG_FILTERS, 4, QoS::AtMostOnce, filter))
            }
            Self::Deep => {
                let stem = format!("{root}{}", "/a".repeat(DEEP_LEVELS));
                let filter = move |at| deep_filter(&root, number * DEEP_FILTERS + at);
                let filters = subscribe_all(DEEP_FILTERS, 25, QoS::AtMostOnce, filter);
                let messages = (0..DEEP_MESSAGES).map(move |at| {
                    publish(format!("{stem}/{}", number * DEEP_MESSAGES + at), SMALL_PAYLOAD_BYTES)
                });
                Script::new(connect, filters.chain(messages))
            }
            Self::Groups => {
                let messages = (0..GROUP_MESSAGES)
                    .map(move |at| publish(format!("{topic}/{at}"), SMALL_PAYLOAD_BYTES));
                Script::new(ConnectParams::new(run.client_id("feed", number)), messages)
            }
            Self::Retained => {
                let all = Action::AwaitDeliveries((count * RETAINED_TOPICS_PER_CLIENT) as u64);
                Script::new(connect, [subscribe(format!("{root}/#"), QoS::AtMostOnce), all])
            }
            Self::Wills => {
                let will = Some((topic, vec![b'w'; WILL_BYTES]));
                let connect = ConnectParams { will, will_delay_s: WILL_DELAY_S, ..connect };
                // MQTT 3.x has no delay, so there a broker only holds a connected client's will.
                let has_delay = run.target.options.version == Version::V5;
                Script::new(connect, has_delay.then_some(Action::HangUp))
            }
        }
    }

    /// Returns the scripts that remove what `count` clients of this kind have left at the broker.
    pub(super) fn cleanup(self, run: &BenchRun, count: usize) -> impl Iterator<Item = Script> {
        let sessions = if self.is_persistent() { count } else { 0 };
        let clean_starts = (0..sessions).map(move |number| {
            let connect = ConnectParams::new(run.client_id(self.name(), number));
            Script::new(connect, [Action::Disconnect])
        });
        clean_starts.chain((self == Self::Retained).then(|| retain_all(run, count, 0)))
    }

    /// Returns whether each client of this kind leaves a session, whose id has the kind's name.
    fn is_persistent(self) -> bool {
        matches!(self, Self::Absent | Self::Groups | Self::Wills)
    }

    fn root(self, run: &BenchRun) -> String {
        format!("{}/h/{}", run.prefix, self.name())
    }
}

/// Returns a script that leaves a session, which is the only member of many groups.
fn join_groups(run: &BenchRun, number: usize) -> Script {
    let client_id = run.client_id(HeavyKind::Groups.name(), number);
    let root = HeavyKind::Groups.root(run);
    let filter = move |at| format!("$share/g{at}/{root}/{number}/#");
    let filters = subscribe_all(GROUPS, 50, QoS::AtLeastOnce, filter);
    let connect = ConnectParams { persistent: true, ..ConnectParams::new(client_id) };
    Script::new(connect, filters.chain([Action::Disconnect]))
}

/// Returns a script that publishes to the retained topics for `readers` clients. Without a payload,
/// it clears them. Their levels are as narrow as those of `RetainedBench`.
fn retain_all(run: &BenchRun, readers: usize, payload_bytes: usize) -> Script {
    let root = HeavyKind::Retained.root(run);
    let messages = (0..readers * RETAINED_TOPICS_PER_CLIENT).map(move |number| {
        let [_, a, b, c] = (number as u32).to_be_bytes();
        let topic = format!("{root}/{a:02x}/{b:02x}/{c:02x}");
        Action::Publish { topic, payload_bytes, retain: true }
    });
    Script::new(ConnectParams::new(run.client_id("keep", 0)), messages.chain([Action::Disconnect]))
}

fn publish(topic: String, payload_bytes: usize) -> Action {
    Action::Publish { topic, payload_bytes, retain: false }
}

fn subscribe(filter: String, qos: QoS) -> Action {
    Action::Subscribe { filters: vec![filter], qos }
}

fn subscribe_all(
    count: usize,
    per_packet: usize,
    qos: QoS,
    filter: impl Fn(usize) -> String,
) -> impl Iterator<Item = Action> {
    (0..count).step_by(per_packet).map(move |first| Action::Subscribe {
        filters: (first..count.min(first + per_packet)).map(&filter).collect(),
        qos,
    })
}

/// Returns a filter whose long last level has a parent of its own, so that no broker can share it.
fn long_filter(topic: &str, number: usize) -> String {
    let stem = format!("{topic}/{number}/");
    let padding = "x".repeat(LONG_FILTER_BYTES - stem.len());
    stem + &padding
}

/// Returns a filter that matches `ROOT/a/a/.../a/N`. Filters branch at their first levels, which
/// are the bits of `number`, so a broker has to follow each to its end.
fn deep_filter(root: &str, number: usize) -> String {
    let bits = u128::from(mix(number as u64)) << 32 | number as u128;
    let mut filter = String::from(root);
    for level in 0..DEEP_LEVELS {
        filter.push_str(if (bits >> level) & 1 == 1 { "/+" } else { "/a" });
    }
    filter + "/+"
}
