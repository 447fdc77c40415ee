use crate::common::*;
use crate::support::{Connect, Daemon, Publish};
use std::fs;

#[test]
fn a_stored_credential_closes_a_broker_that_has_no_configuration() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "--client-id pump-7");
    daemon.launch("");

    assert_eq!(verdict(daemon.address(), &user("pump", "pump-7")), 0);
    assert_eq!(verdict(daemon.address(), &user("pump", "pump-8")), BAD_LOGIN);
    assert_eq!(verdict(daemon.address(), &Connect::new(5, "pump-7")), NOT_AUTHORIZED);
}

#[test]
fn changes_hold_from_the_next_login_and_removing_the_last_opens_nothing() {
    let mut daemon = Daemon::prepare();
    daemon.launch("[[auth.link]]\ntype = 'credentials'");
    assert_eq!(verdict(daemon.address(), &user("pump", "a")), BAD_LOGIN);

    add_credential(&daemon, "pump", "");
    let mut connected = daemon.connect(&user("pump", "a"));
    run(&daemon, "credentials remove pump");
    assert_eq!(verdict(daemon.address(), &user("pump", "b")), BAD_LOGIN);
    assert!(connected.ping().is_empty());

    daemon.stop();
    daemon.launch("");
    assert_eq!(verdict(daemon.address(), &Connect::new(5, "c")), NOT_AUTHORIZED);
}

#[test]
fn a_damaged_file_stops_the_start() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "");
    fs::write(daemon.data_dir().join("credentials.json"), "{").unwrap();
    assert!(refusal_to_start(&mut daemon, "").contains("credentials.json"));
}

#[test]
fn filters_and_expressions_bound_what_a_client_does() {
    let mut daemon = Daemon::prepare();
    let rules = "--publish plant/# --publish-regex log/[0-9]+ --subscribe orders/+";
    add_credential(&daemon, "pump", rules);
    daemon.launch("");
    let mut pump = daemon.connect(&user("pump", "pump"));

    let topics = ["plant/a", "log/12", "log/12/x", "x/log/12", "orders/1"];
    assert_eq!(topics.map(|t| may_publish(&mut pump, t)), [true, true, false, false, false]);
    for (filter, code) in [
        ("orders/+", 1),
        ("$share/g/orders/1", 1),
        ("orders/#", NOT_AUTHORIZED),
        ("$share/g/#", NOT_AUTHORIZED),
        ("$share/orders/1", NOT_AUTHORIZED),
    ] {
        assert_eq!(pump.subscribe(filter, 1), code, "{filter}");
    }
    let mut old = daemon.connect(&Connect { version: 4, ..user("pump", "old") });
    assert_eq!(old.subscribe("#", 1), 0x80);
}

#[test]
fn a_wildcard_that_an_expression_lets_through_delivers_no_more_than_it_matches() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "--subscribe-regex a/[^/]+");
    add_credential(&daemon, "root", "");
    daemon.launch("");
    let (mut pump, mut root) =
        (daemon.connect(&user("pump", "pump")), daemon.connect(&user("root", "root")));

    assert_eq!(pump.subscribe("a/#", 1), 1);
    root.publish(Publish::new("a/b/c", "", 1));
    root.publish(Publish::new("a/b", "", 1));
    assert_eq!(pump.receive().topic, "a/b");
}

/// What is left for a client that was away for five messages, with a restart before them.
fn backlog(flags: &str, config: &str) -> Vec<String> {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", flags);
    add_credential(&daemon, "root", "");
    daemon.launch(config);
    let mut pump = daemon.connect(&user("pump", "pump").persistent());
    pump.subscribe("t", 1);
    pump.disconnect();
    daemon.stop();

    daemon.launch(config);
    let mut root = daemon.connect(&user("root", "root"));
    for n in 1..=5 {
        root.publish(Publish::new("t", n.to_string(), 1));
    }
    // A shutdown sees every message into its queue.
    drop(root);
    daemon.stop();

    daemon.launch(config);
    let (mut pump, mut texts) = (daemon.connect(&user("pump", "pump").persistent()), Vec::new());
    while texts.last().is_none_or(|text| text != "5") {
        texts.push(pump.receive().text().to_owned());
    }
    texts
}

#[test]
fn a_credentials_queue_limit_outlives_a_restart() {
    assert_eq!(backlog("--limit queue_messages=2", ""), ["4", "5"]);
}

#[test]
fn a_credentials_class_outlives_a_restart() {
    assert_eq!(backlog("--class application", "queue.messages = 2").len(), 5);
}

#[test]
fn the_class_device_wins_over_a_listed_client_id_after_a_restart() {
    let by_id = "queue = { messages = 2, application.client_ids = ['*'] }";
    assert_eq!(backlog("--class device", by_id).len(), 2);
}

#[test]
fn a_credentials_limit_replaces_the_listeners() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "--limit packet_bytes=2KiB");
    add_credential(&daemon, "other", "");
    daemon.launch(&format!("{LISTENER}limits.packet_bytes = 100"));

    let told = |name| daemon.connect(&user(name, name)).properties.number(0x27);
    assert_eq!((told("pump"), told("other")), (Some(2048), Some(100)));
}
