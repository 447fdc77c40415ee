use super::common::*;

#[test]
fn session_queues_qos_1_and_2_while_its_client_is_away() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    for version in VERSIONS {
        let connect = Connect::new(version, &format!("s{version}")).persistent();
        daemon.create_offline_session(&connect, "t", 2);
        for qos in [0, 2, 1, 0, 1] {
            publisher.publish_to("t", qos.to_string(), qos);
        }
        let mut client = daemon.connect(&connect);
        assert_eq!(client.session_present, version != 3);
        assert_eq!(client.texts_from(&mut publisher), ["2", "1", "1"]);
    }
}

#[test]
fn clean_start_discards_subscriptions_and_queue() {
    let daemon = Daemon::start("");
    let mut publisher = daemon.client("publisher");
    for version in VERSIONS {
        let clean = Connect::new(version, "c");
        daemon.create_offline_session(&clean.clone().persistent(), "t", 1);
        publisher.publish_to("t", "before", 1);
        let mut client = daemon.connect(&clean);
        publisher.publish_to("t", "after", 1);
        assert!(!client.session_present);
        assert_eq!(client.all_from(&mut publisher), []);
        assert!(!daemon.connect(&clean.persistent()).session_present);
    }
}

#[test]
fn session_is_resumed_under_another_version() {
    let daemon = Daemon::start("");
    daemon.create_offline_session(&Connect::new(5, "c").persistent(), "t", 1);
    daemon.client("publisher").publish(Publish::new("t", "x", 1).with(MESSAGE_EXPIRY, AN_HOUR));
    assert_eq!(daemon.connect(&Connect::new(4, "c").persistent()).texts(1), ["x"]);
}

fn expiring(client_id: &str, seconds: u32) -> Connect {
    Connect { clean: false, ..Connect::new(5, client_id) }.with(SESSION_EXPIRY, seconds)
}

#[test]
fn session_expires_only_after_its_interval_without_a_connection() {
    let daemon = Daemon::start("");
    let _connected = daemon.connect(&expiring("connected", 1));
    for (id, seconds) in [("none", 0), ("short", 1), ("long", AN_HOUR)] {
        daemon.create_offline_session(&expiring(id, seconds), "t", 1);
    }
    await_broker_seconds(&daemon, 1);
    let is_present = |id| daemon.connect(&expiring(id, 1)).session_present;
    assert_eq!(["none", "short", "long"].map(is_present), [false, false, true]);
    assert!(daemon.connect(&expiring("connected", 1)).session_present);
}

#[test]
fn disconnect_can_end_a_session_but_cannot_begin_one() {
    let daemon = Daemon::start("");
    for (at_connect, at_disconnect, code) in [(AN_HOUR, 0, None), (0, AN_HOUR, Some(0x82))] {
        let mut client = daemon.connect(&expiring("c", at_connect));
        let properties = Properties::default().with_number(SESSION_EXPIRY, at_disconnect);
        client.send(wire::packet(0xe0, &[vec![0], properties.encode(5)].concat()));
        assert_eq!(client.await_close(), code);
        assert!(!daemon.connect(&expiring("c", 0)).session_present);
    }
}

#[test]
fn session_expiry_max_shortens_the_sessions_of_every_version() {
    let daemon = Daemon::start("mqtt.session_expiry_max = \"1s\"");
    let [old, new] = [4, 5].map(|v| Connect::new(v, &format!("c{v}")).persistent());
    let client = daemon.connect(&new);
    assert_eq!(client.properties.number(SESSION_EXPIRY), Some(1));
    client.disconnect();
    daemon.create_offline_session(&old, "t", 1);
    await_broker_seconds(&daemon, 1);
    assert!(!daemon.connect(&old).session_present && !daemon.connect(&new).session_present);
}
