//! What crosses a bridge that is up, and in what shape.

use super::common::*;
use crate::support::pki::SERVER_TLS;
use crate::support::{Daemon, Mosquitto, Properties, Publish, Relay};

#[test]
fn each_version_forwards_both_ways_with_qos_and_retain_and_no_echo() {
    for version in ["3.1", "3.1.1", "5"] {
        let remote = Mosquitto::start("");
        let config = bridge(remote.address(), &format!("version = '{version}'"), &["# both 2"]);
        let local = start_bridged(&config);
        let brokers = [local.address(), remote.address()];
        let mut listeners = brokers.map(|broker| listen(broker, "#", 2 | RETAIN_AS_PUBLISHED));
        // An echo would take the place of a later message.
        for (round, qos) in [0, 1, 2, 0, 1, 2, 1].into_iter().enumerate() {
            for broker in brokers {
                let text = format!("{round} from {broker}");
                let retain = round < 3;
                publish(broker, Publish { retain, ..Publish::new("a/b", &text, qos) });
                for listener in &mut listeners {
                    let got = listener.receive();
                    assert_eq!(
                        (got.text(), got.qos, got.retain),
                        (&*text, qos, retain),
                        "{version}"
                    );
                }
            }
        }
    }
}

#[test]
fn prefixes_are_swapped_and_directions_are_kept_to() {
    let remote = Mosquitto::start("");
    let topics = ["# out 1 up/ site/7/", "+/set in 1 down/ orders/7/", " out 0 one other"];
    let local = start_bridged(&bridge(remote.address(), "", &topics));
    let mut here = listen(local.address(), "down/#", 1);
    let mut there = listen(remote.address(), "#", 1);
    for topic in ["down/x/set", "elsewhere", "up/a/b", "up", "one"] {
        publish(local.address(), Publish::new(topic, "out", 1));
    }
    let lines = [(); 3].map(|()| next_line(&mut there));
    assert_eq!(lines, ["site/7/a/b out", "site/7 out", "other out"]);
    for topic in ["site/7/a", "orders/7/x/get", "orders/7/pump/set"] {
        publish(remote.address(), Publish::new(topic, "in", 1));
    }
    assert_eq!([(); 2].map(|()| next_line(&mut here)), ["down/x/set out", "down/pump/set in"]);
}

#[test]
fn mqtt_5_properties_cross_in_both_directions() {
    let remote = Mosquitto::start("");
    let local = start_bridged(&bridge(remote.address(), "version = '5'", &["# both"]));
    let properties = Properties::default().with_bytes(0x03, "text/x").with_number(0x02, 600);
    for (from, to) in [(local.address(), remote.address()), (remote.address(), local.address())] {
        let mut listener = listen(to, "t", 1);
        let properties = properties.clone().with_user("k", "v");
        publish(from, Publish { properties: properties.clone(), ..Publish::new("t", "x", 1) });
        let got = listener.receive().properties;
        assert_eq!((got.text(0x03), got.bytes(0x26)), (Some("text/x"), properties.bytes(0x26)));
        assert!((500..=600).contains(&got.number(0x02).unwrap()));
    }
}

#[test]
fn a_remote_with_less_to_offer_gets_a_lower_qos_and_no_retain_flag() {
    for most in [0, 1] {
        let remote = Mosquitto::start(&format!("max_qos {most}\nretain_available false"));
        let keys = "version = '5'\nstate = 'local'\ninflight = 1";
        let local = start_bridged(&bridge(remote.address(), keys, &["# out 2"]));
        let mut there = listen(remote.address(), "#", most | RETAIN_AS_PUBLISHED);
        for text in ["1", "2", "3"] {
            publish(local.address(), Publish::new("t", text, 2).retained());
            assert_eq!(next_line(&mut there), format!("t {text}"));
        }
    }
}

#[test]
fn outgoing_retain_can_be_turned_off() {
    let remote = Mosquitto::start("");
    let local = start_bridged(&bridge(remote.address(), "outgoing_retain = false", &["# out"]));
    let mut there = listen(remote.address(), "#", 1 | RETAIN_AS_PUBLISHED);
    publish(local.address(), Publish::new("t", "x", 1).retained());
    assert_eq!(next_line(&mut there), "t x");
}

#[test]
fn a_remote_without_try_private_echoes_once_and_nothing_loops() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    relay.refuse_bridges();
    let local = start_bridged(&bridge(relay.address, "", &["# both"]));
    local.await_log("does not know try_private");
    let mut here = listen(local.address(), "#", 1);
    let mut there = listen(remote.address(), "#", 1);
    for text in ["1", "2", "3"] {
        publish(local.address(), Publish::new("t", text, 1));
        assert_eq!(
            [here.receive().text(), here.receive().text(), there.receive().text()],
            [text; 3]
        );
    }
}

#[test]
fn it_logs_in_over_wss_with_a_certificate_at_the_second_url() {
    let mut remote = Daemon::prepare();
    let authority = remote.install_certificate();
    let listeners =
        "[[listener]]\nurl = 'mqtt://127.0.0.1:0'\n[[listener]]\nurl = 'wss://127.0.0.1:0'";
    remote.launch(&format!("{SERVER_TLS}tls.client_ca = 'ca.pem'\n{listeners}\n"));
    let mut events = listen(remote.address(), "$SYS/brokers/+/clients/batonmq.b/connected", 1);

    let mut local = Daemon::prepare();
    local.install("ca.pem", &authority.pem());
    local.install_identity("site", &authority.issue("site"));
    let keys = "username = 'site'\npassword = 'hunter2'\n\
                tls = { ca = 'ca.pem', cert = 'site.pem', key = 'site.key' }";
    let url = format!("wss://{}", remote.addresses[1]);
    let config = bridge(remote.address(), keys, &["# both"])
        .replace(&format!("'mqtt://{}'", remote.address()), &format!("'{url}/wrong', '{url}'"));
    local.launch(&config);
    assert_eq!(events.receive().json()["username"], "site");
    local.await_log("404 Not Found");

    let mut there = listen(remote.address(), "#", 1);
    let large = "x".repeat(3 << 20);
    publish(local.address(), Publish::new("t", &large, 1));
    assert!(there.receive().text() == large);
    assert!(!local.log().contains("hunter2"));
}

#[test]
fn more_messages_than_packet_ids_cross_between_two_batonmq() {
    const COUNT: u32 = 70_000;
    let remote = Daemon::start("sync = '1s'\n");
    let local =
        start_bridged(&format!("sync = '1s'\n{}", bridge(remote.address(), "", &["# out"])));
    let mut there = listen(remote.address(), "#", 1);
    publish_numbers(local.address(), "t", 1, 0..COUNT);
    assert!(numbers_until(&mut there, COUNT - 1).into_iter().eq(0..COUNT));
}

#[test]
fn a_remote_that_sends_more_at_once_than_the_local_window_is_kept_up_with() {
    let remote = Mosquitto::start("max_inflight_messages 500");
    let relay = Relay::to(remote.address());
    let config = bridge(relay.address, "", &["# in 2"]);
    let local = start_bridged(&format!("mqtt.receive_maximum = 5\n{config}"));
    let mut here = listen(local.address(), "#", 2);
    relay.cut();
    publish_numbers(remote.address(), "t", 2, 0..200);
    relay.restore(remote.address());
    assert_complete(&numbers_until(&mut here, 199), 0..200, 2);
    assert_eq!(relay.connections(), 2);
}
