use super::common::*;

#[test]
fn each_kind_of_ban_evicts_refuses_outlasts_a_crash_and_can_be_lifted() {
    let (mut daemon, api) = start("");
    let bans = [
        ("client_id", "pump"),
        ("user", "eve"),
        ("address", "127.0.0.5"),
        ("address", "127.0.0.16/30"),
    ];
    let clients = [(1, "pump", "ann"), (1, "b", "eve"), (5, "c", "ann"), (19, "d", "ann")];
    let connect = |daemon: &Daemon, (host, id, user)| {
        connect_from(daemon, host, &Connect::new(5, id).login(user, ""))
    };
    let mut bystander = connect(&daemon, (20, "pump-2", "evelyn")).unwrap();
    for ((kind, value), who) in bans.into_iter().zip(clients) {
        let mut client = connect(&daemon, who).unwrap();
        let ban =
            api.expect(201, "POST /bans", json!({"kind": kind, "value": value, "reason": "why"}));
        assert_has(&ban, json!({"value": value, "disconnected": 1, "expires_at": null}));
        assert_eq!(client.await_close(), Some(KICKED));
        assert_eq!(connect(&daemon, who).err(), Some(BANNED));
    }
    bystander.ping();
    assert_eq!(connack_code(&daemon, &Connect::new(4, "pump")), 5);
    assert_eq!(api.get("/clients/pump")["ban"]["reason"], "why");
    assert_eq!(api.await_entries("pump", "disconnected", 1)[0]["reason"], "banned");
    daemon.kill();

    let api = daemon.launch_with_admin(batonmq(), "");
    assert_eq!(api.list("/bans?limit=1").len(), 4);
    for ((kind, value), who) in bans.into_iter().zip(clients) {
        assert_eq!(connect(&daemon, who).err(), Some(BANNED));
        let lift = format!("DELETE /bans?kind={kind}&value={}", encoded(value));
        api.expect(204, &lift, "");
        api.expect(404, &lift, "");
        connect(&daemon, who).unwrap();
    }
}

#[test]
fn a_ban_on_a_user_holds_for_the_name_that_a_login_gives() {
    let (daemon, api) = start("");
    api.expect(
        201,
        "POST /credentials",
        json!({"name": "eve", "client_id": "pump", "password": null}),
    );
    api.expect(201, "POST /bans", json!({"kind": "user", "value": "eve"}));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "pump")), BANNED);
}

#[test]
fn an_ipv4_network_may_be_written_as_mapped_to_ipv6() {
    let (daemon, api) = start("");
    let ban = json!({"kind": "address", "value": "::ffff:127.0.0.1/120"});
    assert_eq!(api.expect(201, "POST /bans", ban)["value"], "127.0.0.0/24");
    assert_eq!(connack_code(&daemon, &Connect::new(5, "pump")), BANNED);
}

#[test]
fn a_ban_expires() {
    let (daemon, api) = start("");
    let ban =
        api.expect(201, "POST /bans", json!({"kind": "client_id", "value": "pump", "seconds": 1}));
    let end = ban["expires_at"].as_u64().unwrap();
    assert_eq!(end - ban["created_at"].as_u64().unwrap(), 1000);
    let connect = || Client::try_connect(daemon.address(), &Connect::new(5, "pump")).ok();
    let _pump = wait_for("the ban to end", connect);
    // A shard's wall clock is rounded.
    assert!(api.get("/clients/pump")["connected_at"].as_u64().unwrap() >= end - 1);
    wait_for("an empty list", || api.list("/bans").is_empty().then_some(()));
}

#[test]
fn a_reload_reads_the_file_of_bans_and_a_bad_one_changes_nothing() {
    let (mut daemon, api) = start("");
    let mut pump = daemon.client("pump");
    let ban = json!({"kind": "client_id", "value": "pump", "created_at": 0});
    let text = format!("\u{feff}{:#}\n\n", json!({"version": 1, "bans": [ban]}));
    daemon.install("batonmq-data/bans.json", &text.replace('\n', "\r\n"));
    assert_eq!(api.reload()["disconnected"], 1);
    pump.await_close();

    daemon.install("batonmq-data/bans.json", "{\n\"version\": 1,\n]");
    assert_says(&api.expect(422, "POST /reload", "")["error"]["message"], &["bans.json", "line 3"]);
    assert_eq!(connack_code(&daemon, &Connect::new(5, "pump")), BANNED);
    daemon.kill();
    assert!(daemon.try_launch(batonmq(), "").is_err());
}

#[test]
fn a_second_ban_lengthens_a_ban_and_never_shortens_it() {
    let (mut daemon, api) = start("");
    let ban = |value: &str, seconds: Option<u32>, reason: Option<&str>| {
        let new = json!({"kind": "address", "value": value, "seconds": seconds, "reason": reason});
        api.expect(201, "POST /bans", new)
    };
    let day = ban("10.0.0.7", Some(86_400), Some("first"));
    assert_eq!(day["kept_longer"], false);
    let kept = json!({"expires_at": day["expires_at"], "reason": "first", "kept_longer": true});
    assert_has(&ban("10.0.0.7/32", Some(3600), Some("second")), kept);

    let lasting = json!({"expires_at": null, "reason": "first"});
    assert_has(&ban("10.0.0.7", None, None), lasting.clone());
    assert_has(&ban("::ffff:10.0.0.7", Some(3600), None), lasting.clone());
    daemon.kill();
    let [stored] = &daemon.launch_with_admin(batonmq(), "").list("/bans")[..] else {
        panic!("not one ban")
    };
    assert_has(stored, lasting);
}

#[test]
fn of_two_bans_in_the_file_that_name_the_same_the_longer_counts() {
    let (daemon, api) = start("");
    let ban = |value, end: Value| json!({"kind": "user", "value": value, "reason": null, "created_at": 0, "expires_at": end});
    let bans =
        [ban("a", Value::Null), ban("a", 1.into()), ban("b", 1.into()), ban("b", Value::Null)];
    daemon.install("batonmq-data/bans.json", &json!({"version": 1, "bans": bans}).to_string());
    api.reload();
    for user in ["a", "b"] {
        assert_eq!(connack_code(&daemon, &Connect::new(5, "c").login(user, "")), BANNED);
    }
}
