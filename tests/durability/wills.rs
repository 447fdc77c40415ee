//! Connections that end with the broker: their wills, their events and their epochs.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Publish};

const EVENTS: &str = "$SYS/brokers/+/clients/device/+";

fn will() -> Publish {
    Publish::new("status", "offline", 1).retained()
}

fn hold_wills(span: &str) -> String {
    format!("[shutdown]\nhold_wills = \"{span}\"\n")
}

/// Connects, and says so on the topic of the will.
fn go_online(broker: &Daemon, connect: &Connect) -> Client {
    let mut device = broker.connect(connect);
    device.publish(Publish::new("status", "online", 1).retained());
    device
}

#[test]
fn will_is_out_before_anyone_connects_and_only_once() {
    for stop_mode in StopMode::BOTH {
        for connect in [Connect::new(4, "device"), persistent("device")] {
            let mut broker = Daemon::start("");
            subscribe_and_leave(broker.address(), "observer", "status", 1);
            let _device = go_online(&broker, &connect.will(will()));
            stop_mode.restart(&mut broker, 2);
            assert_eq!(retained_texts(broker.address(), "status"), ["offline"]);

            stop_mode.restart(&mut broker, 4);
            assert_eq!(
                receive_backlog_texts(&mut resume(broker.address(), "observer")),
                ["online", "offline"]
            );
        }
    }
}

#[test]
fn will_that_disconnect_cancelled_stays_cancelled() {
    let mut broker = Daemon::start("");
    go_online(&broker, &persistent("device").will(will())).disconnect();
    await_logged(&mut broker.client("other"));
    StopMode::Kill.restart(&mut broker, 2);
    assert_eq!(retained_texts(broker.address(), "status"), ["online"]);
}

#[test]
fn delayed_will_goes_out_if_its_client_stays_away() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "observer", "status", 1);
        let _device = go_online(&broker, &persistent("device").will(will().with(WILL_DELAY, 1)));
        stop_mode.restart(&mut broker, 2);

        let mut observer = resume(broker.address(), "observer");
        assert_eq!(observer.receive().text(), "online");
        assert_eq!(observer.receive().text(), "offline");
    }
}

#[test]
fn delayed_will_waits_through_restarts_until_its_session_ends() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let _device = go_online(&broker, &persistent("device").will(will().with(WILL_DELAY, 3600)));
        stop_mode.restart(&mut broker, 2);
        stop_mode.restart(&mut broker, 4);
        assert_eq!(retained_texts(broker.address(), "status"), ["online"]);

        let _successor = broker.client("device");
        assert_eq!(retained_texts(broker.address(), "status"), ["offline"]);
    }
}

#[test]
fn delayed_will_is_cancelled_by_a_return_after_the_restart() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        let _device = go_online(&broker, &persistent("device").will(will().with(WILL_DELAY, 3600)));
        stop_mode.restart(&mut broker, 2);
        resume(broker.address(), "device").disconnect();
        stop_mode.restart(&mut broker, 1);

        let _successor = broker.client("device");
        assert_eq!(retained_texts(broker.address(), "status"), ["online"]);
    }
}

#[test]
fn will_whose_delay_passed_while_the_broker_was_down_goes_out_at_the_start() {
    let mut broker = Daemon::start("");
    let _device = go_online(&broker, &persistent("device").will(will().with(WILL_DELAY, 1)));
    broker.stop();
    await_deadline(1);
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "status"), ["offline"]);
}

#[test]
fn held_will_is_cancelled_when_its_client_returns() {
    for connect in [Connect::new(4, "device"), persistent("device")] {
        let mut broker = Daemon::start(&hold_wills("1h"));
        let _device = go_online(&broker, &connect.clone().will(will()));
        StopMode::Term.restart(&mut broker, 2);
        assert_eq!(retained_texts(broker.address(), "status"), ["online"]);

        await_logged(&mut broker.connect(&connect));
        StopMode::Kill.restart(&mut broker, 1);
        assert_eq!(retained_texts(broker.address(), "status"), ["online"]);
        broker.stop();
        assert_eq!(super::files::store(&broker, &["check"]).count("wills"), 0);
    }
}

#[test]
fn held_will_goes_out_if_its_client_stays_away() {
    let mut broker = Daemon::start(&hold_wills("200ms"));
    subscribe_and_leave(broker.address(), "observer", "status", 1);
    let _device = go_online(&broker, &Connect::new(5, "device").will(will()));
    broker.stop();
    assert_eq!(super::files::store(&broker, &["check"]).count("wills"), 1);
    broker.launch("");

    let mut observer = resume(broker.address(), "observer");
    assert_eq!(observer.receive().text(), "online");
    assert_eq!(observer.receive().text(), "offline");
}

#[test]
fn crash_holds_no_will() {
    let mut broker = Daemon::start(&hold_wills("1h"));
    let _device = go_online(&broker, &persistent("device").will(will()));
    StopMode::Kill.restart_with(&mut broker, &hold_wills("1h"));
    assert_eq!(retained_texts(broker.address(), "status"), ["offline"]);
}

#[test]
fn disconnected_event_names_the_connection_that_ended_with_the_broker() {
    for (stop_mode, reason) in
        [(StopMode::Kill, "broker_crashed"), (StopMode::Term, "server_shutting_down")]
    {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "observer", EVENTS, 1);
        let _device = go_online(&broker, &Connect::new(4, "device").login("ada", "secret"));
        stop_mode.restart(&mut broker, 2);
        stop_mode.restart(&mut broker, 4);

        let events = receive_backlog(&mut resume(broker.address(), "observer"));
        let [connected, disconnected] = &events[..] else { panic!("{events:?}") };
        assert!(disconnected.topic.ends_with("/device/disconnected"));
        assert_eq!(disconnected.json()["reason"], reason);
        for field in ["clientid", "username", "ipaddress", "proto_ver", "connected_at", "epoch"] {
            assert_eq!(disconnected.json()[field], connected.json()[field], "{field}");
        }
    }
}

#[test]
fn epochs_grow_across_restarts() {
    let mut broker = Daemon::start("");
    subscribe_and_leave(broker.address(), "observer", "$SYS/brokers/+/clients/device/connected", 1);
    // After a restart epochs are ahead of the clock, so the clock alone would not make them grow.
    for (stop_mode, threads) in
        [(StopMode::Kill, 1), (StopMode::Kill, 4), (StopMode::Term, 2)].repeat(2)
    {
        await_logged(&mut broker.client("device"));
        stop_mode.restart(&mut broker, threads);
    }
    let events = receive_backlog(&mut resume(broker.address(), "observer"));
    let epochs: Vec<_> =
        events.iter().map(|event| event.json()["epoch"].as_u64().unwrap()).collect();
    assert!(epochs.len() == 6 && epochs.is_sorted_by(|a, b| a < b), "{epochs:?}");
    assert!(epochs[5] < 1 << 53);
}
