//! What observers are told, and what one that panics or is stuck costs.

use super::common::*;
use crate::support::{Client, Connect, Publish, wait_for};
use batonmq::{Broker, QoS};
use crossbeam_channel::unbounded;
use std::collections::HashMap;
use std::thread;

#[test]
fn an_observer_is_told_each_step_of_a_connection() {
    let (observer, lines) = recorder();
    let broker = builder("").observer(observer).start().unwrap();
    let mut a = client(&broker, "a");
    a.subscribe("t", 2);
    for qos in [1, 2] {
        a.publish(Publish::new("t", "", qos));
        a.receive();
    }
    a.publish(Publish::new("$SYS/forbidden", "", 1));
    a.unsubscribe(&["t", "never/subscribed"]);
    a.disconnect();
    broker.shutdown().unwrap();
    let wanted = [
        "a connected",
        "a subscribed t 2",
        "a published t",
        "a acknowledged t",
        "a published t",
        "a acknowledged t",
        "a dropped 1 not_authorized",
        "a unsubscribed t",
        "a disconnected normal",
    ];
    assert_eq!(lines.try_iter().collect::<Vec<_>>(), wanted);
}

#[test]
fn a_lost_connection_is_told_after_its_will() {
    let (observer, lines) = recorder();
    let broker = builder("").observer(observer).start().unwrap();
    let connect = Connect::new(4, "a").will(Publish::new("will", "", 0));
    drop(Client::connect(broker.addresses()[0], &connect));
    for wanted in ["a connected", "a published will", "a lost tcp_closed"] {
        assert_eq!(take(&lines), wanted);
    }
}

#[test]
fn calls_for_a_client_id_alternate_and_none_is_lost_in_a_takeover_storm() {
    let (record, calls) = unbounded();
    let observer = Lines(move |line: String, epoch: u64| record.send((line, epoch)).unwrap());
    let broker = builder("[hooks]\nobserver_bytes = 2048").observer(observer).start().unwrap();
    thread::scope(|scope| {
        for rival in 0..4 {
            let address = broker.addresses()[0];
            scope.spawn(move || {
                let mut _held = None;
                for round in 0..100 {
                    let connect = Connect::new(5, &format!("device-{}", round % 3));
                    let connect = if rival % 2 == 0 { connect.persistent() } else { connect };
                    _held = Client::try_connect(address, &connect).ok();
                }
            });
        }
    });
    let admitted = broker.shutdown().unwrap().admitted;
    assert!(admitted >= 100);
    assert_eq!(calls.len() as u64, 2 * admitted);
    let mut latest = HashMap::<String, (u64, bool)>::new();
    for (line, epoch) in calls.try_iter() {
        let (client_id, call) = line.split_once(' ').unwrap();
        let is_open = call == "connected";
        let (last, was_open) =
            latest.insert(client_id.into(), (epoch, is_open)).unwrap_or_default();
        assert_ne!(is_open, was_open, "{line}");
        assert!(if is_open { epoch > last } else { epoch == last }, "{line}");
    }
}

#[test]
fn connections_that_died_with_the_broker_are_told_at_the_next_start() {
    let mut daemon = crate::support::Daemon::start("");
    let mut a = daemon.client("a");
    // Its acknowledgement shows that the log has all that came before.
    a.publish(Publish::new("t", "kept", 1).retained());
    daemon.kill();

    let (observer, lines) = recorder();
    let builder = Broker::builder().listen("mqtt://127.0.0.1:0").data_dir(daemon.data_dir());
    let broker = builder.observer(observer).start().unwrap();
    let _a = client(&broker, "a");
    assert_eq!([take(&lines), take(&lines)], ["a lost broker_crashed", "a connected"]);
}

#[test]
fn a_panicking_observer_goes_on_and_harms_no_other() {
    let (record, seen) = unbounded();
    let (other, lines) = recorder();
    let panicking = Lines(move |line: String, _: u64| {
        record.send(line).unwrap();
        panic!("this panic is meant");
    });
    let broker = builder("").observer(panicking).observer(other).start().unwrap();
    client(&broker, "a").disconnect();
    broker.shutdown().unwrap();
    for told in [seen, lines] {
        assert_eq!(told.try_iter().collect::<Vec<_>>(), ["a connected", "a disconnected normal"]);
    }
}

#[test]
fn a_stuck_observer_misses_calls_about_messages_and_slows_no_publisher() {
    let (hold, (observer, lines)) = held_recorder();
    let broker = builder("[hooks]\nobserver_bytes = 16384").observer(observer).start().unwrap();
    // Dropped before the broker, also if the test fails.
    let hold = hold;
    let mut writer = client(&broker, "writer");
    for _ in 0..100 {
        writer.publish(Publish::new("t", [0; 1024], 1));
    }
    client(&broker, "late").disconnect();
    writer.disconnect();
    drop(hold);
    let missed = broker.shutdown().unwrap().observer_calls_missed;
    let (published, others): (Vec<_>, Vec<_>) = lines.try_iter().partition(|l| l.ends_with(" t"));
    assert!((1..=8).contains(&published.len()), "{published:?}");
    assert_eq!((published.len() as u64 + missed, others.len()), (100, 4));
}

#[test]
fn new_connections_wait_for_a_stuck_observer_until_it_catches_up() {
    let (hold, (observer, lines)) = held_recorder();
    let hooked = builder("[hooks]\nobserver_bytes = 4096").threads(1).observer(observer);
    let broker = hooked.start().unwrap();
    // Dropped before the broker, also if the test fails.
    let hold = hold;
    let mut early = client(&broker, "early");
    let arrive = |number| {
        let mut newcomer = Client::open(broker.addresses()[0], 5);
        newcomer.send(Connect::new(5, &format!("{number:01000}")).encode());
        // Each takes a turn of the one reactor, so the CONNECT has been read by the last.
        for _ in 0..3 {
            early.ping();
        }
        newcomer
    };
    let mut newcomers: Vec<_> = (0..20).map(arrive).collect();
    wait_for("the queue to fill", || (broker.stats().admitted >= 4).then_some(()));
    assert!(broker.stats().admitted <= 6, "{:?}", broker.stats());
    broker.publish(&message("t", "", QoS::AtLeastOnce)).unwrap();

    drop(hold);
    for newcomer in newcomers.iter_mut() {
        newcomer.next();
    }
    for _ in 0..21 {
        assert!(take(&lines).ends_with(" connected"));
    }
}

#[test]
fn an_observer_that_is_behind_can_use_the_handle() {
    let own = BrokerSlot::default();
    let hook = own.clone();
    let observer = Lines(move |line: String, _: u64| {
        if let Some(client_id) = line.strip_suffix(" connected") {
            hook.broker().publish(&message("seen", client_id, QoS::AtLeastOnce)).unwrap();
            hook.broker().disconnect(client_id).unwrap();
        }
    });
    let broker = own.start(builder("[hooks]\nobserver_bytes = 1").observer(observer));
    let mut seen = broker.subscribe("seen", QoS::AtLeastOnce).unwrap();
    for client_id in ["a", "b", "c"] {
        assert_eq!(client(&broker, client_id).await_close(), Some(0x98));
        assert_eq!(next_text(&mut seen), client_id);
    }
}
