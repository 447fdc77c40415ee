//! Why did this device drop?

use super::common::*;

#[test]
fn a_takeover_is_remembered_after_the_clean_session_has_gone() {
    let (daemon, api) = start("");
    let mut old = connect_from(&daemon, 2, &Connect::new(5, "pump").login("ann", "")).unwrap();
    let new = connect_from(&daemon, 3, &Connect::new(4, "pump").login("bob", "")).unwrap();
    let [from, by] = [&old, &new].map(|client| client.stream.local_addr().unwrap().to_string());
    assert_eq!(old.await_close(), Some(TAKEN_OVER));
    new.disconnect();

    let shown = api.get("/clients/pump");
    assert_has(&shown, json!({"connected": false, "session": false}));
    let history = shown["history"].as_array().unwrap();
    let timeline = &shown["timeline"];
    let story = ["connected", "disconnected", "connected", "disconnected"];
    assert_eq!(texts(history, "event"), story);
    assert_eq!(texts(timeline.as_array().unwrap(), "kind"), story);
    let epochs = [0, 1, 2, 3].map(|at| history[at]["epoch"].as_u64().unwrap());
    assert!(epochs[0] == epochs[1] && epochs[1] < epochs[2] && epochs[2] == epochs[3]);
    let successor = json!({"address": by, "username": "bob"});
    assert_has(
        &timeline[1],
        json!({"reason": "discarded", "address": from, "username": "ann", "taken_over_by": successor}),
    );
    assert_says(&timeline[1]["text"], &[&by, "bob"]);
    assert_has(&timeline[3], json!({"reason": "normal", "taken_over_by": null}));
}

#[test]
fn an_end_names_the_offending_value_and_the_limit() {
    let (daemon, api) = start("limits = { packet_bytes = 777, topic_levels = 11 }");
    let large = Publish::new("t", [0; 2000], 0).encode(5);
    let size = large.len().to_string();
    let deep = Publish::new(&"a/".repeat(22), "", 0).encode(5);
    let cases = [
        ("large", large, "packet_too_large", [&*size, "777"]),
        ("deep", deep, "topic_name_invalid", ["23 levels", "11"]),
        (
            "alias",
            Publish::new("t", "", 0).with(0x23, 99).encode(5),
            "topic_alias_invalid",
            ["99", "64"],
        ),
        ("silent", Vec::new(), "keepalive_timeout", ["keep-alive of 1 s", "last packet"]),
    ];
    for (id, bytes, reason, words) in cases {
        let keep_alive = bytes.is_empty().into();
        let mut client = daemon.connect(&Connect { keep_alive, ..Connect::new(5, id) });
        client.send(bytes);
        let end = &api.await_entries(id, "disconnected", 1)[0];
        assert_eq!(end["reason"], reason);
        assert_says(&end["text"], &words);
    }
}

#[test]
fn a_crash_is_given_as_the_reason_after_the_restart() {
    let (mut daemon, api) = start("");
    let _pump = connect_from(&daemon, 4, &Connect::new(5, "pump").persistent()).unwrap();
    let epoch = api.get("/clients/pump")["epoch"].take();
    daemon.kill();
    let api = daemon.launch_with_admin(batonmq(), "");
    let fields = json!({"reason": "broker_crashed", "epoch": epoch, "ipaddress": "127.0.0.4"});
    assert_has(&api.get("/clients/pump")["history"][0], fields);
}

#[test]
fn refusals_reach_the_ids_shard_and_are_counted_without_the_password() {
    let mut daemon = Daemon::prepare();
    run(&daemon, "passwd -c -b passwords ann right");
    let api = daemon.launch_with_admin(batonmq(), PASSWORDS);
    // The kernel spreads these over the shards.
    for _ in 0..30 {
        assert_eq!(
            connack_code(&daemon, &Connect::new(5, "pump").login("ann", "guess")),
            BAD_LOGIN
        );
    }
    let refusals = wait_for("all refusals", || {
        Some(api.await_entries("pump", "refused", 1)).filter(|all| all[0]["count"] == 30)
    });
    assert_has(&refusals[0], json!({"username": "ann", "reason": "not_authorized"}));
    assert_says(&refusals[0]["text"], &["30 times", "bad user name or password"]);
    assert!(!api.get("/clients/pump").to_string().contains("guess"));
}

#[test]
fn denied_topics_and_drops_are_remembered() {
    let mut daemon = Daemon::prepare();
    daemon.install("acl", "topic readwrite open\ntopic write inbox\n");
    let config = "acl.file = 'acl'\nqueue = { messages = 2, overflow = 'drop_oldest' }\n\
                  limits.refused_filters = ['#']";
    let api = daemon.launch_with_admin(batonmq(), config);
    let mut pump = daemon.connect(&Connect::new(5, "pump").persistent());
    assert_eq!(["#", "inbox", "open"].map(|filter| pump.subscribe(filter, 1)), [0x80, 1, 1]);
    assert_eq!(["shut", "shut", "inbox"].map(|t| may_publish(&mut pump, t)), [false, false, true]);
    pump.disconnect();
    let mut denials = api.await_entries("pump", "denied", 3);
    denials.sort_by_key(|denial| denial["action"].to_string());
    assert_has(&denials[0], json!({"action": "publish", "topic": "shut", "count": 2}));
    assert_has(&denials[1], json!({"action": "receive", "topic": "inbox", "count": 1}));
    assert_has(&denials[2], json!({"action": "subscribe", "topic": "#", "count": 1}));

    let mut shop = daemon.client("shop");
    for _ in 0..7 {
        assert!(may_publish(&mut shop, "open"));
    }
    wait_for("five drops", || {
        let drops = api.await_entries("pump", "dropped", 1);
        (drops[0]["reason"] == "queue_full" && drops[0]["count"] == 5).then_some(())
    });
}

#[test]
fn a_flood_of_denials_leaves_the_ends_of_connections() {
    let (daemon, api) = start("history.entries = 8");
    for _ in 0..3 {
        daemon.client("pump").disconnect();
    }
    let mut pump = daemon.client("pump");
    for n in 0..100 {
        assert!(!may_publish(&mut pump, &format!("$SYS/{n}")));
    }
    assert_eq!(api.await_entries("pump", "disconnected", 1).len(), 3);
    let denials = api.await_entries("pump", "denied", 1);
    assert_eq!((denials.len(), &denials[4]["topic"]), (5, &json!("$SYS/99")));
}

#[test]
fn an_expired_session_is_remembered() {
    let (daemon, api) = start("");
    daemon.connect(&Connect::new(5, "pump").with(0x11, 1)).disconnect();
    assert_eq!(api.await_entries("pump", "session_ended", 1)[0]["reason"], "expired");
}

#[test]
fn the_quietest_ids_are_forgotten_to_keep_the_budget() {
    let (daemon, api) = start("history.bytes = 60000");
    for n in 0..600 {
        daemon.client(&format!("c{n}")).disconnect();
        if n % 50 == 0 {
            daemon.client("regular").disconnect();
        }
    }
    let bytes = api.get("/status")["history_bytes"].as_u64().unwrap();
    assert!((50_000..=60_000).contains(&bytes), "{bytes}");
    api.expect(404, "GET /clients/c0", "");
    api.get("/clients/c599");
    assert_eq!(api.await_entries("regular", "disconnected", 1).len(), 12);

    daemon.configure("history.bytes = 6000");
    api.reload();
    for n in 600..700 {
        daemon.client(&format!("c{n}")).disconnect();
    }
    assert!(api.get("/status")["history_bytes"].as_u64().unwrap() <= 6000);
    api.get("/clients/c699");
}
