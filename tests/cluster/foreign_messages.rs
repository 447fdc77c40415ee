//! Others than this release's nodes publish on the cluster's subjects.

use super::common::*;
use crate::support::TIMEOUT;
use futures_util::StreamExt;
use std::collections::BTreeMap;

/// Publishes what `corrupt` makes of a real message from the subject of each of two nodes, and from
/// that of their heartbeats.
fn send_corrupted(cluster: &Cluster, mut corrupt: impl FnMut(&[u8]) -> Vec<Vec<u8>>) {
    let send = async {
        let nats = async_nats::connect(cluster.nats.url(0)).await.unwrap();
        let frames = nats.subscribe("batonmq.node.>").await.unwrap();
        let beats = nats.subscribe("batonmq.beat").await.unwrap();
        let mut heard = futures_util::stream::select(frames, beats);
        let mut samples = BTreeMap::new();
        while samples.len() < 3 {
            let message = heard.next().await.unwrap();
            samples.insert(message.subject.to_string(), message.payload);
        }
        for (subject, sample) in samples {
            for bytes in corrupt(&sample) {
                nats.publish(subject.clone(), bytes.into()).await.unwrap();
            }
        }
        // The server answers in order, so it has passed them on after this.
        nats.request("nobody", "".into()).await.unwrap_err();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(TIMEOUT, send).await.unwrap() });
}

/// A takeover, a message and a retained write from each side, on the connections that were there.
#[track_caller]
fn expect_no_harm([a, b]: &[Node; 2], watchers: &mut [Client]) {
    let mut old = a.connect(&device_with_status());
    old.retain("status", "on a");
    let mut new = b.connect(&device_with_status());
    new.retain("status", "on b");
    new.disconnect();
    expect_events(watchers, &["connected", "on a", "offline", "disconnected discarded"]);
    for watcher in watchers {
        let epoch = watcher.receive().json()["epoch"].as_u64().unwrap();
        let clock_us = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
        assert!(epoch.abs_diff(clock_us) < u64::from(AN_HOUR) * 1_000_000, "epoch {epoch}");
        assert_eq!(watcher.presence_events(2), ["on b", "disconnected normal"]);
    }
    for node in [a, b] {
        assert_eq!(retained_texts(node.address(), "status"), ["on b"]);
    }
}

#[test]
fn frames_and_heartbeats_of_a_newer_version_are_refused_and_counted() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b"]);
    let mut watchers = nodes.each_ref().map(Node::watcher);
    let refused = |node: &Node| node.api().metric("cluster_frames_refused_total");
    let before = nodes.each_ref().map(refused);
    send_corrupted(&cluster, |real| vec![[&[real[0] + 1], &real[1..]].concat()]);
    for (node, before) in nodes.iter().zip(before) {
        node.await_log("it has version 3, and this node speaks 2");
        wait_for("a frame and a beat", || (refused(node) == before + 2).then_some(()));
    }
    expect_no_harm(&nodes, &mut watchers);
}

#[test]
fn repeats_stumps_and_noise_harm_nothing() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b"]);
    let mut watchers = nodes.each_ref().map(Node::watcher);
    let mut rng = fastrand::Rng::with_seed(5);
    send_corrupted(&cluster, |real| {
        let stumps = (0..=real.len()).map(|length| real[..length].to_vec());
        let noise = (0..2000).map(|_| {
            // With the right version, and many bytes that make a number go on.
            let rest = (0..rng.usize(..60)).map(|_| rng.u8(..) | rng.u8(..) & 0x80);
            [real[0]].into_iter().chain(rest).collect()
        });
        stumps.chain(noise).collect()
    });
    for node in nodes.iter() {
        node.await_log("a frame from the cluster was refused");
    }
    expect_no_harm(&nodes, &mut watchers);
}
