//! Links that are cut, and brokers that are killed.

use super::common::*;
use crate::support::{Daemon, Mosquitto, Publish, Relay};

#[test]
fn a_link_that_keeps_breaking_loses_nothing_and_repeats_no_qos_2() {
    const COUNT: u32 = 600;
    for (seed, (version, qos)) in (0..).zip([("3.1.1", 1), ("3.1.1", 2), ("5", 1), ("5", 2)]) {
        let remote = Mosquitto::start("");
        let relay = Relay::to(remote.address());
        relay.cut_at_random(seed, 2500);
        let keys = format!("version = '{version}'\ninflight = 15");
        let local = start_bridged(&bridge(relay.address, &keys, &["# both 2"]));
        let mut here = listen(local.address(), "in", 2);
        let mut there = listen(remote.address(), "out", 2);
        publish_numbers(local.address(), "out", qos, 0..COUNT);
        publish_numbers(remote.address(), "in", qos, 0..COUNT);
        assert_complete(&numbers_until(&mut there, COUNT - 1), 0..COUNT, qos);
        assert_complete(&numbers_until(&mut here, COUNT - 1), 0..COUNT, qos);
        assert!(relay.connections() > 3);
    }
}

#[test]
fn killing_batonmq_loses_nothing_and_repeats_no_qos_2() {
    const ROUND: u32 = 150;
    for qos in [1, 2] {
        let remote = Mosquitto::start("");
        let config = bridge(remote.address(), "", &["# both 2"]);
        let mut local = start_bridged(&config);
        let mut here = keeper(local.address());
        let mut there = listen(remote.address(), "out", 2);
        here.subscribe("in", 2);
        here.disconnect();
        for round in 0..4 {
            let numbers = round * ROUND..(round + 1) * ROUND;
            // The direction that was published to last is in mid-flow at the kill.
            let mut sides = [(remote.address(), "in"), (local.address(), "out")];
            sides.rotate_left(round as usize % 2);
            for (broker, topic) in sides {
                publish_numbers(broker, topic, qos, numbers.clone());
            }
            local.kill();
            local.launch(&config);
        }
        let last = 4 * ROUND - 1;
        assert_complete(&numbers_until(&mut there, last), 0..last + 1, qos);
        assert_complete(&numbers_until(&mut keeper(local.address()), last), 0..last + 1, qos);
    }
}

#[test]
fn what_a_killed_mosquitto_never_acknowledged_waits_on_disk_through_our_own_crash() {
    let mut remote = Mosquitto::start("persistence true");
    let relay = Relay::to(remote.address());
    let config = bridge(relay.address, "", &["# both"]);
    let mut local = start_bridged(&config);
    let mut there = keeper(remote.address());
    there.subscribe("out", 1);
    there.disconnect();
    remote.save();

    relay.blackhole();
    publish_numbers(local.address(), "out", 1, 0..1500);
    remote.kill();
    relay.cut();
    publish_numbers(local.address(), "out", 1, 1500..3000);
    local.kill();
    local.launch(&config);
    remote.launch("persistence true");
    let mut here = listen(local.address(), "in", 1);
    publish(remote.address(), Publish::new("in", "queued", 1));
    relay.restore(remote.address());
    assert_complete(&numbers_until(&mut keeper(remote.address()), 2999), 0..3000, 1);
    assert_eq!(here.receive().text(), "queued");
}

#[test]
fn retained_messages_are_repeated_only_for_a_remote_that_lost_its_session() {
    for version in ["3.1.1", "5"] {
        let mut remote = Mosquitto::start("");
        let relay = Relay::to(remote.address());
        let mut local = Daemon::start("");
        publish(local.address(), Publish::new("out/old", "1", 1).retained());
        publish(remote.address(), Publish::new("in/old", "1", 1).retained());
        local.stop();
        let config =
            bridge(relay.address, &format!("version = '{version}'"), &["out/# out", "in/# in"]);
        let mut there = listen(remote.address(), "out/#", 1 | RETAIN_AS_PUBLISHED);
        local.launch(&config);
        assert_eq!(next_line(&mut there), "out/old 1 retained");
        await_retained(local.address(), "in/old", "1");
        await_retained(local.address(), STATE, "1");

        // A stop waits for acknowledgements, so no QoS 1 message is repeated either.
        local.stop();
        relay.cut();
        local.launch(&config);
        let mut here = listen(local.address(), "in/#", 1);
        assert_eq!(next_line(&mut here), "in/old 1 retained");
        publish(local.address(), Publish::new("out/status", "at QoS 0", 0).retained());
        relay.restore(remote.address());
        await_retained(local.address(), STATE, "1");
        publish(local.address(), Publish::new("out/new", "2", 1));
        publish(remote.address(), Publish::new("in/new", "2", 1));
        assert_eq!(next_line(&mut there), "out/status at QoS 0 retained");
        assert_eq!([next_line(&mut there), next_line(&mut here)], ["out/new 2", "in/new 2"]);

        relay.cut();
        remote.kill();
        remote.launch("");
        relay.restore(remote.address());
        await_retained(remote.address(), "out/old", "1");
        publish(remote.address(), Publish::new("in/later", "3", 1));
        while next_line(&mut here) != "in/later 3" {}
    }
}

#[test]
fn a_qos_2_id_from_a_lost_remote_session_does_not_swallow_a_new_message() {
    use crate::support::{Client, TIMEOUT, wire};
    use std::io::Read;
    // A scripted broker, which can stop between PUBREC and PUBREL.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let local =
        Daemon::start(&bridge(listener.local_addr().unwrap(), "state = 'off'", &["# in 2"]));
    let mut here = listen(local.address(), "#", 2);
    for text in ["first", "second"] {
        let mut socket = listener.accept().unwrap().0;
        let mut bytes = [0; 256];
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        assert!(socket.read(&mut bytes).unwrap() > 0);
        let mut remote = Client::over(socket, 4);
        remote.send([0x20, 2, 0, 0]);
        assert!(remote.stream.read(&mut bytes).unwrap() > 4 && bytes[0] == 0x82);
        remote.send([0x90, 3, bytes[2], bytes[3], 2]);
        remote.send(Publish { id: 1, ..Publish::new("t", text, 2) }.encode(4));
        remote.await_ack(wire::PUBREC, 1);
        assert_eq!(here.receive().text(), text);
    }
}

#[test]
fn both_brokers_are_told_the_state_and_keep_alive_finds_a_dead_link() {
    let remote = Mosquitto::start("");
    let relay = Relay::to(remote.address());
    let config = bridge(relay.address, "keep_alive = '1s'", &["# both"]);
    let mut local = start_bridged(&config);
    let mut here = listen(local.address(), STATE, 1);
    await_retained(remote.address(), STATE, "1");
    relay.blackhole();
    assert_eq!([(); 3].map(|()| here.receive().text().to_owned()), ["1", "0", "1"]);
    local.await_log("has not answered a ping");

    for stop in [Daemon::kill, Daemon::stop] {
        await_retained(remote.address(), STATE, "1");
        stop(&mut local);
        await_retained(remote.address(), STATE, "0");
        relay.cut();
        local.launch(&config);
        assert_eq!(listen(local.address(), STATE, 1).receive().text(), "0");
        relay.restore(remote.address());
    }
}
