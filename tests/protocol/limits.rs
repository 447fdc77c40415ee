//! The `[limits]` table.

use super::common::*;

#[test]
fn packet_above_packet_bytes_ends_the_connection() {
    let daemon = Daemon::start("limits.packet_bytes = 100");
    for version in VERSIONS {
        let mut client = daemon.connect(&Connect::new(version, "large"));
        assert_eq!(client.properties.number(MAXIMUM_PACKET_SIZE), (version == 5).then_some(100));
        let fits = 100 - Publish::new("t", "", 1).encode(version).len();
        client.publish_to("t", vec![0; fits], 1);
        client.send(Publish::new("t", vec![0; fits + 1], 1).encode(version));
        assert_eq!(client.await_close(), disconnect_code(version, 0x95));
    }
    assert!(daemon.await_log("101 bytes exceeds the limit of 100").contains("\"large\""));
}

#[test]
fn connect_above_connect_bytes_is_refused() {
    let daemon = Daemon::start("limits.connect_bytes = 100");
    assert_eq!(daemon.refusal(&device(5, &"x".repeat(100))), Some(0x95));
    daemon.await_log("exceeds the limit of 100");
    daemon.client("c").publish_to("t", [0; 1000], 1);
}

#[test]
fn client_id_above_client_id_bytes_is_refused() {
    let daemon = Daemon::start("limits.client_id_bytes = 30");
    for (version, code) in [(3, 2), (4, 2), (5, 0x85)] {
        assert_eq!(daemon.refusal(&Connect::new(version, &"x".repeat(30))), None);
        assert_eq!(daemon.refusal(&Connect::new(version, &"x".repeat(31))), Some(code));
    }
    daemon.await_log("limits.client_id_bytes");
}

#[test]
fn topic_levels_bounds_filters_topics_and_wills() {
    let daemon = Daemon::start("limits.topic_levels = 3");
    for (version, refused) in [(4, 0x80), (5, 0x8f)] {
        let mut client = daemon.connect(&Connect::new(version, "deep"));
        let filters = [("a/b/c/d", 0), ("a/b/+", 1), ("$share/g/x/y/z", 0)];
        assert_eq!(client.subscribe_all(&filters, &Properties::default()), [refused, 1, 0]);
        client.publish_to("a/b/c", "fits", 0);
        assert_eq!(client.texts(1), ["fits"]);
        client.publish_to("///", "", 0);
        assert_eq!(client.await_close(), disconnect_code(version, 0x90));
    }
    assert_eq!(daemon.refusal(&Connect::new(5, "c").will(Publish::new("///", "", 0))), Some(0x90));
    assert!(daemon.await_log("limits.topic_levels").contains("\"deep\""));
    assert!(daemon.await_log("levels, more than the limit of 3").contains("\"deep\""));
}

#[test]
fn subscriptions_above_the_limit_are_refused_one_by_one() {
    let daemon = Daemon::start("limits.subscriptions = 2");
    for (version, refused) in [(4, 0x80), (5, 0x97)] {
        let mut client = daemon.connect(&Connect::new(version, "greedy"));
        let filters = [("a", 0), ("$share/g/b", 0), ("c", 0), ("a", 1)];
        assert_eq!(client.subscribe_all(&filters, &Properties::default()), [0, 0, refused, 1]);
        client.unsubscribe(&["a"]);
        assert_eq!(client.subscribe("c", 0), 0);
    }
    assert!(daemon.await_log("limits.subscriptions").contains("\"greedy\""));
}

#[test]
fn groups_above_the_limit_are_refused_and_other_filters_are_not() {
    let daemon = Daemon::start("");
    let mut client = daemon.client("greedy");
    let filters: Vec<_> = (0..=1000).map(|n| format!("$share/g{n}/#")).collect();
    let filters: Vec<_> = filters.iter().map(|filter| (filter.as_str(), 0)).collect();
    let codes = client.subscribe_all(&filters, &Properties::default());
    assert_eq!(codes, [&[0; 1000][..], &[0x97]].concat());
    assert_eq!(client.subscribe("#", 0), 0);
    assert_eq!(client.subscribe("$share/g0/#", 1), 1);
    client.unsubscribe(&["$share/g0/#"]);
    assert_eq!(client.subscribe("$share/g1000/#", 0), 0);
    assert!(daemon.await_log("limits.groups").contains("\"greedy\""));
}

#[test]
fn long_or_deep_filters_are_refused_at_filter_bytes_until_others_go() {
    let daemon = Daemon::start("limits.filter_bytes = 2048");
    let mut client = daemon.client("greedy");
    let long = "x".repeat(1024);
    let deep = ["+"; 15].join("/");
    assert_eq!([&long, &deep, "a"].map(|filter| client.subscribe(filter, 0)), [0, 0, 0x97]);
    assert_eq!(client.subscribe(&long, 1), 1);
    client.unsubscribe(&[&deep]);
    assert_eq!(client.subscribe("a", 0), 0);
    assert!(daemon.await_log("limits.filter_bytes").contains("\"greedy\""));
}

#[test]
fn default_limits_take_ten_thousand_ordinary_wildcard_filters() {
    let daemon = Daemon::start("");
    let filter = |n| format!("tenant/{0:036}/site/{0:036}/device/{0:036}/+/state/#", n);
    let filters: Vec<_> = (0..10_000).map(filter).collect();
    let filters: Vec<_> = filters.iter().map(|filter| (filter.as_str(), 0)).collect();
    let codes = daemon.client("backend").subscribe_all(&filters, &Properties::default());
    assert_eq!(codes, [0; 10_000]);
}

#[test]
fn retained_message_above_retained_bytes_is_never_acknowledged_as_kept() {
    let daemon = Daemon::start("limits.retained_bytes = 1500");
    let second = Publish::new("b", [0; 1000], 1).retained();
    let mut client = daemon.client("hoarder");
    client.retain("a", [1; 1000]);
    client.retain("a", [2; 1000]);
    assert_eq!(client.publish(second.clone()), 0x97);
    daemon.await_log("client \"hoarder\": retained_full");

    let mut old = daemon.connect(&Connect::new(4, "old"));
    old.send(second.encode(4));
    assert_eq!(old.try_next(), None);
    assert!(daemon.await_log("limit of 1500 bytes").contains("\"old\""));

    client.retain("a", "");
    client.retain("b", [0; 1000]);
}

#[test]
fn qos_0_message_that_cannot_be_retained_is_delivered_and_leaves_no_stale_value() {
    let daemon = Daemon::start("limits.retained_bytes = 500");
    let mut client = daemon.subscriber("c", "t", 0);
    client.retain("t", "stale");
    client.publish(Publish::new("t", "x".repeat(600), 0).retained());
    assert_eq!(client.backlog().len(), 2);
    daemon.subscriber("late", "t", 0).assert_served();
    daemon.await_log("topic \"t\": retained_full");
}

#[test]
fn connections_limit_admits_only_takeovers_until_someone_leaves() {
    let daemon = Daemon::start("limits.connections = 2");
    let first = daemon.client("first");
    let _second = daemon.client("second");
    assert_eq!(daemon.refusal(&Connect::new(5, "third")), Some(0x97));
    assert_eq!(daemon.refusal(&Connect::new(4, "third")), Some(3));
    assert!(daemon.await_log("limit of 2 connections").contains("\"third\""));
    let _successor = daemon.client("second");
    first.disconnect();
    daemon.assert_serves();
}

#[test]
fn sessions_limit_counts_those_without_a_connection() {
    let daemon = Daemon::start("limits.sessions = 2");
    let [first, second] = ["first", "second"].map(|id| Connect::new(5, id).persistent());
    daemon.create_offline_session(&first, "t", 1);
    daemon.create_offline_session(&second, "t", 1);
    assert_eq!(daemon.refusal(&Connect::new(5, "third")), Some(0x97));
    assert!(daemon.await_log("limit of 2 sessions").contains("\"third\""));
    assert!(daemon.connect(&first).session_present);
    daemon.client("second").disconnect();
    daemon.assert_serves();
}

#[test]
fn full_lobby_turns_out_the_oldest_silent_socket_for_a_real_client() {
    let daemon = Daemon::start("threads = 1\nlimits.lobby = 4\nmqtt.connect_timeout = \"1h\"");
    let mut idle: Vec<_> = (0..4).map(|_| Client::open(daemon.address(), 5)).collect();
    daemon.assert_serves();
    assert_eq!(idle.remove(0).try_next(), None);
    daemon.await_log("too many connections are waiting");
    assert!(idle.remove(0).handshake(&Connect::new(5, "patient")).is_ok());
}

#[test]
fn lobby_bytes_bounds_unfinished_connects() {
    let limits = "[limits]\nconnect_bytes = 1000\nlobby_bytes = 2500";
    let daemon = Daemon::start(&format!("threads = 1\nmqtt.connect_timeout = \"1h\"\n{limits}"));
    let mut slow = [(); 3].map(|()| Client::open(daemon.address(), 4));
    for client in slow.iter_mut() {
        client.send(&device(4, &"x".repeat(950)).encode()[..900]);
    }
    daemon.await_log("too many connections are waiting");
    daemon.assert_serves();
}

#[test]
fn small_mailboxes_slow_a_publisher_and_lose_nothing() {
    let daemon = Daemon::start("limits.mailbox_bytes = 4096");
    let mut subscribers: Vec<_> =
        (0..8).map(|n| daemon.subscriber(&format!("s{n}"), "t", 0)).collect();
    let texts: Vec<_> = (0..300).map(|number| format!("{number:1000}")).collect();
    let mut publisher = daemon.client("publisher");
    publisher
        .send(texts.iter().flat_map(|t| Publish::new("t", t, 0).encode(5)).collect::<Vec<_>>());
    for subscriber in subscribers.iter_mut() {
        assert!(subscriber.texts(300) == texts);
    }
}
