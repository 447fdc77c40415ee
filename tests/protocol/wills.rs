use super::common::*;

#[test]
fn will_is_published_when_the_connection_is_closed_or_reset() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for version in VERSIONS {
        drop(daemon.connect(&device(version, "closed")));
        assert_eq!(observer.presence_events(3), ["connected", "closed", "disconnected tcp_closed"]);
        daemon.connect(&device(version, "reset")).reset();
        assert_eq!(observer.presence_events(3), ["connected", "reset", "disconnected tcp_error"]);
    }
}

#[test]
fn disconnect_cancels_the_will() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for version in VERSIONS {
        daemon.connect(&device(version, "will")).disconnect();
        assert_eq!(observer.presence_events(2), ["connected", "disconnected normal"]);
    }
}

#[test]
fn disconnect_can_ask_for_the_will() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    daemon.connect(&device(5, "will")).send([0xe0, 1, 0x04]);
    assert_eq!(
        observer.presence_events(3),
        ["connected", "will", "disconnected disconnect_with_will"]
    );
}

#[test]
fn will_follows_the_last_messages_of_its_connection() {
    let daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "status", 1);
    daemon.connect(&device(4, "50")).publish_range("status", 0..50, 0);
    assert_eq!(observer.texts(51), numbers(0..51));
}

#[test]
fn will_keeps_its_qos_and_is_retained_on_request() {
    let daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "status", 2);
    let will = Publish::new("status", "gone", 2).retained();
    drop(daemon.connect(&Connect::new(4, "device").will(will.clone())));
    assert_eq!(observer.receive().qos, 2);
    assert_eq!(Publish { id: 1, ..daemon.subscriber("late", "status", 2).receive() }, will);
}

#[test]
fn delayed_will_goes_out_at_its_delay_or_its_sessions_end_whichever_is_first() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for (delay_s, expiry_s) in [(1, AN_HOUR), (AN_HOUR, 1)] {
        let client =
            daemon.connect(&device_with_will_delay("will", delay_s).with(SESSION_EXPIRY, expiry_s));
        let start = std::time::Instant::now();
        drop(client);
        assert_eq!(observer.presence_events(3), ["connected", "disconnected tcp_closed", "will"]);
        assert!(start.elapsed().as_millis() >= 990);
    }
    drop(daemon.connect(&device_with_will_delay("no session", AN_HOUR)));
    assert_eq!(observer.presence_events(3), ["connected", "no session", "disconnected tcp_closed"]);
}

#[test]
fn waiting_will_is_cancelled_by_a_resume_and_published_by_a_clean_start() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for text in ["cancelled", "published"] {
        drop(daemon.connect(&device_with_will_delay(text, AN_HOUR).persistent()));
        assert_eq!(observer.presence_events(2), ["connected", "disconnected tcp_closed"]);
    }
    let _clean = daemon.client("device");
    assert_eq!(observer.presence_events(2), ["published", "connected"]);
}

#[test]
fn wills_expiry_counts_from_its_publication() {
    let daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "status", 0);
    let will = Publish::new("status", "will", 0).with(MESSAGE_EXPIRY, 3);
    let client = daemon.connect(&Connect::new(5, "device").will(will));
    await_broker_seconds(&daemon, 3);
    drop(client);
    assert!(observer.receive().properties.number(MESSAGE_EXPIRY).is_some_and(|left| left <= 3));
}
