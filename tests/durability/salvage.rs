//! Damage to the log of a running broker.

use super::common::*;
use super::compaction::force;
use super::files::*;
use crate::support::{Api, Daemon, Publish, batonmq};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Flips a bit in place, since the broker has the file open.
fn damage_in_place(path: &Path, text: &str) {
    let bytes = fs::read(path).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
}

/// Compacts until one snapshot has all, and stays the only one until more is written.
fn settled_snapshot(broker: &mut Daemon) -> (Api, PathBuf) {
    force(broker);
    broker.stop();
    let api = broker.launch_with_admin(batonmq(), "[store]\nsegment_bytes = \"256KiB\"");
    (api, with_extension(&broker.data_dir(), "snap").pop().unwrap())
}

/// Writes dead data until the file has been replaced.
fn compact_away(broker: &Daemon, file: &Path) {
    let segment = last_segment(&broker.data_dir());
    let mut filler = broker.client("filler");
    crate::support::wait_for("a compaction", || {
        filler.publish(Publish::new("filler", numbered(0, 20_000), 0).retained());
        filler.publish(Publish::new("filler", "", 1).retained());
        (!file.exists() && !segment.exists()).then_some(())
    });
}

#[test]
fn compaction_gets_past_damage_and_loses_nothing_that_is_in_memory() {
    let harms: [fn(&Path); 4] = [
        |path| damage_in_place(path, "device"),
        |path| damage_in_place(path, "batonmq"),
        |path| File::options().write(true).open(path).unwrap().set_len(40).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for harm in harms {
        let mut broker = Daemon::start(SMALL_SEGMENTS);
        subscribe_and_leave(broker.address(), "device", "orders", 1);
        subscribe_and_leave(broker.address(), "worker", "$share/workers/orders", 1);
        broker.client("shop").publish(Publish::new("hours", "9 to 5", 1).retained());
        let (api, snapshot) = settled_snapshot(&mut broker);

        harm(&snapshot);
        compact_away(&broker, &snapshot);
        api.await_unhealthy("lost to damage in the log");
        assert!(api.metric("store_damage_total") > 0);
        broker.await_log("compaction has left out a damaged part");

        broker.client("shop").publish(Publish::new("orders", "after the damage", 1));
        compact_away(&broker, &snapshot);
        StopMode::Kill.restart(&mut broker, 2);
        assert_eq!(retained_texts(broker.address(), "hours"), ["9 to 5"]);
        for id in ["device", "worker"] {
            assert_eq!(resume(broker.address(), id).receive().text(), "after the damage");
        }
    }
}

#[test]
fn removal_of_the_segment_that_is_being_written_is_noticed_and_repaired() {
    let mut broker = Daemon::prepare();
    let api = broker.launch_with_admin(batonmq(), "");
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    fs::remove_file(last_segment(&broker.data_dir())).unwrap();
    broker.client("shop").publish(Publish::new("hours", "9 to 5", 1).retained());
    api.await_unhealthy("lost to damage in the log");
    StopMode::Kill.restart(&mut broker, 2);
    assert_eq!(retained_texts(broker.address(), "hours"), ["9 to 5"]);
    assert!(resume(broker.address(), "device").session_present);
}

#[test]
fn damage_to_the_records_of_a_queue_loses_none_of_its_messages() {
    for filter in ["orders", "$share/workers/orders"] {
        let mut broker = Daemon::start(SMALL_SEGMENTS);
        subscribe_and_leave(broker.address(), "device", filter, 1);
        publish_numbers(&mut broker.client("shop"), "orders", 0..6000, 8);
        let (api, snapshot) = settled_snapshot(&mut broker);
        // A snapshot ends with the queues.
        let file = File::options().write(true).open(&snapshot).unwrap();
        file.write_all_at(b"damage", file.metadata().unwrap().len() - 100).unwrap();
        compact_away(&broker, &snapshot);
        api.await_unhealthy("lost to damage in the log");
        StopMode::Kill.restart(&mut broker, 2);
        expect_numbers(&mut resume(broker.address(), "device"), 0..6000);
    }
}

#[test]
fn damage_in_a_backlog_costs_one_frame_and_is_counted_and_cleared_away() {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..200, 1000);
    let (api, snapshot) = settled_snapshot(&mut broker);
    damage_in_place(&snapshot, &numbered(100, 1000));

    let messages = receive_backlog(&mut resume(broker.address(), "device"));
    let numbers: Vec<_> = messages.iter().map(number_of).collect();
    assert!(numbers.is_sorted() && !numbers.contains(&100) && numbers.len() > 160, "{numbers:?}");
    let dropped = api.metric("messages_dropped_total{reason=\"store_failed\"}");
    assert_eq!(dropped as usize + numbers.len(), 200);

    api.await_unhealthy("lost to damage in the log");
    broker.stop();
    store(&broker, &["check"]).expect(0, "no damage");
}
