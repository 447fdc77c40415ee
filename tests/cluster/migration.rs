//! A single broker's data folder moves into a cluster.

use super::common::*;
use crate::support::tools::repository;
use std::fs;
use std::path::Path;

/// The node `a`, not yet started, with the files of that data folder.
fn node_with(cluster: &Cluster, data_dir: &Path) -> Node {
    let node = cluster.prepare("a");
    fs::create_dir(node.data_dir()).unwrap();
    for file in fs::read_dir(data_dir).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), node.data_dir().join(file.file_name())).unwrap();
    }
    node
}

/// A broker that has run alone, and the session `busy` that it held.
fn single_broker(stop_mode: StopMode) -> (Daemon, BusySession) {
    let mut single = Daemon::start("");
    let (session, _old) = BusySession::build("busy", &single, &single);
    single.create_offline_session(&persistent("archive"), "logs", 1);
    single.create_offline_session(&persistent("worker"), "$share/workers/jobs", 1);
    let mut device = single.connect(&device_with_status());
    publish_numbers(&mut device, "logs", 0..1500, 2000);
    device.publish_range("jobs", 0..10, 1);
    device.retain("state/single", "single");
    stop_mode.end(&mut single);
    (single, session)
}

#[track_caller]
fn expect_the_single_brokers_state(node: &Node, session: BusySession, since: &[&str]) {
    session.expect_on(node, since);
    expect_numbers(&mut resume(node.address(), "archive"), 0..1500);
    expect_numbers(&mut resume(node.address(), "worker"), 0..10);
    node.await_retained("status", &["offline"]);
}

#[test]
fn folder_becomes_the_first_node_and_then_lives_in_jetstream() {
    let (single, session) = single_broker(StopMode::Term);
    let cluster = Cluster::on_one_server();
    let mut a = node_with(&cluster, &single.data_dir()).started();
    assert_ne!(fs::read_dir(a.data_dir().join("before-cluster")).unwrap().count(), 0);
    a.client("shop").publish_to("busy/orders", "in the cluster", 1);
    a.stop();
    a.start();
    a.stop();
    drop(a);

    let b = cluster.node("b");
    expect_the_single_brokers_state(&b, session, &["in the cluster"]);
    assert_eq!(retained_texts(b.address(), "state/+"), ["single"]);
}

#[test]
fn folder_joins_a_running_cluster() {
    let (single, session) = single_broker(StopMode::Kill);
    let cluster = Cluster::on_one_server();
    let b = cluster.node("b");
    let mut shop = b.client("shop");
    shop.retain("state/cluster", "cluster");

    let a = node_with(&cluster, &single.data_dir()).started();
    shop.publish_to("busy/orders", "in the cluster", 1);
    expect_the_single_brokers_state(&b, session, &["in the cluster"]);
    for node in [&a, &b] {
        node.await_retained("state/+", &["cluster", "single"]);
    }
}

#[test]
fn client_id_that_the_cluster_has_keeps_its_session_and_its_connection() {
    let (single, _session) = single_broker(StopMode::Kill);
    let cluster = Cluster::on_one_server();
    let b = cluster.node("b");
    let mut archive = b.connect(&persistent("archive"));
    archive.subscribe("news", 1);

    let a = node_with(&cluster, &single.data_dir()).started();
    let mut publisher = a.client("publisher");
    publisher.publish_to("news", "first", 1);
    assert_eq!(archive.texts(1), ["first"]);
    archive.disconnect();
    publisher.publish_to("news", "second", 1);
    assert_eq!(resume(a.address(), "archive").texts_from(&mut publisher), ["second"]);
}

#[test]
fn folder_is_not_moved_in_over_a_node_that_has_a_log() {
    let (single, session) = single_broker(StopMode::Term);
    let cluster = Cluster::on_one_server();
    let mut first = cluster.node("a");
    first.create_offline_session(&persistent("resident"), "t", 1);
    first.stop();

    let mut second = node_with(&cluster, &single.data_dir());
    let log = second.refusal_to_start();
    assert!(log.lines().last().unwrap().contains("batonmq-data"), "{log}");
    first.start();
    resume(first.address(), "resident");
    second.launch("");
    session.expect_on(&second, &[]);
}

/// tests/durability/fixture.rs says what it holds.
#[test]
fn folder_of_format_1_moves_in() {
    let cluster = Cluster::on_one_server()
        .with("queue.application = { client_ids = ['*-app'], age = '130years' }");
    let b = cluster.node("b");
    let _a = node_with(&cluster, &repository("tests/fixtures/format-1")).started();
    for name in ["old", "new"] {
        let session = |role| resume(b.address(), &format!("{name}-{role}"));
        b.await_retained(&format!("{name}/retained/#"), &["kept"]);
        b.await_retained(&format!("{name}/wills/+"), &["gone"]);

        let mut shop = session("shop");
        let orders = format!("{name}/orders");
        shop.send(Publish { id: 700, dup: true, ..Publish::new(&orders, "repeat", 2) }.encode(5));
        shop.await_ack(PUBREC, 700);
        shop.publish_to(&orders, "today", 2);
        assert_eq!(session("app").texts(3), ["released", "unreleased", "today"]);

        let mut device = session("device");
        device.await_ack(PUBREL, 2);
        let flights = receive_backlog(&mut device);
        let seen: Vec<_> = flights.iter().map(|sent| (sent.text(), sent.id, sent.dup)).collect();
        assert_eq!(seen, [("first", 3, true), ("second", 4, true)]);

        expect_numbers(&mut session("worker"), 1..4);
        assert_eq!(
            session("observer").presence_events(2),
            ["connected", "disconnected broker_crashed"]
        );
        assert!(!b.connect(&persistent(&format!("{name}-ended"))).session_present);
    }
    assert_eq!(retained_under(b.address(), "held"), []);
}
