use crate::common::*;
use crate::peers::Mosquitto;
use crate::support::{Daemon, Publish, Relay, batonmq, wait_for};
use serde_json::{Value, json};
use std::fs;

#[test]
fn the_api_shows_the_link_its_counts_and_its_last_error() {
    let remote = Mosquitto::start("max_packet_size 1000");
    let relay = Relay::to(remote.address);
    let (mut local, mut command) = (Daemon::prepare(), batonmq());
    command.args(["--admin", "127.0.0.1:0"]);
    local.launch_with(command, &bridge(relay.address, "version = '5'", &["# both"]));
    let line = local.await_log("http://");
    let origin = line.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    let url = format!("{}/api/v1/bridges", origin.trim_end_matches(['/', ',', ';']));
    let token = fs::read_to_string(local.data_dir().join("admin-token")).unwrap();
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let await_status = |wanted: Value| {
        wait_for(&wanted.to_string(), || {
            let request =
                agent.get(&url).header("Authorization", format!("Bearer {}", token.trim()));
            let text = request.call().unwrap().body_mut().read_to_string().unwrap();
            let status = serde_json::from_str::<Value>(&text).unwrap()["items"][0].take();
            let is_met =
                wanted.as_object().unwrap().iter().all(|(key, value)| status[key] == *value);
            is_met.then_some(status)
        })
    };
    await_status(json!({"name": "b", "connected": true, "connects": 1, "error": null}));
    publish(local.address(), Publish::new("large", [0; 2000], 1));
    publish_numbers(local.address(), "out", 1, 0..3);
    publish_numbers(remote.address, "in", 1, 0..2);
    await_status(json!({"sent": 3, "received": 2, "dropped": 1}));

    relay.cut();
    let status = await_status(json!({"connected": false}));
    assert!(status["error"].as_str().unwrap().contains("closed the connection"), "{status}");
    relay.mend(remote.address);
    await_status(json!({"connected": true, "connects": 2, "sent": 3, "error": null}));
}
