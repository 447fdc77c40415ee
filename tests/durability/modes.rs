//! `storage`, `sync`, and the lock on the data folder.

use super::common::*;
use super::files::store;
use super::mock_disk::MockDiskBroker;
use crate::support::{Daemon, Publish, batonmq};

#[test]
fn memory_storage_keeps_sessions_until_the_restart_and_writes_no_log() {
    let config = "storage = \"memory\"";
    let mut broker = Daemon::start(config);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    broker.client("shop").publish(Publish::new("orders", "one", 1).retained());
    assert_eq!(receive_backlog_texts(&mut resume(broker.address(), "device")), ["one"]);
    StopMode::Term.restart_with(&mut broker, config);

    assert!(!broker.connect(&persistent("device")).session_present);
    assert_eq!(retained_under(broker.address(), "#"), []);
    assert!(!broker.data_dir().join("000000000001.log").exists());
}

#[test]
fn interval_sync_loses_nothing_to_a_killed_process() {
    let mut broker = Daemon::start("sync = \"1h\"");
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..100, 16);
    StopMode::Kill.restart(&mut broker, 2);
    expect_numbers(&mut resume(broker.address(), "device"), 0..100);
}

#[test]
fn interval_sync_acknowledges_first_and_syncs_unprompted() {
    let broker = MockDiskBroker::start("sync = \"100ms\"");
    let mut sensor = broker.client("sensor");
    sensor.publish(Publish::new("temperature", "first value", 1).retained());
    broker.disk.await_state("the interval's sync", |disk| disk.has_synced("first value"));

    let mut broker = MockDiskBroker::start("sync = \"1h\"");
    broker.client("sensor").publish(Publish::new("temperature", "last value", 1).retained());
    assert!(!broker.disk.state().has_synced("last value"));
    broker.shutdown().unwrap();
    assert!(broker.disk.state().has_synced("last value"));
}

#[test]
fn second_broker_is_kept_out_until_the_first_has_gone() {
    let mut first = Daemon::start("");
    subscribe_and_leave(first.address(), "device", "orders", 1);
    let config = format!("data_dir = {:?}", first.data_dir());
    let mut second = Daemon::prepare();
    assert_eq!(second.try_launch(batonmq(), &config).unwrap_err().code(), Some(1));
    assert!(second.log().contains("batonmq-data: another batonmq is using it"));

    first.kill();
    second.launch(&config);
    resume(second.address(), "device");
}

#[test]
fn check_and_repair_keep_out_of_a_running_brokers_folder() {
    let broker = Daemon::start("");
    store(&broker, &["check"]).expect(1, "another batonmq is using it");
    store(&broker, &["repair"]).expect(1, "another batonmq is using it");
}
