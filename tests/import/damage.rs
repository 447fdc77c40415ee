use super::common::{ImportDir, assert_has, fixture};
use super::database::{Database, QUEUED};
use crate::support::{Connect, after_shell};
use std::fs;

#[test]
fn each_fault_is_refused_with_its_offset_and_cause() {
    type Fault = fn(&mut Database);
    let faults: [(Fault, &str); 9] = [
        (|db| db.chunk(9, &[]), "a chunk is of the unknown kind 9"),
        (
            |db| db.bytes.extend([0, 0, 0, 2, 255, 255, 255, 255]),
            "no chunk of kind 2 has 4294967295",
        ),
        (|db| db.bytes.extend([0, 0, 0, 2, 15, 0, 0, 0]), "the file ends within this chunk"),
        (|db| db.chunk(6, &[&[0; 5]]), "a chunk is shorter than its fields"),
        (|db| db.retain(2), "it refers to a message that the file lacks"),
        (|db| db.claim("nobody", 1, 1, QUEUED), "it is for a client that the file lacks"),
        (|db| db.message(1, "b", b"", 0), "an earlier message has the same id"),
        (|db| db.message(2, "a/#", b"", 0), "a topic "),
        (|db| db.subscription("c", "#/a"), "a filter "),
    ];
    for (fault, cause) in faults {
        let mut database = Database::new();
        database.message(1, "a", b"x", 0);
        let expected =
            format!("mosquitto.db is damaged at offset {}: {cause}", database.bytes.len());
        fault(&mut database);
        assert_has(&ImportDir::with_database(&database.bytes).refusal(&[]), &expected);
    }
}

#[test]
fn control_characters_are_left_out_and_counted() {
    let mut database = Database::new();
    database.message(1, "home/a\r", b"bad", 0);
    database.message(2, "home/b", b"good", 0);
    for client_id in ["pump", "pump\n"] {
        database.client(client_id, u32::MAX, 0);
        for message in 1..=2 {
            database.claim(client_id, message, 1, QUEUED);
        }
    }
    for message in 1..=2 {
        database.retain(message);
    }
    let mut dir = ImportDir::with_database(&database.bytes);
    let report = dir.import(&[]);
    for line in ["1 sessions", "1 queued", "1 retained", "1 left out: messages with a control"] {
        assert_has(&report, line);
    }
    dir.launch();
    assert_eq!(dir.connect(&Connect::new(4, "pump").persistent()).receive().text(), "good");
}

#[test]
fn a_file_of_another_kind_or_format_is_refused() {
    let format = |number| [&Database::new().bytes[..22], &[number]].concat();
    let files = [
        (format(7), "offset 19: its format 7 is unknown"),
        (format(4), "offset 19: its format 4 is older than Mosquitto 1.6"),
        (b"SQLite format 3\0".repeat(9), "offset 0: it does not start like a Mosquitto database"),
        (Vec::new(), "offset 0: the file ends within its header"),
    ];
    for (bytes, expected) in files {
        assert_has(&ImportDir::with_database(bytes).refusal(&[]), expected);
    }
}

#[test]
fn random_damage_is_refused_or_gives_a_sound_log() {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut refused = 0;
    for round in 0..150 {
        let mut bytes = fixture(["1.6.9.db", "2.1.2.db"][round % 2]);
        match rng.usize(..bytes.len()) {
            at if round % 10 == 0 => bytes.truncate(at),
            at => bytes[at] = rng.u8(..),
        }
        let dir = ImportDir::with_database(bytes);
        let before = dir.contents();
        let outcome = dir.try_import(&[]);
        if outcome.succeeded {
            let check = dir.run(&["store", "check", "--data-dir", "new/data"]);
            assert!(check.succeeded, "round {round}: {}", check.report);
        } else {
            assert_has(&outcome.errors, " at offset ");
            assert!(dir.contents() == before, "round {round} left files behind");
            refused += 1;
        }
    }
    assert!((20..140).contains(&refused), "{refused} were refused");
}

#[test]
fn nothing_is_overwritten() {
    let dir = ImportDir::with_database(fixture("2.0.20.db"));
    dir.import(&[]);
    assert_has(&dir.refusal(&[]), "imported.toml is there already");
    fs::remove_file(dir.path("imported.toml")).unwrap();
    assert_has(&dir.refusal(&[]), "choose a --data-dir that is new or empty");
}

#[test]
fn a_failed_write_leaves_nothing() {
    let dir = ImportDir::with_database(fixture("2.0.20.db"));
    let before = dir.contents();
    // The log is in place by the time that this fails.
    let outcome = dir.run(&["import", "mosquitto", "mosquitto.conf", "--out", "no/folder.toml"]);
    assert_has(&outcome.errors, "cannot create");
    assert!(dir.contents() == before);

    let mut limited = after_shell("trap '' XFSZ; ulimit -f 1");
    limited.args(["import", "mosquitto", "mosquitto.conf"]).current_dir(dir.folder.path());
    assert_has(&String::from_utf8(limited.output().unwrap().stderr).unwrap(), "File too large");
    assert!(dir.contents() == before);
}

#[test]
fn an_import_that_was_killed_can_be_run_again() {
    let dir = ImportDir::with_database(fixture("2.0.20.db"));
    dir.write("new/data/000000000001.log.tmp", "half of a log");
    assert_has(&dir.import(&[]), " 5 sessions");
    assert!(dir.run(&["store", "check", "--data-dir", "new/data"]).succeeded);
}
