use super::common::*;
use serde_json::{Value, json};

#[track_caller]
fn assert_has(event: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(event.get(name), Some(value), "{name} in {event}");
    }
}

#[test]
fn events_describe_the_connection() {
    let daemon = Daemon::start("node = \"edge-1\"");
    let mut observer = daemon.subscriber("observer", "$SYS/brokers/edge-1/clients/device/+", 2);
    let connect = Connect { keep_alive: 600, ..Connect::new(4, "device").login("ada", "secret") };
    daemon.connect(&connect).disconnect();
    let connected = observer.receive();
    let disconnected = observer.receive();
    assert_eq!(connected.topic, "$SYS/brokers/edge-1/clients/device/connected");
    assert_eq!(disconnected.topic, "$SYS/brokers/edge-1/clients/device/disconnected");
    for message in [&connected, &disconnected] {
        let event = message.json();
        let port = daemon.address().port();
        assert_has(&event, json!({"clientid": "device", "username": "ada", "proto_ver": 4}));
        assert_has(&event, json!({"ipaddress": "127.0.0.1", "sockport": port}));
        assert!(event["epoch"].as_u64().is_some_and(|epoch| epoch < 1 << 53));
        let age_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
            - event["ts"].as_i64().unwrap();
        assert!(age_ms.abs() < 3_600_000, "ts is in milliseconds");
        assert!(message.qos == 1 && !message.retain && !message.text().contains("secret"));
    }
    assert_has(&connected.json(), json!({"keepalive": 600, "clean_start": true}));
    let epoch = &connected.json()["epoch"];
    assert_has(&disconnected.json(), json!({"reason": "normal", "graceful": true, "epoch": epoch}));
}

#[test]
fn lost_connection_is_not_graceful() {
    let daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "$SYS/brokers/+/clients/+/disconnected", 0);
    drop(daemon.client("device"));
    let fields = json!({"reason": "tcp_closed", "graceful": false, "username": null});
    assert_has(&observer.receive().json(), fields);
}

#[test]
fn client_id_stays_one_level_of_the_topic() {
    let daemon = Daemon::start("mqtt.allow_control_characters = true");
    let mut observer = daemon.subscriber("observer", "$SYS/brokers/+/clients/+/connected", 0);
    let _client = daemon.client("a/+#%\n\"é");
    let event = observer.receive();
    assert_eq!(event.topic, "$SYS/brokers/batonmq/clients/a%2F%2B%23%25%0A\"é/connected");
    assert_eq!(event.json()["clientid"], "a/+#%\n\"é");
}

#[test]
fn events_wait_for_an_observer_that_is_away() {
    let daemon = Daemon::start("");
    let observer = Connect::new(5, "observer").persistent();
    daemon.create_offline_session(&observer, "$SYS/brokers/+/clients/device/+", 1);
    daemon.client("device").disconnect();
    assert_eq!(daemon.connect(&observer).presence_events(2), ["connected", "disconnected normal"]);
}

#[test]
fn clients_cannot_publish_events_or_leave_them_as_wills() {
    let daemon = Daemon::start("");
    let forged = Publish::new("$SYS/brokers/batonmq/clients/device/connected", "{}", 1).retained();
    let mut observer = daemon.observer();
    for (version, in_puback, in_connack) in [(4, 0, 5), (5, 0x87, 0x87)] {
        let connect = Connect::new(version, "forger");
        assert_eq!(daemon.refusal(&connect.clone().will(forged.clone())), Some(in_connack));
        let mut forger = daemon.connect(&connect);
        assert_eq!(forger.publish(forged.clone()), in_puback);
        assert_eq!(observer.all_from(&mut forger), []);
    }
    daemon.observer().assert_served();
}

#[test]
fn wildcard_at_the_root_gets_no_events() {
    let daemon = Daemon::start("");
    let mut everything = daemon.subscriber("everything", "#", 0);
    assert_eq!(everything.all_from(&mut daemon.client("device")), []);
}

#[test]
fn setting_turns_events_off() {
    let daemon = Daemon::start("mqtt.presence_events = false");
    let mut observer = daemon.observer();
    let _old = daemon.connect(&device(5, "will"));
    assert_eq!(observer.texts_from(&mut daemon.client("device")), ["will"]);
}
