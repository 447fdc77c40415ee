//! Who becomes a node of which cluster.

use super::common::*;
use crate::support::Relay;
use crate::support::nats::NatsServers;
use std::{fs, thread};

#[track_caller]
fn assert_says(log: &str, words: &[&str]) {
    let last = log.lines().last().unwrap();
    assert!(words.iter().all(|word| last.contains(word)), "{last:?} lacks one of {words:?}");
}

#[test]
fn second_process_under_a_living_nodes_name_is_refused_and_harms_nothing() {
    let cluster = Cluster::on_one_server();
    let first = cluster.node("twin");
    let mut client = first.subscriber("client", "t", 1);
    assert_says(&cluster.prepare("twin").refusal_to_start(), &["twin", "running", "--node"]);
    client.publish_to("t", "unharmed", 1);
    assert_eq!(client.texts(1), ["unharmed"]);
}

#[test]
fn start_waits_for_a_server_that_cannot_be_reached_and_names_it() {
    let cluster = Cluster::on_one_server();
    let link = Relay::to(cluster.nats.address(0));
    link.cut();
    let node = cluster.prepare("a").on(&format!("nats://{}", link.address));
    let log = node.path("log");
    let node = thread::scope(|scope| {
        let starting = scope.spawn(|| node.started());
        let names_it =
            |log: &String| log.contains("NATS") && log.contains(&link.address.to_string());
        wait_for("a complaint", || fs::read_to_string(&log).ok().filter(names_it));
        link.restore(cluster.nats.address(0));
        starting.join().unwrap()
    });
    node.assert_serves();
}

#[test]
fn wrong_password_for_nats_stops_the_start_and_is_not_logged() {
    let nats = NatsServers::with_config(1, "authorization { user: ann, password: sesame }");
    let cluster = Cluster { nats, config: String::new() };
    let address = cluster.nats.address(0).to_string();
    let node = |password| cluster.prepare("a").on(&format!("nats://ann:{password}@{address}"));
    let log = node("sesame-or-so").refusal_to_start();
    assert_says(&log, &["NATS", &address]);
    let admitted = node("sesame").started();
    admitted.assert_serves();
    assert!(!(log + &admitted.log()).contains("sesame"));
}

#[test]
fn a_nodes_folder_does_not_pass_for_a_new_cluster() {
    let cluster = Cluster::on_one_server();
    let mut a = cluster.node("a");
    a.stop();
    let mut a = a.with("cluster.name = 'typo'");
    assert_says(&a.refusal_to_start(), &["node \"a\" of the cluster \"batonmq\"", "node.json"]);

    let mut b = cluster.node("b");
    b.stop();
    let empty = NatsServers::start(1);
    let mut b = b.on(&empty.url(0));
    assert_says(&b.refusal_to_start(), &["which these NATS servers do not have"]);
    fs::remove_file(b.data_dir().join("node.json")).unwrap();
    b.start();
}

#[test]
fn storage_in_memory_is_refused() {
    let cluster = Cluster::on_one_server().with("storage = 'memory'");
    assert_says(&cluster.prepare("a").refusal_to_start(), &["storage", "memory", "cluster"]);
}

#[test]
fn clusters_of_different_names_share_a_server_and_nothing_else() {
    let cluster = Cluster::on_one_server();
    let [ours, theirs] = ["plant", "plant-2"].map(|name| {
        let config = format!("cluster.name = '{name}'");
        ["a", "b"].map(|node| cluster.prepare(node).with(&config).started())
    });
    let mut sides = [("ours", &ours), ("theirs", &theirs)].map(|(text, [a, b])| {
        let mut device = a.connect(&persistent("device"));
        assert!(!device.session_present);
        device.subscribe("t/+", 1);
        (text, device, b.client("writer"))
    });
    for (text, _, writer) in sides.iter_mut() {
        writer.retain(&format!("t/{text}"), &text);
    }
    for (text, device, writer) in &mut sides {
        assert_eq!(device.texts_from(writer), [*text]);
    }
    assert_eq!(retained_texts(ours[0].address(), "t/+"), ["ours"]);
    assert_eq!(retained_texts(theirs[0].address(), "t/+"), ["theirs"]);
}
