use super::common::*;

/// Connects from each of these hosts in turn, and so evicts the one before. Returns the last.
fn take_turns(daemon: &Daemon, id: &str, hosts: impl IntoIterator<Item = u8>) -> Client {
    let connect = |host| connect_from(daemon, host, &Connect::new(5, id)).unwrap();
    hosts.into_iter().map(connect).reduce(|_evicted, newcomer| newcomer).unwrap()
}

#[test]
fn two_devices_are_told_from_one_that_is_unstable_or_on_the_move() {
    let (daemon, api) = start("");
    let _twins = take_turns(&daemon, "twins", [2, 3].repeat(10));
    let _moving = take_turns(&daemon, "moving", 10..22);
    let _moved_once = take_turns(&daemon, "moved-once", [4, 4, 4, 4, 5, 5, 5, 5, 4, 4]);
    for ended in 1..=6 {
        take_turns(&daemon, "unstable", [6]).reset();
        api.await_entries("unstable", "disconnected", ended);
    }
    let _calm = take_turns(&daemon, "calm", [2, 3, 2, 3, 2]);

    let list = api.list("/flapping?limit=3");
    assert_eq!(texts(&list, "clientid"), ["twins", "moving", "moved-once", "unstable"]);
    assert_eq!(texts(&list, "verdict"), ["duplicate_id", "unstable", "unstable", "unstable"]);
    assert_has(&list[0], json!({"connections": 19, "takeovers": 19, "held_until": null}));
    assert_says(&list[0]["text"], &["Two devices", "127.0.0.2:", "127.0.0.3:"]);
    assert_says(&list[3]["text"], &["One unstable device", "127.0.0.6:"]);
    assert_eq!(api.get("/clients/twins")["flapping"], list[0]);
    assert_eq!(api.get("/status")["flapping"], 4);
}

#[test]
fn a_fleet_that_was_given_one_id_is_not_taken_for_one_device() {
    let (daemon, api) = start("");
    take_turns(&daemon, "fleet", (2..42).cycle().take(50));
    assert_says(&api.list("/flapping")[0]["text"], &["Several devices share this id"]);
}

#[test]
fn two_devices_behind_one_address_are_told_apart_by_how_they_connect() {
    let (daemon, api) = start("");
    let connect = |keep_alive| daemon.connect(&Connect { keep_alive, ..Connect::new(5, "pump") });
    let _all = [300, 600, 300, 600, 300, 600].map(connect);
    assert_eq!(api.list("/flapping")[0]["verdict"], "duplicate_id");
}

#[test]
fn keep_incumbent_refuses_the_rival_and_never_a_lone_device() {
    let (daemon, api) = start("flapping.policy = 'keep_incumbent'");
    take_turns(&daemon, "lone", [4; 12]);
    let mut incumbent = take_turns(&daemon, "twins", [2, 3].repeat(3));
    let rival = || connect_from(&daemon, 2, &Connect::new(5, "twins"));
    assert_eq!(rival().err(), Some(RATE_EXCEEDED));
    incumbent.ping();
    assert_eq!(api.await_entries("twins", "refused", 1)[0]["reason"], "incumbent_kept");
    assert!(api.get("/clients/twins")["flapping"]["held_until"].is_u64());
    incumbent.disconnect();
    rival().unwrap();
}

#[test]
fn ban_refuses_the_id_until_it_is_forgotten() {
    let (daemon, api) = start("flapping.policy = 'ban'");
    for _ in 0..5 {
        daemon.client("pump").disconnect();
    }
    assert_eq!(connack_code(&daemon, &Connect::new(5, "pump")), BANNED);
    api.expect(204, "DELETE /flapping/pump", "");
    api.expect(404, "DELETE /flapping/pump", "");
    for _ in 0..4 {
        daemon.client("pump").disconnect();
    }
}

#[test]
fn a_ban_for_flapping_ends_and_a_calm_id_leaves_the_list() {
    let (daemon, api) = start("flapping = { policy = 'ban', hold = '1s', window = '1s' }");
    let connect = || Client::try_connect(daemon.address(), &Connect::new(5, "pump"));
    assert_eq!(wait_for("a ban", || connect().map(Client::disconnect).err()), BANNED);
    wait_for("the ban to end", || connect().ok()).disconnect();
    let _pump = connect().expect("one more end is not flapping");
    wait_for("an empty list", || api.list("/flapping").is_empty().then_some(()));
}

#[test]
fn a_storm_is_summed_up_in_the_log() {
    let (mut daemon, _) = start("threads = 1\nflapping.window = '2s'");
    let started = std::time::Instant::now();
    take_turns(&daemon, "twins", [2, 3].repeat(200));
    for n in 0..600 {
        assert_eq!(connack_code(&daemon, &Connect::new(5, &format!("$bridge/{n}"))), 0x85);
    }
    assert!(daemon.await_log("left out lines").contains("client_id_not_valid"));
    assert!(daemon.await_log("the worst is").contains("Two devices share this id"));
    daemon.stop();
    let lines = daemon.log().lines().count();
    let intervals = started.elapsed().as_secs() / 2 + 1;
    assert!(lines as u64 <= 10 + 57 * intervals, "{lines} lines in {intervals} intervals");
}
