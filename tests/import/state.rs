use super::common::{ImportDir, assert_has, fixture};
use super::database::{Database, QUEUED, now_s};
use super::script::{observe, prepare};
use crate::support::{Client, Connect, Publish, wait_for};
use std::sync::LazyLock;
use std::{env, fs};

const CONF: &str = "listener PORT 127.0.0.1\nallow_anonymous true\npersistence true\n";

/// The database that the script leaves, and what its clients then see of a restarted Mosquitto.
static BEFORE: LazyLock<(Vec<u8>, Vec<String>)> = LazyLock::new(|| {
    let dir = ImportDir::new();
    let mosquitto = dir.start_mosquitto(CONF);
    prepare(mosquitto.address());
    mosquitto.stop();
    let database = fs::read(dir.path("mosquitto.db")).unwrap();
    env::var_os("SAVE_DB").inspect(|path| fs::write(path, &database).unwrap());
    (database, observe(dir.start_mosquitto(CONF).address()))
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
    let mut dir = ImportDir::with_database(database);
    let originals = dir.contents();
    let report = dir.import(&[]);
    for row in [" 5 sessions", " 10 subscriptions", " 4 messages in flight", " 3 retained"] {
        assert_has(&report, row);
    }
    assert!(originals.iter().all(|(path, bytes)| fs::read(path).unwrap() == *bytes));
    assert!(dir.run(&["store", "check", "--data-dir", "new/data"]).succeeded);
    dir.launch();
    assert_as_before(observe(dir.address()), "after");
}

#[test]
fn files_of_other_versions_give_the_same_also_after_a_crash() {
    for name in ["1.6.9.db", "2.0.20.db", "2.1.2.db"] {
        let mut dir = ImportDir::with_database(fixture(name));
        dir.import(&[]);
        dir.launch();
        dir.0.kill();
        dir.launch();
        assert_as_before(observe(dir.address()), name);
    }
}

#[test]
fn imported_state_survives_its_compaction() {
    let mut dir = ImportDir::with_database(&BEFORE.0);
    dir.import(&[]);
    dir.write("imported.toml", dir.text("imported.toml") + "[store]\nsegment_bytes = 4096\n");
    dir.launch();
    let mut filler = dir.client("filler");
    wait_for("a compaction", || {
        filler.publish(Publish::new("filler", [0; 2000], 1).retained());
        (!dir.path("new/data/000000000001.log").exists()).then_some(())
    });
    dir.0.stop();
    dir.launch();
    assert_as_before(observe(dir.address()), "after");
}

#[test]
fn deadlines_run_on_in_either_byte_order() {
    for big_endian in [false, true] {
        let mut database = Database { big_endian, ..Database::new() };
        let now = now_s();
        database.message(1, "stale", b"x", now - 10);
        database.message(2, "fresh", b"x", now + 5000);
        for (client_id, expiry_s, ends) in [("over", 100, now - 10), ("goes-on", 9000, now + 5000)]
        {
            database.client(client_id, expiry_s, ends);
            for message in [1, 2] {
                database.claim(client_id, message, 1, QUEUED);
            }
        }
        database.subscription("never-stored", "a");
        database.retain(1);
        let mut dir = ImportDir::with_database(&database.bytes);
        let report = dir.import(&[]);
        for row in
            ["1 left out: sessions", "1 left out: messages", "1 left out: sub", " 0 retained"]
        {
            assert_has(&report, row);
        }
        dir.launch();
        assert!(!dir.connect(&Connect::new(5, "over").persistent()).session_present);
        let message = dir.connect(&Connect::new(5, "goes-on").persistent()).receive();
        assert_eq!(message.topic, "fresh");
        assert!((4000..=5000).contains(&message.properties.number(0x02).unwrap()));
    }
}

#[test]
fn persistent_client_expiration_counts_from_when_the_client_left() {
    let mut database = Database::new();
    database.client("long-gone", u32::MAX, now_s() - 10);
    database.client("just-left", u32::MAX, now_s() + 3000);
    let mut dir = ImportDir::with_database(&database.bytes);
    dir.write("mosquitto.conf", dir.text("mosquitto.conf") + "persistent_client_expiration 1h\n");
    dir.import(&[]);
    dir.launch();
    let resumes = |id| dir.connect(&Connect::new(4, id).persistent()).session_present;
    assert_eq!([resumes("long-gone"), resumes("just-left")], [false, true]);
}

#[test]
fn a_queue_past_mosquittos_default_limit_loses_nothing() {
    let mut database = Database::new();
    for id in 1..=3000 {
        database.message(id, "q", id.to_string().as_bytes(), 0);
    }
    database.client("full", u32::MAX, 0);
    for id in 1..=3000 {
        database.claim("full", id, u8::from(id % 7 != 0), QUEUED);
    }
    database.subscription("full", "q");
    for number in 0..6000 {
        database.subscription("full", &format!("many/{number}"));
    }
    let mut dir = ImportDir::with_database(&database.bytes);
    dir.import(&[]);
    assert_eq!(dir.settings().get("queue"), None);
    assert_eq!(dir.settings()["limits"]["subscriptions"].as_integer(), Some(12_002));
    dir.launch();
    dir.client("late").publish(Publish::new("q", "one more", 1));
    let mut client = dir.connect(&Connect::new(4, "full").persistent());
    for id in 1..=3000 {
        assert_eq!(client.receive().text(), id.to_string());
    }
    assert_eq!(client.receive().text(), "one more");
}

#[test]
fn a_session_keeps_its_user_for_those_who_then_choose_to_refuse_others() {
    let mut dir = ImportDir::new();
    dir.write_passwords("passwords", &["ann", "bob"]);
    let mosquitto = dir.start_mosquitto(&format!("{CONF}password_file passwords\n"));
    let as_user = |user| Connect::new(4, "pump").persistent().login(user, "secret");
    Client::connect(mosquitto.address(), &as_user("ann")).disconnect();
    mosquitto.stop();
    dir.import(&[]);
    dir.write("imported.toml", dir.text("imported.toml").replace("= \"hand_over", "= \"refuse"));
    dir.launch();
    assert_eq!(Client::try_connect(dir.address(), &as_user("bob")).err(), Some(5));
    assert!(dir.connect(&as_user("ann")).session_present);
}

#[test]
fn stray_bytes_in_place_of_an_anonymous_clients_user_name_are_left_out() {
    let mut database = Database::new();
    let stray = [&b"site-7\0\xeb"[..], &[0xcc; 0x600 - 8]].concat();
    let lengths = [0, 1, 0, 4, 0, 0, 6, 0, 0, 0, 0, 0];
    database.chunk(6, &[&[0; 8], &u32::MAX.to_be_bytes(), &lengths, b"anon", &stray]);
    let mut dir = ImportDir::with_database(&database.bytes);
    dir.import(&[]);
    dir.launch();
    assert!(dir.connect(&Connect::new(4, "anon").persistent()).session_present);
}

#[test]
fn a_large_file_shows_progress() {
    let mut database = Database::new();
    for id in 1..=20 {
        database.message(id, &format!("big/{id}"), &vec![7; 1 << 19], 0);
    }
    for id in 1..=20 {
        database.retain(id);
    }
    let outcome = ImportDir::with_database(&database.bytes).try_import(&[]);
    assert_has(&outcome.report, " 20 retained");
    assert_eq!(outcome.errors.lines().count(), 10, "{}", outcome.errors);
    assert!(outcome.errors.ends_with("100%\n"));
}

#[test]
fn a_session_whose_user_is_not_known_queues_what_that_user_may_read() {
    let mut database = Database::new();
    database.client("pump", u32::MAX, 0);
    database.subscription("pump", "orders");
    let mut dir = ImportDir::with_database(&database.bytes);
    dir.write_passwords("passwords", &["ann"]);
    dir.write("acl", "user ann\ntopic orders\n");
    let conf = dir.text("mosquitto.conf") + "password_file passwords\nacl_file acl\n";
    dir.write("mosquitto.conf", conf);
    dir.import(&[]);
    dir.launch();
    let ann = |id| Connect::new(4, id).persistent().login("ann", "secret");
    dir.connect(&ann("shop")).publish(Publish::new("orders", "start", 1));
    assert_eq!(dir.connect(&ann("pump")).receive().text(), "start");
}
