//! `batonmq store check`, `repair` and `backup`.

use super::common::*;
use super::damage::{compacted, three_retained};
use super::files::*;
use crate::support::{Daemon, Publish, wait_for};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

#[test]
fn check_counts_what_the_log_holds_and_changes_nothing() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    subscribe_and_leave(broker.address(), "worker", "$share/workers/orders", 1);
    let mut shop = broker.connect(&persistent("shop").will(Publish::new("status", "gone", 1)));
    publish_numbers(&mut shop, "orders", 0..4, 16);
    shop.publish(Publish::new("hours", "9 to 5", 1).retained());
    // Once these have their CONNACK, their shards have logged the orders.
    resume(broker.address(), "device").disconnect();
    resume(broker.address(), "worker").disconnect();
    broker.kill();

    let before = contents(&broker.data_dir());
    let report = store(&broker, &["check"]).expect(0, "no damage");
    let wanted = [
        ("persistent sessions", 3),
        ("subscriptions", 2),
        ("shared groups", 1),
        ("waiting messages", 8),
        ("retained messages", 1),
        ("wills", 1),
    ];
    assert_eq!(wanted.map(|(label, _)| (label, report.count(label))), wanted);
    store(&broker, &["repair"]).expect(0, "nothing was changed");
    assert!(contents(&broker.data_dir()) == before);
}

#[test]
fn commands_refuse_a_folder_without_a_log() {
    let broker = Daemon::prepare();
    store(&broker, &["check"]).expect(1, "batonmq-data");
    assert!(!broker.data_dir().exists());
    fs::create_dir(broker.data_dir()).unwrap();
    for command in [&["check"][..], &["repair"], &["backup", "copy"]] {
        store(&broker, command).expect(1, "it holds no log");
    }
}

#[test]
fn repair_keeps_a_copy_and_salvages_both_sides_of_the_damage() {
    let (mut broker, segment) = three_retained();
    let offset = damage_text(&segment, "second");
    let damaged = contents(&broker.data_dir());
    let report = store(&broker, &["check"]).expect(1, &format!("is damaged at offset {offset}"));
    assert_eq!(report.count("retained messages"), 2);

    let repaired = store(&broker, &["repair"]).expect(0, "repaired");
    let kept = repaired.text.split_once("is kept in ").unwrap().1.trim_end();
    assert!(contents(&broker.path(kept)) == damaged);
    store(&broker, &["check"]).expect(0, "no damage");
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "#"), ["first", "third"]);
}

#[test]
fn repair_leaves_a_gap_in_a_backlog_and_the_rest_in_order() {
    let (mut broker, snapshot) = compacted();
    damage_text(&snapshot, &numbered(50, 1000));
    let salvaged = store(&broker, &["repair"]).expect(0, "repaired").count("waiting messages");
    broker.launch("");

    let messages = receive_backlog(&mut resume(broker.address(), "device"));
    let numbers: Vec<_> = messages.iter().map(number_of).collect();
    assert!(numbers.is_sorted_by(|a, b| a < b) && !numbers.contains(&50), "{numbers:?}");
    assert_eq!((numbers.len(), numbers[0], numbers[salvaged - 1]), (salvaged, 0, 99));
}

#[test]
fn check_counts_only_messages_that_repair_can_salvage() {
    let (broker, snapshot) = compacted();
    damage_text(&snapshot, &numbered(50, 1000));
    let promised = store(&broker, &["check"]).count("waiting messages");
    assert_eq!(store(&broker, &["repair"]).count("waiting messages"), promised);
}

#[test]
fn backup_refuses_a_folder_that_is_not_empty() {
    let (broker, _) = three_retained();
    store(&broker, &["backup", "copy"]).expect(0, "no damage");
    store(&broker, &["backup", "copy"]).expect(1, "copy is not empty");
    assert!(contents(&broker.path("copy")) == contents(&broker.data_dir()));
}

#[test]
fn backup_under_load_and_compaction_has_all_that_was_acknowledged() {
    const ORDERS: usize = 400;
    let broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    let acknowledged = AtomicUsize::new(0);
    let mut shop = broker.client("shop");
    let mut backups = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..ORDERS {
                shop.publish(Publish::new("filler", numbered(0, 4000), 0).retained());
                publish_numbers(&mut shop, "orders", number..number + 1, 16);
                acknowledged.store(number + 1, SeqCst);
            }
        });
        for least in (1..ORDERS).step_by(ORDERS / 8) {
            let before = wait_for("more load", || {
                Some(acknowledged.load(SeqCst)).filter(|&count| count >= least)
            });
            let copy = Daemon::prepare();
            store(&broker, &["backup", copy.data_dir().to_str().unwrap()]).expect(0, "no damage");
            backups.push((copy, before));
        }
    });
    assert!(!with_extension(&broker.data_dir(), "snap").is_empty());

    for (mut copy, before) in backups {
        copy.launch("threads = 1");
        assert!(!copy.log().contains("torn tail"));
        let orders = receive_backlog(&mut resume(copy.address(), "device"));
        assert!(orders.len() >= before && orders.iter().map(number_of).eq(0..orders.len()));
    }
}
