//! Who becomes a node of which cluster.

use crate::common::*;
use crate::support::Relay;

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
    client.say("t", "unharmed", 1);
    assert_eq!(client.texts(1), ["unharmed"]);
}

#[test]
fn server_that_cannot_be_reached_is_named() {
    let cluster = Cluster::on_one_server();
    let link = Relay::to(cluster.nats.address(0));
    link.cut();
    let log =
        cluster.prepare("a").on(&format!("nats://ann:sesame@{}", link.address)).refusal_to_start();
    assert_says(&log, &["NATS", &link.address.to_string()]);
    assert!(!log.contains("sesame"), "{log}");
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
    sides.iter_mut().for_each(|(text, _, writer)| writer.retain(&format!("t/{text}"), &text));
    for (text, device, writer) in &mut sides {
        assert_eq!(device.texts_from(writer), [*text]);
    }
    assert_eq!(retained_texts(ours[0].address(), "t/+"), ["ours"]);
    assert_eq!(retained_texts(theirs[0].address(), "t/+"), ["theirs"]);
}
