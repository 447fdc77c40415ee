//! `batonmq store backup` of a cluster, and the folder of a node that is started without one.

use super::common::*;
use crate::support::batonmq;
use crate::support::endpoint::{Endpoint, column};
use serde_json::json;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

const OPEN: &str = "allow_anonymous = true\n";

/// Returns whether the command succeeded, and what it printed.
fn try_backup(cluster: &Cluster, to: &Path) -> (bool, String) {
    let mut command = batonmq();
    command.args(["store", "backup", "--cluster", &cluster.nats.urls().join(",")]).arg(to);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Returns a single broker, not yet started, whose data folder is a backup of the cluster.
#[track_caller]
fn backup(cluster: &Cluster) -> Daemon {
    let single = Daemon::prepare();
    let (is_done, said) = try_backup(cluster, &single.data_dir());
    assert!(is_done && said.contains("no damage"), "{said}");
    single
}

#[track_caller]
fn restored(cluster: &Cluster) -> Daemon {
    let mut single = backup(cluster);
    single.launch(OPEN);
    single
}

fn numbers_for(broker: &Daemon, client_id: &str) -> Vec<usize> {
    receive_backlog(&mut resume(broker.address(), client_id)).iter().map(number_of).collect()
}

#[test]
fn a_single_broker_or_a_new_cluster_starts_from_a_backup_with_all_that_the_nodes_held() {
    let cluster = Cluster::on_three_servers().with(OPEN);
    let [a, b] = cluster.nodes(["a", "b"]);
    let (on_a, _first) = BusySession::build("on-a", &a, &b);
    let (on_b, _second) = BusySession::build("on-b", &b, &a);
    a.create_offline_session(&persistent("archive"), "logs", 1);
    b.create_offline_session(&persistent("worker"), "$share/workers/jobs", 1);
    a.create_offline_session(&persistent("deleted"), "logs", 1);
    b.client("deleted").disconnect();
    let mut device = b.connect(&device_with_status());
    publish_numbers(&mut device, "logs", 0..1500, 2000);
    device.publish_range("jobs", 0..10, 1);
    for (topic, text) in [("status", "online"), ("state/kept", "kept"), ("state/gone", "gone")] {
        device.retain(topic, text);
    }
    a.client("").retain("state/gone", "");
    let ada = json!({"name": "ada", "username": "ada", "password": "word"});
    a.api().expect(201, "POST /credentials", ada);
    b.api().expect(201, "POST /bans", json!({"kind": "client_id", "value": "eve"}));

    let single = restored(&cluster);
    let second = Cluster::on_one_server().with(OPEN);
    let mut first_node = second.prepare("x");
    assert!(try_backup(&cluster, &first_node.data_dir()).0);
    first_node.start();
    let other_node = second.node("y");

    for broker in [&single, &*other_node] {
        on_a.clone().expect_on(broker, &[]);
        on_b.clone().expect_on(broker, &[]);
        assert!(numbers_for(broker, "archive").into_iter().eq(0..1500));
        expect_numbers(&mut resume(broker.address(), "worker"), 0..10);
        assert!(!broker.connect(&persistent("deleted")).session_present);
        assert_eq!(retained_texts(broker.address(), "state/+"), ["kept"]);
        assert_eq!(retained_texts(broker.address(), "status"), ["offline"]);
        let login = |password| broker.refusal(&Connect::new(5, "ada").login("ada", password));
        assert_eq!((login("word"), login("wrong")), (None, Some(BAD_LOGIN)));
        assert_eq!(broker.refusal(&Connect::new(5, "eve")), Some(BANNED));
    }
    // The cluster itself has not been disturbed.
    device.retain("state/later", "later");
    on_a.expect_on(&b, &[]);
}

#[test]
fn messages_that_a_stopped_cluster_had_not_passed_on_are_in_its_backup_once() {
    let cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    a.create_offline_session(&persistent("near"), "t", 1);
    b.create_offline_session(&persistent("far"), "t", 1);
    b.create_offline_session(&persistent("worker"), "$share/workers/t", 1);
    let mut shop = a.client("shop");
    shop.publish_range("t", 0..5, 1);
    b.kill();
    shop.publish_range("t", 5..9, 1);
    shop.retain("t", "9");
    a.kill();

    let single = restored(&cluster);
    for client_id in ["near", "far", "worker"] {
        // A group's backlog is read from the disk, and may come behind a marker.
        let mut client = resume(single.address(), client_id);
        expect_numbers(&mut client, 0..10);
        assert!(receive_backlog(&mut client).is_empty(), "{client_id}");
    }
    assert_eq!(retained_texts(single.address(), "t"), ["9"]);
}

#[test]
fn nothing_acknowledged_is_missing_while_sessions_move_and_logs_are_compacted() {
    let cluster = Cluster::on_one_server().with("store.segment_bytes = 16384");
    let nodes = cluster.nodes(["a", "b"]);
    for client_id in ["resident", "roamer"] {
        nodes[1].create_offline_session(&persistent(client_id), "t", 1);
    }
    let acknowledged = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    // Bounded, so that a failure does not leave the threads running.
    let rounds = || (0..3000).take_while(|_| !is_done.load(SeqCst));
    let backups = thread::scope(|scope| {
        scope.spawn(|| {
            let mut shop = nodes[0].client("shop");
            for number in rounds() {
                shop.publish_range("t", number..number + 1, 1);
                acknowledged.store(number + 1, SeqCst);
            }
        });
        scope.spawn(|| {
            let roamer = persistent("roamer").with(RECEIVE_MAXIMUM, 1);
            for round in rounds() {
                assert!(nodes[round % 2].connect(&roamer).session_present);
            }
        });
        wait_for("traffic", || (acknowledged.load(SeqCst) > 20).then_some(()));
        let backups = [(); 5].map(|()| (acknowledged.load(SeqCst), backup(&cluster)));
        is_done.store(true, SeqCst);
        backups
    });
    for (acknowledged, mut single) in backups {
        single.launch("");
        for client_id in ["resident", "roamer"] {
            let numbers = numbers_for(&single, client_id);
            let is_whole = numbers.iter().copied().eq(0..numbers.len().max(acknowledged));
            assert!(is_whole, "{client_id} has {numbers:?} of {acknowledged}");
        }
    }
}

#[test]
fn a_webhook_gets_the_events_that_each_node_had_queued() {
    let endpoint = Endpoint::start();
    let cluster = Cluster::on_one_server().with(&endpoint.config("timeout = '60s'\n"));
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    let devices = [a.connect(&persistent("x")), b.connect(&persistent("y"))];
    a.kill();
    b.kill();
    drop(devices);

    let later = Endpoint::start();
    let mut single = backup(&cluster);
    single.launch(&later.config(""));
    let events = later.take_with(4, |_| 200);
    let mut seen: Vec<_> =
        column(&events, "clientid").into_iter().zip(column(&events, "event")).collect();
    seen.sort();
    let seen: Vec<_> = seen.iter().map(|(id, event)| format!("{id} {event}")).collect();
    assert_eq!(seen, ["x connected", "x disconnected", "y connected", "y disconnected"]);
}

#[test]
fn a_queue_that_a_joining_broker_has_brought_goes_to_the_same_webhook() {
    let endpoint = Endpoint::start();
    let webhook = endpoint.config("timeout = '50ms'\n");
    let cluster = Cluster::on_one_server().with(&webhook);
    let a = cluster.node("a");
    let mut b = cluster.prepare("b");
    b.launch(&webhook);
    b.client("before").disconnect();
    b.stop();
    b.start();
    a.client("after").disconnect();

    let later = Endpoint::start();
    let mut single = backup(&cluster);
    single.launch(&later.config(""));
    let events = later.take_with(4, |_| 200);
    let mut seen = column(&events, "clientid");
    seen.sort();
    assert_eq!(seen, ["after", "after", "before", "before"]);
}

#[test]
fn a_backup_needs_a_cluster_and_an_empty_folder() {
    let cluster = Cluster::on_one_server();
    let to = Daemon::prepare();
    let (is_done, said) = try_backup(&cluster, &to.data_dir());
    assert!(!is_done && said.contains("no cluster named \"batonmq\""), "{said}");
    assert!(cluster.nats.streams(0).is_empty());

    let _node = cluster.node("a");
    fs::write(to.data_dir().join("notes"), "").unwrap();
    let (is_done, said) = try_backup(&cluster, &to.data_dir());
    assert!(!is_done && said.contains("is not empty"), "{said}");
}

#[test]
fn a_nodes_folder_is_refused_without_its_cluster_and_then_rejoins() {
    let cluster = Cluster::on_one_server();
    let mut node = cluster.node("a");
    node.create_offline_session(&persistent("device"), "t", 1);
    node.stop();

    node.try_launch(batonmq(), "").expect_err("it started");
    let mut said = vec![node.log()];
    for words in [&["check"][..], &["repair"], &["backup", "copy"]] {
        let output = batonmq().current_dir(node.path("")).arg("store").args(words).output();
        said.push(String::from_utf8(output.unwrap().stderr).unwrap());
    }
    for said in said {
        assert!(said.contains("node of a cluster") && said.contains("--cluster"), "{said}");
    }
    node.start();
    resume(node.address(), "device");
}
