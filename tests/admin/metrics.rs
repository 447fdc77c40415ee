//! `/metrics`, `/series` and `$SYS/broker/...`.

use super::common::*;
use crate::support::pki::{Authority, SERVER_TLS};
use crate::support::tools::{Tool, program};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, UNIX_EPOCH};

/// Of the series that start with `prefix`.
fn sum(metrics: &str, prefix: &str) -> f64 {
    let prefix = format!("batonmq_{prefix}");
    let values = metrics.lines().filter(|line| line.starts_with(&prefix));
    let values = values.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("{prefix} is not in\n{metrics}"))
}

#[test]
fn metrics_pass_promtool_and_count_what_happened() {
    let mut daemon = Daemon::prepare();
    let expiry = UNIX_EPOCH + Duration::from_secs(4_000_000_000);
    daemon.install_identity("server", &Authority::new("ca").issue_until("server", expiry));
    let listeners = r#"
        [[listener]]
        url = 'mqtt://127.0.0.1:0'
        [[listener]]
        url = 'wss://127.0.0.1:0/a"b\c'"#;
    let queue = "queue = { messages = 1, overflow = 'drop_oldest' }";
    let api = daemon.launch_with_admin(batonmq(), &format!("{SERVER_TLS}{queue}{listeners}"));
    let mut away = daemon.connect(&Connect::new(5, "away").persistent());
    away.subscribe("t", 1);
    away.disconnect();
    let _evicted = daemon.client("odd\"id");
    let mut client = daemon.client("odd\"id");
    client.subscribe("t", 0);
    for _ in 0..4 {
        client.publish(Publish::new("t", [0; 1000], 1).retained());
        client.receive();
    }
    let metrics = wait_for("three drops", || {
        let metrics = api.get_public("/metrics").1;
        (sum(&metrics, "messages_dropped_total{reason=\"queue_full\"}") == 3.0).then_some(metrics)
    });

    daemon.install("metrics", &metrics);
    let mut promtool = program("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(daemon.path("metrics")).unwrap());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{}{metrics}", String::from_utf8_lossy(&output.stderr));
    for (series, value) in [
        ("healthy", 1.0),
        ("connections{", 1.0),
        ("sessions ", 2.0),
        ("subscriptions{", 2.0),
        ("connections_admitted_total", 3.0),
        ("takeovers_total", 1.0),
        ("disconnects_total{reason=\"discarded\"}", 1.0),
        ("disconnects_total{reason=\"normal\"}", 1.0),
        ("messages_received_total", 4.0),
        ("messages_sent_total", 4.0),
        ("queued_messages", 1.0),
        ("retained_messages", 1.0),
        ("login_seconds_count", 3.0),
        ("login_seconds_bucket{le=\"+Inf\"}", 3.0),
        ("certificate_expiry_timestamp_seconds", 4e9),
    ] {
        assert_eq!(sum(&metrics, series), value, "{series}");
    }
    assert!((4000.0..4400.0).contains(&sum(&metrics, "received_bytes_total")));
    assert!((3000.0..4400.0).contains(&sum(&metrics, "sent_bytes_total")));
    for times in ["loop", "mailbox_wait", "store_sync"] {
        assert!(sum(&metrics, &format!("{times}_seconds_sum")) > 0.0, "{times}");
    }
    assert!(!metrics.contains("odd"));
}

#[test]
fn the_series_has_a_point_for_each_second() {
    let (daemon, api) = start("");
    let mut client = daemon.client("c");
    let point = wait_for("a point with traffic", || {
        client.publish(Publish::new("t", "", 1));
        let last = api.get("/series?span=1m")["points"].as_array()?.last()?.clone();
        (last["received"].as_f64()? > 0.0).then_some(last)
    });
    assert_has(&point, json!({"connections": 1, "dropped": 0.0}));
    assert_eq!(point["shards"].as_array().unwrap().len(), 3);
}

/// All values under `$SYS/broker` up to the second time that the uptime changes.
fn statistics(mut client: Client<impl Read + Write>) -> BTreeMap<String, String> {
    // Not retained: Mosquitto 2.0 leaves such a message out of its count.
    client.publish(Publish::new("t", "12345", 1));
    client.subscribe("$SYS/broker/#", 0);
    let mut values = BTreeMap::new();
    let mut uptimes = 0;
    while uptimes < 3 {
        let message = client.receive();
        uptimes += usize::from(message.topic.ends_with("/uptime"));
        values.insert(message.topic["$SYS/broker/".len()..].into(), message.text().into());
    }
    values
}

#[test]
fn sys_topics_have_the_names_and_formats_of_mosquitto() {
    let (daemon, _) = start("mqtt.sys_interval = '200ms'");
    let socket = daemon.path("socket");
    // As root it would change to a user who cannot enter the folder.
    let settings = "user root\nallow_anonymous true\nsys_interval 1";
    daemon.install("mosquitto.conf", &format!("{settings}\nlistener 0 {}\n", socket.display()));
    let _mosquitto = Tool::spawn(program("mosquitto").arg("-c").arg(daemon.path("mosquitto.conf")));
    let stream = wait_for("Mosquitto", || UnixStream::connect(&socket).ok());
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut theirs = statistics(Client::over(stream, 5).handshake(&Connect::new(5, "c")).unwrap());
    let ours = statistics(daemon.client("c"));

    assert!(theirs.remove("version").unwrap().starts_with("mosquitto version "));
    assert!(ours["version"].starts_with("batonmq version "));
    let shape = regex::Regex::new(r"^\d+|\d").unwrap();
    let differs = |(topic, value): &(&String, &String)| {
        ours.get(*topic).map(|ours| shape.replace_all(ours, "0"))
            != Some(shape.replace_all(value, "0"))
    };
    assert!(theirs.len() > 30);
    assert_eq!(theirs.iter().filter(differs).collect::<Vec<_>>(), []);
    for topic in [
        "clients/connected",
        "clients/total",
        "subscriptions/count",
        "messages/received",
        "bytes/received",
        "publish/messages/received",
        "publish/bytes/received",
    ] {
        assert_eq!(ours[topic], theirs[topic], "{topic}");
    }
}

#[test]
fn a_reload_changes_the_interval_of_sys_topics() {
    let (daemon, api) = start("mqtt.sys_interval = '1h'");
    let mut client = daemon.client("c");
    client.subscribe("$SYS/broker/clients/connected", 0);
    let first = client.receive();
    assert_eq!((first.text(), first.retain), ("0", true));
    daemon.configure("mqtt.sys_interval = '100ms'");
    api.reload();
    assert_eq!(client.receive().text(), "1");
}
