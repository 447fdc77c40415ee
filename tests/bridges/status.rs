use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay};
use serde_json::json;

#[test]
fn the_api_shows_the_link_its_counts_and_its_last_error() {
    let remote = Mosquitto::start("max_packet_size 1000");
    let relay = Relay::to(remote.address());
    let config = bridge(relay.address, "version = '5'", &["# both"]);
    let local = Daemon::start(&format!("{ADMIN}{config}"));
    let await_status = |wanted| await_status(&local, wanted);
    await_status(json!({"name": "b", "connected": true, "connects": 1, "error": null}));
    publish(local.address(), Publish::new("large", [0; 2000], 1));
    publish_numbers(local.address(), "out", 1, 0..3);
    publish_numbers(remote.address(), "in", 1, 0..2);
    await_status(json!({"sent": 3, "received": 2, "dropped": 1}));

    relay.cut();
    let status = await_status(json!({"connected": false}));
    assert!(status["error"].as_str().unwrap().contains("closed the connection"), "{status}");
    relay.restore(remote.address());
    await_status(json!({"connected": true, "connects": 2, "sent": 3, "error": null}));
}

#[test]
fn dropped_counts_what_its_queue_drops() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    relay.cut();
    let limit = "queue.application = { bytes = 1000, overflow = 'drop_oldest' }";
    let config = bridge(relay.address, "", &["t out"]);
    let local = Daemon::start(&format!("{limit}\n{ADMIN}{config}"));
    publish(local.address(), Publish::new("t", "not queued", 0));
    await_status(&local, json!({"dropped": 1, "queued": 0}));
    publish_numbers(local.address(), "t", 1, 0..1000);
    let status = crate::support::wait_for("every message to be counted", || {
        let status = await_status(&local, json!({}));
        let total = status["dropped"].as_u64()? + status["queued"].as_u64()?;
        (total == 1001).then_some(status)
    });
    assert!(status["dropped"].as_u64() > Some(500), "{status}");
    let line = format!("bridge_messages_dropped_total{{bridge=\"b\"}} {}\n", status["dropped"]);
    assert!(local.api().get_public("/metrics").1.contains(&line));
}
