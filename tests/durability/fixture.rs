//! tests/fixtures/format-N is a data folder that every later version must open. It never changes.
//!
//! Each has one scenario twice: under the name `old` in the snapshot, and under `new` in the
//! segment. Its deadlines lie 130 years after it was written.

use super::common::*;
use super::files::{self, FRAME_HEADER_BYTES, store};
use crate::support::wire::{self, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Client, Connect, Daemon, Properties, Publish};
use batonmq::internals::Record;
use std::collections::BTreeSet;
use std::path::Path;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
const FIXTURE_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
const CONFIG: &str = "[queue.application]\nclient_ids = [\"*-app\"]\nage = \"130years\"\n";
const FAR_S: u32 = 130 * 365 * 24 * 3600;

#[test]
fn a_start_on_format_1_goes_on_in_a_new_segment_of_format_2() {
    let mut broker = Daemon::prepare();
    files::copy_log(Path::new(FIXTURE), &broker.data_dir());
    store(&broker, &["check"]).expect(0, "format 1,");
    broker.launch(CONFIG);
    broker.stop();
    store(&broker, &["check"]).expect(0, "format 2,");
    let now = files::contents(&broker.data_dir());
    assert!(files::contents(Path::new(FIXTURE)).iter().all(|(name, bytes)| now[name] == *bytes));
}

#[test]
fn each_format_opens_with_all_that_it_holds() {
    for (fixture, compact_first) in
        [FIXTURE, FIXTURE_2].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut broker = Daemon::prepare();
        files::copy_log(Path::new(fixture), &broker.data_dir());
        assert_eq!(store(&broker, &["check"]).expect(0, "no damage").count("wills"), 4);
        broker.launch(&[CONFIG, SMALL_SEGMENTS].concat());
        if compact_first {
            super::compaction::force(&broker);
            StopMode::Kill.restart_with(&mut broker, CONFIG);
        }
        assert_eq!(retained_under(broker.address(), "held"), []);
        for name in ["old", "new"] {
            expect_retained(&broker, name);
            expect_sessions(&broker, name);
            expect_flows(&broker, name);
            expect_wills(&broker, name);
        }
    }
}

/// `Routed`, the last tag, takes a compaction that cuts between two shards' parts of one message.
#[test]
fn format_1_fixture_has_every_record_but_routed() {
    let mut tags = BTreeSet::new();
    for file in files::contents(Path::new(FIXTURE)).values() {
        for frame in files::frames(file) {
            let mut records = &file[frame][FRAME_HEADER_BYTES..];
            while let Some(&tag) = records.first() {
                Record::decode(&mut records).unwrap();
                tags.insert(tag);
            }
        }
    }
    assert_eq!(tags, (1..=23).collect());
}

#[test]
#[ignore = "writes target/tmp/fixture, from which a new format's fixture can be taken"]
fn write_a_fixture() {
    let mut broker = Daemon::start(CONFIG);
    let _open = play(&broker, "old");
    StopMode::Kill.restart_with(&mut broker, &[CONFIG, SMALL_SEGMENTS].concat());
    super::compaction::force(&broker);
    StopMode::Term
        .restart_with(&mut broker, &format!("{CONFIG}[shutdown]\nhold_wills = \"130years\""));
    let _held =
        broker.connect(&Connect::new(4, "held").will(Publish::new("held", "gone", 1).retained()));
    StopMode::Term.restart_with(&mut broker, CONFIG);
    let _open = play(&broker, "new");
    broker.kill();

    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixture");
    let _ = std::fs::remove_dir_all(&target);
    files::copy_log(&broker.data_dir(), &target);
}

/// Returns the connection that is to die with the broker.
fn play(broker: &Daemon, name: &str) -> Client {
    let id = |role| format!("{name}-{role}");
    let topic = |leaf| format!("{name}/{leaf}");
    let mut shop = broker.connect(&persistent(&id("shop")));

    let kept = Publish::new(&topic("retained/kept"), "kept", 1).retained();
    let properties = Properties::default().with_bytes(CONTENT_TYPE, "text/plain");
    shop.publish(Publish { properties, ..kept }.with(MESSAGE_EXPIRY, FAR_S));
    shop.publish(Publish::new(&topic("retained/removed"), "removed", 1).retained());
    shop.publish(Publish::new(&topic("retained/removed"), "", 1).retained());

    let mut app = broker.connect(&persistent(&id("app")));
    let options = 2 | NO_LOCAL | RETAIN_AS_PUBLISHED;
    let subscription_id = Properties::default().with_number(SUBSCRIPTION_ID, 300);
    app.subscribe_all(&[(&topic("orders"), options), (&topic("left"), 1)], &subscription_id);
    app.unsubscribe(&[&topic("left")]);
    app.disconnect();
    shop.publish(Publish::new(&topic("orders"), "released", 2));
    shop.send(Publish { id: 700, ..Publish::new(&topic("orders"), "unreleased", 2) }.encode(5));
    shop.await_ack(PUBREC, 700);

    subscribe_and_leave(broker.address(), &id("ended"), &topic("orders"), 1);
    let cancelled = Publish::new(&topic("wills/cancelled"), "gone", 1).retained();
    broker.connect(&Connect::new(5, &id("ended")).will(cancelled)).disconnect();

    let mut device = broker.connect(&persistent(&id("device")));
    device.subscribe(&topic("flights"), 2);
    for (text, qos) in [("landed", 1), ("received", 2), ("first", 1), ("second", 2)] {
        shop.publish(Publish::new(&topic("flights"), text, qos));
    }
    device.receive();
    let [received, ..] = [(); 3].map(|()| device.next_publish().id);
    device.send(wire::ack(PUBREC, received));
    device.await_ack(PUBREL, received);
    device.disconnect();

    let mut worker = broker.connect(&persistent(&id("worker")).with(RECEIVE_MAXIMUM, 1));
    worker.subscribe(&format!("$share/workers/{name}/jobs"), 1);
    publish_numbers(&mut shop, &topic("jobs"), 0..3, 1);
    worker.receive();
    worker.next_publish();
    worker.disconnect();
    publish_numbers(&mut shop, &topic("jobs"), 3..4, 1);
    shop.disconnect();

    let events = format!("$SYS/brokers/+/clients/{name}-crashed/+");
    subscribe_and_leave(broker.address(), &id("observer"), &events, 1);
    let will = |leaf| Publish::new(&topic(leaf), "gone", 1).retained();
    let delayed = will("wills/delayed").with(WILL_DELAY, FAR_S).with(MESSAGE_EXPIRY, FAR_S);
    drop(broker.connect(&persistent(&id("delayed")).will(delayed)));
    let crashed = Connect::new(4, &id("crashed")).login("ada", "secret");
    let mut crashed = broker.connect(&crashed.will(will("wills/crashed")));
    await_logged(&mut crashed);
    crashed
}

fn expect_retained(broker: &Daemon, name: &str) {
    let found = retained_under(broker.address(), &format!("{name}/retained/#"));
    let [kept] = &found[..] else { panic!("{found:?}") };
    assert_eq!((kept.text(), kept.qos), ("kept", 1));
    assert_eq!(kept.properties.text(CONTENT_TYPE), Some("text/plain"));
    assert!(kept.properties.number(MESSAGE_EXPIRY).is_some());
}

fn expect_sessions(broker: &Daemon, name: &str) {
    assert!(!broker.connect(&persistent(&format!("{name}-ended"))).session_present);

    let orders = format!("{name}/orders");
    let mut shop = resume(broker.address(), &format!("{name}-shop"));
    shop.send(Publish { id: 700, dup: true, ..Publish::new(&orders, "unreleased", 2) }.encode(5));
    shop.await_ack(PUBREC, 700);
    shop.publish(Publish::new(&format!("{name}/left"), "unsubscribed", 1));
    shop.publish(Publish::new(&orders, "today", 2).retained());

    let mut app = resume(broker.address(), &format!("{name}-app"));
    app.publish(Publish::new(&orders, "its own", 1));
    let found = receive_backlog(&mut app);
    let seen: Vec<_> = found.iter().map(|order| (order.text(), order.qos, order.retain)).collect();
    assert_eq!(seen, [("released", 2, false), ("unreleased", 2, false), ("today", 2, true)]);
    assert!(found.iter().all(|order| order.properties.numbers(SUBSCRIPTION_ID) == [300]));
}

fn expect_flows(broker: &Daemon, name: &str) {
    let mut device = resume(broker.address(), &format!("{name}-device"));
    device.await_ack(PUBREL, 2);
    device.send(wire::ack(PUBCOMP, 2));
    let found = receive_backlog(&mut device);
    let seen: Vec<_> =
        found.iter().map(|sent| (sent.text(), sent.id, sent.qos, sent.dup)).collect();
    assert_eq!(seen, [("first", 3, 1, true), ("second", 4, 2, true)]);

    expect_numbers(&mut resume(broker.address(), &format!("{name}-worker")), 1..4);
}

fn expect_wills(broker: &Daemon, name: &str) {
    let events = receive_backlog(&mut resume(broker.address(), &format!("{name}-observer")));
    let [connected, ended] = &events[..] else { panic!("{events:?}") };
    assert_eq!(ended.json()["reason"], "broker_crashed");
    assert_eq!(ended.json()["username"], "ada");
    assert_eq!(ended.json()["epoch"], connected.json()["epoch"]);

    let wills = |leaf| retained_texts(broker.address(), &format!("{name}/wills/{leaf}"));
    assert_eq!(wills("crashed"), ["gone"]);
    assert!(wills("cancelled").is_empty());
    assert!(wills("delayed").is_empty());
    let _successor = broker.client(&format!("{name}-delayed"));
    assert_eq!(wills("delayed"), ["gone"]);
}
