//! Starting a broker, and using it from the program.

use super::common::*;
use crate::support::{Client, Connect, Publish, run_in_own_process, wait_for};
use batonmq::{Action, Broker, Error, Message, QoS};
use std::time::Duration;
use tempfile::TempDir;

const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

#[test]
fn addresses_and_urls_follow_the_order_of_the_listeners() {
    let broker = builder("").listen("ws://127.0.0.1:0/custom").start().unwrap();
    let [plain, web] = broker.addresses() else { panic!("{broker:?}") };
    assert_eq!(broker.urls(), [format!("mqtt://{plain}"), format!("ws://{web}/custom")]);
    client(&broker, "a").ping();
}

#[test]
fn start_says_what_is_wrong() {
    let error = builder("").listen("gopher://127.0.0.1:0").start().unwrap_err();
    assert!(matches!(error, Error::Config(_)), "{error}");
    let error = builder("").threads(1_000_000).start().unwrap_err();
    assert!(error.to_string().contains("threads"), "{error}");
    let first = builder("").start().unwrap();
    let error = builder("").listen(&first.urls()[0]).start().unwrap_err();
    assert!(matches!(error, Error::Listen { .. }), "{error}");
}

#[test]
fn a_data_folder_serves_one_broker_at_a_time() {
    let folder = TempDir::new().unwrap();
    let start = || Broker::builder().listen("mqtt://127.0.0.1:0").data_dir(folder.path()).start();
    let _first = start().unwrap();
    assert!(matches!(start(), Err(Error::Store { .. })));
}

#[test]
fn the_program_publishes_at_each_qos() {
    let broker = builder("").start().unwrap();
    let mut reader = client(&broker, "reader");
    reader.subscribe("t", 2);
    for qos in LEVELS.repeat(2) {
        broker.publish(&message("t", "hello", qos)).unwrap();
        let received = reader.receive();
        assert_eq!((received.text(), received.qos), ("hello", qos as u8));
    }
}

#[test]
fn what_the_program_published_survives_a_restart() {
    // A process that another test is spawning would hold the folder's lock for a moment.
    run_in_own_process(|| {
        let folder = TempDir::new().unwrap();
        let start = || {
            let builder = Broker::builder().listen("mqtt://127.0.0.1:0").threads(2);
            builder.data_dir(folder.path()).start().unwrap()
        };
        let broker = start();
        let sleeper = Connect::new(5, "sleeper").persistent();
        let mut reader = Client::connect(broker.addresses()[0], &sleeper);
        reader.subscribe("jobs", 2);
        reader.disconnect();
        broker.publish(&message("jobs", "one", QoS::AtLeastOnce)).unwrap();
        broker.publish(&message("jobs", "two", QoS::ExactlyOnce)).unwrap();
        broker.publish(&message("state", "on", QoS::AtLeastOnce).with_retain(true)).unwrap();
        broker.shutdown().unwrap();

        let broker = start();
        let mut reader = Client::connect(broker.addresses()[0], &sleeper);
        assert_eq!([reader.receive().text(), reader.receive().text()], ["one", "two"]);
        assert_eq!(next_text(&mut broker.subscribe("state", QoS::AtLeastOnce).unwrap()), "on");
    });
}

#[test]
fn a_subscription_gets_retained_messages_and_then_live_ones() {
    let broker = builder("").start().unwrap();
    let mut writer = client(&broker, "writer");
    writer.publish(Publish::new("t/old", "kept", 1).retained());
    let mut subscription = broker.subscribe("t/#", QoS::ExactlyOnce).unwrap();
    assert_eq!(next(&mut subscription), message("t/old", "kept", LEVELS[1]).with_retain(true));
    for qos in LEVELS {
        writer.publish(Publish::new("t/new", "live", qos as u8));
        assert_eq!(next(&mut subscription), message("t/new", "live", qos));
    }
    assert_eq!(subscription.receive_timeout(Duration::ZERO).unwrap(), None);
}

#[test]
fn a_subscription_that_is_read_late_gets_its_whole_backlog() {
    let broker = builder("[mqtt]\ninflight = 65535\n[queue]\nmessages = 100000").start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
    let mut writer = client(&broker, "writer");
    let payload = |number| format!("{number:0200}");
    for start in (0..8000).step_by(500) {
        let publish = |number| Publish::new("t", payload(number), 1).encode(5);
        writer.send((start..start + 500).flat_map(publish).collect::<Vec<_>>());
        writer.ping();
    }
    in_time(move || {
        for n in 0..8000 {
            assert_eq!(next_text(&mut subscription), payload(n));
        }
    });
}

#[test]
fn dropping_a_subscription_unsubscribes() {
    let broker = builder("").start().unwrap();
    let subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
    let mut writer = client(&broker, "writer");
    assert_eq!(writer.publish(Publish::new("t", "", 1)), 0);
    drop(subscription);
    wait_for("no subscribers", || (writer.publish(Publish::new("t", "", 1)) == 0x10).then_some(()));
}

#[test]
fn a_quiet_subscription_outlasts_the_keep_alive_of_clients() {
    let broker = builder("[mqtt]\nkeep_alive_max = '1s'").start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtMostOnce).unwrap();
    broker.publish(&message("elsewhere", "", QoS::AtMostOnce)).unwrap();
    for _ in 0..2 {
        assert_eq!(client(&broker, "silent").await_close(), Some(0x8d));
    }
    broker.publish(&message("t", "still here", QoS::AtMostOnce)).unwrap();
    assert_eq!(next_text(&mut subscription), "still here");
}

#[test]
fn bad_topics_and_filters_are_errors() {
    let broker = builder("").start().unwrap();
    let too_long = "x".repeat(70_000);
    for topic in ["", "a/+", "a/#", "$SYS/x", "a\0", &too_long] {
        assert!(Message::new(topic, "").is_err(), "{topic:.20}");
    }
    for filter in ["", "a/#/b", "a+", "a\0", &too_long] {
        let result = broker.subscribe(filter, QoS::AtMostOnce);
        assert!(matches!(result, Err(Error::Topic(_))), "{filter:.20}: {result:?}");
    }
}

#[test]
fn a_refused_message_does_not_harm_the_next() {
    let broker = builder("[limits]\npacket_bytes = 1024").start().unwrap();
    for qos in LEVELS {
        let result = broker.publish(&message("t", &"x".repeat(1 << 20), qos));
        assert!(matches!(result, Err(Error::Refused(0x95))), "{result:?}");
        broker.publish(&message("t", "small", qos)).unwrap();
    }
}

#[test]
fn the_programs_own_traffic_passes_hooks_by() {
    let (observer, lines) = recorder();
    let hooked = builder("").observer(observer).interceptor(interceptor(true, |_, _| Action::Drop));
    let broker = hooked.start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
    broker.publish(&message("t", "mine", QoS::AtLeastOnce)).unwrap();
    assert_eq!(next_text(&mut subscription), "mine");
    drop(subscription);
    broker.shutdown().unwrap();
    assert_eq!(lines.try_recv().ok(), None);
}

#[test]
fn disconnect_sends_the_will_and_keeps_the_session() {
    let broker = builder("").start().unwrap();
    let mut wills = broker.subscribe("will", QoS::AtLeastOnce).unwrap();
    let connect = Connect::new(5, "device").persistent().will(Publish::new("will", "gone", 1));
    let mut device = Client::connect(broker.addresses()[0], &connect);
    assert!(broker.disconnect("device").unwrap());
    assert_eq!(device.await_close(), Some(0x98));
    assert_eq!(next_text(&mut wills), "gone");
    assert!(!broker.disconnect("device").unwrap());
    assert!(!broker.disconnect("stranger").unwrap());
    assert!(Client::connect(broker.addresses()[0], &connect).session_present);
}

#[test]
fn brokers_in_one_process_share_nothing() {
    let [one, two] = [(); 2].map(|()| builder("").start().unwrap());
    let [mut at_one, mut at_two] = [&one, &two].map(|broker| client(broker, "same-id"));
    at_one.subscribe("t", 0);
    at_two.subscribe("t", 0);
    one.publish(&message("t", "one", QoS::AtMostOnce).with_retain(true)).unwrap();
    assert_eq!(at_one.receive().text(), "one");
    drop((at_one, one));
    two.publish(&message("t", "two", QoS::AtMostOnce)).unwrap();
    assert_eq!(at_two.receive().text(), "two");
}

#[test]
fn properties_and_expiry_pass_in_both_directions() {
    let broker = builder("").start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
    let mut device = client(&broker, "device");
    device.subscribe("t", 1);
    let labelled = message("t", "x", QoS::AtLeastOnce).with_content_type("text/plain").unwrap();
    let labelled = labelled.with_response_topic("reply").unwrap();
    let labelled = labelled.with_correlation_data([0, 1]).unwrap();
    let labelled = labelled.with_user_property("unit", "bar").unwrap();
    let is_about_an_hour = |seconds: u64| (3500..=3600).contains(&seconds);
    broker.publish(&labelled.with_expiry(Duration::from_secs(3600))).unwrap();

    let received = device.receive();
    assert!(is_about_an_hour(received.properties.number(0x02).unwrap().into()));
    assert_eq!(received.properties.text(0x03), Some("text/plain"));
    device.publish(received);
    for taken in [next(&mut subscription), next(&mut subscription)] {
        assert!(is_about_an_hour(taken.expiry().unwrap().as_secs()));
        assert_eq!(taken.content_type(), Some("text/plain"));
        assert_eq!(taken.response_topic(), Some("reply"));
        assert_eq!(taken.correlation_data(), Some(&[0, 1][..]));
        assert_eq!(taken.user_properties().collect::<Vec<_>>(), [("unit", "bar")]);
    }
}
