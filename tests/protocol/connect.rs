use super::common::*;
use std::time::{Duration, Instant};

#[test]
fn every_version_talks_to_every_other_on_one_port() {
    let daemon = Daemon::start("");
    let mut clients = VERSIONS.map(|v| daemon.connect(&Connect::new(v, &format!("client{v}"))));
    for client in clients.iter_mut() {
        assert_eq!(client.subscribe("all", 2), 2);
    }
    for (sender, qos) in (0..3).flat_map(|sender| (0..3).map(move |qos| (sender, qos))) {
        clients[sender].publish_to("all", [0, 0xff, qos], qos);
        for client in &mut clients {
            let message = client.receive();
            assert_eq!((message.qos, message.payload), (qos, vec![0, 0xff, qos]));
        }
    }
}

#[test]
fn connack_states_the_default_limits() {
    let properties = Daemon::start("").client("c").properties;
    assert_eq!(properties.number(RECEIVE_MAXIMUM), Some(1024));
    assert_eq!(properties.number(MAXIMUM_PACKET_SIZE), Some(16 << 20));
    assert_eq!(properties.number(TOPIC_ALIAS_MAXIMUM), Some(64));
    assert_eq!(properties.0.len(), 3, "{properties:?}");
}

#[test]
fn first_packet_must_be_connect() {
    let daemon = Daemon::start("");
    let mut client = Client::open(daemon.address(), 4);
    client.send([&wire::PINGREQ[..], &Connect::new(4, "late").encode()].concat());
    assert_eq!(client.try_next(), None);
    daemon.await_log("the first packet is not CONNECT");
}

#[test]
fn second_connect_ends_the_connection() {
    let daemon = Daemon::start("");
    for version in VERSIONS {
        let mut client = daemon.connect(&Connect::new(version, "twice"));
        client.send(Connect::new(version, "twice").encode());
        assert_eq!(client.await_close(), disconnect_code(version, 0x82));
    }
}

#[test]
fn connection_without_a_whole_connect_times_out() {
    let daemon = Daemon::start("[mqtt]\nconnect_timeout = \"200ms\"");
    let [mut silent, mut slow] = [(); 2].map(|()| Client::open(daemon.address(), 4));
    slow.send(&Connect::new(4, "slow").encode()[..12]);
    assert_eq!((silent.try_next(), slow.try_next()), (None, None));
    daemon.await_log("did not get through CONNECT in time");
}

#[test]
fn unknown_protocol_level_is_refused_in_the_words_of_mqtt_311() {
    let daemon = Daemon::start("");
    for level in [0, 2, 6, 0xff] {
        let client = Client::open(daemon.address(), 4);
        assert_eq!(client.handshake(&Connect::new(level, "c")).err(), Some(1));
    }
}

#[test]
fn empty_client_id_follows_the_rule_of_each_version() {
    let daemon = Daemon::start("");
    assert_eq!(daemon.refusal(&Connect::new(3, "")), Some(2));
    assert_eq!(daemon.refusal(&Connect::new(4, "").persistent()), Some(2));
    let mut nameless = [4, 4, 5, 5].map(|version| daemon.connect(&Connect::new(version, "")));
    for client in nameless.iter_mut() {
        client.assert_served();
    }
}

#[test]
fn assigned_client_id_resumes_its_session() {
    let daemon = Daemon::start("");
    let mut first = daemon.connect(&Connect::new(5, "").persistent());
    let id = first.properties.text(ASSIGNED_CLIENT_ID).unwrap().to_owned();
    let second = daemon.connect(&Connect::new(5, &id).persistent());
    assert!(second.session_present && !first.session_present);
    assert_eq!(second.properties.text(ASSIGNED_CLIENT_ID), None);
    assert_eq!(first.await_close(), Some(0x8e));
}

#[test]
fn mqtt_31_client_id_is_held_to_23_characters_only_on_request() {
    let lenient = Daemon::start("");
    let strict = Daemon::start("mqtt.long_v31_client_ids = false");
    assert_eq!(lenient.refusal(&Connect::new(3, &"x".repeat(24))), None);
    assert_eq!(strict.refusal(&Connect::new(3, &"é".repeat(23))), None);
    assert_eq!(strict.refusal(&Connect::new(4, &"x".repeat(24))), None);
    assert_eq!(strict.refusal(&Connect::new(3, &"x".repeat(24))), Some(2));
    strict.await_log("longer than the 23 characters");
}

#[test]
fn unknown_authentication_method_is_refused() {
    let properties = Properties::default().with_bytes(AUTH_METHOD, "SCRAM-SHA-1");
    let connect = Connect { properties, ..Connect::new(5, "c") };
    assert_eq!(Daemon::start("").refusal(&connect), Some(0x8c));
}

#[test]
fn silence_ends_a_connection_no_sooner_than_one_and_a_half_keep_alives() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for version in [4, 5] {
        let start = Instant::now();
        let mut client = daemon.connect(&Connect { keep_alive: 1, ..device(version, "will") });
        assert_eq!(client.await_close(), disconnect_code(version, 0x8d));
        assert!(start.elapsed() >= Duration::from_millis(1490));
        assert_eq!(
            observer.presence_events(3),
            ["connected", "will", "disconnected keepalive_timeout"]
        );
    }
}

#[test]
fn packets_keep_a_connection_past_its_keep_alive() {
    let daemon = Daemon::start("");
    let mut without = daemon.client("without");
    let mut client = daemon.connect(&Connect { keep_alive: 3, ..Connect::new(5, "busy") });
    std::thread::scope(|scope| {
        let alarm = scope.spawn(|| await_broker_seconds(&daemon, 4));
        wait_for("the keep-alive to pass", || {
            client.ping();
            alarm.is_finished().then_some(())
        });
    });
    client.assert_served();
    without.assert_served();
}

#[test]
fn server_keep_alive_replaces_one_that_is_longer_or_off() {
    let daemon = Daemon::start("mqtt.keep_alive_max = \"60s\"");
    for (keep_alive, expected) in [(0, Some(60)), (61, Some(60)), (60, None)] {
        let client = daemon.connect(&Connect { keep_alive, ..Connect::new(5, "c") });
        assert_eq!(client.properties.number(SERVER_KEEP_ALIVE), expected);
    }
}

#[test]
fn server_keep_alive_binds_only_clients_that_can_be_told() {
    let daemon = Daemon::start("mqtt.keep_alive_max = \"1s\"");
    let mut old = daemon.connect(&Connect::new(4, "old"));
    assert_eq!(daemon.client("new").await_close(), Some(0x8d));
    old.assert_served();
}
