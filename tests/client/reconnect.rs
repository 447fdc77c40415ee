use super::common::*;
use crate::support::{Connect, Daemon, Mosquitto, Publish, Relay, ScriptedBroker, wait_for, wire};
use batonmq::client::{Client, Error};
use batonmq::{QoS, Version};
use std::thread;
use std::time::Duration;

#[test]
fn a_kept_session_loses_nothing_and_repeats_no_qos_2_on_a_link_that_keeps_breaking() {
    const COUNT: u32 = 400;
    let ours = Daemon::start("");
    let theirs = Mosquitto::start("");
    let mut seed = 0;
    for broker in [ours.address(), theirs.address()] {
        for version in VERSIONS {
            for qos in [QoS::AtLeastOnce, QoS::ExactlyOnce] {
                seed += 1;
                let relay = Relay::to(broker);
                let id = format!("c{seed}");
                relay.cut_at_random(seed, 3000);
                let options = options(relay.address).version(version).client_id(&id);
                let client = Client::connect(options.keep_session(Duration::MAX)).unwrap();
                client.subscribe(&id, qos).unwrap();
                for n in 0..COUNT {
                    client.enqueue(&message(&id, n.to_string(), qos)).unwrap();
                }
                let mut due = 0;
                while due < COUNT {
                    let number: u32 = next_text(&client).parse().unwrap();
                    let is_fine = number == due || (number < due && qos == QoS::AtLeastOnce);
                    assert!(is_fine, "{number} came, and {due} was due; seed {seed}");
                    due = due.max(number + 1);
                }
                client.disconnect().unwrap();
                assert!(relay.connections() > 1);
            }
        }
    }
}

#[test]
fn it_subscribes_again_and_sends_what_waited_when_the_broker_has_lost_everything() {
    for version in VERSIONS {
        let mut broker = Mosquitto::start("");
        let relay = Relay::to(broker.address());
        let options = options(relay.address).version(version).client_id("c");
        let client = Client::connect(options.keep_session(Duration::MAX)).unwrap();
        for filter in ["kept", "given up"] {
            client.subscribe(filter, QoS::AtLeastOnce).unwrap();
        }
        client.unsubscribe("given up").unwrap();
        relay.cut();
        broker.kill();
        wait_for("the loss to show", || (!client.is_connected()).then_some(()));
        for topic in ["given up", "kept"] {
            client.enqueue(&message(topic, topic, QoS::AtLeastOnce)).unwrap();
        }
        broker.launch("");
        relay.restore(broker.address());
        assert_eq!(next_text(&client), "kept");
    }
}

#[test]
fn messages_that_were_never_taken_stay_in_the_session() {
    let broker = Daemon::start("");
    for qos in [QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let options =
            options(broker.address()).client_id("c").keep_session(Duration::from_secs(600));
        let client = Client::connect(options.clone()).unwrap();
        client.subscribe("t", qos).unwrap();
        for text in ["1", "2", "3"] {
            client.publish(&message("t", text, qos)).unwrap();
        }
        client.disconnect().unwrap();
        for text in ["1", "2", "3"] {
            let client = Client::connect(options.clone()).unwrap();
            assert_eq!(next_text(&client), text);
            client.disconnect().unwrap();
        }
    }
}

#[test]
fn keep_alive_runs_while_the_program_is_away_and_finds_a_dead_link() {
    let broker = Daemon::start("");
    let relay = Relay::to(broker.address());
    let options = options(relay.address).keep_alive(Duration::from_secs(1));
    let client = Client::connect(options).unwrap();
    client.subscribe("t", QoS::AtMostOnce).unwrap();
    // This one sends no pings, and is thrown out well after the other would have been.
    broker.connect(&Connect { keep_alive: 2, ..Connect::new(5, "clock") }).await_close();
    assert_eq!(relay.connections(), 1);

    relay.blackhole();
    broker.client("raw").publish(Publish::new("t", "while it was deaf", 0).retained());
    assert_eq!(next_text(&client), "while it was deaf");
}

#[test]
fn a_full_buffer_makes_the_caller_wait() {
    let broker = Daemon::start("");
    let relay = Relay::to(broker.address());
    let options = options(relay.address).buffer_bytes(2500).timeout(Duration::from_secs(2));
    let client = Client::connect(options).unwrap();
    relay.cut();
    let large = message("t", [0; 1000], QoS::AtLeastOnce);
    assert_eq!(
        [(); 4].map(|()| client.enqueue(&large)),
        [Ok(()), Ok(()), Ok(()), Err(Error::Timeout)]
    );
}

#[test]
fn it_does_not_fight_a_client_that_takes_its_id() {
    let broker = Daemon::start("");
    let client =
        Client::connect(options(broker.address()).version(Version::V5).client_id("c")).unwrap();
    let mut successor = broker.client("c");
    assert!(client.receive().unwrap_err().to_string().contains("taken over"));
    assert!(successor.ping().is_empty());
}

#[test]
fn an_unsubscribe_in_flight_is_not_undone_when_the_session_is_lost() {
    let (listener, address) = ScriptedBroker::listen();
    let program = thread::spawn(move || {
        let client = Client::connect(options(address).version(Version::V311)).unwrap();
        for f in ["gone", "kept"] {
            client.subscribe(f, QoS::AtMostOnce).unwrap();
        }
        client.unsubscribe("gone").unwrap();
        client.publish(&message("done", "", QoS::AtMostOnce)).unwrap();
        client
    });
    let mut broker = ScriptedBroker::accept(&listener, false);
    broker.grant();
    broker.grant();
    broker.expect(0xa2);
    drop(broker);
    let mut broker = ScriptedBroker::accept(&listener, false);
    let unsubscribe = broker.expect(0xa2);
    assert!(broker.grant().ends_with(b"kept\0"));
    broker.send([0xb0, 2, unsubscribe[0], unsubscribe[1]]);
    broker.expect(0x30);
    drop(broker);
    program.join().unwrap();
}

#[test]
fn it_leaves_a_broker_that_sends_and_never_reads() {
    let (listener, address) = ScriptedBroker::listen();
    let program = thread::spawn(move || Client::connect(options(address)).unwrap());
    ScriptedBroker::accept(&listener, false).flood(&wire::ack(wire::PUBREL, 1));
    drop(ScriptedBroker::accept(&listener, false));
    program.join().unwrap();
}
