use super::common::*;

#[test]
fn will_and_disconnected_precede_the_successors_connected() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for version in VERSIONS {
        for (resumes, end) in [(false, "disconnected discarded"), (true, "disconnected takenover")]
        {
            let mut old = daemon.connect(&device(version, "offline").persistent());
            let clean = Connect::new(version, "device");
            let mut new = daemon.connect(&if resumes { clean.persistent() } else { clean });
            new.publish_to("status", "online", 0);
            assert_eq!(
                observer.presence_events(5),
                ["connected", "offline", end, "connected", "online"]
            );
            assert_eq!(old.await_close(), disconnect_code(version, 0x8e));
            new.disconnect();
            assert_eq!(observer.presence_events(1), ["disconnected normal"]);
        }
    }
}

#[test]
fn delayed_will_is_cancelled_only_where_a_lasting_session_is_resumed() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    let cases: [(u32, bool, &[&str]); 4] = [
        (AN_HOUR, false, &["connected", "disconnected takenover", "connected"]),
        (AN_HOUR, true, &["connected", "will", "disconnected discarded", "connected"]),
        (0, false, &["connected", "will", "disconnected takenover", "connected"]),
        (0, true, &["connected", "will", "disconnected discarded", "connected"]),
    ];
    for (expiry_s, clean, events) in cases {
        let _old =
            daemon.connect(&device_with_will_delay("will", AN_HOUR).with(SESSION_EXPIRY, expiry_s));
        let new = daemon.connect(&Connect { clean, ..Connect::new(5, "device") });
        assert_eq!(new.session_present, expiry_s > 0 && !clean);
        assert_eq!(observer.presence_events(events.len()), events);
        // This ends the session, which would publish a will that had been left waiting.
        new.disconnect();
        assert_eq!(observer.presence_events(1), ["disconnected normal"]);
    }
}

#[test]
fn disconnect_already_sent_counts_before_the_takeover() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    let mut current = daemon.connect(&device(4, "will"));
    assert_eq!(observer.presence_events(1), ["connected"]);
    for _ in 0..50 {
        let next = Client::open(daemon.address(), 4);
        current.send([&Publish::new("status", "bye", 0).encode(4)[..], &wire::DISCONNECT].concat());
        current = next.handshake(&device(4, "will")).unwrap();
        assert_eq!(observer.presence_events(3), ["bye", "disconnected normal", "connected"]);
    }
}

#[test]
fn refused_connect_evicts_nobody_and_fires_no_will() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    let mut incumbent = daemon.connect(&device(5, "incumbent's will"));
    let properties = Properties::default().with_bytes(AUTH_METHOD, "unknown");
    assert_eq!(daemon.refusal(&Connect { properties, ..device(5, "rival's will") }), Some(0x8c));
    incumbent.publish_to("status", "still here", 0);
    assert_eq!(observer.presence_events(2), ["connected", "still here"]);
}

#[test]
fn retained_status_ends_true_after_a_chain_of_takeovers() {
    let daemon = Daemon::start("");
    let will = Publish::new("status", "offline", 1).retained();
    let hello = [
        Connect::new(4, "device").will(will).encode(),
        Publish::new("status", "online", 0).retained().encode(4),
    ];
    let admit = |_| {
        let mut client = Client::open(daemon.address(), 4);
        client.send(hello.concat());
        assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
        client
    };
    let mut chain: Vec<_> = (0..30).map(admit).collect();
    chain[29].ping();
    assert_eq!(daemon.subscriber("late", "status", 1).backlog_texts(), ["online"]);
}

#[test]
fn of_rivals_at_once_one_stays_and_events_alternate_with_growing_epochs() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    let mut rivals: Vec<_> = (0..40).map(|_| Client::open(daemon.address(), 5)).collect();
    for rival in rivals.iter_mut() {
        rival.send(Connect::new(5, "device").encode());
    }
    rivals.retain_mut(|rival| match rival.next() {
        Packet::ConnAck { code: 0, .. } => true,
        Packet::ConnAck { code: 0x89, .. } => false,
        other => panic!("{other:?}"),
    });
    let _last = daemon.client("device");
    let mut previous = 0;
    for rival in &mut rivals {
        assert_eq!(rival.await_close(), Some(0x8e));
        let began = observer.receive().json();
        let ended = observer.receive().json();
        assert!(began["reason"].is_null() && ended["reason"] == "discarded");
        assert_eq!(began["epoch"], ended["epoch"]);
        let epoch = began["epoch"].as_u64().unwrap();
        assert!(epoch > std::mem::replace(&mut previous, epoch));
    }
    assert_eq!(observer.presence_events(1), ["connected"]);
}
