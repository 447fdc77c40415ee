use super::common::{Site, assert_has, fixture};
use super::database::{Database, QUEUED, now_s};
use super::script::{observe, prepare};
use crate::support::{Client, Connect, Publish, wait_for};
use std::sync::LazyLock;
use std::{env, fs};

const CONF: &str = "listener PORT 127.0.0.1\nallow_anonymous true\npersistence true\n";

/// The database that the script leaves, and what its clients then see of a restarted Mosquitto.
static BEFORE: LazyLock<(Vec<u8>, Vec<String>)> = LazyLock::new(|| {
    let site = Site::new();
    let mosquitto = site.start_mosquitto(CONF);
    prepare(mosquitto.address());
    mosquitto.stop();
    let database = fs::read(site.path("mosquitto.db")).unwrap();
    env::var_os("SAVE_DB").inspect(|path| fs::write(path, &database).unwrap());
    (database, observe(site.start_mosquitto(CONF).address()))
});

#[track_caller]
fn assert_as_before(after: Vec<String>, what: &str) {
    assert!(after == BEFORE.1, "{what}:\n{}\n\nbefore:\n{}", after.join("\n"), BEFORE.1.join("\n"));
}

#[test]
fn the_same_clients_see_the_same_before_and_after() {
    let (database, before) = &*BEFORE;
    for telling in ["busy: PUBREL 1", "Some((3, true))", "five: data/unreleased", "(11, [172, 2])"]
    {
        assert_has(&before.join("\n"), telling);
    }
    let mut site = Site::with_database(database);
    let originals = site.contents();
    let report = site.import(&[]);
    for row in [" 5 sessions", " 10 subscriptions", " 4 messages in flight", " 3 retained"] {
        assert_has(&report, row);
    }
    assert!(originals.iter().all(|(path, bytes)| fs::read(path).unwrap() == *bytes));
    assert!(site.run(&["store", "check", "--data-dir", "new/data"]).succeeded);
    site.launch();
    assert_as_before(observe(site.address()), "after");
}

#[test]
fn files_of_other_versions_give_the_same_also_after_a_crash() {
    for name in ["1.6.9.db", "2.0.20.db", "2.1.2.db"] {
        let mut site = Site::with_database(fixture(name));
        site.import(&[]);
        site.launch();
        site.0.kill();
        site.launch();
        assert_as_before(observe(site.address()), name);
    }
}

#[test]
fn imported_state_survives_its_compaction() {
    let mut site = Site::with_database(&BEFORE.0);
    site.import(&[]);
    site.write("imported.toml", site.text("imported.toml") + "[store]\nsegment_bytes = 4096\n");
    site.launch();
    let mut filler = site.client("filler");
    wait_for("a compaction", || {
        filler.publish(Publish::new("filler", [0; 2000], 1).retained());
        (!site.path("new/data/000000000001.log").exists()).then_some(())
    });
    site.0.stop();
    site.launch();
    assert_as_before(observe(site.address()), "after");
}

#[test]
fn deadlines_run_on_in_either_byte_order() {
    for big_endian in [false, true] {
        let (mut database, now) = (Database { big_endian, ..Database::new() }, now_s());
        database.message(1, "stale", b"x", now - 10);
        database.message(2, "fresh", b"x", now + 5000);
        for (client_id, expiry_s, ends) in [("over", 100, now - 10), ("goes-on", 9000, now + 5000)]
        {
            database.client(client_id, expiry_s, ends);
            [1, 2].into_iter().for_each(|message| database.claim(client_id, message, 1, QUEUED));
        }
        database.subscription("never-stored", "a");
        database.retain(1);
        let mut site = Site::with_database(&database.bytes);
        let report = site.import(&[]);
        for row in
            ["1 left out: sessions", "1 left out: messages", "1 left out: sub", " 0 retained"]
        {
            assert_has(&report, row);
        }
        site.launch();
        assert!(!site.connect(&Connect::new(5, "over").persistent()).session_present);
        let message = site.connect(&Connect::new(5, "goes-on").persistent()).receive();
        assert_eq!(message.topic, "fresh");
        assert!((4000..=5000).contains(&message.properties.number(0x02).unwrap()));
    }
}

#[test]
fn persistent_client_expiration_counts_from_when_the_client_left() {
    let mut database = Database::new();
    database.client("long-gone", u32::MAX, now_s() - 10);
    database.client("just-left", u32::MAX, now_s() + 3000);
    let mut site = Site::with_database(&database.bytes);
    site.write("mosquitto.conf", site.text("mosquitto.conf") + "persistent_client_expiration 1h\n");
    site.import(&[]);
    site.launch();
    let resumes = |id| site.connect(&Connect::new(4, id).persistent()).session_present;
    assert_eq!([resumes("long-gone"), resumes("just-left")], [false, true]);
}

#[test]
fn a_queue_past_mosquittos_default_limit_loses_nothing() {
    let mut database = Database::new();
    (1..=3000).for_each(|id| database.message(id, "q", id.to_string().as_bytes(), 0));
    database.client("full", u32::MAX, 0);
    (1..=3000).for_each(|id| database.claim("full", id, u8::from(id % 7 != 0), QUEUED));
    database.subscription("full", "q");
    (0..6000).for_each(|number| database.subscription("full", &format!("many/{number}")));
    let mut site = Site::with_database(&database.bytes);
    site.import(&[]);
    assert_eq!(site.settings().get("queue"), None);
    assert_eq!(site.settings()["limits"]["subscriptions"].as_integer(), Some(12_002));
    site.launch();
    site.client("late").publish(Publish::new("q", "one more", 1));
    let mut client = site.connect(&Connect::new(4, "full").persistent());
    (1..=3000).for_each(|id| assert_eq!(client.receive().text(), id.to_string()));
    assert_eq!(client.receive().text(), "one more");
}

#[test]
fn a_session_keeps_its_user_for_those_who_then_choose_to_refuse_others() {
    let mut site = Site::new();
    site.write_passwords("passwords", &["ann", "bob"]);
    let mosquitto = site.start_mosquitto(&format!("{CONF}password_file passwords\n"));
    let as_user = |user| Connect::new(4, "pump").persistent().login(user, "secret");
    Client::connect(mosquitto.address(), &as_user("ann")).disconnect();
    mosquitto.stop();
    site.import(&[]);
    site.write("imported.toml", site.text("imported.toml").replace("= \"hand_over", "= \"refuse"));
    site.launch();
    assert_eq!(Client::try_connect(site.address(), &as_user("bob")).err(), Some(5));
    assert!(site.connect(&as_user("ann")).session_present);
}

#[test]
fn a_large_file_shows_progress() {
    let mut database = Database::new();
    (1..=20).for_each(|id| database.message(id, &format!("big/{id}"), &vec![7; 1 << 19], 0));
    (1..=20).for_each(|id| database.retain(id));
    let outcome = Site::with_database(&database.bytes).try_import(&[]);
    assert_has(&outcome.report, " 20 retained");
    assert_eq!(outcome.errors.lines().count(), 10, "{}", outcome.errors);
    assert!(outcome.errors.ends_with("100%\n"));
}

#[test]
fn a_session_whose_user_is_not_known_queues_what_that_user_may_read() {
    let mut database = Database::new();
    database.client("pump", u32::MAX, 0);
    database.subscription("pump", "orders");
    let mut site = Site::with_database(&database.bytes);
    site.write_passwords("passwords", &["ann"]);
    site.write("acl", "user ann\ntopic orders\n");
    let conf = site.text("mosquitto.conf") + "password_file passwords\nacl_file acl\n";
    site.write("mosquitto.conf", conf);
    site.import(&[]);
    site.launch();
    let ann = |id| Connect::new(4, id).persistent().login("ann", "secret");
    site.connect(&ann("shop")).publish(Publish::new("orders", "start", 1));
    assert_eq!(site.connect(&ann("pump")).receive().text(), "start");
}
