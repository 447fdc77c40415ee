use super::common::*;
use crate::support::{Connect, Daemon, Publish, Signal, batonmq};
use std::fs;

#[test]
fn a_stored_credential_closes_a_broker_that_has_no_configuration() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "--client-id pump-7");
    daemon.launch("");

    assert_eq!(connack_code(daemon.address(), &user("pump", "pump-7")), 0);
    assert_eq!(connack_code(daemon.address(), &user("pump", "pump-8")), BAD_LOGIN);
    assert_eq!(connack_code(daemon.address(), &Connect::new(5, "pump-7")), NOT_AUTHORIZED);
}

#[test]
fn changes_need_no_reload_and_removing_the_last_opens_nothing() {
    let mut daemon = Daemon::prepare();
    daemon.launch("[[auth.link]]\ntype = 'credentials'");
    assert_eq!(connack_code(daemon.address(), &user("pump", "a")), BAD_LOGIN);

    add_credential(&daemon, "pump", "");
    let mut connected = daemon.connect(&user("pump", "a"));
    run(&daemon, "credentials remove pump");
    assert_eq!(connack_code(daemon.address(), &user("pump", "b")), BAD_LOGIN);
    assert_eq!(connected.await_close(), Some(NOT_AUTHORIZED));

    daemon.stop();
    daemon.launch("");
    assert_eq!(connack_code(daemon.address(), &Connect::new(5, "c")), NOT_AUTHORIZED);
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
    let mut pump = daemon.connect(&user("pump", "pump"));
    let mut root = daemon.connect(&user("root", "root"));

    assert_eq!(pump.subscribe("a/#", 1), 1);
    root.publish(Publish::new("a/b/c", "", 1));
    root.publish(Publish::new("a/b", "", 1));
    assert_eq!(pump.receive().topic, "a/b");
}

/// What is left for a client that was away for five messages, with a restart before them.
fn backlog(flags: &str, config: &str) -> Vec<String> {
    let mut daemon = Daemon::prepare();
    let config = &format!("queue.overflow = 'drop_oldest'\n{config}");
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
    let mut pump = daemon.connect(&user("pump", "pump").persistent());
    let mut texts = Vec::new();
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
    let by_id = "queue.messages = 2\nqueue.application.client_ids = ['*']";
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

fn with_password_file_flag() -> Daemon {
    let mut daemon = with_users();
    let mut command = batonmq();
    command.args(["--password-file", "passwords"]);
    daemon.launch_with(command, "");
    daemon
}

#[test]
fn a_credential_is_in_force_beside_a_password_file() {
    let daemon = with_password_file_flag();
    add_credential(&daemon, "pump", "--publish plant/#");

    let mut pump = daemon.connect(&user("pump", "pump"));
    assert_eq!(["plant/a", "office"].map(|topic| may_publish(&mut pump, topic)), [true, false]);
    assert!(may_publish(&mut daemon.connect(&user("ann", "ann")), "office"));
    assert_eq!(
        connack_code(daemon.address(), &user("pump", "x").login("pump", "wrong")),
        BAD_LOGIN
    );
}

#[test]
fn a_credentials_rules_hold_for_its_user_of_the_password_file_with_either_password() {
    let daemon = with_password_file_flag();
    let mut early = daemon.connect(&user("ann", "early"));
    run(&daemon, "credentials add ann --username ann --password second --publish plant/#");

    for password in [&password_of("ann"), "second"] {
        let mut ann = daemon.connect(&Connect::new(5, "ann").login("ann", password));
        assert_eq!(["plant/a", "office"].map(|topic| may_publish(&mut ann, topic)), [true, false]);
    }
    crate::support::wait_for("the rules", || (!may_publish(&mut early, "office")).then_some(()));
}

#[test]
fn a_credential_without_a_password_does_not_open_a_user_of_the_password_file() {
    let daemon = with_password_file_flag();
    run(&daemon, "credentials add ann --username ann --no-password --no-publish");

    assert_eq!(
        connack_code(daemon.address(), &user("ann", "ann").login("ann", "wrong")),
        BAD_LOGIN
    );
    assert!(!may_publish(&mut daemon.connect(&user("ann", "ann")), "t"));

    run(&daemon, "credentials add gone --username gone --no-password --no-publish");
    assert_eq!(connack_code(daemon.address(), &user("gone", "gone")), BAD_LOGIN);
}

#[test]
fn a_user_of_the_password_file_keeps_its_rules_under_the_client_id_of_another_credential() {
    let daemon = with_password_file_flag();
    run(&daemon, "credentials add ann --username ann --no-password --no-publish");
    run(&daemon, "credentials add device --client-id device --password word");
    assert!(!may_publish(&mut daemon.connect(&user("ann", "device")), "t"));
}

#[test]
fn the_first_credential_from_the_command_closes_a_running_broker() {
    let daemon = Daemon::start("");
    let mut anonymous = daemon.client("anonymous");
    add_credential(&daemon, "pump", "--no-publish");

    assert_eq!(anonymous.await_close(), Some(NOT_AUTHORIZED));
    assert!(!may_publish(&mut daemon.connect(&user("pump", "pump")), "t"));
}

#[test]
fn the_command_refuses_a_credential_that_no_listener_would_ask_for() {
    let mut daemon = Daemon::start(&super::jwt::jwt_link());
    let assert_refused = |daemon: &Daemon, flags: &str| {
        let line = format!("credentials add pump --username pump --password word {flags}");
        let mut command = batonmq();
        let output = command.current_dir(daemon.path("")).args(line.split_whitespace()).output();
        let output = output.unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains("no listener asks"));
        assert!(!daemon.data_dir().join("credentials.json").exists());
    };
    assert_refused(&daemon, "");
    daemon.kill();
    assert_refused(&daemon, "--config batonmq.toml");

    daemon.launch(&super::jwt::jwt_link());
    daemon.configure(&format!("{}[[auth.link]]\ntype = 'credentials'", super::jwt::jwt_link()));
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");
    add_credential(&daemon, "pump", "");
    assert_eq!(connack_code(daemon.address(), &user("pump", "pump")), 0);
}
