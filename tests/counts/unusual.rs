//! Generated clients that stay within MQTT and the default limits, and use them in unusual ways. The
//! heap has to stay near what is charged, that has to stay near the budget, and no turn may be long.
//!
//! `SEED=n` replays one run; `SEEDS=n` makes that many.

use crate::assert_at_most;
use crate::harness::{ConnectionRef, Habit, Harness};
use crate::support::codes::*;
use crate::support::*;
use allocation_counter::measure;
use batonmq::internals::{MemoryUse, Settings, Size};
use fastrand::Rng;

const BUDGET_BYTES: usize = 12 << 20;
const PACKET_BYTES: usize = 512 << 10;
/// The route caches, the store's buffers and the harness's own.
const BASE_BYTES: usize = 5 << 20;
const READ_BYTES: usize = 64 << 10;
const CLIENTS: usize = 120;

/// A turn has a share for reading, which the last connection can double, and one for each activity.
const TURN_WORK: usize = 4 * (16 << 20);

type Script = fn(&mut Rng, &str) -> (Connect, Habit, Vec<u8>);

const SCRIPTS: [Script; 11] = [
    unfinished_packet,
    unread_large_messages,
    unread_small_messages,
    unacknowledged_messages,
    long_filters,
    deep_filters,
    overlapping_filters,
    large_will,
    long_aliases,
    many_retained,
    unread_replays,
];

struct Run {
    harness: Harness,
    allocated_bytes: i64,
    most_charged_bytes: u64,
    /// What clients have yet to send, and how much of it they have sent.
    senders: Vec<(ConnectionRef, Vec<u8>, usize)>,
}

#[test]
fn memory_and_turns_stay_within_their_budgets() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("SEEDS").unwrap_or(SCRIPTS.len() as u64);
    for seed in number("SEED").map_or(all, |seed| seed..seed + 1) {
        println!("SEED={seed}");
        run(seed);
    }
}

#[test]
fn many_small_holders_do_not_keep_a_large_packet_out() {
    let mut run = Run::new(false);
    for number in 0..BUDGET_BYTES / 50_000 {
        let id = format!("stalled-{number}");
        let mut packet = Publish::new(&id, vec![0; 50_000], 0).encode(5);
        packet.pop();
        run.add((Connect::new(5, &id), Habit::Answers, packet));
        while run.send_some() {}
    }
    run.add((Connect::new(5, "camera"), Habit::Answers, to_itself("camera", 1, 400_000, 0)));
    for _ in 0..10 {
        while run.send_some() {}
        run.step(|harness| harness.pass(1));
    }
    assert_eq!(run.harness.counters.deliveries, 1);
}

fn run(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let mut run = Run::new(rng.bool());
    let light = run.harness.connect(&Connect::new(5, "light"), &["light"]);
    for number in 0..CLIENTS {
        // Most are of one kind, so that each kind gets to fill the budget.
        let kind = if rng.u8(..4) > 0 { seed as usize } else { rng.usize(..) };
        let id = format!("unusual-{number}");
        run.add(SCRIPTS[kind % SCRIPTS.len()](rng, &id));
        if rng.u8(..12) == 0 || number + 1 == CLIENTS {
            while run.send_some() {}
            run.step(|harness| harness.pass(rng.u64(..3)));
        }
    }

    let Run { mut harness, most_charged_bytes, .. } = run;
    assert!(most_charged_bytes as usize > BUDGET_BYTES / 3, "the run has tested nothing");
    assert_at_most("work in a turn", harness.counters.most_work_in_a_turn as f64, TURN_WORK as f64);
    let newcomer = harness.connect(&Connect::new(5, "newcomer"), &["light"]);
    harness.counters.deliveries = 0;
    harness.send(light, &Publish { id: 1, ..Publish::new("light", "hello", 1) }.encode(5));
    harness.settle();
    assert!(harness.counters.deliveries >= 2, "a light client has paid");
    assert!(harness.wants_input(light) && harness.wants_input(newcomer));
}

impl Run {
    fn new(is_stored: bool) -> Self {
        let mut settings = Settings::default();
        settings.limits.memory_bytes = Some(Size(BUDGET_BYTES));
        settings.limits.packet_bytes = Size(PACKET_BYTES);
        let harness = Harness::with(settings, 2, is_stored);
        Self { harness, allocated_bytes: 0, most_charged_bytes: 0, senders: Vec::new() }
    }

    fn add(&mut self, (connect, habit, packets): (Connect, Habit, Vec<u8>)) {
        let mut client = None;
        self.step(|harness| client = Some(harness.connect(&connect, &[])));
        self.harness.set_habit(client.unwrap(), habit);
        self.senders.push((client.unwrap(), packets, 0));
    }

    /// Has all whom the broker reads send a piece, for one turn. Returns whether any did.
    fn send_some(&mut self) -> bool {
        let mut senders = std::mem::take(&mut self.senders);
        senders.retain(|(_, packets, sent)| *sent < packets.len());
        let mut has_sent = false;
        self.step(|harness| {
            for (client, packets, sent) in &mut senders {
                if harness.wants_input(*client) {
                    let end =
                        packets.len().min(*sent + READ_BYTES.min(harness.read_limit(*client)));
                    harness.send(*client, &packets[std::mem::replace(sent, end)..end]);
                    has_sent = true;
                }
            }
        });
        self.senders = senders;
        has_sent
    }

    fn step(&mut self, act: impl FnOnce(&mut Harness)) {
        let counted = measure(|| {
            act(&mut self.harness);
            self.harness.settle();
        });
        self.allocated_bytes += counted.bytes_current;
        let uses = MemoryUse::ALL.map(|usage| (usage, self.harness.shared.memory_bytes(usage)));
        let charged_bytes: u64 = uses.iter().map(|(_, bytes)| bytes).sum();
        self.most_charged_bytes = self.most_charged_bytes.max(charged_bytes);
        assert!(charged_bytes as usize <= BUDGET_BYTES + BUDGET_BYTES / 16, "charged: {uses:?}");
        assert!(
            self.allocated_bytes <= (charged_bytes + charged_bytes / 8) as i64 + BASE_BYTES as i64,
            "{} bytes are allocated, and these are charged: {uses:?}",
            self.allocated_bytes
        );
    }
}

fn connect(rng: &mut Rng, id: &str) -> Connect {
    if rng.bool() { Connect::new(5, id).persistent() } else { Connect::new(5, id) }
}

fn subscribe(filters: &[String], properties: &Properties) -> Vec<u8> {
    let filters: Vec<_> = filters.iter().map(|filter| (filter.as_str(), 1)).collect();
    wire::subscribe(5, 1, &filters, properties)
}

fn publishes(count: usize, mut publish: impl FnMut(usize) -> Publish) -> Vec<u8> {
    (0..count).flat_map(|at| Publish { id: at as u16 + 1, ..publish(at) }.encode(5)).collect()
}

/// Returns a subscription to a topic, and then messages to it.
fn to_itself(id: &str, count: usize, payload_bytes: usize, qos: u8) -> Vec<u8> {
    let messages = publishes(count, |_| Publish::new(id, vec![0; payload_bytes], qos));
    [subscribe(&[id.into()], &Properties::default()), messages].concat()
}

fn unfinished_packet(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let mut packet = publishes(1, |_| Publish::new(id, vec![0; rng.usize(1000..500_000)], 0));
    packet.pop();
    (connect(rng, id), Habit::Answers, packet)
}

fn unread_large_messages(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let packets = to_itself(id, rng.usize(1..3), rng.usize(3000..400_000), rng.u8(..2));
    (connect(rng, id), Habit::ReadsNothing, packets)
}

fn unread_small_messages(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let packets = to_itself(id, rng.usize(200..900), rng.usize(100..900), rng.u8(..2));
    (connect(rng, id), Habit::ReadsNothing, packets)
}

fn unacknowledged_messages(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let messages = to_itself(id, rng.usize(500..1000), rng.usize(..300), 1);
    let packets = [messages, wire::DISCONNECT.into()].concat();
    (Connect::new(5, id).persistent(), Habit::AnswersNothing, packets)
}

fn long_filters(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let end = if rng.bool() { "#" } else { "end" };
    let filter = |at| format!("{id}/{at}/{}/{end}", "x".repeat(rng.usize(1000..60_000)));
    let filters: Vec<_> = (0..6).map(filter).collect();
    (connect(rng, id), Habit::Answers, subscribe(&filters, &Properties::default()))
}

fn deep_filters(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let group = if rng.bool() { format!("$share/{id}/") } else { String::new() };
    let mut level = || if rng.bool() { "a/" } else { "+/" };
    let filter = |_| format!("{group}{id}/{}+", (0..126).map(|_| level()).collect::<String>());
    let filters: Vec<_> = (0..20).map(filter).collect();
    let topic = |at| format!("{id}/{}{at}", "a/".repeat(126));
    let messages = publishes(5, |at| Publish::new(&topic(at), "", 0));
    let packets = [subscribe(&filters, &Properties::default()), messages].concat();
    (connect(rng, id), Habit::Answers, packets)
}

fn overlapping_filters(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let subscription = |number: u32| {
        let levels = (0..6).map(|at| if number >> at & 1 == 1 { "/+" } else { "/a" });
        let properties = Properties::default().with_number(SUBSCRIPTION_ID, 1_000_000 + number);
        subscribe(&[format!("{id}{}", levels.collect::<String>())], &properties)
    };
    let mut packets: Vec<_> = (0..rng.u32(8..64)).flat_map(subscription).collect();
    packets.extend(publishes(600, |_| Publish::new(&format!("{id}/a/a/a/a/a/a"), "", 1)));
    (connect(rng, id), Habit::ReadsNothing, packets)
}

fn large_will(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let mut will = Publish::new(id, vec![0; 60_000], 1).with(WILL_DELAY, 3600);
    for _ in 0..rng.usize(..5) {
        will.properties = will.properties.with_user("name", &"x".repeat(60_000));
    }
    let disconnect_with_will = vec![0xe0, 1, 0x04];
    (Connect::new(5, id).persistent().will(will), Habit::Answers, disconnect_with_will)
}

fn long_aliases(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let topic = "x".repeat(rng.usize(1000..60_000));
    let packets = publishes(8, |at| Publish::new(&topic, "", 0).with(TOPIC_ALIAS, at as u32 + 1));
    (connect(rng, id), Habit::Answers, packets)
}

/// Asks for retained messages behind a full socket, with filters that it gives up at once.
fn unread_replays(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let mut packets = Publish::new(id, "kept", 0).retained().encode(5);
    packets.extend(to_itself(id, 300, 300, 0));
    for at in 0..8 {
        let filter = format!("{id}/{at}/{}", "x".repeat(rng.usize(30_000..60_000)));
        packets.extend(subscribe(std::slice::from_ref(&filter), &Properties::default()));
        packets.extend(wire::unsubscribe(5, 2, &[&filter]));
    }
    (connect(rng, id), Habit::ReadsNothing, packets)
}

fn many_retained(rng: &mut Rng, id: &str) -> (Connect, Habit, Vec<u8>) {
    let payload = vec![0; rng.usize(1..2000)];
    let packets = publishes(200, |at| Publish::new(&format!("{id}/{at}"), &payload, 0).retained());
    (connect(rng, id), Habit::Answers, packets)
}
